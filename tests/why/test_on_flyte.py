"""`bide why` under real Flyte, on a real kubelet."""

import json
from pathlib import Path

import pytest

from tests.flyte.connecting import Connector, documented_backend
from tests.lab.waiting import wait_for
from tests.quotas import set_quota
from tests.serving import seconds_between
from tests.why.asking import history, report, settled, tasks

WORKFLOWS = Path(__file__).with_name("flyte_workflows.py")
MISSING = ("waiting", "image-missing")
HELD = ("waiting", "parallelism")

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def runs(lab, flyte, tmp_path_factory):
    """Another pod holds 400m of the quota's one CPU. Nothing ends the pods that cannot pull."""
    namespace, missing = flyte.namespace(), lab.missing_image()
    holder = {"name": "main", "image": missing, "resources": {"requests": {"cpu": "400m"}}}
    lab.pod(namespace, "true", containers=[holder])
    set_quota(lab.api, namespace, {"requests.cpu": "1"})
    used = {"requests.cpu": "400m"}
    wait_for(lambda: lab.api.get("resourcequotas", "team", namespace)["status"].get("used") == used)
    config = tmp_path_factory.mktemp("backend") / "flyte.yaml"
    config.write_text(json.dumps(documented_backend()))
    with (
        flyte.configured(documented_backend()),
        Connector(lab, namespace, flags=["--set=fail_grace=50m", f"--flyte-config={config}"]),
    ):
        options = {"stuck": [], "failing": [], "timing_out": [], "narrow": ["--max-parallelism=1"]}
        started = {
            name: flyte.run(WORKFLOWS, name, namespace=namespace, env={"IMAGE": missing}, options=o)
            for name, o in options.items()
        }
        yield started
        started["stuck"].abort()
        started["narrow"].abort()


def test_nodes_that_max_parallelism_holds_back_are_counted(lab, runs):
    run = runs["narrow"]
    found = settled(lab.kubeconfig, run.namespace, run.name, {MISSING: 1, HELD: 2})

    assert "max_parallelism 1" in found["groups"][0]["evidence"]


def test_maps_sub_workflows_dynamic_nodes_and_bide_tasks_each_show_their_wait(lab, runs):
    run = runs["stuck"]
    expected = {MISSING: 4, HELD: 3, ("waiting", "quota-full"): 2}
    found = settled(lab.kubeconfig, run.namespace, f"execution/{run.name}", expected, 600)

    waiting = {name: task for name, task in tasks(found).items() if task["state"] == "waiting"}
    assert {name: task["cause"] for name, task in waiting.items()} == {
        "item (n0)[0]": "image-missing",
        "item (n0)[1]": "image-missing",
        "item (n0)[2]": "parallelism",
        "item (n0)[3]": "parallelism",
        "item (n0)[4]": "parallelism",
        "large (n1)": "quota-full",
        "inner (n2)/queued (n0)": "quota-full",
        "inner (n2)/innermost (a-node-with-a-long-name)/typo (n0)": "image-missing",
        "made (n3)/dn0": "image-missing",
    }
    assert found["served"] is True
    assert waiting["inner (n2)/queued (n0)"]["enforced"] is True
    assert waiting["large (n1)"]["enforced"] is False
    [large] = waiting["large (n1)"]["timeline"]
    assert seconds_between(large["start"], waiting["large (n1)"]["deadline"]) == 50 * 60
    # This backend allows a pull an hour, as the server's mark says, and the policy allows less.
    place = (lab.kubeconfig, run.namespace, run.name)
    wait_for(lambda: tasks(report(*place))["item (n0)[0]"]["enforced"], interval=2)


def test_a_task_that_timed_out_in_the_queue_shows_that_wait(lab, runs):
    run = runs["timing_out"]
    assert run.wait(600) == "FAILED"
    found = settled(lab.kubeconfig, run.namespace, run.name, {("failed", "quota-full"): 1})

    assert "timeout [45s] expired" in found["groups"][0]["evidence"]
    assert found["totals"]["seconds_waited_by_cause"]["quota-full"] >= 30


def test_an_exception_shows_though_its_pod_succeeded(lab, runs):
    run = runs["failing"]
    assert run.wait(600) == "FAILED"
    found = settled(lab.kubeconfig, run.namespace, run.name, {("failed", "exited"): 1})
    for pod in run.pods():
        lab.api.delete("pods", pod["metadata"]["name"], run.namespace, grace=0)

    for seen in (tasks(found), tasks(report(lab.kubeconfig, run.namespace, run.name))):
        assert seen["broken (n1)"]["evidence"].endswith("ValueError: no <b>such</b> shard")
        assert seen["fine (n0)"]["state"] == "succeeded"
        assert history(seen["fine (n0)"])[-1] == "running"
