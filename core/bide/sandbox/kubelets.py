"""The kubelets of all simulated nodes: one watch, and one task for each bound pod."""

import asyncio
import itertools
import math
import time
from contextlib import suppress
from ipaddress import IPv4Address

from bide.kube import ApiError, Client, Informer, core_path
from bide.sandbox.calls import Calls
from bide.sandbox.container import RESYNC
from bide.sandbox.events import EventWriter
from bide.sandbox.images import Faults
from bide.sandbox.node import SimulatedNode
from bide.sandbox.objects import BoundPod
from bide.sandbox.pod import SimulatedPod

_GONE = (404, 409)  # the pod has been deleted, or another has its name
_FIRST_POD_ADDRESS = IPv4Address("127.2.0.1")  # for show: it leads nowhere but to this machine


class _Worker:
    """The task that carries one pod from its binding to its deletion."""

    def __init__(self, pod: BoundPod, node: SimulatedNode, address: str) -> None:
        self._pod = pod
        self._node = node
        self._simulated = SimulatedPod(pod, node, address)
        self._changed = asyncio.Event()
        self._path = core_path("pods", pod.metadata.namespace, pod.metadata.name)
        self._reported: object = None

    def update(self, pod: BoundPod) -> None:
        self._pod = pod
        self._changed.set()

    async def run(self) -> None:
        while True:
            try:
                await self._live()
                await self._leave()
                return
            except ApiError as error:  # a policy or a webhook refuses this pod's writes
                self._simulated.events.warning("SimulationRefused", str(error))
                await asyncio.sleep(RESYNC / self._node.speed)

    async def _live(self) -> None:
        """Run the pod until it has ended, or somebody else has written that it has."""
        due = 0.0
        while not self._pod.finished:
            await self._report()
            if self._simulated.ending:
                return
            await self._sleep(due)
            if not self._pod.finished:
                due = await self._simulated.sync(self._pod)

    async def _leave(self) -> None:
        while not self._pod.metadata.deletion_timestamp:
            await self._sleep(math.inf)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._pod.metadata.uid}}
        await self._node.calls.make(lambda c: c.delete(self._path, options), tolerate=_GONE)

    async def _sleep(self, until: float) -> None:
        """Wait until then, or until the pod changes."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None if until == math.inf else until - time.time()):
                await self._changed.wait()
        self._changed.clear()

    async def _report(self) -> None:
        status = self._simulated.status(self._pod)
        if status != self._reported:
            path = f"{self._path}/status"
            body = {"metadata": {"uid": self._pod.metadata.uid}, "status": status}
            await self._node.calls.make(lambda c: c.patch(path, body, "strategic"), tolerate=_GONE)
            self._reported = status


class Kubelets:
    """The kubelets of the named nodes. The pods on any other node are left alone."""

    def __init__(
        self, client: Client, addresses: dict[str, str], speed: float, tasks: asyncio.TaskGroup
    ) -> None:
        self._tasks = tasks
        self._events = EventWriter(client)
        calls, faults = Calls(client, width=16), Faults(client, self._events)
        self._nodes = {
            name: SimulatedNode(name, address, speed, calls, self._events, faults)
            for name, address in addresses.items()
        }
        self._workers: dict[str, tuple[_Worker, asyncio.Task[None]]] = {}
        self._arrivals = itertools.count()
        self._informer = Informer(
            client,
            core_path("pods", None),
            BoundPod,
            on_change=self._on_change,
            query={"fieldSelector": "spec.nodeName!="},
        )

    async def start(self) -> None:
        self._tasks.create_task(self._events.run())
        self._tasks.create_task(self._informer.run())
        await self._informer.current.wait()

    def _on_change(self, old: BoundPod | None, new: BoundPod | None) -> None:
        if new is None:
            if old and (gone := self._workers.pop(old.metadata.uid, None)):
                gone[1].cancel()
        elif known := self._workers.get(new.metadata.uid):
            known[0].update(new)
        elif node := self._nodes.get(new.spec.node_name):
            worker = _Worker(new, node, str(_FIRST_POD_ADDRESS + next(self._arrivals)))
            self._workers[new.metadata.uid] = worker, self._tasks.create_task(worker.run())
