"""Real Flyte before other hosts: two replicas, flytekit's server, no route, and an old backend."""

import contextlib

import pytest

from tests.flyte.connecting import (
    PORT,
    WORKFLOWS,
    Connector,
    Gate,
    documented_backend,
    records,
    service,
)
from tests.lab.flyte import Flyte
from tests.lab.waiting import wait_for
from tests.serving import PodLog

pytestmark = pytest.mark.timeout(1800)

WAITS, ERRORS = WORKFLOWS / "waits.py", WORKFLOWS / "errors.py"
ENV = {"MISSING_IMAGE": "unused"}
OLD = "flyte-1.16.4"


def test_two_replicas_take_over_from_each_other(lab, flyte):
    namespace, counter = flyte.namespace(), lab.counter()
    with (
        Connector(lab, namespace, port=PORT + 2) as first,  # the lab's Flyte 2 uses PORT + 1
        Connector(lab, namespace, port=PORT + 3) as second,
        service(lab, first.port, second.port) as port,
        flyte.configured(documented_backend(port)),
        contextlib.closing(Gate(lab)) as gate,
        PodLog(lab.api, namespace) as pods,
    ):

        def launch(name):
            inputs = {"name": name, "counter": counter.url, "gate": gate.url}
            return flyte.run(WAITS, "three", inputs, namespace=namespace)

        runs = [launch("a")]
        wait_for(lambda: records(lab.api, namespace), interval=0.02)
        first.kill()
        runs.append(launch("b"))
        wait_for(lambda: counter.counts.total() == 6, 400)
        first.start()
        second.kill()
        gate.open()

        assert [run.wait() for run in runs] == ["SUCCEEDED"] * 2
        wait_for(lambda: not lab.api.list("pods", namespace))

    assert counter.counts == {"start-a": 3, "start-b": 3, "end-a": 3, "end-b": 3}
    assert [attempt.number for run in runs for attempt in run.attempts()] == [0] * 6
    assert len(pods.pods()) == 6


def test_flytekits_own_server_can_host_the_connector(lab, flyte):
    namespace = flyte.namespace()
    host = Connector(lab, namespace)
    host.argv = ["pyflyte", "serve", "connector", f"--port={PORT}"]
    host.argv += ["--modules", "bide_flyte.connector"]
    host.env = {"BIDE_NAMESPACES": namespace}
    with flyte.configured(documented_backend()), host:
        good = flyte.run(WAITS, "whole_quota", namespace=namespace)
        bad = flyte.run(ERRORS, "one_task", namespace=namespace, env=ENV)

        assert (good.wait(), good.outputs()) == ("SUCCEEDED", {"o0": 1})
        assert bad.wait() == "FAILED"
        assert "ValueError: the sums do not add up" in bad.error()
        assert len(records(lab.api, namespace)) == 2
        # The failed task's pod is kept for its logs.
        wait_for(
            lambda: [p["status"]["phase"] for p in lab.api.list("pods", namespace)] == ["Failed"]
        )


def test_a_backend_with_no_route_fails_the_task_before_its_body_and_says_why(flyte):
    run = flyte.run(ERRORS, "one_task", env=ENV)

    assert run.wait() == "FAILED"
    assert "bide: this Flyte backend does not route the task type 'bide'" in run.error()
    assert "the sums do not add up" not in run.error()
    assert len(run.attempts("n0")) == 1


@pytest.mark.skipif(bool(Flyte.missing(OLD)), reason=Flyte.missing(OLD) or "")
def test_a_backend_that_is_too_old_fails_the_task_and_says_why(lab, flyte):
    with flyte.configured(documented_backend(), binary=OLD):
        namespace = flyte.namespace()
        with Connector(lab, namespace):
            run = flyte.run(ERRORS, "one_task", namespace=namespace, env=ENV)

            assert run.wait() == "FAILED"
            assert "bide: this Flyte backend is too old" in run.error()
            assert len(run.attempts("n0")) == 1
            assert not run.pods()
