"""The controller loop and the Watcher on it, on a real API server and a clock that skips."""

import asyncio
import contextlib
import json

import msgspec
import pytest

from bide import hookimpl
from bide.control.backlog import Backlog
from bide.control.controller import Controller
from bide.kube import ApiError
from bide.kube.cache import PODS
from bide.verdicts.objects import Pod, Status
from bide.verdicts.steering import Task
from bide.watcher import Watcher
from bide.watcher.ledger import _key, entry_in
from tests.builders import exited, running, waiting
from tests.control.helpers import INVALID, in_process, metric
from tests.runner.helpers import until
from tests.serving import mark
from tests.stage import THROTTLED, Stage

SLOW_NODE = waiting("CreateContainerError", "context deadline exceeded")


async def marked(stage, name):
    return await until(lambda: mark(stage.get(name)), 30)


async def test_a_wait_ends_at_its_deadline_and_its_seconds_are_counted(bare_sandbox, stage):
    async with in_process(bare_sandbox.kubeconfig, stage.name) as server:
        stage.pod("slow", THROTTLED, policy={"resubmits": 0})
        await marked(stage, "slow")

        server.client.clock.skip(25 * 60)
        stage.pod("witness", INVALID)
        await until(lambda: stage.is_ended("witness"), 30)
        assert not stage.is_ended("slow")
        waited = metric(server, "bide_waited_seconds_total", cause="pull-throttled")
        assert 25 * 60 <= waited < 27 * 60

        server.client.clock.skip(5 * 60)
        await until(lambda: stage.is_ended("slow"), 30)
        server.client.clock.skip(3600)
        waited = metric(server, "bide_waited_seconds_total", served_namespace=stage.name)
        assert 30 * 60 <= waited < 33 * 60


async def outlast_a_slow_node(server, stage):
    stage.pod("slow", SLOW_NODE)
    await marked(stage, "slow")
    pod = stage.get("slow")
    server.client.clock.skip(3601)

    def is_dealt_with():
        now = stage.get("slow")  # read once, as it may go at any moment
        return (
            not now
            or "deletionTimestamp" in now["metadata"]
            or now["spec"].get("activeDeadlineSeconds") == 1
        )

    await until(is_dealt_with, 30)
    return pod


async def test_a_replaced_pod_is_a_retry_saved(bare_sandbox, stage):
    async with in_process(bare_sandbox.kubeconfig, stage.name) as server:
        await outlast_a_slow_node(server, stage)
        assert stage.is_going("slow")
        with contextlib.suppress(OSError):  # the kubelet's part, unless the pod has gone already
            stage.api.delete("pods", "slow", stage.name, grace=0)
        await until(lambda: metric(server, "bide_retries_saved_total", cause="node-slow") == 1, 30)


async def test_a_pod_whose_ledger_is_refused_is_ended_and_told_why(bare_sandbox, stage):
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"configmaps": "0"}}}
    stage.api.create({"apiVersion": "v1", "kind": "ResourceQuota", **quota}, stage.name)
    await until(lambda: stage.api.get("resourcequotas", "q", stage.name)["status"].get("used"))
    async with in_process(bare_sandbox.kubeconfig, stage.name) as server:
        await outlast_a_slow_node(server, stage)
        [refused] = await until(lambda: stage.events("BideRefused"), 30)

    assert stage.is_ended("slow")
    assert "refuses the run's ledger" in refused["message"]
    assert "exceeded quota" in refused["message"]


def ledger(stage, data):
    metadata = {"name": f"bide-{stage.run}", "labels": {"bide/record": "replacements"}}
    stage.api.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}, stage.name
    )


async def test_a_full_ledger_goes_on_in_another_configmap(bare_sandbox, stage):
    line = json.dumps({"version": 1, "pod": "u" * 180})
    ledger(stage, {f"{number:020}": line for number in range(4600)})
    async with in_process(bare_sandbox.kubeconfig, stage.name) as server:
        pod = msgspec.convert(await outlast_a_slow_node(server, stage), Pod)

    stored = stage.api.list("configmaps", stage.name)
    ledgers = {each["metadata"]["name"]: each["data"] for each in stored}
    assert len(ledgers[f"bide-{stage.run}"]) == 4600
    assert entry_in(ledgers, pod, Task("argo", "slow", ())).pod == pod.metadata.uid


@pytest.mark.parametrize("line", ['{"version": 2, "pod": "x"}', "{", '{"x":' + "[" * 20_000])
async def test_a_line_that_cannot_be_read_is_not_written_over(bare_sandbox, stage, line):
    ledger(stage, data := {_key(Task("argo", "slow", ())): line})
    async with in_process(bare_sandbox.kubeconfig, stage.name) as server:
        await outlast_a_slow_node(server, stage)

    assert stage.is_ended("slow")
    assert stage.api.get("configmaps", f"bide-{stage.run}", stage.name)["data"] == data


