"""`bide serve -A`, on a real API server."""

import asyncio
import itertools
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from bide.runner import Runner, RunnerError
from tests.conftest import api_of
from tests.control.helpers import INVALID, in_process
from tests.faults.proxy import Proxy
from tests.gate.test_gate import ask, by_gate
from tests.lab.waiting import wait_for
from tests.runner.helpers import Space, in_phase, pod, until
from tests.serving import Serve, mark
from tests.stage import THROTTLED, Stage

FIRST_RELEASE = "aebfe31"


def told(server, sentence, times=1):
    wait_for(lambda: server.log.count(sentence) >= times, 30, what=lambda: server.log)


def writes(proxy, namespace):
    return [c for c in proxy.calls if c.method != "GET" and f"/namespaces/{namespace}/" in c.path]


def test_it_follows_a_label_that_is_added_changed_and_removed(
    bare_sandbox, api, stage, label, home, tmp_path
):
    unlabelled, mistyped, witness = Stage(api), Stage(api), Stage(api)
    label(witness.name, "protect")
    label(mistyped.name, "Protect")
    for each in (stage, unlabelled, mistyped):
        each.pod("early", INVALID)
    with Proxy(bare_sandbox, tmp_path) as proxy, Serve(proxy.kubeconfig, flags=[home]) as server:
        label(stage.name, "observe")
        stage.event("BideWouldEnd", "early")
        assert {call.path.rpartition("/")[2] for call in writes(proxy, stage.name)} == {"events"}

        label(stage.name, "protect")
        stage.event("BideEnded", "early")
        assert stage.is_ended("early")

        label(stage.name, None)
        told(server, f"namespace {stage.name} is no longer served")
        stage.pod("late", INVALID)
        witness.settle()
        assert not stage.events(pod="late") and not mark(stage.get("late"))

        label(stage.name, "protect")
        stage.event("BideEnded", "late")

    for other in (unlabelled, mistyped):
        assert not [call for call in proxy.calls if other.name in call.path]
    assert f"namespace {mistyped.name} is not served, as bide/mode is 'Protect'" in server.log


def test_a_namespaces_policy_lies_between_the_servers_and_the_pods(
    bare_sandbox, api, stage, label, home, tmp_path
):
    other, site = Stage(api), tmp_path / "policy.toml"
    site.write_text('pull_grace = "1000s"\n[caps]\npull_grace = "5000s"\n')
    label(other.name, "protect")
    label(stage.name, "protect", '{"pull_grace": "2000s", "from_the_future": 1}')

    def grace(where, name):
        stored = where.marked(name)
        return round(stored["deadline"] - stored["clocks"]["since"])

    with Serve(bare_sandbox.kubeconfig, flags=[home, f"--policy={site}"]) as server:
        other.pod("plain", THROTTLED)
        stage.pod("plain", THROTTLED)
        stage.pod("own", THROTTLED, policy={"pull_grace": "3000s"})
        graces = [grace(other, "plain"), grace(stage, "plain"), grace(stage, "own")]
        assert graces == [1000, 2000, 3000]

        label(stage.name, "protect", '{"pull_grace": "9000s"}')
        wait_for(lambda: grace(stage, "plain") == 5000, 30)

    assert "unknown option 'from_the_future'" in server.log


def test_idle_namespaces_cost_no_watch_and_no_lease(bare_sandbox, api, label, home, tmp_path):
    names = [f"idle-{os.urandom(3).hex()}" for _ in range(30)]
    for name in names:
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        label(name, "protect")
    with Proxy(bare_sandbox, tmp_path) as proxy, Serve(proxy.kubeconfig, flags=[home, "--gate"]):
        wait_for(lambda: sum(call.path.endswith("/bide-leader") for call in proxy.calls) > 2)

    watched = {call.path for call in proxy.calls if call.watch}
    kinds = ["namespaces", "pods", "events", "configmaps", "resourcequotas", "limitranges"]
    assert watched == {f"/api/v1/{kind}" for kind in kinds}
    assert not [call for call in proxy.calls if "/idle-" in call.path]


def test_a_second_replica_takes_over_with_no_wait_for_a_namespaces_lease(
    bare_sandbox, stage, label, home
):
    label(stage.name, "protect")
    first, second = (Serve(bare_sandbox.kubeconfig, flags=[home]) for _ in range(2))
    with first, second:
        stage.pod("a", INVALID)
        stage.event("BideEnded", "a")
        first.kill()
        stage.pod("b", INVALID)
        stage.event("BideEnded", "b")

    assert "/a Ended" in first.log and "/a Ended" not in second.log
    assert "/b Ended" in second.log and "standing back" not in second.log


