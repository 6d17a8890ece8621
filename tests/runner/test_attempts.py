"""One attempt's life, on the real API server with simulated nodes."""

import asyncio
import secrets

import pytest

from bide import Cause, Diagnosis, Policy, hookimpl
from bide.control.server import Server
from bide.kube import Client
from bide.plugins import load_plugins
from bide.runner import Runner, RunnerError
from bide.verdicts import steering
from tests.runner.helpers import in_phase, pod, until


async def run(runner, space, manifest, key="task", **options):
    attempt = await runner.submit(key, manifest, namespace=space.name, **options)
    return await runner.wait(space.name, attempt.name)


@pytest.mark.parametrize("key", ["a", "s3://b/Ünï cødé/../ 0\n", "---", "x" * 5000], ids=range(4))
async def test_a_key_runs_once_however_often_it_is_submitted(start, space, key):
    async with start() as runner:
        first, second = await asyncio.gather(*(run(runner, space, pod(), key) for _ in range(2)))
        await space.emptied()
    async with start() as later:
        assert await run(later, space, pod(exit_code="1"), key) == first == second
    assert (first.phase, first.key, first.exit_code, first.resubmits) == ("succeeded", key, 0, 0)
    assert space.created() == [first.pod]
    assert len(first.pod) <= 63


@pytest.mark.parametrize(
    ("script", "cause", "code"),
    [
        ({"exit_code": "3"}, "exited", 3),
        ({"exit_code": "137", "reason": "OOMKilled"}, "out-of-memory", 137),
    ],
)
async def test_the_users_own_fault_fails_it_with_no_second_pod(start, space, script, cause, code):
    async with start() as runner:
        ended = await run(runner, space, pod(**script))
        await space.emptied()
    assert (ended.phase, ended.verdict.cause, ended.exit_code) == ("failed", cause, code)
    assert len(space.created()) == 1


@pytest.mark.parametrize(
    ("script", "phase"),
    [
        ({"run-time.helper": "forever"}, "succeeded"),
        ({"run-time.helper": "forever", "exit-code.main": "2"}, "failed"),
        ({"run-time.helper": "0s", "exit-code.helper": "1"}, "succeeded"),
    ],
)
async def test_the_main_container_alone_decides(start, space, script, phase):
    manifest = pod("2s", **script)
    manifest["spec"]["containers"].insert(0, {"name": "helper", "image": "helper:1"})
    async with start() as runner:
        assert (await run(runner, space, manifest, main_container="main")).phase == phase
        await space.emptied()


async def test_evictions_are_paid_by_the_platform_until_its_budget_ends(start, space):
    async with start() as runner:
        manifest, policy = pod("forever", stop_time="1s"), Policy(resubmits=2)
        attempt = await runner.submit("task", manifest, namespace=space.name, policy=policy)
        for number in range(3):
            running = await in_phase(runner, attempt, "running", resubmits=number)
            space.api.evict(running.pod, space.name)
        ended = await runner.wait(space.name, attempt.name)
        await space.emptied()
    assert (ended.phase, ended.verdict.cause, ended.resubmits) == ("failed", "evicted", 2)
    assert "resubmits=2" in ended.verdict.hint
    assert (len(space.created()), space.most_at_once()) == (3, 1)


async def test_a_pod_that_finishes_while_it_is_being_evicted_does_not_run_again(start, space):
    async with start() as runner:
        attempt = await runner.submit("task", pod("8s", stop_time="25s"), namespace=space.name)
        space.api.evict((await in_phase(runner, attempt, "running")).pod, space.name)
        assert (await runner.wait(space.name, attempt.name)).phase == "succeeded"
    assert len(space.created()) == 1


async def test_a_pod_that_went_while_no_runner_ran_is_replaced(start, space):
    async with start() as runner:
        attempt = await runner.submit("task", pod("forever"), namespace=space.name)
        space_pod = (await in_phase(runner, attempt, "running")).pod
    space.api.delete("pods", space_pod, space.name, grace=0)
    async with start() as runner:
        await in_phase(runner, attempt, "running", resubmits=1)
        await runner.abort(space.name, attempt.name)
        await space.emptied()


async def test_a_pod_that_loses_its_label_is_not_taken_for_lost(start, space):
    async with start() as runner:
        attempt = await runner.submit("task", pod("6s"), namespace=space.name)
        name = (await in_phase(runner, attempt, "running")).pod
        space.api.patch("pods", name, space.name, {"metadata": {"labels": None}})
        assert (await runner.wait(space.name, attempt.name)).phase == "succeeded"
        await space.emptied()
    assert space.created() == [name]


