"""The lab does what other tests rely on."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from bide.sandbox.programs import kubernetes_version
from tests.lab.keeper import cgroup_parents
from tests.lab.waiting import wait_for

WORKFLOWS = Path(__file__).with_name("sample_workflows.py")


def test_a_pod_runs_and_records_that_it_did(lab):
    namespace, counter = lab.namespace(), lab.counter()
    name = lab.pod(namespace, f"{counter.command('body')} && echo hello")

    assert lab.wait_for_pod(namespace, name)["status"]["phase"] == "Succeeded"
    assert lab.api.logs(name, namespace) == "hello\n"
    assert counter.counts == {"body": 1}


def test_the_version_that_was_asked_for_runs(lab):
    kubelet = lab.api.get("nodes", lab.node)["status"]["nodeInfo"]["kubeletVersion"]

    assert kubelet.partition("-")[0] == f"v{kubernetes_version()}"


def test_an_evicted_pod_goes(lab):
    namespace = lab.namespace()
    name = lab.pod(namespace, "sleep 600")
    lab.wait_for_pod(namespace, name, "Running")
    patched = lab.api.patch("pods", name, namespace, {"metadata": {"labels": {"doomed": "yes"}}})
    assert patched["metadata"]["labels"] == {"doomed": "yes"}

    lab.api.evict(name, namespace)
    wait_for(lambda: lab.api.get("pods", name, namespace) is None)


def test_a_throttled_registry_refuses_until_opened_and_can_close_again(lab):
    namespace, front = lab.namespace(), lab.throttled_registry()

    def throttled_pod():
        name = lab.pod(namespace, "true", image=front.image())
        wait_for(lambda: "429 Too Many Requests" in str(lab.api.events(namespace, name)))
        return name

    first = throttled_pod()
    front.open()
    assert lab.wait_for_pod(namespace, first)["status"]["phase"] == "Succeeded"

    front.close()
    lab.api.delete("pods", throttled_pod(), namespace)


def test_one_kubeconfig_works_inside_and_outside(lab):
    command = [lab.bin / "kubectl", f"--kubeconfig={lab.kubeconfig}", "get", "nodes", "-o=name"]
    outside = subprocess.check_output(command, env=lab.env, text=True)
    assert outside == lab.run(command).stdout == f"node/{lab.node}\n"


def test_the_lab_has_no_route_out(lab):
    routes = lab.run(["ip", "route"]).stdout.splitlines()
    assert [route for route in routes if " dev pods " not in route] == []


@pytest.mark.soak
def test_the_api_server_stops_and_starts(lab):
    namespace = lab.namespace()
    lab.stop_api_server()
    try:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(lab.api.url.rpartition(":")[2])))
        with pytest.raises(requests.ConnectionError):
            lab.api.list("pods")
    finally:
        lab.start_api_server()
    pod = lab.wait_for_pod(namespace, lab.pod(namespace, "true"))
    assert pod["status"]["phase"] == "Succeeded"


OWNER = """
import sys
from tests.lab.cluster import Lab

lab = Lab(max_pods=7)
lab.wait_for_pod("default", lab.pod("default", "sleep 600"), "Running")
print(lab.folder, lab.api.get("nodes", lab.node)["status"]["capacity"]["pods"], flush=True)
sys.stdin.read()
"""


@pytest.mark.soak
def test_a_second_lab_runs_beside_the_first_and_leaves_nothing_when_killed(lab):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], cwd=Path(__file__).parents[2], **pipes
    ) as owner:
        name, capacity = owner.stdout.readline().split()
        folder = Path(name)
        groups = [parent / folder.name for parent in cgroup_parents()]
        members = [file for group in groups for file in group.rglob("cgroup.procs")]
        processes = {Path("/proc", pid) for file in members for pid in file.read_text().split()}
        owner.kill()

    assert capacity == "7"
    assert len(processes) > 10
    wait_for(lambda: not any(path.exists() for path in [folder, *groups, *processes]))
    assert lab.api.get("nodes", lab.node)


def test_argo_passes_an_artifact_and_runs_a_resource_template(lab, argo):
    namespace, counter = argo.namespace(artifacts=True), lab.counter()
    note = {"artifacts": [{"name": "note", "path": "/tmp/note"}]}
    handed = {"artifacts": [{"name": "note", "from": "{{steps.write.outputs.artifacts.note}}"}]}
    made = "{apiVersion: v1, kind: ConfigMap, metadata: {name: made}}"

    def shell(script):
        return {"image": lab.busybox, "command": ["sh", "-c", script]}

    steps = [
        [{"name": "write", "template": "write"}, {"name": "make", "template": "make"}],
        [{"name": "read", "template": "read", "arguments": handed}],
    ]
    templates = [
        {"name": "main", "steps": steps},
        {"name": "write", "container": shell("echo passed > /tmp/note"), "outputs": note},
        {
            "name": "read",
            "container": shell(f"wget {counter.url}/$(cat /tmp/note)"),
            "inputs": note,
        },
        {"name": "make", "resource": {"action": "create", "manifest": made}},
    ]
    name = argo.submit(namespace, {"spec": {"entrypoint": "main", "templates": templates}})

    status = argo.wait(namespace, name)["status"]
    assert status["phase"] == "Succeeded", status
    assert counter.counts == {"passed": 1}
    assert len(argo.pods(namespace, name)) == 3
    assert lab.api.get("configmaps", "made", namespace)


def test_flyte_runs_a_map_in_an_image_that_holds_this_project(lab, flyte):
    counter = lab.counter()
    inputs = {"numbers": [0, 3], "counter": counter.url}
    run = flyte.run(WORKFLOWS, "squares", inputs, image=lab.uncached_image(flyte.image))

    assert run.wait() == "SUCCEEDED", run.error()
    assert run.outputs() == {"o0": [0, 9], "o1": ["argo", "flyte", "flyte2"]}
    assert counter.counts == {"0": 1, "3": 1}


def test_flyte_reports_each_failed_attempt(flyte):
    run = flyte.run(WORKFLOWS, "trouble", {"hang": False})

    assert run.wait() == "FAILED"
    assert "stumbled" in run.error()
    attempts = [(each.node, each.number, each.phase, each.error["kind"]) for each in run.attempts()]
    assert attempts == [("n0", 0, "FAILED", "USER"), ("n0", 1, "FAILED", "USER")]


def test_flyte_takes_another_configuration_and_aborts_after_a_restart(flyte):
    with flyte.configured({"plugins": {"k8s": {"default-labels": {"configured": "yes"}}}}):
        run = flyte.run(WORKFLOWS, "trouble", {"hang": True})
        [pod] = wait_for(run.pods)
    assert pod["metadata"]["labels"]["configured"] == "yes"

    run.abort()
    assert run.wait() == "ABORTED"