@pytest.mark.parametrize("hook", ["bide_recognise", "bide_diagnose", "bide_end"])
async def test_a_plugin_that_raises_hides_no_adapter(bare_sandbox, stage, hook):
    def faulty(self):
        raise RuntimeError("a bug")

    site = type("Site", (), {hook: hookimpl(faulty)})()
    async with in_process(bare_sandbox.kubeconfig, stage.name, plugins=[site]):
        stage.pod("typo", INVALID)
        [failed] = await until(lambda: stage.events("BideHookFailed"), 30)
        await until(lambda: stage.is_ended("typo"), 30)

    assert f"{hook} raised RuntimeError('a bug')" in failed["message"]


async def test_a_success_is_judged_once_and_its_verdict_stands(bare_sandbox, stage):
    phases, heard = [], []

    class Site:
        @hookimpl
        def bide_diagnose(self, observation):
            phases.append(observation.pod.status.phase)

    def part(namespace):
        return Watcher(namespace, lambda pod, verdict: heard.append((pod.metadata, verdict.cause)))

    async with in_process(bare_sandbox.kubeconfig, stage.name, plugins=[Site()], part=part):
        stage.pod("p", running())
        stage.report("p", exited(0, "Completed"), phase="Succeeded")
        await until(lambda: "Succeeded" in phases, 30)
        stage.api.patch("pods", "p", stage.name, {"metadata": {"labels": {"read": "true"}}})
        await until(lambda: "read" in heard[-1][0].labels, 30)

    assert heard[-1][1] == "succeeded"
    assert phases.count("Succeeded") == 1


async def test_a_namespace_that_fails_is_started_again_alone(bare_sandbox, api, stage):
    frail, made = Stage(api), []

    async def fail():
        raise RuntimeError("a bug")

    class Frail(Watcher):
        def loops(self):
            made.append(name := self.namespace.name)
            return [fail()] if name == frail.name and made.count(name) < 3 else []

    async with in_process(bare_sandbox.kubeconfig, stage.name, frail.name, part=Frail) as server:
        for each in (stage, frail):
            each.pod("typo", INVALID)
        await until(lambda: stage.is_ended("typo") and frail.is_ended("typo"), 30)

    assert (made.count(stage.name), made.count(frail.name)) == (1, 3)
    assert metric(server, "bide_problems_total", problem="restarted") == 2


async def test_a_key_is_never_in_two_steps_and_a_failure_is_tried_again(bare_sandbox, stage):
    steps, go = [], asyncio.Event()

    class Slow(Controller):
        def __init__(self, namespace):
            super().__init__(namespace, "slow")
            self.watch(PODS)

        def reconcile(self, key):
            if key == "broken":
                raise RuntimeError("a bug")

            async def step():
                steps.append(key)
                if key == "refused" and steps.count(key) == 1:
                    raise ApiError(Status(403, "Forbidden", "no"))
                await go.wait()

            return step

    def part(namespace):
        return namespace.shared(Slow)

    async with in_process(bare_sandbox.kubeconfig, stage.name, part=part) as server:
        work = part(server.served[stage.name]).work
        for key in ("broken", "busy", "refused", "busy", "busy"):
            work.add(key)
            await asyncio.sleep(0.01)
        assert steps == ["busy", "refused"]

        go.set()
        await until(lambda: len(steps) == 3)
        server.client.clock.skip(30)
        await until(lambda: len(steps) == 4, 10)

    assert steps == ["busy", "refused", "busy", "refused"]
    for problem in ("refused", "passed-over"):
        assert metric(server, "bide_problems_total", problem=problem) == 1


async def test_a_backlog_gives_every_key_a_turn_and_only_so_many_at_once(bare_sandbox, stage):
    under_way, crowds, done = set(), [], []

    class Writer(Controller):
        def __init__(self, namespace):
            super().__init__(namespace, "writer")
            self.watch(PODS)
            self.backlog = Backlog(self, at_once=3)

        def reconcile(self, key):
            async def step():
                under_way.add(key)
                crowds.append(len(under_way))
                await asyncio.sleep(0.01)
                under_way.remove(key)
                done.append(key)
                self.backlog.end_turn()

            return step if key not in needless and self.backlog.take_turn(key) else None

    def part(namespace):
        return namespace.shared(Writer)

    keys, needless = [f"key-{number:02}" for number in range(30)], set()
    async with in_process(bare_sandbox.kubeconfig, stage.name, part=part) as server:
        for key in keys:
            part(server.served[stage.name]).work.add(key)
        while not under_way:
            await asyncio.sleep(0)
        needless.update(keys[3:12])  # as when a pod starts while it waits for its turn
        await until(lambda: len(done) == len(keys) - len(needless), 30)

    assert sorted(done) == sorted(set(keys) - needless)
    assert max(crowds) == 3
