"""How much of one namespace's quotas is in use.

A quota's own figure lags when a pod ends, and falls short when a recount misses a pod that was
just admitted. So the use is the larger of that figure and the sum of the pods that we see, plus
the turns that are promised and have no pod yet.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from bide.verdicts.charge import Charge, ResourceQuota, amounts_of
from bide.verdicts.quota import Shortfall

# A quota's name, and one of its resources.
Slot = tuple[str, str]
Demand = Mapping[Slot, int]

_MOST_REMEMBERED = 20_000


@dataclass(slots=True)
class _Holder:
    charge: Charge
    since: float
    # Not expected to end soon, so that there is no point in keeping quota free until it does.
    lasting: bool


class Usage:
    def __init__(self) -> None:
        self.quotas: dict[str, ResourceQuota] = {}
        self._hard: dict[Slot, int] = {}
        self._reported: dict[Slot, int] = {}
        self._holders: dict[str, _Holder] = {}
        self._promises: dict[str, Charge] = {}
        # Sums: of the holders, of those among them that last, and of the promises.
        self._held: Counter[Slot] = Counter()
        self._lasting: Counter[Slot] = Counter()
        self._promised: Counter[Slot] = Counter()
        # Reported use that no pod explained, when it was last found to last.
        self._unexplained: dict[Slot, int] = {}
        self._demands: dict[Charge, Demand] = {}
        self._needs: dict[Charge, Demand] = {}

    def set_quota(self, name: str, quota: ResourceQuota | None) -> None:
        old = self.quotas.pop(name, None)
        if quota:
            self.quotas[name] = quota
        self._hard, self._reported = {}, {}
        for title, each in self.quotas.items():
            used = amounts_of(each.status.used)
            for resource, limit in amounts_of(each.status.hard).items():
                self._hard[title, resource] = limit
                # The server refuses every pod until it has counted a resource that is new.
                self._reported[title, resource] = used.get(resource, limit)
        if not (old and quota and (old.spec, old.status.hard) == (quota.spec, quota.status.hard)):
            self._recount()

    def hold(self, key: str, charge: Charge, now: float) -> None:
        """Count a pod that exists, in place of its promise."""
        old = self._holders.get(key)
        self.release(key, now)
        self.withdraw(key)
        holder = _Holder(charge, now, charge.permanent)
        self._holders[key] = _Holder(charge, old.since, old.lasting) if old else holder
        self._count(self._holders[key], 1)

    def release(self, key: str, now: float) -> float:
        """Stop counting a pod. If it was wrongly taken to last, returns how long it lived."""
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
        if charge := self._promises.pop(key, None):
            self._promised.subtract(self.need(charge))

    def expect_all_to_last(self) -> None:
        """Stop counting on the end of anything that uses quota now."""
        for holder in self._holders.values():
            holder.lasting = True
        self._lasting = self._held.copy()
        self._unexplained = {slot: self._excess(slot) for slot in self._hard}

    def need(self, charge: Charge) -> Demand:
        """What a new pod must wait for. Nothing, if waiting cannot make the server take it."""
        if (need := self._needs.get(charge)) is None:
            refused = self.never_fits(charge) or any(map(charge.must_specify, self.quotas.values()))
            need = self._needs[charge] = {} if refused else self._demand(charge)
        return need

    def free(self) -> dict[Slot, int]:
        return {slot: limit - self._used(slot) for slot, limit in self._hard.items()}

    def could_fit(self, need: Demand) -> bool:
        """Whether there will be room once all that is expected to end has ended."""
        return all(
            amount + self._lasting[slot] + min(self._unexplained.get(slot, 0), self._excess(slot))
            <= self._hard[slot]
            for slot, amount in need.items()
        )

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

    def _recount(self) -> None:
        self._demands, self._needs = {}, {}
        self._held, self._lasting, self._promised = Counter(), Counter(), Counter()
        for holder in self._holders.values():
            self._count(holder, 1)
        for charge in self._promises.values():
            self._promised.update(self.need(charge))
