"""The Holder: the Gate's part for the pods of an engine that a refusal would cost a retry.

Such a pod waits as a stand-in, which is deleted at its turn. Where a quota or a LimitRange rules a
stand-in out, each create is answered with `AlreadyExists` instead, and the engine asks again. Both
rest on the engine making a missing pod again for free.

The line lives in the stand-ins, so the replica that orders next takes it up from them.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from functools import cache, partial

import msgspec

from bide.admission.charges import ChargeCheck
from bide.admission.families import FamilyWatch
from bide.admission.held import AS_STAND_IN, LONG_POLL, Held, already_exists
from bide.admission.places import Places
from bide.admission.routes import MOST_IN_LINE, for_good
from bide.admission.turns import Turns
from bide.capacity.charge import Charge
from bide.capacity.claimant import Claimant
from bide.capacity.families import Member
from bide.capacity.queue import LANDING, diagnose_deadlock
from bide.capacity.stand_ins import Ticket, admit_no_size, stands_in_for_free, ticket_of
from bide.control.controller import Controller, Step
from bide.control.quotas import LIMIT_RANGES, QUOTAS, Quotas
from bide.kube.cache import PODS
from bide.verdicts.decision import History
from bide.verdicts.diagnosis import Action, excerpt
from bide.verdicts.labels import WAITS_FOR_LABEL
from bide.verdicts.objects import Metadata, Pod, Status
from bide.verdicts.stand_in import is_stand_in
from bide.verdicts.transitions import Kind, Transition

_TICK = 1.0
# How long a pod with no stand-in is remembered: while it waits, and with its turn.
_WAITING, _WITH_TURN = 40.0, 15.0


class Holder(Controller):
    """The Holder of one namespace. `orders` says whether this replica keeps the line."""

    def __init__(self, gate: Controller, orders: Callable[[], bool]) -> None:
        super().__init__(gate.namespace)
        self._gate, self._orders, self._now = gate, orders, self.clock.monotonic
        self._quotas = self.namespace.shared(Quotas)
        self._queue = self._quotas.queue
        self._kin = FamilyWatch(self.namespace, self._queue.usage, self._on_task_ended)
        self._places = Places(gate, self._queue)
        self._turns = Turns(self._quotas, self._kin, self._on_turn)
        self._charges = ChargeCheck(self._kin, self._places, gate.meter)
        self._held: dict[str, Held] = {}
        # By name: the UID of each such pod that exists, stand-in or not.
        self._names: dict[str, str] = {}
        self.watch(PODS, self._on_pod, compares=False)
        self.watch(QUOTAS)
        self._limit_ranges = self.watch(LIMIT_RANGES)

    def __contains__(self, name: str) -> bool:
        return name in self._held

    def __len__(self) -> int:
        return len(self._held)

    async def run(self) -> None:
        with contextlib.closing(self._kin):
            await super().run()

    async def answer(
        self, pod: Pod, claimant: Claimant, charge: Charge, *, is_again: bool
    ) -> Status | None:
        """None lets the pod go. `is_again` if the API server asks once more about one create."""
        await self.ready.wait()
        found = self._answer(pod, claimant, charge, is_again)
        if found and found.code == 409 and (held := self._held.get(pod.metadata.name)):
            held.stirred.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(held.stirred.wait(), LONG_POLL)
                return self._answer(pod, claimant, charge, is_again)
        return found

    def reconcile(self, key: str) -> Step | None:
        if not self._held:
            return None
        self.work.add_after("", _TICK)
        now = self._now()
        for held in [x for x in self._held.values() if not x.stand_in and now >= x.lapses]:
            self._drop(held)
        if not self._orders():
            for held in self._held.values():
                self._turns.leave(held)
            return None
        waiting = sorted(self._waiting(), key=lambda held: held.since)
        self._turns.let_some_back()
        for held in waiting:
            self._turns.join(held)
        self._quotas.advance()
        may_stand_in = cache(self._may_stand_in)  # the pods of a fan-out have one charge
        for held in (each for each in self._held.values() if each.stand_in):
            if held.has_turn or held.refusal or not may_stand_in(held.member.charge):
                self._release(held)
        self._end_deadlock(waiting := [x for x in waiting if not x.has_turn])
        return partial(self._places.show, waiting)

    def _answer(
        self, pod: Pod, claimant: Claimant, charge: Charge, is_again: bool
    ) -> Status | None:
        name, held = pod.metadata.name, self._note(pod, claimant, charge, self.clock.now())
        self._charges.on_ask(held)
        if name in self._names or (held.is_admitted and not is_again):
            # The API server would charge the quota for this create, before it found the name taken.
            return already_exists(name)
        if held.refusal:
            return for_good(held.refusal)
        if not held.has_turn:
            held.lapses = self._now() + _WAITING
        usage = self._queue.usage
        if held.has_turn and not usage.has_room(usage.need(charge)):
            self._turns.put_back(held)  # the limit was lowered, or another pod took the room
        self._turns.join(held)
        if self._queue.might_go(name):
            self._quotas.advance()
        if held.has_turn or not usage.need(charge):
            held.is_admitted, held.lapses = True, self._now() + LANDING
            self._gate.meter.acted("admit")
            return None
        return self._hold(pod, held)

    def _hold(self, pod: Pod, held: Held) -> Status:
        diagnosis, charge = self._places.diagnosis(held), held.member.charge
        history, now = History(held.since), self.clock.now()
        verdict = self.namespace.judge.weigh(diagnosis, history, now, pod).verdict
        if verdict.action is Action.FAIL:
            self._places.tell(held, Transition.on(verdict, Kind.DENIED))
            self._drop(held)
            return for_good(verdict)
        self._gate.meter.acted("hold", verdict.cause)
        if self._may_stand_in(charge):
            ticket = Ticket(since=held.since, evidence=excerpt(verdict.evidence), charge=charge)
            return Status(AS_STAND_IN, "", msgspec.json.encode(ticket).decode())
        self._charges.expect(held)
        return already_exists(held.name)

    def _note(self, pod: Pod, claimant: Claimant, charge: Charge, since: float) -> Held:
        """The entry of a pod that is asked for, or that has a stand-in."""
        name, owner, holding = pod.metadata.name, pod.metadata.owner, claimant.holding
        assert owner and holding
        self._kin.follow(holding.engine)
        if (held := self._held.get(name)) and held.member.uid != owner.uid:
            self._drop(held)
        if not (held := self._held.get(name)):
            member = Member(owner.uid, holding.kind, charge)
            held = self._held[name] = Held(name, claimant, member, owner.name, since)
            held.lapses = self._now() + _WAITING
            self.work.add_after("", _TICK)
        elif held.member.charge != charge:  # a later webhook has added to the pod
            self._turns.put_back(held, charge)
        self._kin.families.note_child(held.member)
        return held

    def _waiting(self) -> Iterator[Held]:
        """Those that wait for nothing but quota."""
        for held in self._held.values():
            is_free = held.stand_in or held.name not in self._names
            if is_free and not (held.has_turn or held.refusal or held.is_admitted):
                yield held

    def _may_stand_in(self, charge: Charge) -> bool:
        usage = self._queue.usage
        is_free = bool(usage.need(charge)) and stands_in_for_free(charge, usage)
        return is_free and admit_no_size(self._limit_ranges.values())

    def _on_turn(self, held: Held) -> None:
        held.lapses = self._now() + _WITH_TURN
        held.stirred.set()
        self._release(held)

    def _drop(self, held: Held) -> None:
        self._turns.leave(held)
        del self._held[held.name]
        held.stirred.set()

    def _release(self, held: Held) -> None:
        """Delete the stand-in, so that the engine asks for the pod."""
        if (stand_in := held.stand_in) and self._orders():
            self._charges.expect(held)
            refused = partial(self._gate.refused, held.name)
            self.namespace.server.reaper.remove(stand_in, on_refusal=refused)

    def _end_deadlock(self, waiting: list[Held]) -> None:
        by_uid = {held.member.uid: held for held in waiting}
        kept = [uid for uid, held in by_uid.items() if held.kept_with]
        for uid in self._kin.victims([held.member for held in by_uid.values()], kept):
            held = by_uid[uid]
            found = diagnose_deadlock(self._queue.usage.shortfalls(held.member.charge))
            held.refusal = self.namespace.judge.weigh(found, History(0), 0).verdict
            self._places.tell(held, Transition.on(held.refusal, Kind.DENIED))
            self._turns.leave(held)
            self._release(held)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        claimant = self._quotas.claimant_of(pod) if pod else None
        if not (pod and pod.metadata.owner and claimant is not None and claimant.holding):
            return
        meta, held = pod.metadata, self._held.get(pod.metadata.name)
        if new:
            self._names[meta.name] = meta.uid
        elif self._names.get(meta.name) == meta.uid:
            del self._names[meta.name]
            if held:
                held.stirred.set()
        if is_stand_in(pod):
            self._on_stand_in(pod, claimant, is_gone=not new)
            return
        self._kin.follow(claimant.holding.engine)
        self._kin.on_pod(pod, claimant.holding, is_gone=not new)
        if new and not (new.finished or meta.deletion_timestamp):
            self._charges.stop_expecting(pod.metadata.owner.uid)  # it may have come unasked
            if held:
                self._drop(held)

    def _on_stand_in(self, pod: Pod, claimant: Claimant, *, is_gone: bool) -> None:
        meta, held = pod.metadata, self._held.get(pod.metadata.name)
        if meta.labels.get(WAITS_FOR_LABEL) != self.namespace.server.home:
            return
        if not (is_gone or pod.finished or meta.deletion_timestamp):
            has_room = held or len(self._held) < MOST_IN_LINE
            if has_room and not (held and held.stand_in) and (ticket := ticket_of(pod)):
                held = self._note(pod, claimant, ticket.charge, ticket.since)
                held.stand_in = Metadata(meta.name, meta.namespace, meta.uid)
                if held.has_turn:
                    self._release(held)
        elif held and held.stand_in and held.stand_in.uid == meta.uid:
            held.stand_in, held.shown, held.lapses = None, None, self._now() + _WITH_TURN
            if pod.finished:  # the Watcher has ended its wait
                self._drop(held)

    def _on_task_ended(self, uid: str) -> None:
        if held := self._charges.stop_expecting(uid):
            if self._held.get(held.name) is held:
                self._drop(held)
            self.spawn(self._charges.check_ending(held))
