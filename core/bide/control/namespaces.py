"""The namespaces that a server serves, and the controllers that run in each.

They are the named ones, or with `-A` those that have the label `bide/mode`. A namespace whose
controller fails is started again alone, after a pause. Its state is all in the cluster.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Protocol

from bide.control.namespace import Namespace
from bide.errors import first_cause
from bide.kube import ClusterError, Informer, core_path
from bide.kube.backoff import pause_after
from bide.kube.flag import Flag
from bide.kube.kinds import PartialObject
from bide.telemetry.meter import RESTARTED
from bide.verdicts.labels import MODE_LABEL, OBSERVE, PROTECT
from bide.verdicts.policy import POLICY_ANNOTATION, read_stored

if TYPE_CHECKING:
    from bide.control.server import Server

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 60.0


class NamespaceController(Protocol):
    """What `Namespaces.run_in_each` needs of a `Controller`."""

    ready: Flag

    @property
    def refusal(self) -> str: ...
    async def run(self) -> None: ...


class Namespaces(Mapping[str, Namespace]):
    """The served namespaces by name. `listed` is set once they are known."""

    def __init__(self, server: "Server") -> None:
        self.listed = asyncio.Event()
        self._server = server
        self._served = {name: Namespace(server, name) for name in server.namespaces}
        # By name: its UID, mode and policy.
        self._terms: dict[str, tuple[str, str, str | None]] = {}
        self._failures: dict[str, int] = {}
        self._listeners: list[Callable[[str], None]] = []
        if not server.all_namespaces:
            self.listed.set()

    def __getitem__(self, name: str) -> Namespace:
        return self._served[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._served))

    def __len__(self) -> int:
        return len(self._served)

    async def follow_labels(self) -> None:
        """Serve the labelled namespaces, and contend for the cluster's Lease, until cancelled."""
        labelled = Informer(
            self._server.client,
            core_path("namespaces", None),
            PartialObject,
            on_change=self._on_namespace,
            query={"labelSelector": MODE_LABEL},
            metadata_only=True,
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(labelled.run())
            if not self._server.observe:
                leader, tried = self._server.cluster_leader, asyncio.Event()
                tasks.create_task(leader.run())
                with leader.followed_by(tried.set):
                    while not leader.contested:
                        await tried.wait()
                        tried.clear()
                if leader.refusal:
                    raise ClusterError(f"cannot use Lease {leader.lock.title}: {leader.refusal}")
            await labelled.current.wait()
            self.listed.set()

    async def run_in_each(
        self,
        part: str,
        make: Callable[[Namespace], NamespaceController | None],
        ready: asyncio.Event | None = None,
    ) -> None:
        """Keep a controller running in each served namespace, until cancelled.

        `ready` is set once each that is served at the start has been read, refused or failed. If
        all of them are refused, the server's own account is at fault, and that raises.
        """
        ready = self._server.meters.starting[part] = ready or asyncio.Event()
        await self.listed.wait()
        running: dict[str, asyncio.Task[None]] = {}
        first_tries = {name: asyncio.Future[str]() for name in self}

        def renew(name: str) -> None:
            earlier, tried = running.pop(name, None), first_tries.get(name) or asyncio.Future()
            if earlier:
                earlier.cancel()
            if name in self:
                running[name] = tasks.create_task(self._run(self[name], make, earlier, tried))
            elif not tried.done():
                tried.set_result("")

        async with asyncio.TaskGroup() as tasks:
            with ExitStack() as following:
                self._listeners.append(renew)
                following.callback(self._listeners.remove, renew)
                for name in first_tries:
                    renew(name)
                refusals = [await each for each in first_tries.values()]
                if refusals and all(refusals) and not self._server.all_namespaces:
                    raise ClusterError(refusals[0])
                ready.set()
                await asyncio.Future()

    async def _run(
        self,
        namespace: Namespace,
        make: Callable[[Namespace], NamespaceController | None],
        earlier: "asyncio.Task[None] | None",
        tried: "asyncio.Future[str]",
    ) -> None:
        try:
            if earlier:  # it is handing its Lease on
                await asyncio.wait([earlier])
            async with asyncio.TaskGroup() as tasks:
                if controller := make(namespace):
                    tasks.create_task(controller.run())
                    await controller.ready.wait()
                if refusal := controller.refusal if controller else "":
                    log.warning("%s. That namespace is tried again and again.", refusal)
                if not tried.done():
                    tried.set_result(refusal)
        except Exception as error:
            if not tried.done():
                tried.set_result("")
            await self._start_again(namespace, first_cause(error))

    async def _start_again(self, namespace: Namespace, error: BaseException) -> None:
        name, server = namespace.name, self._server
        failures = self._failures[name] = self._failures.get(name, 0) + 1
        server.meters.of("server", name).problems[RESTARTED] += 1
        log.error("namespace %s has failed, and will be started again", name, exc_info=error)
        await server.client.clock.sleep(pause_after(None, failures, longest=_LONGEST_PAUSE))
        if self._served.get(name) is namespace:
            self._serve(name)

    def _on_namespace(self, old: PartialObject | None, new: PartialObject | None) -> None:
        mode = new.metadata.labels.get(MODE_LABEL, "") if new else ""
        if new and mode in (OBSERVE, PROTECT):
            meta = new.metadata
            terms = meta.uid, mode, meta.annotations.get(POLICY_ANNOTATION)
            if self._terms.get(meta.name) != terms:
                self._terms[meta.name] = terms
                if problem := read_stored(terms[2]).problem:
                    log.warning("namespace %s: %s", meta.name, problem)
                if self.listed.is_set():
                    log.info("namespace %s is now served, to %s it", meta.name, mode)
                self._serve(meta.name)
        elif gone := new or old:
            name = gone.metadata.name
            if new:
                text = "namespace %s is not served, as %s is %r, and not %s or %s"
                log.warning(text, name, MODE_LABEL, mode, OBSERVE, PROTECT)
            if self._terms.get(name, ("",))[0] == gone.metadata.uid:
                log.info("namespace %s is no longer served", name)
                del self._terms[name], self._served[name]
                self._failures.pop(name, None)
                self._server.meters.drop(name)
                self._announce(name)

    def _serve(self, name: str) -> None:
        _, mode, policy = self._terms.get(name, ("", PROTECT, None))
        self._served[name] = Namespace(self._server, name, observe=mode == OBSERVE, policy=policy)
        self._announce(name)

    def _announce(self, name: str) -> None:
        server = self._server
        server.reaper.give_up(name)
        if server.all_namespaces:
            acts_as_told = (n for n, each in self._served.items() if each.observe == server.observe)
            server.namespaces = tuple(acts_as_told)
        for renew in self._listeners:
            renew(name)
