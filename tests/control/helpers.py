"""A server inside the test's process, on a clock that the test can put forward."""

import asyncio
import contextlib
import time

from prometheus_client import generate_latest

from bide.control.server import Server
from bide.kube import Client
from bide.kube.clock import ClusterClock
from bide.plugins import load_plugins
from bide.telemetry.metrics import registry_of
from bide.watcher import Watcher
from tests.builders import waiting
from tests.deploy.helpers import total

INVALID = waiting("InvalidImageName", 'Failed to apply default image tag "NOT VALID"')


class SkippingClock(ClusterClock):
    """A clock that runs like any other, until `skip` puts it forward."""

    def __init__(self):
        super().__init__()
        self._skipped, self._timers = 0.0, set()

    def now(self):
        return super().now() + self._skipped

    def monotonic(self):
        return time.monotonic() + self._skipped

    def call_later(self, seconds, call):
        return _Timer(self, self.monotonic() + seconds, call)

    def skip(self, seconds):
        self._skipped += seconds
        for timer in list(self._timers):
            timer.wind()


class _Timer:
    def __init__(self, clock, due, call):
        self._clock, self._due, self._call, self._handle = clock, due, call, None
        clock._timers.add(self)
        self.wind()

    def wind(self):
        if self._handle:
            self._handle.cancel()
        left = self._due - self._clock.monotonic()
        self._handle = asyncio.get_running_loop().call_later(left, self._ring)

    def cancel(self):
        self._handle.cancel()
        self._clock._timers.discard(self)

    def _ring(self):
        self.cancel()
        self._call()


@contextlib.asynccontextmanager
async def in_process(kubeconfig, *namespaces, plugins=(), part=Watcher, **options):
    """Yields a server that runs this controller in each namespace."""
    async with Client.connect(kubeconfig, clock=SkippingClock()) as client:
        server = Server(client, load_plugins(*plugins), namespaces, **options)
        async with asyncio.TaskGroup() as tasks:
            ready = asyncio.Event()
            loops = [server.served.run_in_each("test", part, ready)]
            loops += [server.served.follow_labels()] if server.all_namespaces else []
            running = [tasks.create_task(loop) for loop in loops]
            await ready.wait()
            yield server
            for each in running:
                each.cancel()
        await server.reaper.close()


def metric(server, name, **labels):
    scraped = generate_latest(registry_of(server.meters, observe=False)).decode()
    return total(scraped, name, **labels)
