"""The process that owns one sandbox: `supervisor OWNER_PID BIN SETTINGS`.

It makes the folder, runs every program, and removes them all when its owner sends SIGTERM or
ends. Living in a session of its own, it does so even when the owner's whole group is killed.

It prints the folder's path as a line of JSON, then one `Reply` when the cluster is ready, and one
more for each command on its standard input.
"""

import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from bide.sandbox.api import BlockingApi
from bide.sandbox.credentials import write_credentials
from bide.sandbox.linux import signal_on_parent_death
from bide.sandbox.programs import SandboxError
from bide.sandbox.settings import Reply

_PATIENCE = 180  # seconds for each stage of the start, on a very busy machine
_ENDINGS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)

# etcd has no authentication, so it listens on sockets in the private folder. It wants their names
# to look like host:port. Being relative, they fit in a socket address however deep the folder is.
_ETCD, _ETCD_PEER = "unix://etcd:1", "unix://etcd:2"
_CONTROLLER_FLAGS = [
    "--kubeconfig=controllers.kubeconfig",
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=1000",
    "--kube-api-burst=2000",
]


def _arguments(port: int) -> dict[str, list[str]]:
    """Each program's arguments. Paths are relative to the sandbox's folder."""
    return {
        "etcd": [
            "--data-dir=etcd",
            f"--listen-client-urls={_ETCD}",
            f"--advertise-client-urls={_ETCD}",
            f"--listen-peer-urls={_ETCD_PEER}",
            f"--initial-advertise-peer-urls={_ETCD_PEER}",
            f"--initial-cluster=default={_ETCD_PEER}",
            "--enable-grpc-gateway=false",
            "--unsafe-no-fsync",
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ],
        "kube-apiserver": [
            f"--etcd-servers={_ETCD}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            "--permit-port-sharing",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            "--disable-admission-plugins=TaintNodesByCondition",  # nodes are born Ready
            "--feature-gates=WatchList=false",  # streaming lists need a newer etcd
        ],
        "kube-scheduler": _CONTROLLER_FLAGS,
        "kube-controller-manager": [
            *_CONTROLLER_FLAGS,
            "--root-ca-file=tls.crt",
            "--service-account-private-key-file=accounts.key",
            "--flex-volume-plugin-dir=flex",
            # Neither a test's outage nor a laptop's sleep should cost the nodes.
            "--node-monitor-grace-period=720h",
        ],
    }


class Supervisor:
    """The programs of one sandbox."""

    def __init__(self, owner: int, programs: Path, folder: Path) -> None:
        self._owner = owner
        self._programs = programs
        self._folder = folder
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        # Bound but never listening, this keeps the port ours while the API server is down.
        self._reservation = socket.socket()
        self._reservation.bind(("127.0.0.1", 0))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        port = self._reservation.getsockname()[1]
        self._arguments = _arguments(port)
        write_credentials(folder, port)
        shutil.copy(folder / "kubeconfig", folder / "controllers.kubeconfig")
        self._api = BlockingApi(folder)

    def start(self, settings: str) -> None:
        self._run_program("etcd")
        command = [
            sys.executable,
            "-P",
            "-m",
            "bide.sandbox.simulator",
            str(self._folder),
            settings,
        ]
        # Its client library makes temporary files, which a kill would leave behind.
        self._run("simulator", command, None, {**os.environ, "TMPDIR": str(self._folder)})
        self._wait_for("etcd", (self._folder / "etcd:1").exists)
        self.start_api_server()
        self._run_program("kube-controller-manager")
        self._run_program("kube-scheduler")
        self._wait_for("simulator", (self._folder / "simulator.ready").exists)
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        self._wait_for("kube-controller-manager", lambda: self._answers(account))

    def start_api_server(self) -> None:
        """On a busy machine it can give up on its own start, and a kubelet would run it again.

        See kubernetes/kubernetes#141220.
        """
        tries_left = 3
        while "kube-apiserver" not in self._running:
            tries_left -= 1
            self._run_program("kube-apiserver")
            try:
                self._wait_for("kube-apiserver", lambda: self._answers("/readyz"))
            except SandboxError:
                if "kube-apiserver" in self._running or not tries_left:
                    raise

    def stop_api_server(self) -> None:
        if server := self._running.pop("kube-apiserver", None):
            server.kill()
            server.wait()

    def serve(self) -> None:
        """Obey commands until the owner is gone."""
        commands = {"start": self.start_api_server, "stop": self.stop_api_server}
        while True:
            try:
                self._check()
            except SandboxError as error:
                print(f"bide: {error}", file=sys.stderr)
            if select.select([sys.stdin], [], [], 0.25)[0]:
                if not (line := sys.stdin.readline()):
                    return
                try:
                    commands[line.strip()]()
                    _say(Reply())
                except SandboxError as error:
                    _say(Reply(str(error)))

    def stop(self) -> None:
        for process in self._running.values():
            process.kill()
        for process in self._running.values():
            process.wait()

    def _run_program(self, name: str) -> None:
        # The empty environment keeps the user's proxies and ETCD_* settings out.
        self._run(name, [str(self._programs / name), *self._arguments[name]], self._folder, {})

    def _run(self, name: str, command: list[str], cwd: Path | None, env: dict[str, str]) -> None:
        with (self._folder / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: signal_on_parent_death(signal.SIGKILL),
            )

    def _answers(self, path: str) -> bool:
        return self._api.call("GET", path)[0] == 200

    def _wait_for(self, name: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not is_ready():
            self._check()
            if time.monotonic() > deadline:
                raise SandboxError(f"the sandbox's {name} did not start: {self._last_words(name)}")
            time.sleep(0.1)

    def _check(self) -> None:
        """Exit if the owner has ended, and raise, once, for a program that has."""
        if os.getppid() != self._owner:  # a fork of the owner may still hold our input open
            sys.exit()
        for name, process in self._running.items():
            if process.poll() is not None:
                del self._running[name]
                raise SandboxError(
                    f"the sandbox's {name} ended with status {process.returncode}: "
                    + self._last_words(name)
                )

    def _last_words(self, name: str) -> str:
        lines = (self._folder / f"{name}.log").read_text(errors="replace").strip().splitlines()
        return lines[-1][:500] if lines else "it printed nothing"


def _say(message: object) -> None:
    os.write(1, msgspec.json.encode(message) + b"\n")


def _ignore_endings() -> None:
    for number in _ENDINGS:
        signal.signal(number, signal.SIG_IGN)


def _end(number: int, frame: object) -> None:
    _ignore_endings()
    sys.exit()


def _main(owner: str, programs: str, settings: str) -> None:
    os.umask(0o077)
    signal.pthread_sigmask(signal.SIG_SETMASK, _ENDINGS)  # until the folder is sure to be removed
    for number in _ENDINGS:
        signal.signal(number, _end)
    folder = Path(tempfile.mkdtemp(prefix="bide-sandbox-")).absolute()
    supervisor = None
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        _say(str(folder))
        supervisor = Supervisor(int(owner), Path(programs), folder)
        supervisor.start(settings)
        _say(Reply())
        supervisor.serve()
    except BrokenPipeError:
        pass  # the owner has ended
    except SandboxError as error:
        _say(Reply(str(error)))
    except OSError as error:
        _say(Reply(f"cannot run the sandbox: {error}"))
    finally:
        _ignore_endings()
        if supervisor:
            supervisor.stop()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _main(*sys.argv[1:])
