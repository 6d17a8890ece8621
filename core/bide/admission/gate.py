"""The answer to each new pod of one namespace: go, not yet, or never."""

import logging
import time
from dataclasses import dataclass
from functools import lru_cache

from bide.admission.waited import Roll
from bide.capacity.charge import Charge, ResourceQuota
from bide.capacity.claimant import Claimant
from bide.capacity.queue import diagnose_never_fits
from bide.capacity.usage import Usage
from bide.control.quotas import Quotas, run_of
from bide.control.server import Server
from bide.kube import core_path
from bide.kube.informer import pages
from bide.verdicts.decision import MESSAGE_PREFIX, History, Verdict, decide
from bide.verdicts.diagnosis import Action
from bide.verdicts.labels import ATTEMPT_LABEL
from bide.verdicts.mark import is_ignored
from bide.verdicts.objects import Pod, Status
from bide.verdicts.policy import POLICY_ANNOTATION, Policy

log = logging.getLogger(__name__)

# A pod keeps its place for twice the longest gap between its asks, within these bounds.
_FIRST_LAPSE, _SHORTEST_LAPSE, _LONGEST_LAPSE = 40.0, 25.0, 120.0
# Its wait counts on for this long after its last ask.
_MEMORY = 900.0
# An engine asks for the items of a fan-out in a row, less than this far apart.
_GATHER = 3.0


@dataclass(slots=True)
class _Asker:
    owner: str
    since: float
    last: float
    longest_gap: float = 0.0

    @property
    def lapse(self) -> float:
        if self.longest_gap < 5:  # an engine may ask twice in a row before it rests
            return _FIRST_LAPSE
        return min(max(2 * self.longest_gap + 5, _SHORTEST_LAPSE), _LONGEST_LAPSE)


class Desk:
    def __init__(self, server: Server, namespace: str) -> None:
        self.quotas = server.shared(Quotas, namespace)
        self._server, self._namespace = server, namespace
        self._queue = self.quotas.queue
        self.roll = Roll(server.client, namespace)
        self.meter = server.meters.of("gate", namespace)
        self._askers: dict[str, _Asker] = {}
        self.quotas.on_pod = lambda key: self._askers.pop(key, None)
        self._policy_in = lru_cache(1024)(self._read_policy)

    def claimant(self, pod: Pod) -> Claimant | None:
        """None for a pod that is not the Gate's business, or if the quotas may be stale."""
        if is_ignored(pod) or not self._queue.usage.quotas:
            return None
        if not all(informer.current.is_set() for informer in self.quotas.informers):
            return None
        return self.quotas.claimant_of(pod)

    async def answer(self, pod: Pod, claimant: Claimant, charge: Charge) -> Status | None:
        """A refusal, or None to let the pod go."""
        if self._queue.usage.too_small(charge) and not await self._was_in_line(pod, charge):
            if _is_runners(pod):
                return None
            if verdict := await self._never(charge):
                return self._for_good(pod, verdict)
        if self._server.observe:
            self._note(pod, time.monotonic())
            return None
        return self._order(pod, claimant, charge)

    def forget_stale(self) -> None:
        now = time.monotonic()
        self._askers = {key: a for key, a in self._askers.items() if now - a.last < _MEMORY}

    async def _was_in_line(self, pod: Pod, charge: Charge) -> bool:
        asker = self._askers.get(pod.metadata.name)
        if asker and asker.owner == _owner(pod):
            return True
        return await self.roll.waited_earlier(_owner(pod), charge)

    async def _never(self, charge: Charge) -> Verdict | None:
        """The verdict on a new pod above a limit. That is final, so the quotas are read again."""
        fresh, path = Usage(), core_path("resourcequotas", self._namespace)
        async for quotas, _ in pages(self._server.client, path, ResourceQuota):
            for quota in quotas:
                fresh.set_quota(quota.metadata.name, quota)
        if not (hopeless := fresh.too_small(charge)):
            return None
        return decide(diagnose_never_fits(hopeless), Policy(), History(), 0)

    def _order(self, pod: Pod, claimant: Claimant, charge: Charge) -> Status | None:
        """Let the pod go if it is its turn."""
        key, queue, now = pod.metadata.name, self._queue, time.monotonic()
        if queue.is_unhurried(key) or queue.usage.holds(key) or not queue.usage.need(charge):
            return None  # our Runner's, a duplicate, or one that the server will answer itself
        asker = self._note(pod, now)
        gather = _GATHER if claimant.fans_out else 0.0
        queue.ask(key, claimant, charge, now + asker.lapse, run=run_of(pod), now=now, gather=gather)
        if queue.might_go(key):
            self.quotas.advance()
        if queue.take(key, now) or not (standing := queue.standing(key)):
            self.meter.acted("admit")
            return None
        policy = self._policy_in(pod.metadata.annotations.get(POLICY_ANNOTATION, "{}"))
        verdict = decide(standing.diagnosis(), policy, History(asker.since), now)
        if verdict.action is Action.FAIL and not _is_runners(pod):
            queue.leave(key)
            del self._askers[key]
            return self._for_good(pod, verdict)
        # Both engines wait on these words. Flyte reads figures that follow `requested:` or
        # `limited:`, and fails the task if they are equal, so the evidence has neither.
        message = f"{MESSAGE_PREFIX}exceeded quota, so not yet: {verdict.evidence}"
        self.roll.note(asker.owner, charge)
        self.meter.acted("hold", self.meter.judged(verdict).cause)
        return Status(403, "Forbidden", message)

    def _note(self, pod: Pod, now: float) -> _Asker:
        meta = pod.metadata
        owner, asker = _owner(pod), self._askers.get(meta.name)
        if not asker or asker.owner != owner:
            self._queue.leave(meta.name)
            asker = self._askers[meta.name] = _Asker(owner, now, now)
        asker.longest_gap, asker.last = max(asker.longest_gap, now - asker.last), now
        return asker

    def _for_good(self, pod: Pod, verdict: Verdict) -> Status | None:
        """413 is the one code on which every engine, old or new, ends the task with our message."""
        reason = "WouldRefuse" if self._server.observe else "Refused"
        action = "would-refuse" if self._server.observe else "refuse"
        self.meter.acted(action, self.meter.judged(verdict).cause)
        name, text = pod.metadata.name, verdict.message
        fields = self.meter.fields(reason, text, pod=name)
        log.info("%s/%s %s: %s", self._namespace, name, reason, text, extra=fields)
        return (
            None if self._server.observe else Status(413, "RequestEntityTooLarge", verdict.message)
        )

    def _read_policy(self, text: str) -> Policy:
        policy, problem = self._server.site.resolve_stored(text)
        if problem:
            log.warning("%s: %s", self._namespace, problem)
        return policy


def _owner(pod: Pod) -> str:
    return pod.metadata.owner.uid if pod.metadata.owner else ""


def _is_runners(pod: Pod) -> bool:
    """A Runner keeps its own clock, and fails a hopeless pod itself."""
    return ATTEMPT_LABEL in pod.metadata.labels
