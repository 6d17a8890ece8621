"""Health, metrics and logs of a real `bide serve`."""

import json
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from prometheus_client import generate_latest

from bide.kube.clock import ClusterClock
from bide.runner import Runner
from bide.telemetry.meter import MOST_CAUSES, Meter, Meters
from bide.telemetry.metrics import registry_of
from bide.verdicts.decision import Verdict
from bide.verdicts.diagnosis import Action
from bide.verdicts.transitions import Kind, Transition
from tests.conftest import api_of
from tests.deploy.helpers import bide, promtool, total
from tests.faults.proxy import Proxy
from tests.gate.test_gate import ask, by_gate
from tests.lab.api import direct_session
from tests.lab.waiting import wait_for
from tests.runner.helpers import Space, in_phase, pod
from tests.serving import BIDE, Serve, free_port
from tests.stage import MISSING, THROTTLED


def get(port, path):
    with suppress(OSError):
        return direct_session().get(f"http://127.0.0.1:{port}{path}", timeout=30)


@contextmanager
def serving(kubeconfig, namespace, log, *flags):
    """Yields the port of its metrics, as soon as that is open."""
    port = free_port()
    argv = [*BIDE, "serve", f"--kubeconfig={kubeconfig}", "-n", namespace, f"--metrics={port}"]
    with log.open("w") as file, subprocess.Popen([*argv, *flags], stderr=file) as server:
        try:
            wait_for(lambda: get(port, "/healthz"), what=log.read_text)
            yield port
        finally:
            server.terminate()
    assert server.returncode == 0, log.read_text()


def test_the_watcher_counts_and_logs_by_cause_and_action(bare_sandbox, stage, tmp_path):
    log, flags = tmp_path / "log", ["--log-format=json", "--set=fail_grace=2s"]
    with serving(bare_sandbox.kubeconfig, stage.name, log, *flags) as port:
        wait_for(lambda: get(port, "/readyz"))
        uid = stage.pod("typo", MISSING)
        stage.pod("slow", THROTTLED)
        stage.pod("odd", THROTTLED, policy='{"\\u001b[2J\\n": 1}')
        stage.event("BideEnded", "typo")
        for number in range(3):  # more events, and the same verdict
            stage.report("slow", message=str(number))
        stage.settle()
        scraped = get(port, "/metrics").text
        stage.api.delete("pods", "slow", stage.name, grace=0)
        waiting = {"cause": "pull-throttled", "action": "wait"}
        wait_for(lambda: total(get(port, "/metrics").text, "bide_tasks", **waiting) == 2)

    def count(name, **labels):
        return total(scraped, name, part="watcher", served_namespace=stage.name, **labels)

    assert count("bide_verdicts_total", **waiting) == count("bide_tasks", **waiting) == 3
    assert count("bide_verdicts_total", cause="image-missing", action="fail") == 1
    assert count("bide_actions_total") == 1
    assert count("bide_actions_total", cause="image-missing", action="end") == 1
    assert count("bide_problems_total") == count("bide_problems_total", problem="bad-policy") == 1
    assert count("bide_leader") == count("bide_watching") == 1

    [ended] = [x for x in map(json.loads, log.read_text().splitlines()) if "Ended" in x.values()]
    assert ended.pop("time").endswith("Z") and "bide: image-missing: " in ended.pop("message")
    assert ended == {
        "level": "info",
        "logger": "bide.control.recorder",
        "part": "watcher",
        "namespace": stage.name,
        "pod": "typo",
        "uid": uid,
        "reason": "Ended",
        "cause": "image-missing",
    }
    assert "\x1b" not in log.read_text()


def test_it_is_alive_before_it_is_ready_and_stays_ready_while_blind(bare_sandbox, stage, tmp_path):
    with Proxy(bare_sandbox, tmp_path) as proxy:
        proxy.cut_off = True
        with serving(proxy.kubeconfig, stage.name, tmp_path / "log") as port:
            early = get(port, "/readyz")
            proxy.cut_off = False
            wait_for(lambda: get(port, "/readyz"))
            proxy.cut_off = True
            proxy.befall_watches("cut")
            wait_for(lambda: total(get(port, "/metrics").text, "bide_watching") == 0)
            assert get(port, "/readyz").status_code == 200

    assert (early.status_code, early.text) == (503, "starting: watcher\n")


