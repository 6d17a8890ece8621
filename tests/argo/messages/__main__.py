"""Record what Argo says of each ending, all side by side in one lab. It needs Argo on PATH."""

import argparse
import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tests.argo.helpers import workflow
from tests.argo.messages import RECORDED
from tests.argo.messages.endings import SLOTS, endings
from tests.argo.runs import pod_nodes, with_images
from tests.lab.argo import ENDED, GROUP, Argo
from tests.lab.cluster import Lab
from tests.lab.images import BUSYBOX
from tests.runner.helpers import Space

PATIENCE = 360
# Argo makes a Pending step's pod again, and says nothing, if it has not seen the first one fail.
MADE_AGAIN = {"phase": "Pending", "message": "", "exitCode": "-1"}
_LABEL = f"workflows.{GROUP}/workflow"
# All that the rules read, and nothing that only tells one run from the next.
_KEPT = set(
    """apiVersion kind metadata name labels annotations deletionTimestamp spec nodeName
    deletionGracePeriodSeconds restartPolicy activeDeadlineSeconds containers initContainers status
    phase reason message conditions type containerStatuses initContainerStatuses state waiting
    running terminated exitCode startedAt finishedAt
    kubectl.kubernetes.io/default-container""".split()  # noqa: SIM905
) | {_LABEL}


def trimmed(value):
    if isinstance(value, list):
        return [trimmed(each) for each in value if each.get("status") != "False"]
    if isinstance(value, dict):
        return {key: trimmed(each) for key, each in value.items() if key in _KEPT}
    return value


class Recording:
    """One ending, from the submit of its workflow to Argo's last word on the step."""

    def __init__(self, argo, space, name, ending):
        self.lab, self.space, self.name, self.ending = argo.lab, space, name, ending
        self.struck, self.said = ending.strike is None, None
        manifest = workflow(ending.template, name=name)
        argo.submit(space.name, with_images(manifest, lambda x: BUSYBOX if x == "busybox" else x))

    def pods(self):
        own = self.space.log.pods()
        return [each for each in own if each["metadata"].get("labels", {}).get(_LABEL) == self.name]

    def follow(self, run):
        nodes, pods = pod_nodes({"status": {}} | run), self.pods()
        if nodes and nodes[0]["phase"] in ENDED:
            self.said = {key: nodes[0].get(key, "") for key in ("phase", "message")}
            self.said["exitCode"] = nodes[0].get("outputs", {}).get("exitCode", "-1")
        elif len(pods) > 1:
            self.said = MADE_AGAIN
        elif nodes and pods and not self.struck and self._is_ripe(nodes[0], pods[0]):
            meta, self.struck = pods[0]["metadata"], True
            if self.ending.held:
                hold = {"metadata": {"finalizers": ["example.com/hold"]}}
                self.lab.api.patch("pods", meta["name"], meta["namespace"], hold)
            self.ending.strike(self.lab, meta)

    def line(self):
        pod = trimmed(self.pods()[0]) if self.pods() else None
        return json.dumps({"name": self.name, **self.said, "pod": pod}, separators=(",", ":"))

    def _is_ripe(self, node, pod):
        inits, others = (pod["status"].get(f"{x}ontainerStatuses", []) for x in ("initC", "c"))
        if not self.ending.when:
            return not self.ending.template.get("initContainers") or "Pull" in str(inits)
        running = [each["name"] for each in inits + others if "running" in each["state"]]
        seen = node["phase"] == pod["status"]["phase"]
        return self.ending.when in running and seen


def prepare(lab, namespace):
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    lab.api.create(urgent | {"metadata": {"name": "urgent"}})
    slots = {"status": {"capacity": dict.fromkeys(SLOTS, "1")}}
    lab.api.patch("nodes", lab.node, None, slots, subresource="status")
    lab.api.patch("secrets", "s3", namespace, {"stringData": {"wrong": "wrong"}})


def record(lab, names):
    argo, recordings = Argo(lab), {}
    with ExitStack() as stack:
        shared = stack.enter_context(Space(lab.api, argo.namespace(artifacts=True)))
        prepare(lab, shared.name)
        for name, ending in endings(lab).items():
            if names and name not in names:
                continue
            space = shared
            if ending.arrange:
                ending.arrange(lab, space := stack.enter_context(Space(lab.api, argo.namespace())))
                time.sleep(2)  # for admission to have heard of it
            recordings[name] = Recording(argo, space, name, ending)
        deadline = time.monotonic() + PATIENCE
        while not all(each.said for each in recordings.values()) and time.monotonic() < deadline:
            time.sleep(3)
            for run in lab.api.list("workflows"):
                if not (each := recordings[run["metadata"]["name"]]).said:
                    each.follow(run)
        return {name: each.said and each.line() for name, each in recordings.items()}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.argo.messages", description=__doc__)
    parser.add_argument("names", nargs="*", help="record only these, and keep the file's others")
    parser.add_argument("--to", type=Path, default=RECORDED, metavar="FILE")
    args = parser.parse_args()
    if lack := Lab.missing() or Argo.missing():
        parser.exit(2, f"{lack}\n")
    with Lab() as lab:
        lines = record(lab, args.names)
    old = args.to.read_text().splitlines() if args.names and args.to.exists() else []
    kept = {json.loads(line)["name"]: line for line in old}
    kept |= {name: line for name, line in lines.items() if line}
    args.to.write_text("".join(f"{kept[name]}\n" for name in sorted(kept)))
    if lost := [name for name in args.names or lines if not lines.get(name)]:
        print(f"These did not end, or do not exist: {' '.join(lost)}", file=sys.stderr)
    return bool(lost)


if __name__ == "__main__":
    sys.exit(main())
