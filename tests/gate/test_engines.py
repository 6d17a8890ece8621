"""The Gate before the real controllers of Argo and Flyte."""

import json
import sys
import time
from pathlib import Path

import pytest

from bide.capacity.queue import PATIENCE
from tests.runner.helpers import Space

WORKFLOWS = Path(__file__).with_name("workflows") / "sized.py"


@pytest.fixture
def guard(lab):
    """Put a namespace under a quota of one CPU, of which a foreign pod holds a little."""
    servers = []

    def start(namespace):
        with Space(lab.api, namespace) as space:
            free = {"type": "Container", "defaultRequest": {"cpu": "0"}}
            space.make("LimitRange", "free", spec={"limits": [free]})
            space.set_quota({"requests.cpu": "1"})
            space.foreign("other", cpu="100m", image=lab.missing_image())
        argv = [sys.executable, "-m", "bide", "serve", "--gate", "-n", namespace]
        servers.append(server := lab.daemon(f"gate-{namespace}", argv))
        server.wait_until(lambda: " serving " in server.tail())
        return namespace

    yield start
    for server in servers:
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_argo_waits_for_its_turn_and_ends_a_step_that_can_never_fit(lab, argo, guard):
    def submit(cpu):
        container = {
            "image": lab.busybox,
            "command": ["true"],
            "resources": {"requests": {"cpu": cpu}},
        }
        spec = {"entrypoint": "step", "templates": [{"name": "step", "container": container}]}
        return argo.submit(namespace, {"spec": spec})

    namespace = guard(argo.namespace())
    equal, huge = submit("1"), submit("2")
    status = argo.wait(namespace, huge)["status"]
    assert status["phase"] == "Error"
    assert "requests.cpu=2 is above the limit of 1" in status["message"]
    lab.wait_for(lambda: "not yet: place 1 of 1" in str(argo.get(namespace, equal)["status"]))
    lab.api.delete("pods", "other", namespace, grace=0)
    assert argo.wait(namespace, equal)["status"]["phase"] == "Succeeded"


def test_flyte_waits_with_a_request_equal_to_the_quota_and_spends_no_retry(lab, flyte, guard):
    namespace = guard(flyte.namespace())
    equal, huge = (flyte.run(WORKFLOWS, name, namespace=namespace) for name in ("equal", "huge"))
    assert huge.wait() == "FAILED"
    assert "requests.cpu=2 is above the limit of 1" in huge.error()
    lab.wait_for(lambda: "not yet: place 1 of 1" in str([a.reasons for a in equal.attempts()]))
    lab.api.delete("pods", "other", namespace, grace=0)
    assert equal.wait() == "SUCCEEDED"
    assert len(equal.attempts()) == len(huge.attempts()) == 1


def step(lab, name, cpu, script="true"):
    container = {"image": lab.busybox, "command": ["sh", "-c", script]}
    return {"name": name, "container": container | {"resources": {"requests": {"cpu": cpu}}}}


def test_two_argo_gangs_both_finish_on_a_quota_that_comes_free_pod_by_pod(lab, argo, guard):
    def running():
        pods = lab.api.list("pods", namespace, labels="workflows.argoproj.io/workflow")
        return [each for each in pods if each["status"]["phase"] not in ("Succeeded", "Failed")]

    def of_one_gang(count):
        pods = lab.wait_for(lambda: len(now := running()) == count and now)
        assert len({each["metadata"]["ownerReferences"][0]["uid"] for each in pods}) == 1
        return pods

    namespace = guard(argo.namespace())
    with Space(lab.api, namespace) as space:
        for n in range(3):
            space.foreign(f"other{n}", cpu="250m", image=lab.missing_image())
    # A member runs until the test has seen its gang whole, and says so in an annotation.
    member = step(lab, "member", "250m", "until grep -q whole= /pod/notes; do sleep 1; done")
    member["container"]["volumeMounts"] = [{"name": "pod", "mountPath": "/pod"}]
    notes = {"path": "notes", "fieldRef": {"fieldPath": "metadata.annotations"}}
    member["volumes"] = [{"name": "pod", "downwardAPI": {"items": [notes]}}]
    fan_out = {"name": "train", "template": "member", "withSequence": {"count": "4"}}
    spec = {"entrypoint": "main", "templates": [{"name": "main", "steps": [[fan_out]]}, member]}
    gangs = [argo.submit(namespace, {"spec": spec}) for _ in range(2)]
    lab.wait_for(lambda: all("not yet" in str(argo.get(namespace, g)["status"]) for g in gangs))
    for count, name in enumerate(("other", "other0", "other1"), 1):
        lab.api.delete("pods", name, namespace, grace=0)
        of_one_gang(count)
    lab.api.delete("pods", "other2", namespace, grace=0)
    for _ in gangs:
        names = {each["metadata"]["name"] for each in of_one_gang(4)}
        for name in names:
            lab.api.patch("pods", name, namespace, {"metadata": {"annotations": {"whole": "1"}}})
        lab.wait_for(lambda names=names: names.isdisjoint(p["metadata"]["name"] for p in running()))
    assert [argo.wait(namespace, each)["status"]["phase"] for each in gangs] == ["Succeeded"] * 2


def test_an_argo_child_workflow_passes_a_large_pod_that_its_parent_is_in_the_way_of(
    lab, argo, guard
):
    namespace = guard(argo.namespace())
    child = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"name": "child"},
        "spec": {"suspend": True, "entrypoint": "work", "templates": [step(lab, "work", "100m")]},
    }
    resource = {"action": "create", "manifest": json.dumps(child)}
    size = {"containers": [{"name": "main", "resources": {"requests": {"cpu": "100m"}}}]}
    template = {
        "name": "parent",
        "resource": resource | {"successCondition": "status.phase == Succeeded"},
        "podSpecPatch": json.dumps(size),
    }
    parent = argo.submit(namespace, {"spec": {"entrypoint": "parent", "templates": [template]}})
    lab.wait_for(lambda: lab.api.get("workflows", "child", namespace))
    spec = {"entrypoint": "large", "templates": [step(lab, "large", "1")]}
    large = argo.submit(namespace, {"spec": spec})
    lab.wait_for(lambda: "not yet" in str(argo.get(namespace, large)["status"]))
    lab.api.delete("pods", "other", namespace, grace=0)
    time.sleep(PATIENCE + 1)
    lab.api.patch("workflows", "child", namespace, {"spec": {"suspend": False}})
    nodes = lab.wait_for(lambda: argo.get(namespace, "child")["status"].get("nodes"))
    assert "not yet" not in str(nodes)
    for name in (parent, large):
        assert argo.wait(namespace, name)["status"]["phase"] == "Succeeded"


def test_flyte_maps_outwait_a_paused_quota_and_are_not_split(lab, flyte, guard):
    namespace = guard(flyte.namespace())
    with Space(lab.api, namespace) as space:
        space.set_quota({"requests.cpu": "0"})
        lab.api.delete("pods", "other", namespace, grace=0)
        file = WORKFLOWS.with_name("gangs.py")
        runs = [flyte.run(file, "gang", namespace=namespace) for _ in range(2)]

        def waited():
            lease = lab.api.get("leases", "bide-gate-line", namespace)
            return lease and len(lease["metadata"]["annotations"]["bide/waited"].split()) == 2

        lab.wait_for(waited)
        space.set_quota({"requests.cpu": "1"})
        assert [run.wait() for run in runs] == ["SUCCEEDED"] * 2
        order = [name.partition("-")[0] for name in space.created() if name != "other"]
    assert len(order) == 8 and len(set(order[:4])) == 1
