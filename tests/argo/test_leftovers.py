"""Once a workflow has ended, none of its pods starts: under Argo's real controller."""

import subprocess

import pytest

from bide.sandbox.programs import install
from tests.argo.test_watcher import single, step
from tests.lab.waiting import wait_for
from tests.serving import Serve, bide_events


@pytest.fixture(scope="module")
def namespace(lab, argo):
    with Serve(lab.kubeconfig, name := argo.namespace()):
        yield name


def command(lab, namespace, *arguments):
    program = install("argo-cli==4.0.4") / "argo"
    argv = [program, f"--kubeconfig={lab.kubeconfig}", "-n", namespace, *arguments]
    subprocess.run(argv, check=True, capture_output=True)


def said(lab, namespace, reason, run):
    events = bide_events(lab.api, namespace, reason)
    return [each for each in events if each["involvedObject"]["name"].startswith(run)]


def test_a_stopped_steps_pod_goes_while_the_exit_handler_runs_and_a_retry_runs_it_once(
    lab, argo, namespace
):
    registry, slow, counter = lab.throttled_registry(), lab.throttled_registry(), lab.counter()
    manifest = single(step(registry.image(), counter.command("step")), onExit="exit")
    manifest["spec"]["templates"].append(step(slow.image(), counter.command("exit"), name="exit"))
    run = argo.submit(namespace, manifest)
    wait_for(lambda: said(lab, namespace, "BideWait", run), 120)

    command(lab, namespace, "stop", run)
    [event] = wait_for(lambda: said(lab, namespace, "BideDeleted", run), 120)
    wait_for(lambda: slow.refused, 120)
    registry.open()
    slow.open()
    stopped = argo.wait(namespace, run)
    counts = counter.counts
    registry.close(8)  # so that the retry's pod waits, and its workflow is read
    command(lab, namespace, "retry", run)

    assert "Argo has failed its step" in event["message"]
    assert (stopped["status"]["phase"], counts) == ("Failed", {"exit": 1})
    assert argo.wait(namespace, run)["status"]["phase"] == "Succeeded"
    assert counter.counts["step"] == 1
    assert len(said(lab, namespace, "BideDeleted", run)) == 1


def test_a_pod_with_no_node_goes_when_its_workflow_times_out(lab, argo, namespace):
    nowhere = step(lab.busybox, nodeSelector={"pool": "none"})
    run = argo.submit(namespace, single(nowhere, activeDeadlineSeconds=10))

    assert argo.wait(namespace, run)["status"]["phase"] == "Failed"
    wait_for(lambda: not argo.pods(namespace, run), 30)
    [wait] = said(lab, namespace, "BideWait", run)
    assert "which gives the attempt up at" in wait["message"]
