"""A pod that is Terminating on a dead node, on a real API server."""

import asyncio
import json
import time

import pytest

from bide.commands.main import main
from bide.runner import Phase, Runner
from tests.builders import running, waiting
from tests.control.helpers import INVALID, in_process, metric
from tests.nodes.helpers import asks
from tests.runner.helpers import until
from tests.stage import Stage

UNREADY = [{"type": "Ready", "status": "False"}]
# More than a pod's grace period, and the time that its kubelet gets on top of that.
LONG = 70


@pytest.fixture
def dead(yard):
    yard.set_ready(name := yard.add("dead"), "Unknown", ago=400)
    return name


def strand(stage, name, node, status=None, conditions=(), **options):
    stage.pod(name, nodeName=node, **options)
    phase = "Pending" if status else "Running"
    stage.report(name, status or running(), phase=phase, conditions=list(conditions))
    stage.api.delete("pods", name, stage.name)


def command(stage, name):
    return f"kubectl delete pod {name} -n {stage.name} --force --grace-period=0"


async def told(stage, reason, pod):
    return (await until(lambda: stage.events(reason, pod), 30))[0]["message"]


async def shown(sandbox, stage, capsys):
    """What `bide why` says of the pods on a dead node."""
    argv = ["why", f"--kubeconfig={sandbox.kubeconfig}", "-n", stage.name, "-o", "json"]
    await asyncio.to_thread(main, argv)
    groups = json.loads(capsys.readouterr().out)["groups"]
    return next(group for group in groups if group["cause"] == "node-dead")


async def skip(server, seconds):
    """Put the clock forward once the server has seen what came before, and let it act."""
    await asyncio.sleep(0.3)
    server.client.clock.skip(seconds)
    await asyncio.sleep(0.3)


async def test_it_is_reported_with_the_command_once_it_is_overdue(
    bare_sandbox, stage, dead, caplog, capsys
):
    caplog.set_level("INFO", "bide")
    async with in_process(bare_sandbox.kubeconfig, stage.name) as server:
        strand(stage, "ran", dead, conditions=UNREADY)
        strand(stage, "never-ran", dead, waiting("ContainerCreating"), engine="flyte")
        strand(stage, "slow", "node1")
        await skip(server, 40)
        assert not stage.events()
        await skip(server, 30)
        for name in ("ran", "never-ran"):
            assert command(stage, name) in await told(stage, "BideNodeDead", name)
            assert command(stage, name) in caplog.text
        assert metric(server, "bide_problems_total", problem="node-dead") == 2
        assert metric(server, "bide_tasks", cause="node-dead") == 2

    assert len(stage.events()) == 2 and stage.get("ran") and stage.get("never-ran")
    group = await shown(bare_sandbox, stage, capsys)
    assert (group["state"], group["deadline"]) == ("waiting", None)
    assert command(stage, "ran") in group["hint"]
    assert f"{dead} has not reported since" in group["evidence"]


@pytest.mark.soak
async def test_a_delete_is_forced_only_on_the_nodes_word_and_where_bide_may_act(
    bare_sandbox, stage, yard, dead
):
    alive, ignore = yard.add("alive"), {"labels": {"bide/ignore": "true"}}
    async with in_process(bare_sandbox.kubeconfig, stage.name, force_deletes=True) as server:
        strand(stage, "stranded", dead)
        strand(stage, "looks-so", alive, conditions=UNREADY)
        strand(stage, "ignored", dead, meta=ignore)
        strand(stage, "rays", dead, engine="ray")
        strand(stage, "nobodys", dead, meta={"ownerReferences": []})
        stage.pod("not-deleted", nodeName=dead)
        stage.report("not-deleted", running(), phase="Running", conditions=UNREADY)
        await skip(server, LONG)
        assert "may still be running" in await told(stage, "BideDeleted", "stranded")
        await told(stage, "BideNodeDead", "rays")
        await skip(server, LONG)
        assert not stage.events("BideNodeDead", "looks-so")
        left = {pod["metadata"]["name"] for pod in stage.api.list("pods", stage.name)}
        assert left == {"looks-so", "ignored", "rays", "nobodys", "not-deleted"}
        assert metric(server, "bide_tasks", cause="node-silent") == 1

        yard.set_ready(alive, "Unknown", ago=400)
        await told(stage, "BideDeleted", "looks-so")
        assert metric(server, "bide_actions_total", action="delete", cause="node-dead") == 2

    assert not stage.events(pod="ignored") and not stage.events(pod="nobodys")


