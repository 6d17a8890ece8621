"""A `bide serve` with every part on, and what the kernel and the API server say that it costs."""

import os
import time
from pathlib import Path

from tests.deploy.helpers import total
from tests.lab.api import Api, direct_session
from tests.serving import Serve, free_port


class Measured(Serve):
    """The Watcher, both webhooks, the Runner with Flyte's connector, Argo's Jobs, the metrics."""

    def __init__(self, kubeconfig, *namespaces, **options):
        self._metrics = f"127.0.0.1:{free_port()}"
        flags = ["--gate", "--mutate", f"--connector={free_port()}", f"--metrics={self._metrics}"]
        super().__init__(kubeconfig, *namespaces, flags=flags, **options)

    def __exit__(self, *_):
        self.kill()

    @property
    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(") ")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def metric(self, name: str, **labels: str) -> float:
        return total(direct_session().get(f"http://{self._metrics}/metrics").text, name, **labels)

    def settle(self) -> None:
        """Return once it uses less than a twentieth of a core."""
        before = -1.0
        while (used := self.cpu_seconds) - before > 0.1:
            before = used
            time.sleep(2)


def load_on(api: Api) -> tuple[float, float]:
    """The API server's count of open watches, and of all the writes to Leases so far."""
    wanted = ("apiserver_longrunning_requests{", "apiserver_request_total{")
    lines = api.request("GET", "/metrics").text.splitlines()
    scraped = "\n".join(line for line in lines if line.startswith(wanted))
    writes = (
        total(scraped, "apiserver_request_total", resource="leases", verb=verb)
        for verb in ("POST", "PUT", "PATCH")
    )
    return total(scraped, "apiserver_longrunning_requests", verb="WATCH"), sum(writes)
