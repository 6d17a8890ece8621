"""What the real kubectl and the real `argo get` print is judged as the objects behind it are."""

import json
import re
import subprocess
import time
from datetime import datetime

import pytest

from bide.sandbox import Sandbox
from bide.sandbox.programs import install, install_kubernetes
from tests.builders import CASES, stamp
from tests.conftest import api_of
from tests.lab.argo import CLI, definition
from tests.lab.waiting import wait_for
from tests.pastes.workflows import STEPS, WORKFLOW
from tests.stage import Stage

pytestmark = pytest.mark.soak


@pytest.fixture(scope="module")
def cluster():
    """One of its own, as the shared ones must not know the kind Workflow."""
    with Sandbox(simulate=False, cpu=10_000, memory="100Ti", pods=100_000) as sandbox:
        yield sandbox


def run(cluster, *argv, **env):
    done = subprocess.run(argv, env=cluster.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def parts(case):
    subject, *others = case["input"].get("items") or [case["input"]]
    return subject, [each for each in others if each["kind"] == "Event"]


def can_be_restored(subject):
    """The API server drops a volume of an image, as that feature is off by default."""
    volumes = subject.get("spec", {}).get("volumes", ())
    return subject["kind"] == "Pod" and not any("image" in volume for volume in volumes)


PODS = {f"case-{n}": case for n, case in enumerate(CASES) if can_be_restored(parts(case)[0])}
RESTARTING = ("CrashLoopBackOff", "RestartingAllContainers")
# kubectl does not print a container's own restart policy, so its exit is taken for the pod's end.
ABOUT_TO_RESTART = {
    f"source-restart-{name}"
    for name in (
        "container-always",
        "container-on-failure",
        "init-rule",
        "rule-matches",
        "rule-not-in",
    )
}


@pytest.fixture(scope="module")
def kubectl(cluster):
    """kubectl, in a namespace that holds the pod and the Events of every labelled case."""
    api, program = api_of(cluster), install_kubernetes() / "kubectl"
    namespace = Stage(api).name
    uids = {name: restore_pod(api, namespace, name, parts(case)[0]) for name, case in PODS.items()}
    for name, case in PODS.items():
        about = {"kind": "Pod", "name": name, "namespace": namespace, "uid": uids[name]}
        restore_events(api, about, *parts(case))
    return lambda *words: run(cluster, program, "-n", namespace, *words)


def restore_pod(api, namespace, name, pod):
    """Create a pod like this one, with its status. No scheduler is to touch it."""
    spec = {
        field: [
            {key: each[key] for key in ("name", "restartPolicy") if key in each}
            | {"image": each.get("image", "").strip() or "app"}
            for each in pod["spec"].get(field, ())
        ]
        for field in ("containers", "initContainers")
    }
    spec["restartPolicy"] = pod["spec"].get("restartPolicy", "Never")
    spec |= {"nodeName": "node1"} if pod["spec"].get("nodeName") else {"schedulerName": "absent"}
    meta = {"name": name, "labels": pod["metadata"].get("labels", {}), "finalizers": ["a.io/keep"]}
    made = api.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}, namespace
    )
    status = {key: value for key, value in pod["status"].items() if key != "qosClass"}
    api.patch("pods", name, namespace, {"status": status}, subresource="status")
    if "deletionTimestamp" in pod["metadata"]:
        api.delete("pods", name, namespace)
    return made["metadata"]["uid"]


def restore_events(api, about, pod, events):
    """Create the Events, about as far apart as they were, with the last one just past."""
    told = " ".join(event["message"] for event in events)
    unsent = [each for each in events_behind(pod) if each["message"][-40:] not in told]
    events = sorted(unsent + events, key=when)
    # kubectl prints the Events of one second in any order, so each gets a second of its own.
    times, now = [when(event) + number for number, event in enumerate(events)], time.time()
    scheduler = pod["spec"].get("schedulerName", "default-scheduler")
    for number, (event, moment) in enumerate(zip(events, times, strict=True)):
        seen = stamp(now - 5 - (max(times) - moment))
        source = "kubelet" if pod["spec"].get("nodeName") else scheduler
        made = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{about['name']}.{number:016x}"},
            "involvedObject": event.get("involvedObject", {}) | about,
            "type": event.get("type", "Warning"),
            "reason": event["reason"],
            "message": event["message"],
            "source": event.get("source") or {"component": source},
            "count": event.get("count") or 1,
        }
        api.create(made | {"firstTimestamp": seen, "lastTimestamp": seen}, about["namespace"])


