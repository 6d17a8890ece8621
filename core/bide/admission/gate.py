"""The Gate, which answers each new pod of one namespace: go, not yet, or never.

One replica puts a namespace's pods in order. That is the Runner's leader if it has a Gate, so that
both use one queue, and otherwise the Gates elect one of their own. Under `-A` it is the cluster's
leader.
"""

from collections import OrderedDict
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bide.admission.holder import Holder
from bide.admission.routes import MOST_IN_LINE, WAITS_IN_LINE, for_good
from bide.admission.waited import Waited
from bide.capacity.charge import Charge, ResourceQuota, charge_of
from bide.capacity.claimant import Claimant
from bide.capacity.queue import diagnose_never_fits
from bide.capacity.usage import Usage
from bide.control.controller import Controller
from bide.control.leader import GATE_LEASE, RUNNER_LEASE, address_in
from bide.control.namespace import Namespace
from bide.control.quotas import LIMIT_RANGES, QUOTAS, Quotas, run_of
from bide.errors import BideError
from bide.kube import core_path
from bide.kube.informer import pages
from bide.kube.kinds import LEASES, Lease
from bide.kube.view import Source
from bide.verdicts.decision import MESSAGE_PREFIX, History, Verdict
from bide.verdicts.diagnosis import Action
from bide.verdicts.labels import ATTEMPT_LABEL, MUTATED_ANNOTATION
from bide.verdicts.mark import is_ignored
from bide.verdicts.objects import Pod, Status
from bide.verdicts.transitions import Kind, Transition

# A pod keeps its place for twice the longest gap between its asks, within these bounds.
_FIRST_LAPSE, _SHORTEST_LAPSE, _LONGEST_LAPSE = 40.0, 25.0, 120.0
# Its wait counts on for this long after its last ask.
_MEMORY = 900.0
# A watch that has expired takes a moment to mend, and Flyte can fail a pod that is let through.
_WHILE_BLIND = 10.0
# The most characters that are kept of each pod in line.
_LONGEST_ENTRY = 2048

_RUNNER_LEASES = Source(*LEASES, Lease, {"fieldSelector": f"metadata.name={RUNNER_LEASE}"})


@dataclass(slots=True)
class _Asker:
    """A pod that has been asked for, and has yet to be made."""

    owner: str
    since: float
    last: float
    longest_gap: float = 0.0

    @property
    def lapse(self) -> float:
        if self.longest_gap < 5:  # an engine may ask twice in a row before it rests
            return _FIRST_LAPSE
        return min(max(2 * self.longest_gap + 5, _SHORTEST_LAPSE), _LONGEST_LAPSE)


