"""Takes an attempt that has no pod through the queue and the pacer, to one create."""

import asyncio
import hashlib
import math
import random
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from bide.capacity.charge import Charge, ChargedPod, ChargedSpec, charge_of
from bide.capacity.pacing import Pacer, Pulls
from bide.capacity.queue import UNTIL_RAISED, diagnose_never_fits
from bide.control.controller import Controller
from bide.control.quotas import Quotas
from bide.control.ratelimit import RateLimit
from bide.kube import ApiError, core_path
from bide.kube.backoff import pause_after
from bide.runner.record import Record, State
from bide.runner.remedies import Remedies
from bide.runner.states import States
from bide.runner.store import RecordStore
from bide.runner.work import Shape, Work
from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, Observation
from bide.verdicts.objects import Pod, epoch
from bide.verdicts.quantity import QuantityError
from bide.verdicts.quota import Shortfall, parse_refusal
from bide.verdicts.rules import diagnose_builtin

_CREATES_AT_ONCE = 16
# A place in line changes with every create, so records learn of it at a measured pace.
_FIRST_NOTICE, _NEXT_NOTICE = 1.0, 30.0
_FIRST_NOTICES_A_SECOND, _NEXT_NOTICES_A_SECOND = 20, 2
# With several quotas the server names any one that is exceeded, and may never name the hopeless.
_REFUSALS_TO_BE_SURE = 3
# The pods of a fan-out are submitted less than this far apart.
_GATHER = 1.0
_MOST_SHAPES = 4096
_THROTTLE_REASONS = ("ErrImagePull", "ImagePullBackOff")


