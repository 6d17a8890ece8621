"""The handle on one sandbox. The work is done in `supervisor`, a process of its own."""

import math
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from bide.sandbox.api import BlockingApi
from bide.sandbox.programs import SandboxError, install_kubernetes, require_extra
from bide.sandbox.registry import Registry
from bide.sandbox.settings import Reply, SandboxSettings
from bide.verdicts.quantity import QuantityError, parse_quantity

T = TypeVar("T")


class Sandbox:
    """A private cluster that runs for the length of a `with` block.

    It has `nodes` nodes, `node1` and so on, each with room for `cpu`, `memory` and `pods`.
    `speed` divides the kubelet's back-off times. With `simulate=False` the nodes stay Ready but
    never touch a pod, so the caller can write pod statuses.
    """

    kubeconfig: Path
    """An administrator's credentials, readable by the owner only."""
    bin: Path
    """The folder that holds `kubectl`."""
    registry: Registry
    """Decides which pulls fail."""

    def __init__(
        self,
        *,
        nodes: int = 1,
        cpu: str | float = 32,
        memory: str | int = "128Gi",
        pods: int = 1000,
        simulate: bool = True,
        speed: float = 1,
    ) -> None:
        for name, count in (("nodes", nodes), ("pods", pods)):
            if not isinstance(count, int) or count < 0:
                raise SandboxError(f"{name} must be a whole number, 0 or more, not {count!r}")
        if not 0 < speed < math.inf:
            raise SandboxError(f"speed must be a number above 0, not {speed!r}")
        self._settings = SandboxSettings(
            nodes, _quantity("cpu", cpu), _quantity("memory", memory), pods, simulate, speed
        )
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._folder: Path | None = None
        self._talking = threading.Lock()

    def __enter__(self) -> Self:
        if self._supervisor:
            raise SandboxError("this sandbox is already running")
        require_extra()
        self.bin = install_kubernetes()
        arguments = [str(os.getpid()), str(self.bin), msgspec.json.encode(self._settings).decode()]
        try:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "bide.sandbox.supervisor", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            self._folder = Path(self._read(str))
            self._await_reply()
            self.kubeconfig = self._folder / "kubeconfig"
            self.registry = Registry(BlockingApi(self._folder))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            supervisor.terminate()
            supervisor.communicate()
        if self._folder:  # still there only if the supervisor was killed
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None

    @property
    def environ(self) -> dict[str, str]:
        """This process's environment, changed so that a command uses the sandbox."""
        return {
            **os.environ,
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.kubeconfig.with_name("kubectl-cache")),
            "PATH": os.pathsep.join([str(self.bin), *os.get_exec_path()]),
        }

    def stop_api_server(self) -> None:
        """Kill the API server, as a crash would. Its port refuses connections; the data stays."""
        self._command(b"stop\n")

    def start_api_server(self) -> None:
        """Start the API server again on the same port, and return when it is ready."""
        self._command(b"start\n")

    def _command(self, line: bytes) -> None:
        if not self._supervisor or not self._supervisor.stdin:
            raise SandboxError("this sandbox is not running")
        with self._talking:
            with suppress(BrokenPipeError):  # the missing reply says it better
                os.write(self._supervisor.stdin.fileno(), line)
            self._await_reply()

    def _await_reply(self) -> None:
        if error := self._read(Reply).error:
            raise SandboxError(error)

    def _read(self, kind: type[T]) -> T:
        assert self._supervisor and self._supervisor.stdout
        if line := self._supervisor.stdout.readline():
            return msgspec.json.decode(line, type=kind)
        raise SandboxError(f"the sandbox's supervisor ended with status {self._supervisor.wait()}")


def _quantity(name: str, value: str | float) -> str:
    try:
        if parse_quantity(value) < 0:
            raise SandboxError(f"{name} must not be negative, as {value!r} is")
    except QuantityError as error:
        raise SandboxError(f"{name}: {error}") from error
    return str(value).strip()