def events_behind(pod):
    """The Events in which a status's messages are sent too. A reported case seldom has them."""
    status, spec = pod["status"], pod["spec"]
    for each in status.get("conditions", ()):
        if (
            each["type"] == "PodScheduled"
            and each.get("message")
            and not spec.get("schedulingGates")
        ):
            yield {"reason": "FailedScheduling", "message": each.get("message", "")}
    images = {c["name"]: c["image"] for c in spec["containers"] + spec.get("initContainers", [])}
    for each in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = each["state"].get("waiting", {})
        if waiting.get("reason") == "ImageInspectError":
            yield {"reason": "InspectFailed", "message": waiting.get("message", "")}
        elif (said := waiting.get("message")) and waiting["reason"] not in RESTARTING:
            is_pull = re.search("Pull|Registry|Signature", waiting["reason"])
            lead = f'Failed to pull image "{images[each["name"]]}"' if is_pull else "Error"
            yield {"reason": "Failed", "message": f"{lead}: {said}"}


def when(event):
    text = event.get("lastTimestamp") or event.get("eventTime") or "2026-01-01T00:00:00Z"
    return datetime.fromisoformat(text).timestamp()


def by_pod(reports):
    found = {report["pod"]: report for report in reports}
    assert len(found) == len(reports)
    return found


@pytest.fixture
def differences(explain):
    """How many pods a printed text shows, and the cases that get another action as objects."""
    # One by one, as cases that share a pod's UID would otherwise share their Events.
    actions = {name: explain(json.dumps(case["input"]))[0]["action"] for name, case in PODS.items()}

    def compare(text):
        printed = by_pod(explain(text))
        differing = (name for name, report in printed.items() if report["action"] != actions[name])
        return len(printed), {PODS[name]["id"] for name in differing}

    return compare


def test_a_description_gets_the_action_of_its_object(kubectl, differences):
    described = kubectl("describe", "pods")
    # A web page that shows it outside a code block leaves one space between words.
    flattened = "\n".join(" ".join(line.split()) for line in described.splitlines())

    assert differences(described) == (len(PODS), ABOUT_TO_RESTART)
    assert differences(flattened) == (len(PODS), ABOUT_TO_RESTART)


@pytest.mark.parametrize("words", ["get events", "get events -A", "get events -o wide", "events"])
def test_events_alone_get_the_action_of_a_pod_that_has_not_ended(kubectl, differences, words):
    count, differing = differences(kubectl(*words.split()))
    # No Event tells of a container's exit, and a table does not say which of two pods one is about.
    ended = {case["id"] for case in PODS.values() if parts(case)[0]["status"]["phase"] == "Failed"}

    assert count > 150
    assert differing - ended == {"trap-event-of-earlier-pod"}


@pytest.mark.parametrize("flags", ["", "-o wide", "-A --no-headers", "--show-labels"])
def test_each_row_of_a_table_gets_one_verdict(kubectl, explain, flags):
    rows = by_pod(explain(kubectl("get", "pods", *flags.split())))
    by_id = {PODS[name]["id"]: report["cause"] for name, report in rows.items()}

    assert rows.keys() == PODS.keys()
    assert by_id["oom"] == "out-of-memory"
    assert by_id["gated"] == "gated"
    assert by_id["init-image-missing"] == "pull-failing"


@pytest.mark.parametrize(
    "flags", [(), ("-o", "wide"), ("-o", "short"), ("--no-utf8",), ("-o", "yaml"), ("-o", "json")]
)
def test_argo_get_gives_a_verdict_on_each_step(cluster, argo_namespace, causes, flags):
    program = install(CLI) / "argo"
    printed = run(cluster, program, "get", "run", "-n", argo_namespace, *flags, TERM="xterm")

    assert causes(printed) == STEPS


@pytest.fixture(scope="module")
def argo_namespace(cluster):
    api = api_of(cluster)
    api.create(definition("Workflow"))
    wait_for(lambda: api.serves("Workflow"))
    namespace = Stage(api).name
    api.create(WORKFLOW, namespace)
    return namespace
