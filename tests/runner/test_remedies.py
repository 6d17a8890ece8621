"""The Runner's remedies, on a real API server and scheduler with simulated nodes."""

import json
import subprocess
from itertools import pairwise

import pytest

from bide import Policy
from tests.runner.helpers import in_phase, pod, until
from tests.runner.test_attempts import run
from tests.serving import BIDE, bide_events

GROWS = Policy(max_memory="1Gi")
SPOT = "karpenter.sh/capacity-type"


def hungry(uses="200Mi", asks="64Mi", run_time="0.2s"):
    manifest = pod(run_time, uses_memory=uses)
    manifest["spec"]["containers"][0]["resources"] = {"limits": {"memory": asks}}
    return manifest


def sizes(space):
    return [x["spec"]["containers"][0]["resources"]["requests"]["memory"] for x in space.log.pods()]


def nodes(space):
    return [each["spec"].get("nodeName") for each in space.log.pods()]


async def evict(runner, space, attempt, number):
    running = await in_phase(runner, attempt, "running", resubmits=number)
    space.api.evict(running.pod, space.name)


@pytest.fixture
def spot_node(space):
    """Other tests' pods select nothing, so a label disturbs none of them."""
    space.api.patch("nodes", "node2", None, {"metadata": {"labels": {SPOT: "spot"}}})
    return {"nodeSelector": {SPOT: "spot"}}


async def test_memory_grows_at_no_budget_and_why_says_what_to_ask_for(sandbox, start, space):
    async with start(policy=Policy(resubmits=0, unknown_resubmits=0)) as runner:
        ended = await run(runner, space, hungry(), policy=GROWS)
        told = await until(lambda: bide_events(space.api, space.name, "BideRemedy")[1:])
        await space.emptied()

    assert (ended.phase, sizes(space)) == ("succeeded", ["64Mi", "128Mi", "256Mi"])
    assert told[0]["message"].startswith("bide: more-memory: container main has 256Mi")
    why = [*BIDE, "why", "-n", space.name, f"--kubeconfig={sandbox.kubeconfig}"]
    assert "needed 256Mi, asked for 64Mi" in subprocess.check_output(why, text=True)
    [[task]] = (x["tasks"] for x in json.loads(subprocess.check_output([*why, "-ojson"]))["runs"])
    assert [each["name"] for each in task["remedies"]] == ["more-memory"]


async def test_at_the_ceiling_it_fails_and_a_retry_starts_there(start, space):
    policy = Policy(max_memory="150Mi")
    async with start() as runner:
        first = await run(runner, space, hungry(), "try-0", policy=policy)
    async with start() as later:
        second = await run(later, space, hungry(), "try-1", policy=policy, retry_of="try-0")
        await space.emptied()

    assert sizes(space) == ["64Mi", "128Mi", "150Mi", "150Mi"]
    for ended in (first, second):
        assert (ended.phase, ended.verdict.cause) == ("failed", "out-of-memory")
        assert "at 64Mi, 128Mi and 150Mi" in ended.verdict.message


async def test_the_larger_pod_waits_for_quota_through_a_restart(start, space):
    space.set_quota({"requests.memory": "300Mi"})
    holder = hungry("1Mi", "100Mi", "forever")
    space.make("Pod", "holder", spec=holder["spec"] | {"restartPolicy": "Always"})
    async with start() as runner:
        attempt = await runner.submit("task", hungry(), namespace=space.name, policy=GROWS)
        waiting = await in_phase(runner, attempt, "queued", resubmits=2, place=1)
    async with start() as later:
        space.api.delete("pods", "holder", space.name, grace=0)
        ended = await later.wait(space.name, attempt.name)

    assert waiting.verdict.cause == "quota-full"
    assert (ended.phase, sizes(space)[1:]) == ("succeeded", ["64Mi", "128Mi", "256Mi"])


