"""The Runner when calls fail, the API server dies, or the Runner itself does."""

import asyncio
import json
import random
import subprocess
import sys

import pytest

from bide import Policy
from tests.faults.proxy import Proxy
from tests.runner.helpers import codes, in_phase, pod, until


async def submit_all(runner, space, count, manifest=None):
    submits = (
        runner.submit(f"t{n}", manifest or pod(), namespace=space.name) for n in range(count)
    )
    return await asyncio.gather(*submits)


async def assert_each_ran_once(runner, space, attempts):
    ended = [await runner.wait(space.name, attempt.name) for attempt in attempts]
    assert [each for each in ended if each.phase != "succeeded"] == []
    await space.emptied(300)
    assert sorted(space.created()) == sorted(each.pod for each in ended)


async def test_lost_replies_about_records_double_nothing(start, space, sandbox, tmp_path):
    class Careless(Proxy):
        def _draw(self, call):
            if call.watch or "/configmaps" not in call.path:
                return ""
            return chance.choice(["lose-reply", "lose-reply", "500", "", "", "", ""])

    chance = random.Random(5)
    with Careless(sandbox, tmp_path) as proxy:
        async with start(kubeconfig=proxy.kubeconfig) as runner:
            await assert_each_ran_once(runner, space, await submit_all(runner, space, 40))
    made = set()  # a create that meets its own object is charged to the quota though it fails
    for call in proxy.calls:
        if call.method == "POST" and call.path.endswith(("/pods", "/configmaps")):
            assert call.body["metadata"]["name"] not in made
            if call.code == 201:
                made.add(call.body["metadata"]["name"])
    assert len(made) == 80


async def test_with_the_watches_stalled_a_lost_reply_is_settled_by_a_get(start, space, proxy):
    proxy.faults = {"POST": {"500": 1}}
    async with start(kubeconfig=proxy.kubeconfig) as runner:
        attempts = await submit_all(runner, space, 3)
        await until(lambda: len({call.pod for call in proxy.calls if call.fault}) == 3)
        proxy.befall_watches("stall")
        proxy.faults = {"POST": {"lose-reply": 1}}
        await assert_each_ran_once(runner, space, attempts)
    assert list(filter(None, codes(proxy, "POST", "pods"))) == [201] * 3


async def test_a_leader_that_has_missed_an_abort_creates_no_pod(start, space, proxy):
    proxy.faults = {"POST": {"429": 1}}
    async with start(kubeconfig=proxy.kubeconfig) as leader, start() as follower:
        (attempt,) = await submit_all(follower, space, 1)
        await in_phase(follower, attempt, "queued")
        await until(lambda: any(call.fault for call in proxy.calls))
        proxy.befall_watches("stall")
        await follower.abort(space.name, attempt.name)
        proxy.faults = {}
        assert (await leader.wait(space.name, attempt.name)).phase == "aborted"
    assert space.created() == []


async def test_retry_after_holds_back_every_create(start, space, proxy):
    proxy.faults = {"POST": {"429": 1}}
    async with start(kubeconfig=proxy.kubeconfig) as runner:
        await submit_all(runner, space, 1)
        await until(lambda: any(call.fault and call.ended for call in proxy.calls))
        proxy.faults = {}
        await assert_each_ran_once(runner, space, await submit_all(runner, space, 3))
    refused, *others = [call for call in proxy.calls if call.pod and call.method == "POST"]
    assert min(call.began for call in others) >= refused.began + 2


async def test_an_api_error_is_waited_out_but_not_for_ever(start, space, proxy):
    proxy.faults = {"POST": {"500": 1}}
    async with start(kubeconfig=proxy.kubeconfig) as runner:
        patient = await submit_all(runner, space, 1)
        policy = Policy(api_wait="3s")
        hasty = await runner.submit("hasty", pod(), namespace=space.name, policy=policy)
        hasty = await runner.wait(space.name, hasty.name)
        waiting = await runner.get(space.name, patient[0].name)
        proxy.faults = {}
        await assert_each_ran_once(runner, space, patient)
    assert (hasty.phase, waiting.phase) == ("failed", "queued")
    assert hasty.verdict.cause == waiting.verdict.cause == "api-unavailable"


async def test_get_answers_from_the_watch(start, space, proxy):
    async with start() as leader:
        (attempt,) = await submit_all(leader, space, 1)
        ended = await leader.wait(space.name, attempt.name)
    async with start(kubeconfig=proxy.kubeconfig) as runner:
        proxy.cut_off = True
        assert await asyncio.wait_for(runner.get(space.name, attempt.name), 5) == ended


def host(sandbox, space):
    argv = [sys.executable, "-m", "tests.runner.host", sandbox.kubeconfig, space.name]
    process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    while (line := process.stdout.readline()) != "ready\n":
        assert line and "Traceback" not in line
    return process


def kill(process):
    process.kill()
    assert "Traceback" not in process.communicate()[0]


@pytest.mark.soak
@pytest.mark.timeout(900)
async def test_replicas_that_are_killed_at_any_moment_lose_and_double_nothing(
    start, space, sandbox
):
    def finished():
        records = space.api.list("configmaps", space.name, labels="bide/record=attempt")
        return sum(json.loads(r["data"]["state"]).get("phase") == "succeeded" for r in records)

    chance, kills = random.Random(7), 0
    space.set_quota({"pods": "8"})
    replicas = [host(sandbox, space), host(sandbox, space)]
    try:
        async with start() as follower:
            attempts = await submit_all(follower, space, 120, pod("1s"))
        while kills < 12 and finished() < len(attempts):
            seen = len(space.log.changes)
            await until(lambda: len(space.log.changes) > seen or finished() == len(attempts))  # noqa: B023
            await asyncio.sleep(chance.uniform(0, 0.3))
            holder = space.api.get("leases", "bide-runner", space.name)["spec"]["holderIdentity"]
            replicas.sort(key=lambda process: f"_{process.pid}_" in holder)
            kill(replicas.pop())
            replicas.append(host(sandbox, space))
            kills += 1
        async with start() as follower:
            await assert_each_ran_once(follower, space, attempts)
    finally:
        for process in replicas:
            kill(process)
    print(f"the leader was killed {kills} times")
    assert kills >= 2
