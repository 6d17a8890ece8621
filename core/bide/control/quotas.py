"""One namespace's fair queue, kept up to date from the cluster, for the Runner and the Gate."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from bide.capacity.charge import (
    Charge,
    ChargedPod,
    ChargedSpec,
    LimitRange,
    ResourceQuota,
    charge_of,
)
from bide.capacity.claimant import Claimant
from bide.capacity.queue import FairQueue
from bide.control.server import Server
from bide.kube import Informer, core_path
from bide.verdicts.labels import ATTEMPT_LABEL, CLAIMANT_ANNOTATION
from bide.verdicts.objects import Container, Pod, PodSpec

# Only the leader of this Lease creates the Runner's pods, so the Gate takes its order from there.
RUNNER_LEASE = "bide-runner"

_TICK = 0.5
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class Quotas:
    """Get it with `server.shared(Quotas, namespace)`. Each of its users may call `run`.

    `on_turn` hears of each key that gets its turn, and `on_pod` of each whose pod has been made.
    The queue's clock is `time.monotonic`.
    """

    def __init__(self, server: Server, namespace: str) -> None:
        client = server.client
        self.queue = server.meters.queues[namespace] = FairQueue()
        self.on_turn: Callable[[str], None] = lambda key: None
        self.on_pod: Callable[[str], object] = lambda key: None
        self._plugins = server.plugins
        self._quotas = Informer(
            client, core_path("resourcequotas", namespace), ResourceQuota, on_change=self._on_quota
        )
        self._limit_ranges = Informer(client, core_path("limitranges", namespace), LimitRange)
        self._pods = Informer(
            client,
            core_path("pods", namespace),
            ChargedPod,
            on_change=self._on_pod,
            query=_UNFINISHED,
        )
        self.informers = (self._quotas, self._limit_ranges)
        self._uids: dict[str, str] = {}  # of the pods that are counted, by name
        self._has_quota = asyncio.Event()
        self._running = asyncio.Lock()
        self._stirred = False

    async def run(self) -> None:
        async with self._running, asyncio.TaskGroup() as tasks:
            for informer in self.informers:
                tasks.create_task(informer.run())
            await self._has_quota.wait()  # without one, there is no need to watch every pod
            tasks.create_task(self._pods.run())
            while True:
                await asyncio.sleep(_TICK)
                if self.queue:
                    self.queue.expire(time.monotonic())
                    self.advance()

    def charge_of_new(self, spec: ChargedSpec) -> Charge:
        """The charge of a pod that admission has yet to give its defaults."""
        return charge_of(spec, self._limit_ranges.objects.values())

    def claimant_of(self, pod: Pod) -> Claimant | None:
        """Who queues with this pod, if anybody does. Raises whatever a plugin's hook raises."""
        given = pod.metadata.annotations.get(CLAIMANT_ANNOTATION)
        if given is not None and ATTEMPT_LABEL in pod.metadata.labels:
            return Claimant(given)
        found = self._plugins.hook.bide_claimant(pod=pod)
        if not isinstance(found, Claimant):
            name = found if given is None else given
            return None if name is None else Claimant(str(name))
        if given is None:
            return found
        return Claimant(given, fans_out=found.fans_out, awaits_others=found.awaits_others)

    def advance(self) -> None:
        self._stirred = False
        for key in self.queue.advance(time.monotonic()):
            self.on_turn(key)

    def stir(self) -> None:
        """Advance once the changes that have arrived together are all in."""
        if self.queue and not self._stirred:
            self._stirred = True
            asyncio.get_running_loop().call_soon(self.advance)

    def _on_quota(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        usage = self.queue.usage
        if new:
            usage.set_quota(new.metadata.name, new)
            self._has_quota.set()
        elif old and usage.quotas[old.metadata.name].metadata.uid == old.metadata.uid:
            usage.set_quota(old.metadata.name, None)
        self.stir()

    def _on_pod(self, old: ChargedPod | None, new: ChargedPod | None) -> None:
        # A pod on a lost node stays for ever, and the server stops counting it at a recount. So
        # once a pod is being deleted, the server's figure alone speaks for it.
        if new and not new.metadata.deletion_timestamp:
            if old and old.spec == new.spec:
                return
            self._uids[new.metadata.name] = new.metadata.uid
            name, claimant, outline = new.metadata.name, None, _outline(new)
            with contextlib.suppress(Exception):  # the Gate reports a hook that raises
                claimant = self.claimant_of(outline)
            charge = charge_of(new.spec)
            self.queue.pod_appeared(name, charge, time.monotonic(), claimant, run_of(outline))
            self.on_pod(name)
        elif (pod := new or old) and self._uids.get(pod.metadata.name) == pod.metadata.uid:
            del self._uids[pod.metadata.name]
            finished = not pod.metadata.deletion_timestamp
            self.queue.pod_ended(pod.metadata.name, time.monotonic(), finished=finished)
        self.stir()


def run_of(pod: Pod) -> str:
    """The UID of the run that owns the pod. A Runner's pod is owned by its record, and has none."""
    owner = pod.metadata.owner
    return owner.uid if owner and ATTEMPT_LABEL not in pod.metadata.labels else ""


def _outline(pod: ChargedPod) -> Pod:
    """As much of a pod as the watch keeps, for the hook that names its claimant."""
    inits, containers = (
        tuple(Container(name=each.name, image=each.image) for each in listed)
        for listed in (pod.spec.init_containers, pod.spec.containers)
    )
    return Pod(pod.metadata, PodSpec(containers=containers, init_containers=inits))
