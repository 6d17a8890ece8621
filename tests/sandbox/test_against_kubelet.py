"""Endings that no recording holds, on a simulated kubelet and a real one side by side."""

from contextlib import suppress

import pytest

from tests.lab.cluster import BUSYBOX
from tests.sandbox.helpers import container, eventually, patch, state


def ending(pod):
    states = {name: state(pod, name) for name in ("a", "b", "main")}
    for each in states.values():  # which of the two it shows is a matter of timing
        each["reason"] = each["reason"].replace("ImagePullBackOff", "ErrImagePull")
    return (
        pod["status"].get("reason"),
        pod["status"].get("message"),
        {name: (s["is"], s["reason"], s.get("exitCode")) for name, s in states.items()},
        {c["type"]: (c["status"], c.get("reason")) for c in pod["status"]["conditions"]},
    )


@pytest.mark.parametrize("how", ["deadline", "delete"])
@pytest.mark.parametrize("stuck", ["a", "b", "main"])
@pytest.mark.soak
def test_a_pod_ended_while_pulling_reads_the_same(lab, sandbox, space, stuck, how):
    missing = lab.missing_image()
    sandbox.registry.missing(missing)
    a, b, main = (
        container(name, missing if name == stuck else BUSYBOX, command=["true"])
        for name in ("a", "b", "main")
    )
    spec = {"restartPolicy": "Never", "initContainers": [a, b], "containers": [main]}
    metadata = {"name": "p", "finalizers": ["example.com/keep"]}
    namespace = lab.namespace()
    lab.api.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, namespace
    )
    space.run(**spec)
    space.waiting("ErrImagePull", container=stuck)
    eventually(lambda: "ImagePull" in state(lab.api.get("pods", "p", namespace), stuck)["reason"])

    if how == "deadline":
        change = {"spec": {"activeDeadlineSeconds": 1}}
        lab.api.patch("pods", "p", namespace, change)
        patch(sandbox, space, change)
    else:
        lab.api.delete("pods", "p", namespace)
        space.call("DELETE", f"{space.path}/pods/p")

    simulated = ending(space.phase("Failed"))
    with suppress(AssertionError):  # a real kubelet may take more than one write
        eventually(lambda: ending(lab.wait_for_pod(namespace, "p")) == simulated, 10)
    assert simulated == ending(lab.wait_for_pod(namespace, "p"))
