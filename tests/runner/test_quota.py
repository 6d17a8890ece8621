"""The Runner under the real quota controller."""

import asyncio

import pytest

from bide import Policy
from tests.runner.helpers import codes, in_phase, pod, until


async def told(runner, attempt, words):
    async def says():
        return words in (await in_phase(runner, attempt, "queued")).verdict.evidence

    await until(says)


async def test_a_request_equal_to_the_quota_is_told_why_it_waits_and_then_runs(start, space):
    space.set_quota({"cpu": "2"})
    space.foreign("other", cpu="100m")
    async with start() as leader, start() as follower:
        attempt = await follower.submit("task", pod(cpu="2"), namespace=space.name)
        for runner in (leader, follower):
            waiting = await in_phase(runner, attempt, "queued", place=1)
            assert (waiting.verdict.cause, waiting.pod) == ("quota-full", None)
            assert "cpu=2 is 100m short, with 100m of 2 in use" in waiting.verdict.evidence
        space.api.delete("pods", "other", space.name)
        assert (await follower.wait(space.name, attempt.name)).phase == "succeeded"


@pytest.mark.parametrize(
    ("change", "cause", "words"),
    [
        ({"resources": {"requests": {"cpu": "3"}}}, "quota-never-fits", "above the limit of 2"),
        (
            {"resources": {"limits": {"cpu": "1", "nvidia.com/gpu": "2"}}},
            "quota-never-fits",
            "requests.nvidia.com/gpu=2 is above the limit of 1",
        ),
        ({"resources": {}}, "spec-refused", "must specify cpu"),
        ({"name": "Not A Name"}, "spec-refused", "spec.containers[0].name"),
        ({"resources": {"requests": {"cpu": "lots"}}}, "spec-refused", "quantities must match"),
        ({"env": "A=1"}, "spec-refused", "env"),
    ],
)
async def test_a_hopeless_pod_fails_without_waiting_for_its_turn(
    start, space, change, cause, words
):
    space.set_quota({"cpu": "2"})
    space.set_quota({"requests.nvidia.com/gpu": "1"}, "gpus")
    space.foreign("other", cpu="2")
    manifest = pod(cpu="1")
    manifest["spec"]["containers"][0] |= change
    async with start() as runner:
        attempt = await runner.submit("task", manifest, namespace=space.name)
        ended = await runner.wait(space.name, attempt.name)
    assert (ended.phase, ended.verdict.cause) == ("failed", cause)
    assert words in ended.verdict.message


async def test_a_wait_ends_with_the_policy_also_across_a_restart(start, space):
    space.set_quota({"pods": "1"})
    space.foreign("other")
    async with start() as runner, start() as follower:
        policy = Policy(quota_wait="12s")
        attempt = await runner.submit("task", pod(), namespace=space.name, policy=policy)
        waiting = await in_phase(follower, attempt, "queued", place=1)
    async with start() as runner:
        ended = await runner.wait(space.name, attempt.name)
    assert (ended.phase, ended.verdict.deadline) == ("failed", waiting.verdict.deadline)
    assert "quota_wait=12s" in ended.verdict.hint


async def test_waiting_pods_follow_a_quota_that_is_edited(start, space):
    space.set_quota({"cpu": "4"})
    space.foreign("other", cpu="4", spec={"restartPolicy": "Always"})
    async with start() as runner:
        small, large, dropped = [
            await runner.submit(cpu, pod(cpu=cpu), namespace=space.name) for cpu in "143"
        ]
        await in_phase(runner, dropped, "queued", place=3)
        await runner.abort(space.name, dropped.name)
        assert {attempt.key for attempt in runner.unfinished(space.name)} == {"1", "4"}
        space.set_quota({"cpu": "5"})
        assert (await runner.wait(space.name, small.name)).phase == "succeeded"
        space.set_quota({"cpu": "3"})
        await told(runner, large, "cpu=4 is above the limit of 3")
        space.set_quota({"cpu": "8"})
        assert (await runner.wait(space.name, large.name)).phase == "succeeded"
    assert len(space.created()) == 3


