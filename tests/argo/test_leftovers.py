"""Once a workflow has ended, none of its pods starts: under Argo's real controller."""

import subprocess
from datetime import datetime

import pytest

from bide.sandbox.programs import install
from tests.argo.test_watcher import single, step
from tests.builders import stamp
from tests.lab.argo import CLI
from tests.lab.waiting import wait_for
from tests.serving import Serve, bide_events


@pytest.fixture(scope="module")
def namespace(lab, argo):
    with Serve(lab.kubeconfig, name := argo.namespace()):
        yield name


def command(lab, namespace, *arguments):
    program = install(CLI) / "argo"
    argv = [program, f"--kubeconfig={lab.kubeconfig}", "-n", namespace, *arguments]
    subprocess.run(argv, check=True, capture_output=True)


def said(lab, namespace, reason, run):
    events = bide_events(lab.api, namespace, reason)
    return [each for each in events if each["involvedObject"]["name"].startswith(run)]


def test_a_pod_that_a_failed_workflow_leaves_is_removed_and_a_retry_runs_it_once(
    lab, argo, namespace
):
    """The API server refuses one step's pod, and Argo forgets the step beside it."""
    registry, counter = lab.throttled_registry(), lab.counter()
    refused = step(lab.busybox, name="refused")
    refused["container"]["env"] = [{"name": "{{workflow.parameters.variable}}", "value": "1"}]
    steps = [{"name": name, "template": name} for name in ("step", "refused")]
    templates = [
        {"name": "main", "steps": [steps]},
        step(registry.image(), counter.command("step")),
        refused,
    ]
    arguments = {"parameters": [{"name": "variable", "value": "not=valid"}]}
    spec = {"entrypoint": "main", "templates": templates, "arguments": arguments}
    run = argo.submit(namespace, {"spec": spec})

    assert argo.wait(namespace, run, 120)["status"]["phase"] in ("Failed", "Error")
    [event] = wait_for(lambda: said(lab, namespace, "BideDeleted", run), 60)
    wait_for(lambda: not argo.pods(namespace, run), 90)
    waits = len(said(lab, namespace, "BideWait", run))
    command(lab, namespace, "retry", run, "-p", "variable=VALID")
    wait_for(lambda: len(said(lab, namespace, "BideWait", run)) > waits, 120)
    registry.open()

    assert "its workflow has ended" in event["message"]
    assert argo.wait(namespace, run)["status"]["phase"] == "Succeeded"
    assert counter.counts == {"step": 1}
    assert len(said(lab, namespace, "BideDeleted", run)) == 1


def test_the_exit_handler_of_a_stopped_workflow_waits_and_runs(lab, argo, namespace):
    registry, slow, counter = lab.throttled_registry(), lab.throttled_registry(), lab.counter()
    manifest = single(step(registry.image(), counter.command("step")), onExit="exit")
    manifest["spec"]["templates"].append(step(slow.image(), counter.command("exit"), name="exit"))
    run = argo.submit(namespace, manifest)
    wait_for(lambda: said(lab, namespace, "BideWait", run), 120)

    command(lab, namespace, "stop", run)
    wait_for(lambda: said(lab, namespace, "BideWait", f"{run}-exit"), 120)
    registry.open()
    slow.open()

    assert argo.wait(namespace, run)["status"]["phase"] == "Failed"
    assert counter.counts == {"exit": 1}
    assert not said(lab, namespace, "BideResubmit", run)


def test_a_wait_that_the_workflows_deadline_cuts_short_says_so(lab, argo, namespace):
    nowhere = step(lab.busybox, nodeSelector={"pool": "none"})
    run = argo.submit(namespace, single(nowhere, activeDeadlineSeconds=600))
    [wait] = wait_for(lambda: said(lab, namespace, "BideWait", run), 120)
    started = datetime.fromisoformat(argo.get(namespace, run)["status"]["startedAt"])
    lab.api.delete("workflows", run, namespace)

    assert f"own limit runs out at {stamp(started.timestamp() + 600)}." in wait["message"]
    wait_for(lambda: not argo.pods(namespace, run), 60)
