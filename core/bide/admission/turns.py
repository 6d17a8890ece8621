"""The turns of the held pods: those of the fair queue, less any that children will need."""

from collections.abc import Callable
from itertools import islice

from bide.admission.families import FamilyWatch
from bide.admission.held import Held
from bide.capacity.charge import Charge
from bide.control.quotas import Quotas

_GROUPS_AT_ONCE = 10


class Turns:
    """One namespace's held pods in the queue. `on_turn` hears of each that may be made.

    One that must leave room for children is kept out of the queue, with all of its like.
    """

    def __init__(self, quotas: Quotas, kin: FamilyWatch, on_turn: Callable[[Held], None]) -> None:
        self._quotas, self._queue, self._kin, self._notify = quotas, quotas.queue, kin, on_turn
        self._queued: dict[str, Held] = {}
        self._kept: dict[object, dict[str, Held]] = {}
        quotas.on_held_turn = self._on_turn

    def join(self, held: Held) -> None:
        if held.name in self._queued or held.kept_with:
            return
        if (like := self._like(held)) in self._kept:
            self._keep_back(held, like)
            return
        claimant, holding = held.claimant, held.claimant.holding
        self._queued[held.name] = held
        self._queue.ask(
            held.name,
            claimant,
            held.member.charge,
            run=holding.run if holding else "",
            now=self._quotas.clock.monotonic(),
            gather=claimant.gather,
        )
        self._quotas.keep_ticking()

    def put_back(self, held: Held, charge: Charge | None = None) -> None:
        """Take a turn away, and leave the pod its place."""
        self._kin.withdraw(held.member)
        held.member.charge = charge or held.member.charge
        held.has_turn = held.is_admitted = False
        self._queue.put_back(held.name, charge)

    def leave(self, held: Held) -> None:
        self._kin.withdraw(held.member)
        if self._queued.pop(held.name, None):
            self._queue.leave(held.name)
            self._quotas.stir()
        if like := held.kept_with:
            del self._kept[like][held.name]
            if not self._kept[like]:
                del self._kept[like]
        held.has_turn, held.kept_with = False, None

    def let_some_back(self) -> None:
        """Look at a few of the groups that are kept out, in rotation. They may then `join`."""
        for like in list(islice(self._kept, _GROUPS_AT_ONCE)):
            group = self._kept[like] = self._kept.pop(like)
            may_start = self._kin.may_start(next(iter(group.values())).member)
            for held in [x for x in group.values() if may_start or self._like(x) != like]:
                self.leave(held)

    def _on_turn(self, name: str) -> None:
        if not (held := self._queued.get(name)) or not self._queue.has_turn(name):
            return
        if self._kin.may_start(held.member):
            self._kin.promise(held.member)
            held.has_turn = True
            self._notify(held)
            return
        like = self._like(held)
        for each in [x for x in self._queued.values() if not x.has_turn and self._like(x) == like]:
            self._keep_back(each, like)

    def _keep_back(self, held: Held, like: object) -> None:
        self.leave(held)
        self._kept.setdefault(like, {})[held.name], held.kept_with = held, like

    def _like(self, held: Held) -> object:
        member = held.member
        return member.kind, member.charge, self._kin.families.depth(member.uid)
