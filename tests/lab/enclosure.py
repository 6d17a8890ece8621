"""A set of private namespaces, and ways to start processes and open sockets in them."""

import contextlib
import ctypes
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tests.lab import keeper
from tests.lab.waiting import wait_for

T = TypeVar("T")
Argv = Sequence[str | Path]

_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Daemon:
    """A server in the lab, with its output in a file."""

    process: subprocess.Popen
    log: Path

    def wait_until(self, ready: Callable[[], object], timeout: float = 240) -> None:
        """Wait for `ready`, which may raise OSError meanwhile. Fails at once if the server ends."""

        def is_ready() -> object:
            if (status := self.process.poll()) is not None:
                raise RuntimeError(f"{self.log.stem} ended with status {status}:\n{self.tail()}")
            with contextlib.suppress(OSError):
                return ready()
            return False

        wait_for(is_ready, timeout, what=lambda: f"{self.log.stem} to be ready:\n{self.tail()}")

    def tail(self) -> str:
        return self.log.read_text(errors="replace")[-3000:]

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Enclosure:
    """Network, mount, process, host name, IPC and cgroup namespaces that end with this process.

    Files are shared with the outside, except for /run and the node's folders under /var.
    """

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="bide-lab-"))
        self.logs = self.folder / "logs"
        self.logs.mkdir()
        # Nothing but PATH is inherited: no proxy, and no credentials of whoever runs the tests.
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self._children: list[subprocess.Popen] = []
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", keeper.__file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        if not (line := self._keeper.stdout.readline()):
            self._keeper.communicate()
            raise RuntimeError("could not make the lab's namespaces: see standard error")
        self.pid = int(line)

    def close(self) -> None:
        """End every process inside, and return once nothing of the lab is left."""
        if self._keeper.stdin.closed:
            return
        try:
            if destination := os.environ.get("BIDE_LAB_LOGS"):
                shutil.copytree(self.logs, Path(destination, self.folder.name))
        finally:
            self._keeper.stdin.close()
            for child in self._children:  # A process namespace lasts until its dead are reaped.
                child.send_signal(signal.SIGKILL)
                child.wait()
            self._keeper.wait()
            self._keeper.stdout.close()

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def socket(self) -> socket.socket:
        """A TCP socket in the lab's network, for use by this process."""
        return self._within("net", socket.socket)

    def connect(self, port: int, host: str = "127.0.0.1") -> "socket.socket":
        connection = self.socket()
        try:
            connection.connect((host, port))
        except OSError:
            connection.close()
            raise
        return connection

    def is_listening(self, port: int) -> bool:
        with self.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def spawn(
        self,
        argv: Argv,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        **options: Any,
    ) -> subprocess.Popen:
        """Start a command inside. The result is the command itself, so signals reach it.

        `env` adds to the lab's environment; other options are those of `subprocess.Popen`.
        """
        command = [*self._entry(), "env", f"--chdir={Path(cwd or '.').resolve()}", *argv]
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        child = self._within(
            "pid", lambda: subprocess.Popen(command, env={**self.env, **(env or {})}, **options)
        )
        self._children.append(child)
        return child

    def run(
        self, argv: Argv, *, check: bool = True, timeout: float = 240, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Run a command inside to its end, and capture its output."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with self.spawn(argv, **pipes, **options) as child:
            try:
                out, err = child.communicate(timeout=timeout)
            finally:
                child.kill()
        if check and child.returncode:
            command = shlex.join(map(str, argv))
            raise RuntimeError(f"{command} ended with status {child.returncode}:\n{out}{err}")
        return subprocess.CompletedProcess(argv, child.returncode, out, err)

    def daemon(self, name: str, argv: Argv, *, env: Mapping[str, str] | None = None) -> Daemon:
        log = self.logs / f"{name}.log"
        with log.open("ab") as output:
            process = self.spawn(argv, env=env, cwd=self.folder, stdout=output, stderr=output)
        return Daemon(process, log)

    def entry_script(self) -> Path:
        """Write a script that runs its arguments inside, for use from a shell."""
        words = [*self._entry(), "--pid", "env", "-i"]
        settings = [f"{name}={value}" for name, value in self.env.items()]
        line = f'exec {shlex.join(words)} --chdir="$PWD" TERM="$TERM" {shlex.join(settings)} "$@"'
        script = self.write("enter", f"#!/bin/sh\n{line}\n")
        script.chmod(0o755)
        return script

    def _entry(self) -> list[str]:
        nsenter = ["nsenter", f"--target={self.pid}", *keeper.NAMESPACES]
        return ["sh", str(self.folder / "join"), *nsenter]

    def _within(self, namespace: str, make: Callable[[], T]) -> T:
        """Call `make` on a short-lived thread that has joined one namespace.

        A socket stays in the network of the thread that made it, and a child is born in that
        thread's process namespace. The rest of this process stays outside.
        """

        def call() -> T:
            with Path(f"/proc/{self.pid}/ns/{namespace}").open("rb") as handle:
                if _libc.setns(handle.fileno(), 0):
                    raise OSError(ctypes.get_errno(), f"cannot join the {namespace} namespace")
            return make()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(call).result()
