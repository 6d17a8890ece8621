"""Flyte 2's real backend and SDK, with a real kubelet. The survival table has the longer faults."""

import json
import time
from pathlib import Path

import pytest

from tests.deploy.installed import HOME, Installed
from tests.flyte2.helpers import is_stand_in
from tests.lab.flyte2 import ending
from tests.lab.services import services
from tests.lab.waiting import wait_for
from tests.mutator.helpers import mutating, protect
from tests.runner.helpers import Space
from tests.serving import BIDE, awaited_events
from tests.why.asking import causes, report

PLAIN = Path(__file__).with_name("workflows") / "plain.py"
EXAMPLE = Path(__file__).parents[2] / "examples/flyte2/score.py"


@pytest.fixture
def backend(flyte2, request):
    with flyte2.backend(config=getattr(request, "param", None)) as running:
        yield running


@pytest.fixture
def space(lab, backend):
    with Space(lab.api, backend.namespace) as found:
        yield found


@pytest.fixture
def served(lab, space):
    with mutating(lab, "--gate") as daemon:
        protect(lab.api, space.name)
        yield daemon


def stand_ins(space, count=1):
    return wait_for(
        lambda: len(found := list(filter(is_stand_in, space.pods()))) >= count and found
    )


def attempts(run):
    return {each["status"]["attempts"] for each in run.actions()}


def hold_the_quota(space):
    space.set_quota({"requests.cpu": "100m"})
    space.foreign("holder", cpu="100m", spec={"nodeSelector": {"pool": "none"}})


def test_a_map_under_a_tight_quota_loses_items_alone_and_none_with_bide(lab, backend, space):
    space.set_quota({"requests.cpu": "300m"})
    alone = backend.run(PLAIN, "squares", {"count": 12})
    assert alone.wait()["type"] == "Succeeded" and len(alone.outputs()[0]) < 12

    with mutating(lab, "--gate"):
        protect(lab.api, space.name)
        run = backend.run(PLAIN, "squares", {"count": 12})
        wait_for(lambda: "bide: quota-full: place " in json.dumps(run.children()))
        assert causes(report(lab.kubeconfig, space.name, run.name))["waiting", "quota-full"]
        assert run.wait()["type"] == "Succeeded"

    assert run.outputs() == [[number * number for number in range(12)]]
    assert attempts(run) == {1}
    assert not list(filter(is_stand_in, space.pods()))


def test_the_example_carries_its_policy_to_its_pods(backend, space, served):
    space.set_quota({"requests.cpu": "300m"})
    whole_run = {"bide/policy": '{"quota_wait":"1h","resubmits":3}'}
    run = backend.run(EXAMPLE, "main", {"shards": 3}, annotations=whole_run)

    assert run.wait()["type"] == "Succeeded" and run.outputs() == ["3 shards, 5 in all"]
    policies = {pod["metadata"]["annotations"]["bide/policy"] for pod in space.pods()}
    own = '{"version":1,"quota_wait":"6h","resubmits":3,"run_timeout":"30m"}'
    assert policies == {whole_run["bide/policy"], own}


def test_a_child_that_can_never_fit_fails_at_once_and_spends_no_retry(backend, space, served):
    space.set_quota({"requests.cpu": "1"})
    run = backend.run(PLAIN, "one_square", {"cpu": "2", "retries": 3})

    assert "bide: quota-never-fits: in quota q, requests.cpu" in run.wait()["message"]
    assert attempts(run) == {1}


def test_a_deadlock_fails_one_parents_children_and_the_other_run_succeeds(backend, space, served):
    space.set_quota({"requests.cpu": "550m"})
    runs = [backend.run(PLAIN, "one_square", {"cpu": "400m", "after": 15}) for _ in range(2)]

    failed, succeeded = sorted((run.wait() for run in runs), key=lambda each: each["type"])
    assert (failed["type"], succeeded["type"]) == ("Failed", "Succeeded")
    assert "bide: quota-deadlock: " in failed["message"] and "quota raised" in failed["message"]


def test_a_missing_image_of_an_init_container_fails_with_the_cause(lab, backend, space, served):
    run = backend.run(PLAIN, "with_an_init_container", {"image": lab.missing_image()})

    assert "bide: image-missing: " in run.wait()["message"]
    assert attempts(run) == {1}
    wait_for(lambda: len(space.pods()) == 1)


