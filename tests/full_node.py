"""A hopeless pod holds the node's one device, while a bystander waits for it."""

from tests.lab.waiting import wait_for
from tests.serving import Serve

DEVICE = "example.com/device"
WHOLE = {"limits": {DEVICE: "1"}}


def bystanders(lab, namespace, submit_hopeless):
    """Ten times over: how the bystander ended, and whether it had to wait."""
    capacity = {"status": {"capacity": {DEVICE: "1"}}}
    lab.api.patch("nodes", lab.node, None, capacity, subresource="status")
    wait_for(lambda: lab.api.get("nodes", lab.node)["status"]["allocatable"].get(DEVICE) == "1")
    container = {"name": "main", "image": lab.busybox, "command": ["true"], "resources": WHOLE}

    def bound():
        pods = lab.api.list("pods", namespace)
        return {pod["metadata"]["uid"] for pod in pods if "nodeName" in pod["spec"]}

    outcomes = []
    with Serve(lab.kubeconfig, namespace, flags=["--set=fail_grace=3s"]):
        for _ in range(10):
            earlier = bound()
            submit_hopeless()
            wait_for(lambda earlier=earlier: bound() - earlier)
            pod = lab.wait_for_pod(namespace, lab.pod(namespace, "", containers=[container]))
            events = lab.api.events(namespace, pod["metadata"]["name"])
            had_to_wait = any(event["reason"] == "FailedScheduling" for event in events)
            outcomes.append((pod["status"]["phase"], had_to_wait))
    return outcomes