class Launcher:
    """The maker of one namespace's pods.

    `save` stores a state. `may_write` returns, once writes are welcome, whether we lead.
    """

    def __init__(
        self,
        controller: Controller,
        store: RecordStore,
        states: States,
        save: Callable[[Record, State], Awaitable[bool]],
        may_write: Callable[[], Awaitable[bool]],
        remedies: Remedies,
    ) -> None:
        self._remedies = remedies
        self.quotas = controller.namespace.shared(Quotas)
        self.quotas.on_turn = self._on_turn
        self._queue = self.quotas.queue
        self._client, self._path = controller.client, core_path("pods", controller.namespace.name)
        self._clock, self._now = controller.clock, controller.clock.now
        self._store, self._work, self._states = store, controller.work, states
        self._save, self._may_write = save, may_write
        self._names: dict[str, str] = {}  # of the records in the queue, by key
        self._waited: dict[str, Charge] = {}  # the charge with which a key had to wait
        self._pacer, self._pacing = Pacer(), asyncio.Lock()
        self._creating = asyncio.Semaphore(_CREATES_AT_ONCE)
        self._trying = asyncio.Lock()
        self._first_notices = RateLimit(_FIRST_NOTICES_A_SECOND, 1.0)
        self._next_notices = RateLimit(_NEXT_NOTICES_A_SECOND, 1.0)
        # By shape that the server has found valid: the charge that we expected, and the true one.
        self._learnt: dict[bytes, tuple[Charge, Charge]] = {}

    async def launch(self, record: Record, work: Work) -> None:
        """Create the pod if it is its turn, and otherwise keep its place."""
        key = record.pod_name
        if record.state.losses and not work.queued_as:
            work.shape = None  # a remedy may have made the pod larger
        shape = work.shape or _shape_of(self._manifest(record))
        if not work.queued_as:
            work.shape, work.queued_as, work.queued_since = shape, key, self._now()
            self._names[key] = record.metadata.name
        if work.refused:
            work.refused = False
            self._queue.put_back(key)
            self.quotas.stir()
        charge = self._charge(shape)
        if self._hopeless(record, charge):
            self._queue.leave(key)  # the server is asked at once, and has the last word
        elif self._queue.has_turn(key) or self._queue.usage.need(charge):
            run = record.metadata.owner.uid if record.metadata.owner else ""
            claimant, now = record.request.claimant, self._clock.monotonic()
            self._queue.ask(key, claimant, charge, run=run, now=now, gather=_GATHER)
            self.quotas.keep_ticking()
            if self._queue.might_go(key):
                self.quotas.stir()
                await asyncio.sleep(0)
            if not self._queue.has_turn(key):
                self._waited[key] = charge
                await self._wait_in_line(record, work, shape)
                return
        if await self._pace(record, shape.pulls):
            async with self._creating:
                await self._create(record, work, shape)

    def leave(self, work: Work) -> None:
        if self._names.pop(work.queued_as, None):
            self._queue.leave(work.queued_as)
            self.quotas.stir()
        self._waited.pop(work.queued_as, None)
        work.queued_as, work.noticed, work.refused = "", 0.0, False

    def waiting_state(self, record: Record, work: Work) -> State | None:
        """The state of an attempt that waits in line, as of now."""
        if work.queued_as != record.pod_name or not (found := self._queue.standing(work.queued_as)):
            return None
        state = self._states.without_pod(record, found.diagnosis(work.queued_since), self._now())
        return state if state.phase.finished else replace(state, place=found.place)

    def observe(self, pod: Pod) -> None:
        """Tell the pacer how one of our pods fares."""
        now, scheduled = self._clock.monotonic(), pod.condition("PodScheduled")
        if pod.spec.node_name:
            self._pacer.bound(pod.spec.node_name, now)
        failing = any(waiting.reason in _THROTTLE_REASONS for _, waiting in pod.waiting())
        stuck = failing or (scheduled and scheduled.status == "False")
        if stuck or any(status.has_started for status in pod.statuses):
            self._pacer.arrived(pod.metadata.name)
        if failing and (found := diagnose_builtin(Observation(pod))).cause is causes.PULL_THROTTLED:
            self._pacer.throttled(found.subject, now, by_kubelet="pull QPS" in found.evidence)

    def _manifest(self, record: Record) -> dict[str, Any]:
        """The record's next pod, with the remedy that it would get now."""
        state = replace(record.state, remedy=self._remedies.for_next_pod(record))
        return replace(record, state=state).pod_manifest(self._remedies.spot)

    def _on_turn(self, key: str) -> None:
        if name := self._names.get(key):
            self._work.add(name)

    def _hopeless(self, record: Record, charge: Charge) -> list[tuple[str, Shortfall]]:
        """The limits that the pod is above, unless they were lowered under it."""
        above = self._queue.usage.too_small(charge)
        return [each for each in above if not self._was_in_line(record, charge, each[0])]

    def _was_in_line(self, record: Record, charge: Charge, quota: str) -> bool:
        """Whether the task came before the quota's present limit. Any leader can tell."""
        state, full = record.state, causes.QUOTA_FULL.name
        known, created = self._queue.usage.quotas.get(quota), record.metadata.creation_timestamp
        return (
            self._waited.get(record.pod_name, Charge(())).amounts == charge.amounts
            or state.generation > 0
            or full in (state.clocks.running, *state.clocks.stopped)
            or bool(known and known.edited > (epoch(created) or math.inf))
        )

    def _charge(self, shape: Shape) -> Charge:
        expected = self._expected(shape)
        then, true = self._learnt.get(shape.digest, (None, expected))
        return true if then == expected else expected

    def _expected(self, shape: Shape) -> Charge:
        try:
            return self.quotas.charge_of_new(shape.spec)
        except QuantityError:
            return Charge(())  # the server is asked at once, and says which field is wrong

    def _learn(self, shape: Shape, true: Charge) -> None:
        if len(self._learnt) >= _MOST_SHAPES:
            del self._learnt[next(iter(self._learnt))]
        self._learnt[shape.digest] = (self._expected(shape), true)

    async def _wait_in_line(self, record: Record, work: Work, shape: Shape) -> None:
        name, now = record.metadata.name, self._now()
        due = work.noticed + _NEXT_NOTICE if work.noticed else work.queued_since + _FIRST_NOTICE
        if (
            now >= due
            and shape.digest not in self._learnt
            and not await self._try_dry(record, shape)
        ):
            return
        pace = self._next_notices if work.noticed else self._first_notices
        deadline = self._states.quota_deadline(record, work.queued_since, now)
        if now >= deadline or (now >= due and pace.take(now)):
            work.noticed, due = now, now + _NEXT_NOTICE
            if state := self.waiting_state(record, work):
                await self._save(record, state)
        elif now >= due:
            due = now + random.uniform(0.5, 1 + len(self._names) / pace.most)
        self._work.add_at(name, min(due, deadline))

    async def _try_dry(self, record: Record, shape: Shape) -> bool:
        """Whether the pod is worth the wait. The server validates before it looks at quotas."""
        async with self._trying:
            if shape.digest in self._learnt or not await self._may_write():
                return True
            try:
                reply = await self._client.create(
                    self._path, self._manifest(record), {"dryRun": "All"}
                )
            except ApiError as error:
                diagnosis = self._refusal(record, shape, error)
            else:
                self._learn(shape, charge_of(msgspec.json.decode(reply, type=ChargedPod).spec))
                return True
        if diagnosis.cause.wait:
            return True
        await self._save(record, self._states.without_pod(record, diagnosis, self._now()))
        return False

    async def _pace(self, record: Record, pulls: Pulls) -> bool:
        """Wait until the pod may pull. False if the attempt has changed meanwhile."""
        if not self._pacer.applies(pulls, self._clock.monotonic()):
            return True
        async with self._pacing:
            while self._store.records.get(record.metadata.name) is record:
                if self._pacer.admit(record.pod_name, pulls, self._clock.monotonic()):
                    return True
                await self._clock.sleep(0.02)
        return False

    async def _create(self, record: Record, work: Work, shape: Shape) -> None:
        if not await self._may_write():
            return
        remedy = self._remedies.for_next_pod(record)
        state = replace(record.state, sent=True, place=None, remedy=remedy)
        sent = await self._store.write(record, state)
        if not sent or not await self._may_write():
            return
        try:
            reply = await self._client.create(self._path, sent.pod_manifest(self._remedies.spot))
        except ApiError as error:
            await self._after_refusal(sent, work, shape, error)
            return
        self._learn(shape, charge_of(msgspec.json.decode(reply, type=ChargedPod).spec))
        work.pod = work.pod or msgspec.json.decode(reply, type=Pod)
        work.failures, work.looked_up = 0, self._now()
        self._names.pop(work.queued_as, None)  # the turn stands until the pod is counted
        self._queue.take(work.queued_as, self._clock.monotonic())
        self.leave(work)

    async def _after_refusal(
        self, record: Record, work: Work, shape: Shape, error: ApiError
    ) -> None:
        diagnosis, now = self._refusal(record, shape, error), self._now()
        work.unsure, work.failures = True, work.failures + 1
        hopeless = self._hopeless(record, self._charge(shape))
        if diagnosis.cause in (causes.QUOTA_FULL, causes.QUOTA_UNSETTLED):
            # The server's own copy of the quota may be a moment behind ours.
            work.refused = True
            work.not_before = now + pause_after(error, work.failures - 1, longest=2)
            if hopeless and work.failures < _REFUSALS_TO_BE_SURE:
                self._work.add_at(record.metadata.name, work.not_before)
                return  # a record that showed a full quota would count as having been in line
            if hopeless:
                diagnosis = diagnose_never_fits(hopeless)
        else:
            work.not_before = now + pause_after(error, work.failures)
            self.leave(work)
        self._work.add_at(record.metadata.name, work.not_before)
        await self._save(record, self._states.without_pod(record, diagnosis, now))

    def _refusal(self, record: Record, shape: Shape, error: ApiError) -> Diagnosis:
        self._store.heed(error)
        diagnosis = self._states.diagnose(record, Observation(refusal=error.status))
        refusal, charge = parse_refusal(error.status.message), self._charge(shape)
        charge = charge.corrected(refusal) if refusal else charge
        never = diagnosis.cause is causes.QUOTA_NEVER_FITS
        if never and refusal and self._was_in_line(record, charge, refusal.quota):
            diagnosis = replace(diagnosis, cause=causes.QUOTA_FULL, hint=UNTIL_RAISED)
        if diagnosis.cause is causes.QUOTA_FULL:
            self._learn(shape, charge)
        return diagnosis


def _shape_of(manifest: dict[str, Any]) -> Shape:
    spec = manifest["spec"]
    containers: list[dict[str, Any]] = [*spec.get("initContainers", ()), *spec["containers"]]
    pulls = Pulls.of((c.get("image", ""), str(c.get("imagePullPolicy", ""))) for c in containers)
    try:
        charged = msgspec.convert(spec, ChargedSpec)
        for container in containers:
            names = [{**variable, "value": ""} for variable in container.get("env", ())]
            container.update(command=None, args=None, env=names)
    except (msgspec.ValidationError, TypeError):
        charged = ChargedSpec()  # the server says which field is wrong
    outline = msgspec.json.encode([spec, list(manifest["metadata"]["labels"])])
    return Shape(hashlib.sha256(outline).digest(), charged, pulls)