class Gate(Controller):
    """The Gate of one namespace. It has no keys, as its work comes from the admission server."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace, "gate", GATE_LEASE)
        self._quotas = namespace.shared(Quotas)
        self._queue = self._quotas.queue
        self._waited = Waited(self.client, namespace.name)
        self._askers: OrderedDict[str, _Asker] = OrderedDict()  # by the time of their last ask
        self._quotas.on_pod = lambda key: self._askers.pop(key, None)
        # The address of the Runner's leader, and when that lapses unless it is renewed.
        self._runner = ("", 0.0)
        self.watch(QUOTAS)
        self.watch(LIMIT_RANGES)
        if self.leader and not namespace.server.all_namespaces:
            self.watch(_RUNNER_LEASES, self._on_runners_lease)
        own = namespace.server.gate_address
        self.meter.state = lambda: (not self.leader or self.orderer() == own, self.sees)

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        return [self._quotas.run(), self._waited.run(), self._hold()]

    async def _hold(self) -> None:
        await self._quotas.meets_stand_ins.wait()
        if not self.namespace.observe:
            await self._holder.run()

    @cached_property
    def _holder(self) -> Holder:
        """It is made on first use, as most namespaces never need one."""
        self._quotas.meets_stand_ins.set()
        return Holder(self, lambda: self.orderer() == self.namespace.server.gate_address)

    @property
    def knows_a_quota(self) -> bool:
        """Whether there is a quota, and what is known of it is current, or was a moment ago."""
        is_known = self.sees or self.clock.monotonic() < self.last_saw + _WHILE_BLIND
        return is_known and bool(self._queue.usage.quotas)

    def orderer(self) -> str:
        """The address of the replica that orders, which may be our own, or "" if none does."""
        address, lapses = self._runner
        if address and self.clock.monotonic() < lapses:
            return address
        return self.leader.address if self.leader else ""

    def claimant(self, pod: Pod) -> Claimant | None:
        """Who queues with the pod. None if it is not the Gate's business."""
        failures: list[Transition] = []
        found = None if is_ignored(pod) else self._quotas.claimant_of(pod, failures.append)
        if failures and found is None:
            raise BideError(failures[0].text)
        return found

    async def answer(self, pod: Pod, claimant: Claimant) -> Status | None:
        """A refusal, or None to let the pod go."""
        charge = charge_of(pod.spec)
        is_held = claimant.holding and pod.metadata.name in self._holder
        is_too_large = not is_held and self._queue.usage.too_small(charge)
        if is_too_large and not await self._was_in_line(pod, charge):
            if _is_runners(pod):
                return None
            if verdict := await self._never(charge):
                return self._for_good(pod, verdict)
        self._check_room(pod, claimant, charge)
        if claimant.holding:
            is_again = MUTATED_ANNOTATION in pod.metadata.annotations
            return await self._holder.answer(pod, claimant, charge, is_again=is_again)
        if self.namespace.observe:
            self._note(pod, self.clock.monotonic())
            return None
        return self._order(pod, claimant, charge)

    def _on_runners_lease(self, old: Lease | None, new: Lease | None) -> None:
        if new:
            lapses = self.clock.monotonic() + new.spec.lease_duration_seconds
            self._runner = (address_in(new.spec.holder_identity), lapses)

    async def _was_in_line(self, pod: Pod, charge: Charge) -> bool:
        asker = self._askers.get(pod.metadata.name)
        if asker and asker.owner == _owner(pod):
            return True
        return await self._waited.at_another_gate(_owner(pod), charge)

    async def _never(self, charge: Charge) -> Verdict | None:
        """The verdict on a new pod above a limit. That is final, so the quotas are read again."""
        fresh, path = Usage(), core_path("resourcequotas", self.namespace.name)
        async for quotas, _ in pages(self.client, path, ResourceQuota):
            for quota in quotas:
                fresh.set_quota(quota.metadata.name, quota)
        if not (hopeless := fresh.too_small(charge)):
            return None
        return self.namespace.judge.weigh(diagnose_never_fits(hopeless), History(0), 0).verdict

    def _check_room(self, pod: Pod, claimant: Claimant, charge: Charge) -> None:
        """Forget the pods that no longer ask, and raise if this one is more than is kept."""
        long_ago, askers = self.clock.monotonic() - _MEMORY, self._askers
        while askers and next(iter(askers.values())).last < long_ago:
            askers.popitem(last=False)
        name, names = pod.metadata.name, (resource for resource, _ in charge.amounts)
        words = (name, claimant, _owner(pod), charge.priority_class, *names)
        if sum(map(len, words)) > _LONGEST_ENTRY:
            raise BideError(f"a pod's names and resources are above {_LONGEST_ENTRY} characters")
        line = self._holder if claimant.holding else askers
        if len(line) >= MOST_IN_LINE and name not in line:
            raise BideError(f"namespace {self.namespace} has {MOST_IN_LINE:,} pods in line")

    def _order(self, pod: Pod, claimant: Claimant, charge: Charge) -> Status | None:
        """Let the pod go if it is its turn."""
        key, queue, now = pod.metadata.name, self._queue, self.clock.monotonic()
        if queue.is_unhurried(key) or queue.usage.holds(key) or not queue.usage.need(charge):
            return None  # our Runner's, a duplicate, or one that the server will answer itself
        last_ask = self._askers[key].last if key in self._askers else now
        asker = self._note(pod, now)
        lapses, run = now + asker.lapse, run_of(pod)
        queue.ask(key, claimant, charge, lapses, run=run, now=now, gather=claimant.gather)
        self._quotas.keep_ticking()
        self.meter.tally(WAITS_IN_LINE).seconds += min(now - last_ask, _LONGEST_LAPSE)
        if queue.might_go(key):
            self._quotas.advance()
        if queue.take(key, now) or not (standing := queue.standing(key)):
            self.meter.acted("admit")
            return None
        found = self.namespace.judge.weigh(standing.diagnosis(), History(asker.since), now, pod)
        verdict = found.verdict
        for problem in found.problems if asker.since == now else ():
            self.tell(key, problem)
        if verdict.action is Action.FAIL and not _is_runners(pod):
            queue.leave(key)
            del self._askers[key]
            return self._for_good(pod, verdict)
        # Both engines wait on these words. Flyte reads figures that follow `requested:` or
        # `limited:`, and fails the task if they are equal, so the evidence has neither.
        message = f"{MESSAGE_PREFIX}exceeded quota, so not yet: {verdict.evidence}"
        self._waited.note(asker.owner, charge)
        self.meter.tally(verdict).reached += 1
        self.meter.acted("hold", verdict.cause)
        return Status(403, "Forbidden", message)

    def _note(self, pod: Pod, now: float) -> _Asker:
        meta = pod.metadata
        owner, asker = _owner(pod), self._askers.get(meta.name)
        if not asker or asker.owner != owner:
            self._queue.leave(meta.name)
            asker = self._askers[meta.name] = _Asker(owner, now, now)
        self._askers.move_to_end(meta.name)
        asker.longest_gap, asker.last = max(asker.longest_gap, now - asker.last), now
        return asker

    def _for_good(self, pod: Pod, verdict: Verdict) -> Status | None:
        observe, name = self.namespace.observe, pod.metadata.name
        self.meter.tally(verdict).reached += 1
        refusal = Transition.on(verdict, Kind.WOULD_DENY if observe else Kind.DENIED)
        self.recorder.record(refusal, name, pod=name)
        return None if observe else for_good(verdict)


def _owner(pod: Pod) -> str:
    return pod.metadata.owner.uid if pod.metadata.owner else ""


def _is_runners(pod: Pod) -> bool:
    """A Runner keeps its own clock, and fails a hopeless pod itself."""
    return ATTEMPT_LABEL in pod.metadata.labels
