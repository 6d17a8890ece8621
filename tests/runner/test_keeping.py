"""A failed attempt's pod stays for `keep_failed`, and no longer, on a real API server."""

import asyncio
import time

from bide import Policy
from tests.runner.helpers import pod, until
from tests.serving import Serve

HOUR = Policy(keep_failed="1h")
SIDECAR = {"name": "side", "image": "example.com/side:1"}


async def fail(runner, space, key="task", manifest=None, **options):
    manifest = manifest or pod(exit_code="3")
    attempt = await runner.submit(key, manifest, namespace=space.name, **options)
    ended = await runner.wait(space.name, attempt.name)
    assert ended.phase == "failed"
    return ended


def staying(space):
    pods = [each for each in space.pods() if "deletionTimestamp" not in each["metadata"]]
    return {each["metadata"]["name"]: each["status"]["phase"] for each in pods}


async def test_only_a_pod_in_phase_failed_stays_and_only_if_asked(sandbox, start, space):
    sandbox.registry.missing(f"*/{space.name}:*")
    beside = pod(exit_code="3")
    beside["metadata"]["annotations"]["sandbox.bide/run-time.side"] = "forever"
    beside["spec"]["containers"].append(SIDECAR)
    native = pod(exit_code="3", spec={"initContainers": [SIDECAR | {"restartPolicy": "Always"}]})
    native["metadata"]["annotations"]["sandbox.bide/stop-time.side"] = "2s"
    typo, quick = pod(image=f"example.com/{space.name}:1"), Policy(fail_grace="1s").over(HOUR)
    async with start() as runner:
        good = await runner.submit("good", pod(), namespace=space.name, policy=HOUR)
        endless = await runner.submit("endless", pod("forever"), namespace=space.name, policy=HOUR)
        ended = await asyncio.gather(
            fail(runner, space, "asked", policy=HOUR),
            fail(runner, space, "by-default", keep_by_default=True),
            fail(runner, space, "native", native, policy=HOUR, main_container="main"),
            fail(runner, space, "unasked"),
            fail(runner, space, "zero", policy=Policy(keep_failed="0s"), keep_by_default=True),
            fail(runner, space, "beside", beside, policy=HOUR, main_container="main"),
            fail(runner, space, "typo", typo, policy=quick),
            fail(runner, space, "late", pod("forever"), policy=HOUR, timeout=2),
        )
        await runner.wait(space.name, good.name)
        await runner.abort(space.name, endless.name)
        await runner.abort(space.name, ended[0].name)
        kept = {each.pod: "Failed" for each in ended[:3]}
        await until(lambda: staying(space) == kept, 30)
        leaving = time.monotonic()
    assert time.monotonic() - leaving < 30, "kept pods are not waited for"
    async with start() as runner:
        await asyncio.sleep(2)
        assert staying(space) == kept
        for each in ended[:3]:
            await runner.forget(space.name, each.name)
        await space.emptied()


async def test_the_pod_goes_on_time_under_a_later_runner(start, space):
    async with start() as runner:
        ended = await fail(runner, space, policy=Policy(keep_failed="8s"))
        failed = time.monotonic()
    assert list(staying(space)) == [ended.pod]
    async with start():
        await space.emptied(30)
    assert time.monotonic() - failed > 7


async def test_the_servers_cap_shortens_the_stay(sandbox, start, space, tmp_path):
    async with start(policy=HOUR) as runner:
        await fail(runner, space)
    assert staying(space)
    (policy := tmp_path / "policy.toml").write_text(
        'keep_failed = "1h"\n[caps]\nkeep_failed = "1s"\n'
    )
    with Serve(sandbox.kubeconfig, space.name, flags=["--connector=0", f"--policy={policy}"]):
        await space.emptied(60)


async def test_the_oldest_pod_gives_way_once_another_waits_for_its_quota(start, space):
    space.set_quota({"count/pods": "2", "pods": "1"})
    async with start(policy=HOUR) as runner:
        first, second = [await fail(runner, space, key) for key in ("first", "second")]
        await asyncio.sleep(3)
        assert set(staying(space)) == {first.pod, second.pod}, "nobody waits yet"

        third = await runner.submit("third", pod(), namespace=space.name)
        async with asyncio.timeout(60):
            assert (await runner.wait(space.name, third.name)).phase == "succeeded"
    assert list(staying(space)) == [second.pod]


async def test_a_line_for_other_quota_takes_no_pod(start, space):
    space.set_quota({"count/pods": "10", "requests.cpu": "1"})
    async with start(policy=HOUR) as runner:
        ended = await fail(runner, space, manifest=pod(exit_code="3", cpu="1"))
        for key in "ab":
            last = await runner.submit(key, pod("3s", cpu="1"), namespace=space.name)
        await runner.wait(space.name, last.name)
    assert staying(space)[ended.pod] == "Failed"


async def test_a_pod_whose_volume_claim_counts_against_a_quota_does_not_stay(start, space):
    space.set_quota({"persistentvolumeclaims": "1"})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    volume = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}
    async with start(policy=HOUR) as runner:
        manifest = pod(exit_code="3", spec={"volumes": [volume], "nodeName": "node1"})
        await fail(runner, space, manifest=manifest)
        await space.emptied(30)