async def test_if_no_node_takes_the_larger_pod_the_error_says_who_grew_it(start, space):
    policy, manifest = Policy(max_memory="1Ti", node_wait="2s"), hungry("1Ti", "70Gi")
    manifest["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "node1"}
    async with start() as runner:
        ended = await run(runner, space, manifest, "try-0", policy=policy)
        again = await run(runner, space, manifest, "try-1", policy=policy, retry_of="try-0")

    assert ended.verdict.cause == "no-node-fits"
    assert "bide grew container main from 70Gi to 140Gi" in ended.verdict.message
    assert "as no node took the larger pod" in again.verdict.message
    assert await until(lambda: len(sizes(space)) == 3) and sizes(space)[-1] == "70Gi"


async def test_an_exit_code_of_137_grows_nothing_and_the_pauses_double(start, space):
    manifest = hungry("1Mi")
    manifest["metadata"]["annotations"]["sandbox.bide/exit-code"] = "137"
    async with start() as runner:
        ended = await run(runner, space, manifest, policy=Policy(unknown_resubmits=3).over(GROWS))
        await space.emptied()

    assert (ended.verdict.cause, sizes(space)) == ("killed", ["64Mi"] * 4)
    made = [space.log.first(lambda x, n=n: x["metadata"]["name"] == n)[0] for n in space.created()]
    # A pod's creation is stored in whole seconds.
    assert all(b - a > least - 1.5 for (a, b), least in zip(pairwise(made), (2, 4, 8), strict=True))


@pytest.mark.parametrize("selector", [{}, {"kubernetes.io/hostname": "node1"}])
async def test_the_next_pod_goes_to_another_node_if_there_is_one(start, space, selector):
    async with start() as runner:
        manifest = pod("forever", spec={"nodeSelector": selector})
        attempt = await runner.submit("task", manifest, namespace=space.name)
        await evict(runner, space, attempt, 0)
        second = await in_phase(runner, attempt, "running", resubmits=1)
        await runner.abort(space.name, attempt.name)
        await space.emptied()

    first_node, second_node = nodes(space)
    assert second.remedy.avoided == {first_node: "evicted"}
    assert (first_node == second_node) == bool(selector)


async def test_a_run_learns_from_three_of_its_tasks_and_another_run_does_not(start, space):
    def owner(name):
        uid = space.make("ConfigMap", name)["metadata"]["uid"]
        return {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid}

    one, other = owner("one"), owner("other")
    pinned = pod("forever", spec={"nodeSelector": {"kubernetes.io/hostname": "node1"}})
    async with start() as runner:
        for number in range(3):
            assert not (
                await run(runner, space, pod(), f"before-{number}", owner=one)
            ).remedy.avoided
            attempt = await runner.submit(f"lost-{number}", pinned, namespace=space.name, owner=one)
            await evict(runner, space, attempt, 0)
            await in_phase(runner, attempt, "running", resubmits=1)
            await runner.abort(space.name, attempt.name)
    async with start() as later:
        assert (await run(later, space, pod(), "after", owner=one)).remedy.avoided == {"node1": ""}
        assert not (await run(later, space, pod(), "stranger", owner=other)).remedy.avoided


async def test_it_leaves_spot_after_its_losses(start, space, spot_node):
    async with start(policy=Policy(spot_losses=2)) as runner:
        attempt = await runner.submit("task", pod("forever", spec=spot_node), namespace=space.name)
        for number in range(2):
            await evict(runner, space, attempt, number)
        await in_phase(runner, attempt, "running", resubmits=2)
        await runner.abort(space.name, attempt.name)
        await space.emptied()

    assert nodes(space) == ["node2", "node2", "node1"]


async def test_with_no_node_of_either_kind_it_tries_each_once_on_one_clock(start, space, spot_node):
    spot_node["nodeSelector"]["pool"] = "none"
    policy = Policy(spot_losses=1, spot_wait="2s", node_wait="12s")
    async with start() as runner:
        ended = await run(runner, space, pod(spec=spot_node), policy=policy)
        await space.emptied()

    assert (ended.verdict.cause, ended.remedy.went_back) == ("no-node-fits", True)
    assert [SPOT in each["spec"]["nodeSelector"] for each in space.log.pods()] == [
        True,
        False,
        True,
    ]


async def test_run_timeout_leaves_the_wait_out_and_earns_no_new_pod(start, space):
    space.set_quota({"pods": "1"})
    space.foreign("holder", "5s")
    await until(lambda: space.used()["pods"] == "1")
    async with start(policy=Policy(run_timeout="3s")) as runner:
        quick = await runner.submit("quick", pod("0.5s"), namespace=space.name)
        hung = await run(runner, space, pod("forever"), "hung")
        assert (await runner.wait(space.name, quick.name)).phase == "succeeded"
        await until(lambda: len(space.pods()) == 1)

    assert (hung.phase, hung.verdict.cause, hung.resubmits) == ("failed", "run-timeout", 0)
    assert "the task waited 0s" not in hung.verdict.evidence


async def test_the_retry_of_a_pod_that_timed_out_does_not_run_beside_it(start, space):
    deaf = pod("forever", stop_time="1h", spec={"terminationGracePeriodSeconds": 3})
    async with start(policy=Policy(run_timeout="1s")) as runner:
        await run(runner, space, deaf, "try-0")
        await run(runner, space, deaf, "try-1", retry_of="try-0")
        await space.emptied()

    assert len(space.created()) == 2
    assert space.log.most_live(lambda each: "task", terminating=True) == 1
