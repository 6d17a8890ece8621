"""bide's own processes in the lab: the server of a row, and the `bide why` that follows it."""

import json
import signal
import subprocess
import threading
import time
from collections.abc import Sequence

from tests.flyte.connecting import PORT as CONNECTOR_PORT
from tests.lab.api import Json
from tests.lab.cluster import Lab
from tests.serving import BIDE


class Server:
    """`bide serve --gate` for some namespaces, which a fault can kill or freeze."""

    def __init__(
        self, lab: Lab, namespaces: str, flags: Sequence[str] = (), *, connector: bool = False
    ) -> None:
        self._lab, self._connector = lab, connector
        self._name = f"bide-{namespaces.partition(',')[0]}"
        self._argv = [*BIDE, "serve", "--gate", "--namespace", namespaces, *flags]
        self._argv += [f"--connector={CONNECTOR_PORT}"] * connector
        self._starts = 0

    def start(self) -> None:
        self._daemon = self._lab.daemon(self._name, self._argv)
        self._starts += 1
        self._daemon.wait_until(lambda: self._log().count(" serving ") >= self._starts)
        if self._connector:
            self._daemon.wait_until(lambda: self._lab.is_listening(CONNECTOR_PORT))

    def kill(self) -> None:
        self._daemon.stop()

    def freeze(self) -> None:
        self._daemon.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._daemon.process.send_signal(signal.SIGCONT)

    def crash(self) -> str:
        """The end of its log if it has ended by itself or printed a traceback, or else ""."""
        crashed = self._daemon.process.poll() is not None or "\nTraceback" in self._log()
        return self._daemon.tail() if crashed else ""

    def stop(self) -> None:
        self._daemon.process.terminate()
        self._daemon.process.wait(60)

    def _log(self) -> str:
        return self._daemon.log.read_text()


class Why:
    """`bide why --watch` on a namespace. `reports` holds all that it printed, and when."""

    def __init__(self, lab: Lab, namespace: str) -> None:
        self.reports: list[tuple[float, Json]] = []
        argv = [*BIDE, "why", "--namespace", namespace, "--watch", "--output=json"]
        with (lab.logs / f"why-{namespace}.log").open("wb") as errors:
            self._process = lab.spawn(argv, stdout=subprocess.PIPE, stderr=errors)
        threading.Thread(target=self._read, daemon=True).start()
        lab.wait_for(lambda: self.reports or not self.is_alive(), what="bide why to start")

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._process.kill()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self.reports.append((time.time(), json.loads(line)))
