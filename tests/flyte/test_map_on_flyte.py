"""What a map costs on real Flyte: a map of 30 long sleeps beside one short task, in 25 slots."""

import time

import pytest

from bide.capacity.parallelism import Graph, Node, account
from bide_flyte.tasks.cost import ALL_AT_ONCE, array_node
from tests.flyte.connecting import WORKFLOWS
from tests.lab.flyte import Flyte
from tests.lab.images import image_root
from tests.lab.waiting import wait_for

pytestmark = pytest.mark.timeout(1800)

OLD = "flyte-1.16.4"
BUDGET = 25


@pytest.fixture(scope="module")
def launch(lab, flyte):
    """The items sleep in a shell, as sixty of Python's would not fit a small machine."""
    with image_root() as root:
        script = root / "usr/bin/pyflyte-fast-execute"
        script.parent.mkdir(parents=True)
        script.write_text("#!/bin/sh\ntrap exit TERM\nsleep 9999 &\nwait\n")
        script.chmod(0o755)
        env = {"SLEEPER": lab.push_image("sleeper:1", root)}
    options = [f"--max-parallelism={BUDGET}"]
    return lambda name: flyte.run(WORKFLOWS / "siblings.py", name, options=options, env=env)


def phases(run):
    return {node["id"]["node_id"]: node["closure"]["phase"] for node in run.nodes()}


def sleeping(run):
    pods = run.lab.api.list("pods", run.namespace, fields="status.phase=Running")
    return sum("long-sleep" in pod["metadata"]["labels"]["task-name"] for pod in pods)


def seconds_to_finish_the_short_task(run):
    began = time.monotonic()
    wait_for(lambda: phases(run).get("short") == "SUCCEEDED", 600, interval=1)
    return time.monotonic() - began


def end(*runs):
    for run in runs:
        run.abort()
    for run in runs:
        wait_for(lambda run=run: not run.lab.api.list("pods", run.namespace), 300)


def starves_by_the_accounts(concurrency, **how):
    graph = Graph([array_node("map", concurrency, items=30, **how), Node(name="short")])
    return bool(account(graph, BUDGET).starving)


@pytest.mark.skipif(bool(Flyte.missing(OLD)), reason=Flyte.missing(OLD) or "")
def test_on_1_16_4_only_an_isolated_map_lets_its_sibling_finish(flyte, launch):
    with flyte.configured(binary=OLD):
        plain, isolated = launch("with_flytekit"), launch("isolated")
        took = seconds_to_finish_the_short_task(isolated)
        wait_for(lambda: min(sleeping(plain), sleeping(isolated)) >= BUDGET - 1, 600)
        wait_for(lambda: any(pod["status"]["phase"] == "Succeeded" for pod in plain.pods()), 300)
        time.sleep(max(60, took))
        seen = {run: (phases(run), sleeping(run)) for run in (plain, isolated)}
        print(f"isolated, the short task was done in {took:.0f} s: {list(seen.values())}")
        end(plain, isolated)
        finished = launch("isolated_outputs")
        assert (finished.wait(), finished.outputs()) == ("SUCCEEDED", {"o0": [2, 3]})

    assert seen[isolated][0]["map"] == seen[plain][0]["map"] == "RUNNING"
    assert seen[plain][0].get("short") != "SUCCEEDED"
    assert starves_by_the_accounts(None, before_1_16_5=True)
    assert not starves_by_the_accounts(ALL_AT_ONCE, before_1_16_5=True, isolated=True)


def test_where_maps_share_the_budget_bides_still_costs_one(flyte, launch):
    sharing = {"propeller": {"array-node-config": {"default-parallelism-behavior": "workflow"}}}
    with flyte.configured(sharing):
        plain, ours = launch("with_flytekit"), launch("with_bide")
        took = seconds_to_finish_the_short_task(ours)
        wait_for(lambda: sleeping(ours) == 30 and sleeping(plain) >= BUDGET - 1, 600)
        time.sleep(max(30, took))
        seen = {run: (phases(run), sleeping(run)) for run in (plain, ours)}
        print(f"the short task was done in {took:.0f} s: {list(seen.values())}")
        end(plain, ours)

    assert seen[ours][0]["map"] == "RUNNING"
    assert seen[plain][0].get("short") != "SUCCEEDED"
    assert starves_by_the_accounts(None)
    assert not starves_by_the_accounts(ALL_AT_ONCE)


def test_flyte_rejects_a_map_over_a_launch_plan_and_runs_the_loop_that_bide_advises(flyte):
    file = WORKFLOWS / "over_registered.py"
    with pytest.raises(Exception, match="MismatchingBindings"):
        flyte.run(file, "mapped")

    looped = flyte.run(file, "looped")

    assert (looped.wait(), looped.outputs()) == ("SUCCEEDED", {"o0": [6]})
