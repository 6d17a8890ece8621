"""Starting, outages, privacy, and what is left afterwards."""

import json
import os
import re
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bide.sandbox import Sandbox, SandboxError, cluster
from tests.sandbox.helpers import Space, eventually, kubectl, processes_with

OWNER = """
import time
from bide.sandbox import Sandbox
with Sandbox():
    print("ready", flush=True)
    time.sleep(600)
"""


@pytest.mark.soak
def test_nodes_have_the_size_asked_for_and_all_is_gone_after_exit(scratch, sandbox):
    with Sandbox(nodes=3, cpu="1500m", memory="2Gi", pods=7) as second:
        nodes = json.loads(kubectl(second, "get", "nodes", "-o=json"))["items"]
        assert kubectl(sandbox, "get", "nodes", "-o=name").split() == ["node/node1", "node/node2"]
        assert len(processes_with(scratch)) >= 6
    assert [node["metadata"]["name"] for node in nodes] == ["node1", "node2", "node3"]
    room = nodes[2]["status"]["allocatable"]
    assert (room["cpu"], room["memory"], room["pods"]) == ("1500m", "2Gi", "7")
    assert (processes_with(scratch), list(scratch.iterdir())) == ({}, [])
    with pytest.raises(SandboxError, match="not running"):
        second.stop_api_server()


def test_a_bare_node_heartbeats_and_leaves_statuses_to_the_test(bare_sandbox):
    def renewed():
        return kubectl(bare_sandbox, "get", "-n=kube-node-lease", "lease/node1", "-o=json")

    space = Space(bare_sandbox)
    try:
        space.run()
        space.until(lambda pod: pod["spec"].get("nodeName") == "node1")
        before = renewed()
        eventually(lambda: renewed() != before)
        assert "containerStatuses" not in space.history()[-1]["status"]
    finally:
        space.close()


@pytest.mark.soak
def test_pods_carry_on_through_an_outage_of_the_api_server(sandbox):
    kubectl(sandbox, "run", "outage", "--image=app:1", "--annotations=sandbox.bide/run-time=3s",
            "--restart=Never")  # fmt: skip
    sandbox.stop_api_server()
    try:
        assert "refused" in kubectl(sandbox, "get", "pods", check=False)
        with pytest.raises(SandboxError, match="no reply from the API server"):
            sandbox.registry.missing("x")
    finally:
        sandbox.start_api_server()
    kubectl(sandbox, "run", "after", "--image=app:1", "--restart=Never")
    for pod in ("pod/outage", "pod/after"):
        kubectl(sandbox, "wait", pod, "--for=jsonpath={.status.phase}=Succeeded", "--timeout=90s")
        assert "deleted" in kubectl(sandbox, "delete", pod)


def test_rbac_is_enforced(sandbox):
    assert "Forbidden" in kubectl(sandbox, "get", "pods", "--as=nobody", check=False)


def test_only_the_owner_can_read_the_files_and_only_the_api_server_listens(sandbox):
    folder = sandbox.kubeconfig.parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(sandbox.kubeconfig.stat().st_mode) == 0o600
    sockets = {
        os.path.realpath(fd).rpartition("[")[2].rstrip("]")
        for pid in processes_with(folder)
        for fd in Path(f"/proc/{pid}/fd").iterdir()
    }
    tables = [path.read_text() for path in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    listening = [row[1] for row in rows if row[3] == "0A" and row[9] in sockets]
    port = int(re.search(r"127\.0\.0\.1:(\d+)", sandbox.kubeconfig.read_text())[1])
    assert listening == [f"0100007F:{port:04X}"]


@pytest.mark.parametrize(
    ("number", "moment"),
    [
        (signal.SIGINT, "starting"),
        (signal.SIGTERM, "starting"),
        (signal.SIGHUP, "starting"),
        (signal.SIGKILL, "starting"),
        (signal.SIGINT, "ready"),
        (signal.SIGKILL, "ready"),
    ],
)
@pytest.mark.soak
def test_nothing_is_left_when_the_owners_group_is_signalled(scratch, number, moment):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], stdout=subprocess.PIPE, start_new_session=True
    ) as owner:
        if moment == "ready":
            assert owner.stdout.readline() == b"ready\n"
        else:
            eventually(lambda: list(scratch.glob("*/kube-apiserver.log")), 250)
        os.killpg(owner.pid, number)
    eventually(lambda: not processes_with(scratch) and not list(scratch.iterdir()), 20)


@pytest.mark.soak
def test_nothing_is_left_when_the_supervisor_is_killed(scratch):
    with Sandbox(nodes=0) as sandbox:
        running = processes_with(scratch).items()
        (pid,) = (pid for pid, command in running if "bide.sandbox.supervisor" in command)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not processes_with(scratch), 20)
        with pytest.raises(SandboxError, match="supervisor ended"):
            sandbox.stop_api_server()
    assert list(scratch.iterdir()) == []


def test_a_program_that_cannot_start_is_named_with_its_last_words(scratch, monkeypatch):
    with tempfile.TemporaryDirectory(dir=scratch.parent) as programs:
        Path(programs, "etcd").write_text("#!/bin/sh\necho disk on fire\nexit 3\n")
        Path(programs, "etcd").chmod(0o755)
        monkeypatch.setattr(cluster, "install_kubernetes", lambda: Path(programs))
        with pytest.raises(SandboxError, match="etcd ended with status 3: disk on fire"), Sandbox():
            pass
    assert (processes_with(scratch), list(scratch.iterdir())) == ({}, [])


def test_an_api_server_that_gives_up_on_its_start_is_run_again(sandbox, tmp_path, monkeypatch):
    for program in sandbox.bin.iterdir():
        if program.name != "kube-apiserver":
            (tmp_path / program.name).symlink_to(program)
    (once := tmp_path / "kube-apiserver").write_text(
        f'#!/bin/sh\n[ -e "$0.ran" ] && exec {sandbox.bin}/kube-apiserver "$@"\n'
        ': >"$0.ran"\nexit 255\n'
    )
    once.chmod(0o755)
    monkeypatch.setattr(cluster, "install_kubernetes", lambda: tmp_path)
    with Sandbox() as second:
        assert "node1" in kubectl(second, "get", "nodes")
    assert (tmp_path / "kube-apiserver.ran").exists()


@pytest.mark.parametrize(
    "option",
    [{"nodes": -1}, {"pods": 1.5}, {"cpu": "lots"}, {"memory": "-1Gi"}, {"speed": float("nan")}],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(SandboxError, match=f"^{next(iter(option))}"):
        Sandbox(**option)
