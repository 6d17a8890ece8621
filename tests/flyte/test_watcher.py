"""The Watcher under real Flyte, with its default settings, on a real kubelet."""

import os
from pathlib import Path

import pytest

from tests.full_node import bystanders
from tests.lab.waiting import wait_for
from tests.serving import PodLog, Serve, bide_events, mark

WORKFLOWS = Path(__file__).with_name("watcher_workflows.py")
# Each item takes 400 MiB, and some seconds of a core to import flytekit.
WIDTH = int(os.environ.get("BIDE_FLYTE_WIDTH", "40"))


def run_map(flyte, namespace, image, counter, width):
    inputs = {"numbers": list(range(width)), "counter": counter.url}
    return flyte.run(WORKFLOWS, "in_map", inputs, namespace=namespace, env={"IMAGE": image})


def duration(execution):
    return float(execution.get()["closure"]["duration"].removesuffix("s"))


@pytest.fixture(scope="module")
def missing(lab, flyte):
    """Executions with a mistyped image, side by side: served, observed, and without bide."""
    image, counter = lab.missing_image(), lab.counter()
    served, observed, alone = flyte.namespace(), flyte.namespace(), flyte.namespace()

    def run(workflow, namespace):
        return flyte.run(WORKFLOWS, workflow, namespace=namespace, env={"IMAGE": image})

    with Serve(lab.kubeconfig, served), Serve(lab.kubeconfig, observed, flags=["--observe"]):
        others = [run("in_main", observed), run("in_main", alone)]
        runs = {name: run(name, served) for name in ("in_main", "in_init")}
        runs["in_map"] = run_map(flyte, served, image, counter, 3)
        for each in runs.values():
            each.wait()
        phases = [each.phase() for each in others]
        pods = [each.pods() for each in others]
        for each in others:
            each.abort()
        print({name: (duration(each), each.error()) for name, each in runs.items()})
        yield {"image": image, "runs": runs, "others": (others, phases, pods)}


@pytest.mark.parametrize("workflow", ["in_main", "in_init", "in_map"])
def test_a_missing_tag_fails_the_run_within_a_minute_and_leaves_no_pod(missing, workflow):
    run = missing["runs"][workflow]

    assert run.phase() == "FAILED"
    assert 35 <= duration(run) <= 60
    assert "bide: image-missing: " in run.error()
    assert missing["image"] in run.error()
    assert len(run.attempts("n0")) == 1
    wait_for(lambda: not run.pods(), timeout=60, what="the pods to go")


def test_observed_and_without_bide_a_missing_tag_goes_on_waiting(lab, missing):
    (observed, _), phases, pods = missing["others"]

    assert phases == ["RUNNING", "RUNNING"]
    for [pod] in pods:
        assert pod["status"]["phase"] == "Pending"
        assert pod["metadata"].get("generation", 1) == 1  # pods have one from Kubernetes 1.33
        assert not mark(pod)
    [event] = bide_events(lab.api, observed.namespace, "BideWouldEnd")
    assert missing["image"] in event["message"]


def test_the_pod_that_takes_an_ended_ones_place_on_a_full_node_runs(lab, flyte):
    namespace, env = flyte.namespace(), {"IMAGE": lab.missing_image()}

    outcomes = bystanders(
        lab, namespace, lambda: flyte.run(WORKFLOWS, "on_device", namespace=namespace, env=env)
    )

    assert outcomes == [("Succeeded", True)] * 10


@pytest.fixture(scope="module")
def throttled(lab, flyte):
    """Maps with no retries, whose registry answers 429 for the first four minutes."""
    registry = lab.throttled_registry()
    served, observed, alone = flyte.namespace(), flyte.namespace(), flyte.namespace()
    counters = [lab.counter() for _ in range(3)]
    with (
        Serve(lab.kubeconfig, served),
        Serve(lab.kubeconfig, observed, flags=["--observe"]),
        PodLog(lab.api, served) as log,
    ):
        runs = [
            run_map(flyte, namespace, registry.image(flyte.image), counter, width)
            for namespace, counter, width in zip(
                (observed, alone, served), counters, (2, 2, WIDTH), strict=True
            )
        ]
        registry.close(240)
        for run in runs:
            run.wait(1200)
        print([(run.phase(), duration(run)) for run in runs], len(log.pods()), "pods")
        yield {"runs": runs, "counter": counters[-1], "log": log}


@pytest.mark.timeout(1500)
def test_a_map_outlasts_four_minutes_of_429_and_runs_each_item_once(throttled):
    run, log = throttled["runs"][-1], throttled["log"]

    assert run.phase() == "SUCCEEDED", run.error()
    assert run.outputs() == {"o0": list(range(WIDTH))}
    assert throttled["counter"].counts == {str(item): 1 for item in range(WIDTH)}
    assert log.most_live(lambda pod: pod["metadata"]["labels"]["node-id"]) == 1
    assert 2 * WIDTH <= len(log.pods()) <= 4 * WIDTH


@pytest.mark.timeout(1500)
def test_observed_and_without_bide_flyte_gives_up_after_three_minutes(lab, throttled):
    observed, alone, _ = throttled["runs"]

    for run in (observed, alone):
        assert run.phase() == "FAILED"
        assert 180 <= duration(run) < 240
        assert "Grace period [3m0s] exceeded" in run.error()
    assert len(bide_events(lab.api, observed.namespace, "BideWouldReplace")) == 2