async def test_a_paused_or_lowered_quota_is_waited_out_also_by_the_next_leader(start, space):
    space.set_quota({"cpu": "2"})
    space.foreign("other", cpu="2")
    async with start() as runner:
        early = await runner.submit("early", pod(cpu="2"), namespace=space.name)
        await in_phase(runner, early, "queued", place=1)
        await asyncio.sleep(1.1)  # the cluster stamps an edit in whole seconds
        space.set_quota({"cpu": "0"})
        late = await runner.submit("late", pod(cpu="1"), namespace=space.name)
        policy = Policy(quota_wait="2s")
        hasty = await runner.submit("hasty", pod(cpu="1"), namespace=space.name, policy=policy)
        verdict = (await runner.wait(space.name, hasty.name)).verdict
        assert verdict.cause == "quota-full" and "above the limit of 0" in verdict.evidence
    space.api.delete("pods", "other", space.name, grace=0)
    async with start() as runner:
        await told(runner, late, "cpu=1 is above the limit of 0")
        space.set_quota({"cpu": "1"})
        assert (await runner.wait(space.name, late.name)).phase == "succeeded"
    async with start() as runner:
        new = await runner.submit("new", pod(cpu="2"), namespace=space.name)
        assert (await runner.wait(space.name, new.name)).verdict.cause == "quota-never-fits"
        await told(runner, early, "cpu=2 is above the limit of 1")
        space.set_quota({"cpu": "2"})
        assert (await runner.wait(space.name, early.name)).phase == "succeeded"


@pytest.mark.parametrize("blockers", [0, 4], ids=["a free quota", "freed pod by pod"])
async def test_gangs_whose_pods_are_submitted_by_turns_run_one_after_another(
    start, space, blockers
):
    space.set_quota({"pods": "4"})
    for n in range(blockers):
        space.foreign(f"other{n}")
    async with start() as runner:

        def submit(gang, n):
            return runner.submit(f"{gang}{n}", pod("forever"), namespace=space.name, claimant=gang)

        await asyncio.gather(*(submit(gang, n) for n in range(4) for gang in "abc"))
        for n in range(blockers):
            space.api.delete("pods", f"other{n}", space.name, grace=0)
            await until(lambda n=n: len(space.created()) > blockers + n)
        for done in (1, 2, 3):
            await until(lambda done=done: len(space.created()) >= blockers + 4 * done)
            names = space.created()[blockers + 4 * done - 4 :]
            running = [each for each in runner.unfinished(space.name) if f"{each.name}-0" in names]
            assert len(running) == 4 and len({each.key[0] for each in running}) == 1
            await asyncio.gather(*(runner.abort(space.name, each.name) for each in running))


@pytest.mark.soak
async def test_a_map_neither_shuts_others_out_nor_knocks_in_vain(start, space, proxy):
    defaults = {"type": "Container", "defaultRequest": {"cpu": "1"}}
    space.make("LimitRange", "defaults", spec={"limits": [defaults]})
    space.set_quota({"cpu": "4"})
    space.foreign("other", cpu="4")
    async with start(kubeconfig=proxy.kubeconfig) as runner:
        attempts = [
            await runner.submit(f"item {n}", pod(), namespace=space.name, claimant="map")
            for n in range(60)
        ]
        attempts.append(await runner.submit("single", pod(), namespace=space.name, claimant="one"))
        await in_phase(runner, attempts[-1], "queued", place=2)
        space.api.delete("pods", "other", space.name)
        ended = [await runner.wait(space.name, attempt.name) for attempt in attempts]
        await space.emptied()
    assert {each.phase for each in ended} == {"succeeded"}
    assert ended[-1].pod in space.created()[:12]  # four are created side by side
    assert codes(proxy, "POST", "pods").count(403) <= 6


async def test_a_charge_that_only_admission_knows_is_learnt(start, space, proxy):
    overhead = {"handler": "runc", "overhead": {"podFixed": {"cpu": "1"}}}
    head = {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": space.name},
    }
    space.api.create(head | overhead)
    space.set_quota({"cpu": "3"})
    manifest = pod("0.5s", cpu="1", spec={"runtimeClassName": space.name})
    async with start(kubeconfig=proxy.kubeconfig) as runner:
        submits = (runner.submit(str(n), manifest, namespace=space.name) for n in range(12))
        for attempt in await asyncio.gather(*submits):
            assert (await runner.wait(space.name, attempt.name)).phase == "succeeded"
        await until(lambda: space.used() == {"cpu": "0"})
        assert codes(proxy, "POST", "pods").count(403) <= 5
        space.foreign("other", cpu="3")
        manifest = pod(cpu="3", spec={"runtimeClassName": space.name})
        large = await runner.submit("large", manifest, namespace=space.name)
        assert (await runner.wait(space.name, large.name)).verdict.cause == "quota-never-fits"