async def test_a_watch_that_is_behind_forces_nothing(bare_sandbox, stage, yard, dead, monkeypatch):
    async with in_process(bare_sandbox.kubeconfig, stage.name, force_deletes=True) as server:
        strand(stage, "p", dead, conditions=UNREADY)
        await until(lambda: metric(server, "bide_tasks", cause="node-dead"), 30)
        await skip(server, 40)
        monkeypatch.setattr(server.nodes, "put", lambda node: None)
        yard.set_ready(dead, "True")
        await skip(server, LONG)
        assert "has not reported since" in await told(stage, "BideNodeDead", "p")
        await skip(server, LONG)

    assert stage.get("p") and not stage.events("BideDeleted")


async def test_an_observer_forces_nothing_and_the_cap_holds(bare_sandbox, api, stage, dead):
    capped = Stage(api)
    async with (
        in_process(
            bare_sandbox.kubeconfig, stage.name, force_deletes=True, observe=True
        ) as observer,
        in_process(
            bare_sandbox.kubeconfig, capped.name, force_deletes=True, actions_per_minute=1
        ) as server,
    ):
        for space, name in ((stage, "a"), (capped, "a"), (capped, "b")):
            strand(space, name, dead)
        await skip(observer, LONG)
        await skip(server, LONG)
        await told(stage, "BideWouldDelete", "a")
        await until(lambda: capped.events("BideCapped") and capped.events("BideDeleted"), 30)
        assert len(api.list("pods", capped.name)) == 1
        await skip(server, LONG)
        await until(lambda: not api.list("pods", capped.name), 30)

    assert stage.get("a")


async def test_a_pod_that_bide_itself_has_deleted_is_freed_too(
    bare_sandbox, stage, dead, monkeypatch
):
    monkeypatch.setattr("bide.watcher.actions._TERMINATION", 0.1)
    async with in_process(bare_sandbox.kubeconfig, stage.name, force_deletes=True) as server:
        stage.pod("p", INVALID, nodeName=dead, engine="flyte")
        await told(stage, "BideEnded", "p")
        await skip(server, 40)
        await until(lambda: stage.is_going("p"), 30)
        await skip(server, LONG)
        await told(stage, "BideNodeDead", "p")
        await until(lambda: not stage.get("p"), 30)


async def test_the_runner_waits_with_the_command_and_goes_on_once_the_delete_is_forced(
    bare_sandbox, api, stage, dead, capsys
):
    async with in_process(bare_sandbox.kubeconfig, stage.name, force_deletes=True) as server:
        runner = Runner.of(server)
        serve = asyncio.create_task(runner.run())
        await runner.ready.wait()
        manifest = {"spec": asks() | {"nodeName": dead}}
        name = (await runner.submit("task", manifest, namespace=stage.name)).name

        async def reaches(cause):
            async def attempt():
                now = await runner.get(stage.name, name)
                return now.verdict.cause == cause and now

            return await until(attempt, 30)

        await until(lambda: stage.get(f"{name}-0"), 30)
        stage.report(f"{name}-0", running(), phase="Running", conditions=UNREADY)
        assert (await reaches("node-silent")).phase is Phase.RUNNING
        api.delete("pods", f"{name}-0", stage.name)
        verdict = (await reaches("node-dead")).verdict
        assert command(stage, f"{name}-0") in verdict.hint and verdict.deadline > time.time()
        assert len(api.list("pods", stage.name)) == 1
        group = await shown(bare_sandbox, stage, capsys)
        assert (group["state"], group["then"], group["hint"]) == ("waiting", "fail", verdict.hint)

        await skip(server, LONG)
        await told(stage, "BideDeleted", f"{name}-0")
        await until(lambda: stage.get(f"{name}-1"), 30)
        serve.cancel()
        await asyncio.wait([serve])
