"""The facts about Nodes on a real API server: all who judge a pod agree, with or without them."""

import asyncio
import json

import pytest

from bide.commands.main import main
from bide.runner import Runner
from bide.watcher import Watcher
from tests.control.helpers import in_process
from tests.deploy.helpers import objects
from tests.faults.proxy import Proxy
from tests.nodes.helpers import asks
from tests.runner.helpers import until
from tests.serving import Serve, mark
from tests.stage import Stage

# As a scheduler before 1.34 words it, for a full node and for one that is too small alike.
EITHER = (
    "0/1 nodes are available: 1 Insufficient cpu. preemption: 0/1 nodes are available: "
    "1 No preemption victims found for incoming pod."
)
NUMBERS = "it asks for 128 cpu, and the largest node that it may use has 16"


def refuse(stage, yard, name, cpu):
    """The real scheduler must keep its hands off, so that the test can speak for an older one."""
    stage.pod(name, **yard.spec(**asks(cpu=cpu), schedulerName="older"))
    said = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": EITHER}
    stage.report(name, conditions=[said])


@pytest.fixture
def ask(capsys):
    async def run(*argv):
        capsys.readouterr()
        assert await asyncio.to_thread(main, [*map(str, argv), "-o", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


async def cause_becomes(stage, name, cause):
    await until(lambda: mark(stage.get(name)).get("cause") == cause, 30)
    return mark(stage.get(name))


async def test_the_watcher_why_and_explain_agree_on_a_pod_that_no_node_could_hold(
    bare_sandbox, api, stage, yard, ask, tmp_path
):
    yard.add("a", cpu="16")
    refuse(stage, yard, "large", "128")
    where = ["--kubeconfig", bare_sandbox.kubeconfig, "-n", stage.name]
    pod, nodes = tmp_path / "pod.json", tmp_path / "nodes.json"
    pod.write_text(json.dumps(stage.get("large")))
    nodes.write_text(json.dumps({"kind": "NodeList", "items": api.list("nodes")}))
    answers = [
        (await ask("why", *where))["groups"][0],
        await ask("explain", *where),
        await ask("explain", pod, nodes),
    ]
    async with in_process(bare_sandbox.kubeconfig, stage.name):
        answers.append(await cause_becomes(stage, "large", "no-node-fits"))
        [event] = await until(stage.events, 30)

    assert {(each["cause"], each["hint"]) for each in answers} == {
        ("no-node-fits", answers[0]["hint"])
    }
    assert NUMBERS in answers[0]["hint"] and NUMBERS in event["message"]
    assert (await ask("explain", pod))["cause"] == "cluster-busy"


async def test_verdicts_follow_the_nodes_through_one_watch_and_not_their_heartbeats(
    bare_sandbox, api, stage, yard, tmp_path
):
    small, other, judged = yard.add("a", cpu="16"), Stage(api), []
    with Proxy(bare_sandbox, tmp_path) as proxy:
        async with in_process(
            proxy.kubeconfig,
            stage.name,
            other.name,
            part=lambda space: Watcher(space, lambda pod, _: judged.append(pod.metadata.name)),
        ):
            refuse(stage, yard, "large", "128")
            refuse(other, yard, "modest", "1")
            await cause_becomes(stage, "large", "no-node-fits")
            await cause_becomes(other, "modest", "cluster-busy")
            await until(lambda: stage.events() and other.events(), 30)
            await asyncio.sleep(0.3)
            judged.clear()
            yard.set_ready(small, "True")
            large = yard.add("b", cpu="128")
            await cause_becomes(stage, "large", "cluster-busy")
            api.delete("nodes", large)
            await cause_becomes(stage, "large", "no-node-fits")

    assert set(judged) == {"large"}
    assert [call.watch for call in proxy.calls if call.path.endswith("/nodes")] == [False, True]


async def test_the_runner_gives_the_numbers(bare_sandbox, stage, yard):
    yard.add("a", cpu="16")
    async with Runner.start(stage.name, bare_sandbox.kubeconfig) as runner:
        manifest = {"spec": yard.spec(**asks(cpu="128"))}
        attempt = await runner.submit("large", manifest, namespace=stage.name)

        async def refused():
            verdict = (await runner.get(stage.name, attempt.name)).verdict
            return verdict.cause == "no-node-fits" and verdict

        assert NUMBERS in (await until(refused, 30)).hint
        await runner.abort(stage.name, attempt.name)


@pytest.mark.soak
async def test_without_the_role_the_words_decide_and_a_reader_goes_by_the_servers_mark(
    bare_sandbox, stage, yard, ask, install
):
    yard.add("a", cpu="16")
    namespaced = install().kubeconfig
    where = ["--kubeconfig", namespaced, "-n", stage.name]

    async def readers():
        [group] = (report := await ask("why", *where))["groups"]
        assert not [note for note in report["notes"] if "nodes" in note]
        return group["cause"], (await ask("explain", *where))["cause"]

    with Serve(namespaced, stage.name) as server:
        refuse(stage, yard, "large", "128")
        await cause_becomes(stage, "large", "cluster-busy")
        assert await readers() == ("cluster-busy", "cluster-busy")
    assert server.log.count("Nodes") == 1 and "WARNING" not in server.log

    with Serve(bare_sandbox.kubeconfig, stage.name) as server:
        stored = await cause_becomes(stage, "large", "no-node-fits")
        assert await readers() == ("no-node-fits", "no-node-fits")
        [group] = (await ask("why", *where))["groups"]
    assert "Nodes" not in server.log
    assert group["hint"] == stored["hint"]


@pytest.mark.parametrize(
    ("flags", "granted"),
    [
        ("-A", True),
        ("-A --read-nodes --observe", True),
        ("-n a", False),
        ("-n a --read-nodes", True),
        ("-n a --force-delete-on-dead-nodes", True),
    ],
)
def test_the_manifests_grant_the_read_with_all_namespaces_or_a_flag(flags, granted, capsys):
    assert main(["manifests", *flags.split()]) == 0
    text = capsys.readouterr().out
    rules = [rule for role in objects(text, "Role", "ClusterRole") for rule in role["rules"]]
    verbs = [rule["verbs"] for rule in rules if rule["resources"] == ["nodes"]]

    assert verbs == [["list", "watch"]] * granted
    assert ("--force-delete-on-dead-nodes" in text) == ("--force" in flags)
