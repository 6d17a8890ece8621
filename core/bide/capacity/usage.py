"""How much of one namespace's quotas is in use.

A quota's own figure lags when a pod ends, and falls short when a recount misses a pod that was
just admitted. So the use is the larger of that figure and the sum of the pods that we see, plus
the turns that are promised and have no pod yet.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from bide.capacity.charge import Charge, ResourceQuota, amounts_of
from bide.verdicts.quota import Shortfall

# A quota's name, and one of its resources.
Slot = tuple[str, str]
Demand = Mapping[Slot, int]

_MOST_REMEMBERED = 20_000


@dataclass(slots=True)
class _Holder:
    """A pod that exists, and so holds quota."""

    charge: Charge
    since: float
    # Not expected to end soon, so that there is no point in keeping quota free until it does.
    lasting: bool
    # Where its start falls among the asks. It cannot have made a pod that was asked for earlier.
    number: int


def fits(need: Demand, room: Demand) -> bool:
    return all(amount <= room[slot] for slot, amount in need.items())


class Usage:
    """One namespace's quotas, and the pods and promises that count against them."""

    def __init__(self) -> None:
        # Goes up whenever any answer may have changed.
        self.changes = 0
        self.quotas: dict[str, ResourceQuota] = {}
        self._hard: dict[Slot, int] = {}
        self._reported: dict[Slot, int] = {}
        self._holders: dict[str, _Holder] = {}
        self._promises: dict[str, Charge] = {}
        # Sums: of the holders, of those that last, of the services' pods, and of the promises.
        self._held: Counter[Slot] = Counter()
        self._lasting: Counter[Slot] = Counter()
        self._permanent: Counter[Slot] = Counter()
        self._promised: Counter[Slot] = Counter()
        # Reported use that no pod explained, when it was last found to last.
        self._unexplained: dict[Slot, int] = {}
        self._demands: dict[Charge, Demand] = {}
        self._needs: dict[Charge, Demand] = {}

    def set_quota(self, name: str, quota: ResourceQuota | None) -> None:
        """Add, replace or remove a quota. Every amount is read before anything is changed."""
        quotas = {title: each for title, each in {**self.quotas, name: quota}.items() if each}
        hard, reported = {}, {}
        for title, each in quotas.items():
            used = amounts_of(each.status.used)
            for resource, limit in amounts_of(each.status.hard).items():
                hard[title, resource] = limit
                # The server refuses every pod until it has counted a resource that is new.
                reported[title, resource] = used.get(resource, limit)
        old = self.quotas.get(name)
        self.quotas, self._hard, self._reported = quotas, hard, reported
        self.changes += 1
        if not (old and quota and (old.spec, old.status.hard) == (quota.spec, quota.status.hard)):
            self._recount()

    def hold(
        self, key: str, charge: Charge, now: float, *, number: int = -1, lasting: bool = False
    ) -> None:
        """Count a pod that exists, in place of its promise."""
        old = self._holders.get(key)
        self.release(key, now)
        self.withdraw(key)
        holder = _Holder(charge, now, lasting or charge.permanent, number)
        self._holders[key] = _Holder(charge, old.since, old.lasting, old.number) if old else holder
        self._count(self._holders[key], 1)

    def release(self, key: str, now: float) -> float:
        """Stop counting a pod. If it was wrongly taken to last, returns how long it lived."""
        self.changes += 1
        if not (holder := self._holders.pop(key, None)):
            return 0.0
        self._count(holder, -1)
        return now - holder.since if holder.lasting and not holder.charge.permanent else 0.0

    def holds(self, key: str) -> bool:
        return key in self._holders

    def promise(self, key: str, charge: Charge) -> None:
        self.withdraw(key)
        self._promises[key] = charge
        self._promised.update(self.need(charge))

    def withdraw(self, key: str) -> None:
        self.changes += 1
        if charge := self._promises.pop(key, None):
            self._promised.subtract(self.need(charge))

    def expect_all_to_last(self) -> None:
        """Stop counting on the end of anything that uses quota now."""
        self.changes += 1
        for holder in self._holders.values():
            holder.lasting = True
        self._lasting = self._held.copy()
        self._unexplained = {slot: self._excess(slot) for slot in self._hard}

    def need(self, charge: Charge) -> Demand:
        """What a new pod must wait for. Nothing, if the server refuses it under any limit."""
        if (need := self._needs.get(charge)) is None:
            refused = any(map(charge.must_specify, self.quotas.values()))
            need = self._needs[charge] = {} if refused else self._demand(charge)
        return need

    def total(self, pods: Mapping[Charge, int]) -> Demand:
        """What so many pods of each charge take together."""
        total: Counter[Slot] = Counter()
        for charge, count in pods.items():
            for slot, amount in self._demand(charge).items():
                total[slot] += count * amount
        return total

    def share(self, need: Demand) -> float:
        """The largest part of any one limit that this takes."""
        return max((n / max(1, self._hard[slot]) for slot, n in need.items()), default=0.0)

    def free(self) -> dict[Slot, int]:
        return {slot: limit - self._used(slot) for slot, limit in self._hard.items()}

    def has_room(self, need: Demand) -> bool:
        """Whether the server would take this now. It knows nothing of promises."""
        return fits(need, {slot: n + self._promised[slot] for slot, n in self.free().items()})

    def could_hold(self, need: Demand) -> bool:
        """Whether there would be room if only the services' pods were left."""
        return all(n + self._permanent[slot] <= self._hard[slot] for slot, n in need.items())

    def could_fit(self, need: Demand, staying: Demand | None = None) -> bool:
        """Whether there will be room once all that is expected to end has, but for `staying`."""
        return all(
            amount
            + self._lasting[slot]
            + min(self._unexplained.get(slot, 0), self._excess(slot))
            + (staying.get(slot, 0) if staying else 0)
            <= self._hard[slot]
            for slot, amount in need.items()
        )

    def first_in_the_way(self, need: Demand) -> float:
        """The lowest number such that the pods up to it leave no room, for as long as they run."""
        staying: Counter[Slot] = Counter()
        for holder in sorted(self._holders.values(), key=lambda holder: holder.number):
            if not holder.lasting:
                staying.update(self._demand(holder.charge))
                if not self.could_fit(need, staying):
                    return holder.number
        return math.inf

    def shortfalls(self, charge: Charge) -> list[tuple[str, Shortfall]]:
        """Each resource that there is too little of at present, with its quota's name."""
        return [
            (slot[0], Shortfall(slot[1], *(Fraction(n, 1000) for n in (amount, used, limit))))
            for slot, amount in sorted(self._demand(charge).items())
            if amount + (used := self._used(slot)) > (limit := self._hard[slot])
        ]

    def never_fits(self, charge: Charge) -> list[tuple[str, Shortfall]]:
        """The shortfalls that only an edit would mend. One that is under way counts as made."""
        return [
            (name, short)
            for name, short in self.shortfalls(charge)
            if short.never_fits
            and (asked := amounts_of(self.quotas[name].spec.hard).get(short.resource)) is not None
            and short.requested * 1000 > asked
        ]

    def too_small(self, charge: Charge) -> list[tuple[str, Shortfall]]:
        """The shortfalls for which a new pod fails: all that never fit, but for a limit of 0."""
        return [
            (name, short)
            for name, short in self.never_fits(charge)
            if amounts_of(self.quotas[name].spec.hard)[short.resource]
        ]

    def _demand(self, charge: Charge) -> Demand:
        if (demand := self._demands.get(charge)) is None:
            if len(self._demands) > _MOST_REMEMBERED:
                self._demands, self._needs = {}, {}
            demand = self._demands[charge] = {
                (name, resource): amount
                for name, quota in self.quotas.items()
                for resource, amount in charge.against(quota).items()
            }
        return demand

    def _used(self, slot: Slot) -> int:
        return max(self._reported[slot], self._held[slot]) + self._promised[slot]

    def _excess(self, slot: Slot) -> int:
        return max(0, self._reported[slot] - self._held[slot])

    def _count(self, holder: _Holder, sign: int) -> None:
        for slot, amount in self._demand(holder.charge).items():
            self._held[slot] += sign * amount
            if holder.lasting:
                self._lasting[slot] += sign * amount
            if holder.charge.permanent:
                self._permanent[slot] += sign * amount

    def _recount(self) -> None:
        self._demands, self._needs = {}, {}
        self._held, self._lasting = Counter(), Counter()
        self._permanent, self._promised = Counter(), Counter()
        for holder in self._holders.values():
            self._count(holder, 1)
        for charge in self._promises.values():
            self._promised.update(self.need(charge))
