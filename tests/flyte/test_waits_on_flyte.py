"""`Bide` tasks on real Flyte, through throttled pulls, quotas, evictions, outages and aborts."""

import contextlib
import time

import pytest

from tests.flyte.connecting import (
    WORKFLOWS,
    Connector,
    Gate,
    documented_backend,
    records,
)
from tests.lab.waiting import wait_for
from tests.quotas import set_quota
from tests.serving import PodLog

pytestmark = pytest.mark.timeout(1800)

WAITS = WORKFLOWS / "waits.py"


@pytest.fixture(scope="module")
def spaces(flyte):
    return {name: flyte.namespace() for name in ("survivor", "quota", "abort", "outage")}


@pytest.fixture(scope="module")
def connector(lab, flyte, spaces):
    with flyte.configured(documented_backend()), Connector(lab, *spaces.values()) as running:
        yield running


def hog(lab, namespace, cpu):
    resources = {"requests": {"cpu": cpu}}
    main = {"name": "main", "image": lab.busybox, "command": ["sleep", "9999"]}
    return lab.pod(namespace, "", containers=[main | {"resources": resources}])


def shown(run, phase, words=""):
    """Wait until Flyte's console would show the first task in this phase, for this reason."""

    def is_shown():
        attempts = run.attempts("n0") if len(run.nodes()) > 1 else []
        return attempts and attempts[0].phase == phase and words in attempts[0].reasons[-1]

    wait_for(is_shown, 400, what=lambda: f"{phase} {words}: {run.attempts()}", interval=1)


@pytest.fixture(scope="module")
def survivor(lab, flyte, spaces, connector):
    """Meets a full quota, and then six minutes of 429, which pass while the other tests run."""
    namespace, registry, counter = spaces["survivor"], lab.throttled_registry(), lab.counter()
    set_quota(lab.api, namespace, {"requests.cpu": "1"})
    blocker = hog(lab, namespace, "1")
    with contextlib.closing(Gate(lab)) as gate, PodLog(lab.api, namespace) as pods:
        inputs = {"name": "a", "counter": counter.url, "gate": gate.url}
        env = {"IMAGE": registry.image(flyte.image)}
        run = flyte.run(WAITS, "one", inputs, namespace=namespace, env=env)
        shown(run, "WAITING_FOR_RESOURCES", "bide: quota-full: ")
        lab.api.delete("pods", blocker, namespace)
        wait_for(lambda: registry.refused, 300)
        registry.close(360)
        began = time.monotonic()
        shown(run, "INITIALIZING", "bide: pull-throttled: ")
        yield run, registry, counter, gate, pods, began


def test_waiting_is_shown_as_waiting_with_its_reason(survivor):
    [attempt] = survivor[0].attempts("n0")

    quota, pull = (reason for reason in attempt.reasons if reason.startswith("bide: "))
    assert "requests.cpu" in quota
    assert "429" in pull


def test_a_request_equal_to_the_quota_waits_and_runs_where_a_native_one_fails(
    lab, flyte, spaces, connector
):
    namespace = spaces["quota"]
    set_quota(lab.api, namespace, {"requests.cpu": "1"})
    blocker = hog(lab, namespace, "100m")
    ours = flyte.run(WAITS, "whole_quota", namespace=namespace)
    native = flyte.run(WAITS, "whole_quota_native", namespace=namespace)

    assert native.wait() == "FAILED"
    assert native.attempts()[0].error["code"] == "ResourceRequestsExceedLimits"
    wait_for(lambda: [each.phase for each in ours.attempts()] == ["WAITING_FOR_RESOURCES"])
    lab.api.delete("pods", blocker, namespace)
    assert ours.wait() == "SUCCEEDED"
    assert (ours.outputs(), len(ours.attempts())) == ({"o0": 1}, 1)


def test_an_abort_leaves_no_pod_and_starts_none_from_the_queue(lab, flyte, spaces, connector):
    namespace, counter = spaces["abort"], lab.counter()
    set_quota(lab.api, namespace, {"pods": "2"})
    with contextlib.closing(Gate(lab)) as gate:
        inputs = {"name": "a", "counter": counter.url, "gate": gate.url}
        run = flyte.run(WAITS, "three", inputs, namespace=namespace)
        wait_for(lambda: counter.counts["start-a"] == 2, 300)
        assert len(records(lab.api, namespace)) == 3

        run.abort()
        began = time.monotonic()
        wait_for(lambda: not lab.api.list("pods", namespace))
        print(f"the pods were gone {time.monotonic() - began:.0f} s after the abort")
        assert run.wait() == "ABORTED"
        wait_for(lambda: not records(lab.api, namespace))

    assert not lab.api.list("pods", namespace)
    assert counter.counts == {"start-a": 2}


def test_three_outages_of_a_minute_lose_no_task_and_double_none(lab, flyte, spaces, connector):
    namespace, counter = spaces["outage"], lab.counter()
    gates = {name: Gate(lab) for name in ("through", "ends-during", "launched-during")}

    def launch(name):
        inputs = {"name": name, "counter": counter.url, "gate": gates[name].url}
        return flyte.run(WAITS, "three", inputs, namespace=namespace)

    with PodLog(lab.api, namespace) as pods:
        runs = [launch("through"), launch("ends-during")]
        wait_for(lambda: counter.counts.total() == 6, 400)
        for outage in range(3):
            connector.kill()
            back = time.monotonic() + 60
            if outage == 0:
                gates["ends-during"].open()
            if outage == 1:
                runs.append(launch("launched-during"))
                back = max(back, time.monotonic() + 20)
            time.sleep(back - time.monotonic())
            assert outage != 1 or not runs[-1].pods()
            connector.start()
            if outage == 0:
                assert runs[1].wait() == "SUCCEEDED"
            if outage == 1:
                wait_for(lambda: counter.counts["start-launched-during"] == 3, 400)
        for gate in gates.values():
            gate.open()
        phases = [run.wait() for run in runs]
        for gate in gates.values():
            gate.close()

    assert phases == ["SUCCEEDED"] * 3
    assert counter.counts == {f"{end}-{name}": 3 for end in ("start", "end") for name in gates}
    assert [attempt.number for run in runs for attempt in run.attempts()] == [0] * 9
    assert len(pods.pods()) == 9


def test_a_task_with_no_retries_survives_quota_throttling_and_three_evictions(lab, survivor):
    run, registry, counter, gate, pods, began = survivor

    for starts in (1, 2, 3):
        wait_for(lambda starts=starts: counter.counts["start-a"] == starts, 900)
        assert time.monotonic() - began > 360
        [pod] = [each for each in run.pods() if "deletionTimestamp" not in each["metadata"]]
        lab.api.evict(pod["metadata"]["name"], run.namespace)
    wait_for(lambda: counter.counts["start-a"] == 4, 300)
    gate.open()

    assert run.wait() == "SUCCEEDED"
    print(f"{registry.refused} pulls refused, {len(pods.pods())} pods: {run.attempts()}")
    assert counter.counts == {"start-a": 4, "end-a": 1}
    assert run.outputs() == {"o0": 4}, "each pod resumes from the checkpoint of the one before"
    assert len(run.attempts("n0")) == 1
    assert pods.most_live(lambda pod: pod["metadata"].get("labels", {}).get("bide/attempt")) == 1
    wait_for(lambda: not run.pods())