def test_a_stand_in_runs_nothing_even_if_it_is_ungated_and_bound(lab, backend, space, served):
    hold_the_quota(space)
    counter = lab.counter()
    run = backend.run(PLAIN, "square", {"number": 3, "url": counter.url})
    name = stand_ins(space)[0]["metadata"]["name"]

    lab.api.patch("pods", name, space.name, {"spec": {"schedulingGates": None}})
    time.sleep(5)
    assert "nodeName" not in lab.api.get("pods", name, space.name)["spec"]
    binding = {"kind": "Binding", "metadata": {"name": name}, "target": {"name": lab.node}}
    lab.api.create(binding, space.name)

    wait_for(lambda: space.log.first(lambda pod: "/bide-stand-in" in str(pod["status"])))
    assert counter.hits == []
    lab.api.delete("pods", "holder", space.name, grace=0)
    assert run.wait()["type"] == "Succeeded" and counter.hits == ["3"]


@pytest.mark.parametrize(
    "backend", [{"plugins": {"k8s": {"image-pull-backoff-grace-period": "5s"}}}], indirect=True
)
def test_no_pod_starts_after_its_task_has_failed(lab, backend, space, served):
    registry, counter = lab.throttled_registry(status=503), lab.counter()
    inputs, env = {"number": 3, "url": counter.url}, {"WORK": registry.image(backend.image)}
    run = backend.run(PLAIN, "square", inputs, env=env)

    assert "Grace period [5s] exceeded" in run.wait()["message"]
    wait_for(lambda: not space.pods(), 20)
    told = awaited_events(lab.api, space.name, "BideDeleted")[0]
    assert "its task has ended" in told["message"]


def test_no_child_that_waits_starts_after_its_parent_has_failed(lab, backend, space, served):
    space.set_quota({"requests.cpu": "200m"})
    counter = lab.counter()
    run = backend.run(PLAIN, "fails_early", {"count": 6, "url": counter.url})

    assert "the user's own bug" in run.wait()["message"]
    begun = sum(not is_stand_in(pod) for pod in space.log.pods())
    wait_for(lambda: all(map(ending, run.children())))
    assert sum(not is_stand_in(pod) for pod in space.log.pods()) <= begun + 1 < 7
    assert not list(filter(is_stand_in, space.pods()))


def test_a_backend_whose_system_retries_have_run_out_is_noticed(lab, backend, space, served):
    hold_the_quota(space)
    run = backend.run(PLAIN, "square", {"number": 3})
    stand_ins(space)
    wait_for(lambda: "place 1 of 1" in json.dumps(run.root()))
    backend.stop()
    spent = {"status": {"systemFailures": 3}}
    lab.api.patch("taskactions", f"{run.name}-a0", space.name, spent, subresource="status")
    lab.api.delete("pods", "holder", space.name, grace=0)
    wait_for(lambda: not space.pods())
    backend.start()

    assert "failed with system error 4 times" in run.wait()["message"]
    assert awaited_events(lab.api, space.name, "BideRetryCharged")


def test_two_installed_replicas_keep_one_line_and_uninstalling_releases_it(lab, backend, space):
    space.set_quota({"requests.cpu": "300m"})
    with services(lab), Installed(lab, "-A", "--gate", "--mutate") as installed:
        installed.await_ready()
        wait_for(lambda: installed.total("bide_webhook_reached") == 4, interval=1)
        protect(lab.api, space.name)
        run = backend.run(PLAIN, "squares", {"count": 8})
        assert run.wait()["type"] == "Succeeded" and len(run.outputs()[0]) == 8

        space.set_quota({"requests.cpu": "0"})
        held = backend.run(PLAIN, "square", {"number": 3})
        stand_ins(space)
        assert [line for line in installed.log() if line["level"] != "info"] == []
        done = lab.run([*BIDE, "uninstall", f"--bide-namespace={HOME}", "--keep-objects"])

        assert f"Released pods/{held.name}-a0-0" in done.stdout
        assert "exceeded quota: q" in held.wait()["message"]