def first_release_in(folder):
    """The environment in which `python -m bide` is the first release."""
    root, archive = Path(__file__).parents[2], folder / "first.tar"
    command = ["git", "-C", root, "archive", "-o", archive, FIRST_RELEASE, "core", "adapters"]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"this checkout lacks the commit {FIRST_RELEASE}")
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    # The installed entry points are today's, and name an adapter that it did not have.
    (later := folder / "core/bide_flyte2").mkdir()
    for name in ("__init__.py", "plugin.py"):
        (later / name).touch()
    paths = (str(folder / each) for each in ("core", "adapters/argo", "adapters/flyte"))
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


@pytest.mark.parametrize("release", ["first", "this"])
@pytest.mark.soak
def test_it_never_acts_beside_a_server_with_named_namespaces(
    bare_sandbox, stage, label, home, tmp_path, release
):
    env = first_release_in(tmp_path) if release == "first" else None
    label(stage.name, "protect")
    numbers = itertools.count()

    def end_some():
        names = [f"p{next(numbers)}" for _ in range(3)]
        for name in names:
            stage.pod(name, INVALID)
        wait_for(lambda: all(map(stage.is_ended, names)), 60)

    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
    with (
        Proxy(bare_sandbox, tmp_path / "old") as olds,
        Proxy(bare_sandbox, tmp_path / "new") as news,
    ):
        old = Serve(olds.kubeconfig, stage.name, env=env)
        with Serve(news.kubeconfig, flags=[home]) as new:
            with old:
                end_some()
                told(new, "standing back")
            end_some()
            with old:  # as in a rollback, while the new one is at work
                end_some()
                told(old, "leading", times=2)
                end_some()

    by_old, by_new = (
        [c for c in each.calls if c.pod and c.method != "GET"] for each in (olds, news)
    )
    in_order = sorted([(c.began, "old") for c in by_old] + [(c.began, "new") for c in by_new])
    assert [who for who, _ in itertools.groupby(who for _, who in in_order)] == [
        "old",
        "new",
        "old",
    ]
    assert not {call.pod for call in by_old} & {call.pod for call in by_new}


def test_the_gate_orders_the_labelled_namespaces_alone(sandbox):
    api = api_of(sandbox)
    with Space(api) as served, Space(api) as other:
        for space in (served, other):
            space.set_quota({"cpu": "1"})
        with Serve(sandbox.kubeconfig, flags=[f"--bide-namespace={other.name}", "--gate"]):
            assert not ask(served, "a") and not ask(other, "a")
            set_mode(served, "protect")
            wait_for(lambda: by_gate(ask(served, "b")), 30)
            assert "exceeded quota" in (refusal := ask(other, "b"))["message"]
            assert not by_gate(refusal)
            set_mode(served, None)
            wait_for(lambda: not by_gate(ask(served, "b")), 30)


def set_mode(space, mode, policy=None):
    metadata = {"labels": {"bide/mode": mode}, "annotations": {"bide/policy": policy}}
    space.api.patch("namespaces", space.name, None, {"metadata": metadata})


async def test_the_runner_serves_protected_namespaces_through_a_change_of_policy(sandbox):
    with Space(api_of(sandbox)) as space:
        set_mode(space, "observe")
        options = {"all_namespaces": True, "home": space.name, "part": lambda namespace: None}
        async with in_process(sandbox.kubeconfig, **options) as server:
            runner = Runner.of(server)
            running = asyncio.create_task(runner.run())
            with pytest.raises(RunnerError, match="lacks the label bide/mode=protect"):
                await runner.submit("a", pod(), namespace=space.name)

            set_mode(space, "protect")
            await until(lambda: space.name in server.namespaces)
            attempt = await runner.submit("a", pod("3s"), namespace=space.name)
            await in_phase(runner, attempt, "running")
            waiting = asyncio.create_task(runner.wait(space.name, attempt.name))
            set_mode(space, "protect", '{"resubmits": 1}')

            assert (await asyncio.wait_for(waiting, 60)).phase == "succeeded"
            assert server.served[space.name].site.defaults.resubmits == 1
            running.cancel()
            await asyncio.wait([running])
        set_mode(space, None)
        assert len(space.log.pods()) == 1