async def test_a_missing_image_fails_and_the_next_attempt_of_the_run_need_not_wait(
    start, space, sandbox
):
    image = f"example.com/{secrets.token_hex(4)}:1"
    sandbox.registry.missing(image)
    made = space.make("ConfigMap", "run")
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "run", "uid": made["metadata"]["uid"]}
    async with start(policy=Policy(fail_grace="4s")) as runner:
        first = await run(runner, space, pod(image=image), "first", owner=owner)
        second = await run(runner, space, pod(image=image), "second", owner=owner)
        await space.emptied()
    assert (first.phase, first.verdict.cause, first.owner.name) == (
        "failed",
        "image-missing",
        "run",
    )
    assert second.verdict.deadline == first.verdict.deadline


@pytest.mark.soak
async def test_a_long_throttled_pod_is_replaced_for_free_and_its_clock_runs_on(
    start, space, sandbox, monkeypatch
):
    monkeypatch.setattr(steering, "_LONGEST_BACK_OFF", 3)
    image = f"example.com/{secrets.token_hex(4)}:1"
    sandbox.registry.throttle(image)
    async with start(policy=Policy(resubmits=0)) as runner:
        patient = await runner.submit("patient", pod(image=image), namespace=space.name)
        hasty = await run(runner, space, pod(image=image), policy=Policy(pull_grace="25s"))
        sandbox.registry.clear(image)
        patient = await runner.wait(space.name, patient.name)
        await space.emptied()
    assert (hasty.phase, hasty.verdict.cause) == ("failed", "pull-throttled")
    assert patient.phase == "succeeded"
    assert min(hasty.resubmits, patient.resubmits) >= 1
    assert space.most_at_once() == 1


@pytest.mark.parametrize("how", ["abort", "timeout", "forget", "Background", "Foreground"])
async def test_no_pod_is_left(start, space, how):
    async with start() as runner:
        timeout = "6s" if how == "timeout" else None
        attempt = await runner.submit("task", pod("forever"), namespace=space.name, timeout=timeout)
        waiting = asyncio.create_task(runner.wait(space.name, attempt.name))
        await until(space.created)
        if how in ("abort", "forget"):
            await getattr(runner, how)(space.name, attempt.name)
        elif how != "timeout":
            path = f"/api/v1/namespaces/{space.name}/configmaps/{attempt.name}"
            space.api.request("DELETE", path, json={"propagationPolicy": how})
        ended = await waiting
        await space.emptied()
    expected = ("failed", "deadline-exceeded") if timeout else ("aborted", "aborted")
    assert (ended.phase, ended.verdict.cause) == expected
    assert len(space.created()) == 1


async def test_a_forgotten_key_runs_again_only_after_its_old_pod_has_gone(start, space):
    async with start() as runner:
        first = await runner.submit("task", pod("forever", stop_time="3s"), namespace=space.name)
        await in_phase(runner, first, "running")
        await runner.forget(space.name, first.name)
        assert (await run(runner, space, pod())).phase == "succeeded"
    assert (len(space.created()), space.most_at_once()) == (2, 1)


async def test_an_abort_after_the_end_changes_nothing(start, space):
    async with start() as runner:
        ended = await run(runner, space, pod())
        assert await runner.abort(space.name, ended.name) == ended


async def test_what_is_not_the_runners_own_is_neither_read_nor_harmed(start, space):
    lookalike = "bide-x-" + "0" * 20
    space.make("ConfigMap", lookalike, data={"request": "secret"})
    space.foreign(f"{lookalike}-0")
    labels = {"metadata": {"labels": {"bide/attempt": lookalike}}}
    space.api.patch("pods", f"{lookalike}-0", space.name, labels)
    async with start() as runner:
        for name in (lookalike, "kube-root-ca.crt", "", "../secrets/x"):
            assert await runner.get(space.name, name) is None
            assert await runner.abort(space.name, name) is None
            await runner.forget(space.name, name)
        with pytest.raises(RunnerError, match="has no attempt"):
            await runner.wait(space.name, lookalike)
        with pytest.raises(RunnerError, match="'default' is not served"):
            await runner.get("default", lookalike)
        await run(runner, space, pod())
    assert space.api.get("configmaps", lookalike, space.name)
    assert (
        "deletionTimestamp" not in space.api.get("pods", f"{lookalike}-0", space.name)["metadata"]
    )