def test_the_gate_counts_its_answers(sandbox, tmp_path):
    with Space(api_of(sandbox)) as space:
        space.set_quota({"cpu": "1"})
        with serving(sandbox.kubeconfig, space.name, tmp_path / "log", "--gate") as port:
            wait_for(lambda: get(port, "/readyz"))
            assert not ask(space, "a")
            assert by_gate(ask(space, "b")) and by_gate(ask(space, "c", "2"))
            scraped = get(port, "/metrics").text

    for cause, action in (("", "admit"), ("quota-full", "hold"), ("quota-never-fits", "refuse")):
        assert total(scraped, "bide_actions_total", part="gate", cause=cause, action=action) == 1
    assert total(scraped, "bide_queue_length") == total(scraped, "bide_leader", part="gate") == 1


async def test_the_runner_counts_its_attempts(sandbox):
    with Space(api_of(sandbox)) as space:
        async with Runner.start(space.name, sandbox.kubeconfig) as runner:
            invalid = await runner.submit("a", pod(image="Not An Image"), namespace=space.name)
            deleted = await runner.submit("b", pod("forever"), namespace=space.name)
            await runner.wait(space.name, invalid.name)
            first = await in_phase(runner, deleted, "running")
            space.api.delete("pods", first.pod, space.name, grace=0)
            await in_phase(runner, deleted, "running", resubmits=1)
            registry = registry_of(runner._server.meters, observe=False)

            def value(name, cause, action):
                ours = {"part": "runner", "served_namespace": space.name}
                return registry.get_sample_value(name, ours | {"cause": cause, "action": action})

            assert value("bide_actions_total", "image-invalid", "end") == 1
            assert value("bide_actions_total", "deleted", "replace") == 1
            assert value("bide_verdicts_total", "running", "none") == 2
            assert value("bide_tasks", "running", "none") == 1
            saved = total(generate_latest(registry).decode(), "bide_retries_saved_total")
            assert saved == 1


def test_prometheus_finds_no_fault_with_any_metric():
    meters = Meters(ClusterClock())
    meters.queues["a"], meter = [], meters.of("watcher", "a")
    meter.judged("p", verdict := Verdict(Action.WAIT, 'a "cause"\nof\\ a plugin', "", "", None))
    meter.count(Transition.on(verdict, Kind.REPLACED))
    scraped = generate_latest(registry_of(meters, observe=False)).decode()

    assert total(scraped, "bide_tasks", cause=verdict.cause) == 1
    promtool("check", "metrics", text=scraped)


def test_a_plugin_that_makes_up_causes_cannot_make_series_without_end():
    meter = Meter("watcher", "a", ClusterClock())
    for number in range(1000):
        verdict = Verdict(Action.FAIL, f"cause-{number}", "", "", None)
        meter.judged(f"pod-{number}", verdict)
        meter.count(Transition.on(verdict, Kind.ENDED))

    assert len(meter.tallies) == len(meter.actions) == MOST_CAUSES + 1
    assert meter.tallies["other", "fail"].reached == 1000 - MOST_CAUSES


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="this reads Linux's /proc")
@pytest.mark.soak
def test_only_the_flag_opens_a_port(bare_sandbox, stage):
    def ports(*flags):
        with Serve(bare_sandbox.kubeconfig, stage.name, flags=flags) as server:
            own = Path(f"/proc/{server.process.pid}")
            held = {str(link.resolve().name) for link in (own / "fd").iterdir()}
            tables = "".join(table.read_text() for table in (own / "net").glob("tcp*"))
        rows = [line.split() for line in tables.splitlines()]
        return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held]

    assert ports() == []
    assert ports(f"--metrics={(port := free_port())}") == [f"0100007F:{port:04X}"]


@pytest.mark.parametrize(
    ("address", "words"), [("70000", "is no address"), ("{taken}", "cannot listen on 127.0.0.1:")]
)
def test_an_address_that_cannot_work_is_named(bare_sandbox, address, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flag = f"--metrics={address.format(taken=taken.getsockname()[1])}"
        done = bide("serve", f"--kubeconfig={bare_sandbox.kubeconfig}", "-n", "default", flag)

    assert done.returncode == 2
    assert words in done.stderr and "Traceback" not in done.stderr
