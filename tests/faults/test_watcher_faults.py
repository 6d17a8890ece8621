"""`bide serve` through broken watches, kills, rivals, floods and faulty plugins."""

import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bide.sandbox import Sandbox
from tests.builders import running, waiting
from tests.conftest import api_of
from tests.faults.proxy import Proxy
from tests.lab.waiting import wait_for
from tests.serving import PodLog, Serve, mark
from tests.stage import MISSING, THROTTLED, Stage

INVALID = waiting("InvalidImageName", "invalid reference format")


def ended_at(log):
    """For each pod that was ended, when the watch first showed it."""
    changes = reversed(log.changes[:])
    return {
        p["metadata"]["name"]: at for at, _, p in changes if "activeDeadlineSeconds" in p["spec"]
    }


@pytest.mark.parametrize("fate", ["stall", "cut", "expire"])
@pytest.mark.soak
def test_nothing_stale_is_acted_on_and_the_watch_is_mended(bare_sandbox, stage, tmp_path, fate):
    with (
        Proxy(bare_sandbox, tmp_path) as proxy,
        Serve(proxy.kubeconfig, stage.name, flags=["--set=fail_grace=6s"]),
    ):
        for name in ("heals", "namesake"):
            stage.pod(name, MISSING, run=name)
        deadline = max(stage.marked(name)["deadline"] for name in ("heals", "namesake"))
        proxy.befall_watches("stall")
        stage.report("heals", running(), phase="Running")
        stage.api.delete("pods", "namesake", stage.name, grace=0)
        stage.pod("namesake", THROTTLED)
        stage.pod("unseen", INVALID)
        assert time.time() < deadline, "the machine is too slow for this test"
        time.sleep(deadline + 1 - time.time())
        before = len(proxy.calls)
        proxy.befall_watches(fate)
        wait_for(lambda: stage.is_ended("unseen"), 45)
        stage.settle()

    assert not stage.is_ended("heals")
    assert not stage.is_ended("namesake")
    assert mark(stage.get("namesake"))["cause"] == "pull-throttled"
    lists = [c for c in proxy.calls[before:] if c.path.endswith("/pods") and not c.watch]
    assert bool(lists) == (fate == "expire")


@pytest.mark.soak
def test_deadlines_and_pending_deletes_carry_on_through_kills(bare_sandbox, stage, tmp_path, seed):
    dice, names = random.Random(seed), [f"p{number}" for number in range(12)]
    faults = {"PATCH": {"lose-reply": 0.2, "500": 0.2}, "DELETE": {"500": 0.3, "drop": 0.2}}
    with (
        Proxy(bare_sandbox, tmp_path, seed, faults) as proxy,
        Serve(proxy.kubeconfig, stage.name) as server,
    ):
        for number, name in enumerate(names):
            stage.pod(name, MISSING, run=name, policy={"fail_grace": f"{8 + 2 * number}s"})
        stage.pod("e-n0-0", INVALID, engine="flyte")  # to be deleted 30 s after it is ended
        deadlines = {name: stage.marked(name)["deadline"] for name in names}
        while time.time() < max(deadlines.values()):
            time.sleep(dice.uniform(0, 2))
            server.kill()
            server.start()
        wait_for(lambda: all(map(stage.is_ended, names)) and stage.is_going("e-n0-0"), 60)

    marks = {name: mark(stage.get(name)) for name in names}
    assert {name: each["deadline"] for name, each in marks.items()} == deadlines
    assert all(each["ended_at"] >= each["deadline"] for each in marks.values())


@pytest.mark.soak
@pytest.mark.parametrize("fate", ["killed", "frozen", "cut off"])
def test_one_replica_acts_at_a_time_and_the_other_takes_over(bare_sandbox, stage, tmp_path, fate):
    with (
        Proxy(bare_sandbox, tmp_path) as first_way,
        Proxy(bare_sandbox, tmp_path) as second_way,
        Serve(first_way.kubeconfig, stage.name) as first,
        Serve(second_way.kubeconfig, stage.name),
    ):
        stage.pod("before", INVALID)
        wait_for(lambda: stage.is_ended("before"), 30)
        lost = time.time()
        if fate == "cut off":
            first_way.cut_off = True
            first_way.befall_watches("cut")
        else:
            first.process.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
        stage.pod("during", INVALID)
        wait_for(lambda: stage.is_ended("during"), 60)
        first_way.cut_off = False
        first.process.send_signal(signal.SIGCONT)
        for number in range(5):
            stage.pod(f"after-{number}", INVALID)
            wait_for(lambda n=number: stage.is_ended(f"after-{n}"), 30)
            time.sleep(0.5)

    assert {call.pod for call in first_way.writes_to_pods()} == {"before"}
    assert lost < second_way.writes_to_pods()[0].began < lost + 20


@pytest.fixture
def own_sandbox():
    with Sandbox(simulate=False) as sandbox:
        yield sandbox


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_the_cap_holds_when_1000_pods_look_hopeless_and_others_are_not_delayed(own_sandbox):
    api = api_of(own_sandbox)
    stage, other = Stage(api), Stage(api)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: stage.pod(f"p{number}", MISSING), range(1000)))
    flags = ["--set=fail_grace=5s", "--actions-per-minute=100"]
    with (
        PodLog(api, stage.name) as log,
        Serve(own_sandbox.kubeconfig, stage.name, other.name, flags=flags),
    ):
        wait_for(lambda: ended_at(log))
        other.pod("p", MISSING)
        wait_for(lambda: other.is_ended("p"))
        wait_for(lambda: len(ended_at(log)) > 100, 180)
        notices = wait_for(lambda: stage.events("BideCapped"))
    times = sorted(mark(pod)["ended_at"] for pod in log.pods() if mark(pod).get("ended_at"))

    assert all(later - earlier >= 55 for earlier, later in zip(times, times[100:], strict=False))
    assert 1 <= len(notices) <= 3
    assert mark(other.get("p"))["ended_at"] - mark(other.get("p"))["deadline"] < 2


PLUGIN = """
import bide

@bide.hookimpl
def bide_diagnose(observation):
    if observation.pod.metadata.name == "raises":
        raise RuntimeError("a bug")
    if observation.pod.metadata.name == "babbles":
        return "not a diagnosis"
"""


def test_a_hook_that_raises_costs_its_pod_only_the_plugins_opinion(bare_sandbox, stage, tmp_path):
    (tmp_path / "faulty.py").write_text(PLUGIN)
    (info := tmp_path / "faulty-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[bide]\nfaulty = faulty\n")
    names = ("raises", "babbles", "other")
    with Serve(bare_sandbox.kubeconfig, stage.name, env=os.environ | {"PYTHONPATH": str(tmp_path)}):
        for name in names:
            stage.pod(name, INVALID)
        wait_for(lambda: all(map(stage.is_ended, names)), 30)
        stage.settle()

    said = {e["involvedObject"]["name"]: e["message"] for e in stage.events("BideHookFailed")}
    assert said.keys() == {"raises", "babbles"}
    assert "RuntimeError('a bug')" in said["raises"]
    assert "is no Diagnosis" in said["babbles"]