@pytest.mark.soak
async def test_a_record_from_a_later_release_is_left_alone_with_its_pod(start, space):
    async with start() as runner:
        attempt = await runner.submit("task", pod("forever"), namespace=space.name)
        name = (await in_phase(runner, attempt, "running")).pod
    space.api.patch("configmaps", attempt.name, space.name, {"data": {"request": '{"version":2}'}})
    async with start() as runner:
        with pytest.raises(RunnerError, match="has version 2"):
            await runner.get(space.name, attempt.name)
        assert (await run(runner, space, pod(), "other")).phase == "succeeded"
    assert "deletionTimestamp" not in space.api.get("pods", name, space.name)["metadata"]


async def test_bad_input_is_named_and_stores_nothing(start, space):
    huge = pod(spec={"nodeSelector": {"x": "y" * 2**20}})
    cases = [
        ({"key": ""}, "key must be"),
        ({"manifest": "kind: Pod"}, "must be a Pod"),
        ({"manifest": {"kind": "Job", "spec": {}}}, "must be a Pod"),
        ({"manifest": {}}, "no spec.containers"),
        ({"manifest": {"spec": {"containers": "main"}}}, r"spec\.containers"),
        ({"manifest": pod(spec={"restartPolicy": "Always"})}, "never ends"),
        ({"manifest": pod(spec={"hostname": object()})}, "cannot be stored"),
        ({"manifest": pod() | {"metadata": {"namespace": "other"}}}, "names namespace other"),
        ({"manifest": huge}, "1024 KiB, and a record holds 1000 KiB"),
        ({"main_container": "mian"}, "'mian' is none of the pod's: main"),
        ({"timeout": "soon"}, "timeout: "),
        ({"timeout": -1}, "timeout must be above 0"),
        ({"timeout": float("nan")}, "timeout: "),
        ({"owner": {"name": "x"}}, "owner must be"),
        ({"policy": {"resubmits": 1}}, "policy must be"),
    ]
    async with start() as runner:
        for change, message in cases:
            with pytest.raises(RunnerError, match=message):
                await runner.submit(
                    **{"key": "k", "manifest": pod()} | change, namespace=space.name
                )
    assert not space.api.list("configmaps", space.name, labels="bide/record")


async def test_a_full_quota_of_config_maps_is_named_and_hides_no_stored_attempt(start, space):
    async with start() as runner:
        ended = await run(runner, space, pod())
        space.set_quota({"configmaps": "1"})
        with pytest.raises(RunnerError, match=r"exceeded quota.*Each attempt keeps one ConfigMap"):
            await runner.submit("other", pod(), namespace=space.name)
        assert await run(runner, space, pod()) == ended


async def test_a_hook_that_raises_or_talks_nonsense_harms_no_attempt(space, sandbox):
    class Plugin:
        @hookimpl
        def bide_diagnose(self, observation):
            mood = observation.pod.metadata.annotations.get("sandbox.bide/reason")
            return 1 / 0 if mood == "Raise" else mood

    async with Client.connect(sandbox.kubeconfig) as client:
        server = Server(client, load_plugins(Plugin()), (space.name,))
        runner = Runner.of(server)
        assert Runner.of(server) is runner
        running = asyncio.create_task(runner.run())
        pods = {"a": pod("3s", reason="Raise"), "b": pod("3s", reason="Nonsense"), "c": pod()}
        ended = await asyncio.gather(*(run(runner, space, pods[key], key) for key in pods))
        await until(
            lambda: len(space.api.list("events", space.name, fields="reason=BideHookFailed")) == 2
        )
        running.cancel()
        await asyncio.wait([running])
        await server.reaper.close()
    assert [each.phase for each in ended] == ["succeeded"] * 3


async def test_a_site_rule_that_would_wait_for_a_failed_pod_gives_no_endless_pods(sandbox, space):
    class Site:
        @hookimpl
        def bide_diagnose(self, observation):
            failed = observation.pod and observation.pod.status.phase == "Failed"
            return Diagnosis(Cause("no-seat", "", wait="quota_wait"), "x") if failed else None

    async with Client.connect(sandbox.kubeconfig) as client:
        runner = Runner.of(Server(client, load_plugins(Site()), (space.name,)))
        running = asyncio.create_task(runner.run())
        attempt = await runner.submit("a", pod(exit_code="137"), namespace=space.name)
        ended = await asyncio.wait_for(runner.wait(space.name, attempt.name), 60)
        running.cancel()
        await asyncio.wait([running])

    assert (ended.phase, ended.resubmits) == ("failed", 2)
