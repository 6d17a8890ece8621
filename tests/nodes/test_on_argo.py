"""A node dies under Argo's real controller: without bide, with it, and with forced deletes."""

import re
import shlex
import subprocess
import time

from bide_argo import harden
from tests.argo.test_watcher import pod_nodes, single, step
from tests.builders import running
from tests.lab.waiting import wait_for
from tests.nodes.helpers import node, taint
from tests.serving import Serve, bide_events
from tests.why.asking import report

UNREACHABLE = "node.kubernetes.io/unreachable"
POOL = {"pool": "mortal"}


def in_the_pool(image):
    soon = {"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}
    spec = single(
        step(image),
        nodeSelector=POOL,
        tolerations=[{"key": "doomed"}, soon],
        podSpecPatch='{"terminationGracePeriodSeconds": 3}',
    )
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "w"}}
    return harden(head | spec)


def test_the_command_or_the_flag_frees_a_step_that_hangs_on_argo_alone(lab, argo):
    """A Node with no kubelet stands in for the machine. The control plane finds it silent."""
    alone, reported, forced = spaces = [argo.namespace() for _ in range(3)]
    flag = ["--force-delete-on-dead-nodes"]
    with Serve(lab.kubeconfig, reported), Serve(lab.kubeconfig, forced, flags=flag):
        lab.api.create(node("doomed", POOL, [taint("doomed")], since=time.time()))
        began = time.monotonic()
        try:
            for space in spaces:
                argo.submit(space, in_the_pool(lab.busybox))
            for space in spaces:
                [pod] = wait_for(
                    lambda space=space: lab.api.list("pods", space, fields="spec.nodeName=doomed"),
                    40,
                )
                status = {
                    "phase": "Running",
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "containerStatuses": [running("main"), running("wait")],
                }
                name = pod["metadata"]["name"]
                lab.api.patch("pods", name, space, {"status": status}, subresource="status")
            lab.api.patch("nodes", lab.node, None, {"metadata": {"labels": POOL}})

            [event] = wait_for(lambda: bide_events(lab.api, reported, "BideNodeDead"), 200)
            print(f"reported after {time.monotonic() - began:.0f} s: {event['message']}")
            [group] = report(lab.kubeconfig, reported, "w")["groups"]
            assert (group["state"], group["cause"]) == ("waiting", "node-dead")
            assert argo.get(reported, "w")["status"]["phase"] == "Running"
            _, *words = shlex.split(re.search(r"kubectl .*", group["hint"])[0])
            subprocess.run(
                [lab.bin / "kubectl", f"--kubeconfig={lab.kubeconfig}", *words], check=True
            )

            for space in (forced, reported):
                workflow = argo.wait(space, "w", 120)
                assert workflow["status"]["phase"] == "Succeeded"
                assert len(pod_nodes(workflow)) == 2
            print(f"both had succeeded after {time.monotonic() - began:.0f} s")
            [stuck] = argo.pods(alone, "w")
            assert stuck["metadata"]["deletionTimestamp"]
            assert argo.get(alone, "w")["status"]["phase"] == "Running"
            assert bide_events(lab.api, forced, "BideDeleted")
            assert not bide_events(lab.api, reported, "BideDeleted")
        finally:
            lab.api.delete("nodes", "doomed")
            lab.api.patch("nodes", lab.node, None, {"metadata": {"labels": {"pool": None}}})
            lab.api.delete("namespaces", alone)
