"""One namespace's fair queue, kept up to date from the cluster, for the Runner and the Gate."""

import asyncio
from collections.abc import Callable
from functools import lru_cache

from bide.capacity.charge import Charge, ChargedSpec, LimitRange, ResourceQuota, charge_of
from bide.capacity.claimant import Claimant
from bide.capacity.queue import FairQueue
from bide.control.controller import Controller
from bide.control.namespace import Namespace
from bide.kube.cache import PODS
from bide.kube.flag import Flag
from bide.kube.view import Source
from bide.plugins import first_answer
from bide.verdicts.labels import ATTEMPT_LABEL, CLAIMANT_ANNOTATION
from bide.verdicts.objects import Pod
from bide.verdicts.stand_in import is_stand_in
from bide.verdicts.transitions import Transition

QUOTAS = Source("v1", "resourcequotas", ResourceQuota)
LIMIT_RANGES = Source("v1", "limitranges", LimitRange)

_TICK = 0.5


class Quotas(Controller):
    """The controller of the queue. Get it with `namespace.shared`. Each user may call `run`.

    The Runner's `on_turn` and the Holder's `on_held_turn` hear of each key that gets its turn, and
    `on_pod` of each whose pod has been made. `meets_stand_ins` is set once there is or may be one.
    The queue goes by `clock.monotonic`.
    """

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace)
        self.queue = namespace.server.meters.queues[namespace.name] = FairQueue()
        self.on_turn: Callable[[str], None] = _nobody
        self.on_held_turn: Callable[[str], None] = _nobody
        self.on_pod: Callable[[str], object] = _nobody
        self.meets_stand_ins = Flag()
        self._claimants = namespace.server.plugins.hook.bide_claimant
        self._pods = self.watch(PODS, self._on_pod)
        self._limit_ranges = self.watch(LIMIT_RANGES)
        self.watch(QUOTAS, self._on_quota)
        # By name: the UID and the charge of each pod that is counted. None until there is a quota.
        self._counted: dict[str, tuple[str, Charge]] | None = None
        self._has_begun = self._stirred = False

    async def run(self) -> None:
        if not self._has_begun:  # its users are all stopped together, with their namespace
            self._has_begun = True
            await super().run()

    def reconcile(self, key: str) -> None:
        if self.queue:
            self.keep_ticking()
            self.queue.expire(self.clock.monotonic())
            self.advance()

    def keep_ticking(self) -> None:
        """Call this when something has joined the line."""
        self.work.add_after("tick", _TICK)

    def charge_of_new(self, spec: ChargedSpec) -> Charge:
        """The charge of a pod that admission has yet to give its defaults."""
        return charge_of(spec, self._limit_ranges.values())

    def claimant_of(
        self, pod: Pod, on_failure: Callable[[Transition], None] = lambda failure: None
    ) -> Claimant | None:
        """Who queues with this pod, if anybody does."""
        given = pod.metadata.annotations.get(CLAIMANT_ANNOTATION)
        if given is not None and ATTEMPT_LABEL in pod.metadata.labels:
            return Claimant(given)
        found = first_answer(self._claimants, on_failure, pod=pod)
        if (name := found if given is None else given) is None:
            return None
        return found.renamed(str(name)) if isinstance(found, Claimant) else Claimant(str(name))

    def advance(self) -> None:
        self._stirred = False
        for key in self.queue.advance(self.clock.monotonic()):
            self.on_turn(key)
            self.on_held_turn(key)

    def stir(self) -> None:
        """Advance once the changes that have arrived together are all in."""
        if self.queue and not self._stirred:
            self._stirred = True
            asyncio.get_running_loop().call_soon(self.advance)

    def _on_quota(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        usage = self.queue.usage
        if new:
            usage.set_quota(new.metadata.name, new)
        elif old and usage.quotas.get(old.metadata.name, old).metadata.uid == old.metadata.uid:
            usage.set_quota(old.metadata.name, None)
        if self._counted is None:
            self._counted = {}
            for pod in self._pods.values():
                self._on_pod(None, pod)
        self.stir()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if not (pod := new or old):
            return
        if is_stand_in(pod):  # its name is in the queue for the pod that it stands in for
            self.meets_stand_ins.set()
            return
        if self._counted is None:
            return
        meta, now = pod.metadata, self.clock.monotonic()
        counted = self._counted.get(meta.name, ("", None))
        # A pod on a lost node stays for ever, and the server stops counting it at a recount. So
        # once a pod is being deleted, the server's figure alone speaks for it.
        if new and not (new.finished or meta.deletion_timestamp):
            if counted[0] == meta.uid and old and old.spec == new.spec:
                return
            if counted == (meta.uid, charge := _alike(charge_of(new.spec))):
                return
            self._counted[meta.name] = (meta.uid, charge)
            claimant = self.claimant_of(new)
            self.queue.pod_appeared(meta.name, charge, now, claimant, run_of(new, claimant))
            self.on_pod(meta.name)
        elif counted[0] == meta.uid:
            del self._counted[meta.name]
            self.queue.pod_ended(meta.name, now, finished=not meta.deletion_timestamp)
        self.stir()


def run_of(pod: Pod, claimant: Claimant | None = None) -> str:
    """What identifies the pod's run. A Runner's pod is owned by its record, and has none."""
    if claimant is not None and claimant.holding:
        return claimant.holding.run
    owner = pod.metadata.owner
    return owner.uid if owner and ATTEMPT_LABEL not in pod.metadata.labels else ""


def _nobody(key: str) -> None:
    return None


@lru_cache(256)
def _alike(charge: Charge) -> Charge:
    """One charge for all the pods of a fan-out, and not one each."""
    return charge
