"""The fair queue: whose pod is created next, when a namespace's quotas cannot take them all.

- Claimants take turns. One that is served goes to the back, and so does one that is new.
- Pods that may need each other to finish are not split between two claimants: see `gangs`.
- Freed quota is kept for a pod that does not fit, for a bounded time: see `rounds`.
- A turn is a promise of quota. It lasts until the pod appears, or its taker leaves or expires.

Every key is the name of the pod that is to be made.
"""

import math
from bisect import bisect_left, insort

from msgspec import Struct

from bide.capacity.charge import Charge
from bide.capacity.claimant import Claimant
from bide.capacity.gangs import Moment, PodGroups
from bide.capacity.line import Line, Waiter
from bide.capacity.rounds import FIRST_HOLD, LONGEST_HOLD, PATIENCE, Holds, Round
from bide.capacity.usage import Usage, fits
from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis
from bide.verdicts.quota import Shortfall

__all__ = [
    "FIRST_HOLD",
    "LANDING",
    "LONGEST_HOLD",
    "PATIENCE",
    "UNTIL_RAISED",
    "FairQueue",
    "InLine",
    "diagnose_deadlock",
    "diagnose_never_fits",
]

# How long a turn outlives its create, for the watch to show the pod.
LANDING = 5.0

UNTIL_RAISED = "It starts once the limit is raised."


class InLine(Struct, frozen=True):
    """A waiting pod's place in line, from 1, and what it is short of, by quota."""

    place: int
    waiting: int
    shortfalls: list[tuple[str, Shortfall]]

    def diagnosis(self, since: float | None = None) -> Diagnosis:
        short = _listed(self.shortfalls) or "the quota that is free is kept for a pod further ahead"
        above = any(each.never_fits for _, each in self.shortfalls)
        hint = UNTIL_RAISED if above else "It starts as other pods end."
        evidence = f"place {self.place} of {self.waiting} in line; {short}"
        return Diagnosis(causes.QUOTA_FULL, evidence, hint, since=since)


def diagnose_never_fits(shortfalls: list[tuple[str, Shortfall]]) -> Diagnosis:
    hint = "Ask for less, or have the quota raised."
    return Diagnosis(causes.QUOTA_NEVER_FITS, _listed(shortfalls), hint)


def diagnose_deadlock(shortfalls: list[tuple[str, Shortfall]]) -> Diagnosis:
    evidence = "tasks that wait for their children hold the quota that this child needs"
    hint = (
        "Have the quota raised, run fewer parents at once, or have them ask for less. Parents can "
        "also get a quota of their own, by a PriorityClass."
    )
    return Diagnosis(causes.QUOTA_DEADLOCK, f"{evidence}; {_listed(shortfalls)}", hint)


def _listed(shortfalls: list[tuple[str, Shortfall]]) -> str:
    return "; ".join(f"in quota {quota}, {short}" for quota, short in shortfalls)


class FairQueue:
    """One namespace's queue. After any change to it or to `usage`, call `advance`."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._line, self._groups, self._holds = Line(), PodGroups(), Holds()
        self._waiting = self._line.entries
        self._turns: dict[str, Waiter] = {}
        # When each key expires, soonest first, unless it never does.
        self._expiries: list[tuple[float, str]] = []
        # The changes that the last round had seen, and when a clock could next make a difference.
        self._settled = (-1, -1), -math.inf

    def __len__(self) -> int:
        return len(self._waiting) + len(self._turns)

    def ask(
        self,
        key: str,
        claimant: str,
        charge: Charge,
        expires: float = math.inf,
        *,
        run: str = "",
        now: float = 0.0,
        gather: float = 0.0,
    ) -> None:
        """Join the line, or stay in it until `expires`. A changed charge gives up a turn.

        `run` is for a claimant that is only a part of its run. `gather` is how soon after `now`
        the claimant's next pod is asked for, if it has more.
        """
        entry = self._waiting.get(key) or self._turns.get(key)
        if entry is None:
            self._groups.drop(key)
            self._groups.join(key, claimant, run, charge, now, gather)
            whole, _ = self._groups.of(key)
            entry = Waiter(key, claimant, whole, charge, next(self._line.numbers))
            self._enter(entry)
        elif entry.charge != charge:
            self.put_back(key, charge)
        if not entry.taken:
            self._set_expiry(entry, expires)

    def has_turn(self, key: str) -> bool:
        return key in self._turns

    def is_unhurried(self, key: str) -> bool:
        """Whether the key has a turn that never expires, as its owner is told and need not ask."""
        return key in self._turns and self._turns[key].expires == math.inf

    def might_go(self, key: str) -> bool:
        """Whether `advance` could give this key a turn. It spares most calls in a long line."""
        entry = self._waiting.get(key)
        return entry is not None and fits(self.usage.need(entry.charge), self.usage.free())

    def take(self, key: str, now: float) -> bool:
        """Use the key's turn, or an unused one of its like: engines ask in their own order."""
        if entry := self._waiting.get(key):
            for other in self._turns.values():
                alike = other.claimant == entry.claimant and other.charge == entry.charge
                if alike and not other.taken and other.expires < math.inf:
                    self._line.remove(entry)
                    self._give_turn(entry, other.ticket)
                    del self._turns[other.key]
                    self.usage.withdraw(other.key)
                    self._enter(other)
                    break
        if not (entry := self._turns.get(key)):
            return False
        if entry.expires < math.inf and not self.usage.has_room(self.usage.need(entry.charge)):
            self.put_back(key)  # the limit was lowered, or a pod that did not ask took the room
            return False
        entry.taken = True
        self._set_expiry(entry, now + LANDING)
        return True

    def put_back(self, key: str, charge: Charge | None = None) -> None:
        """Return a key to the place that it had, as the server would not take its pod after all."""
        if entry := self._waiting.get(key):
            entry.ticket = self._line.ticket_of(entry)
        elif not (entry := self._turns.get(key)):
            return
        self._step_out(key)
        entry.charge, entry.taken = charge or entry.charge, False
        self._enter(entry, entry.ticket)

    def leave(self, key: str) -> None:
        if entry := self._step_out(key):
            self._set_expiry(entry, math.inf)
            self._groups.drop(key)

    def pod_appeared(
        self, key: str, charge: Charge, now: float, claimant: str | None = None, run: str = ""
    ) -> None:
        """Count any pod that uses quota, whoever made it."""
        number = self._turns[key].served if key in self._turns else -1
        if entry := self._step_out(key):
            self._set_expiry(entry, math.inf)
        if claimant is not None and key not in self._groups:
            self._groups.join(key, claimant, run, charge, now)
        if key in self._groups:
            self._groups.move(key, charge, admitted=True)
        lasting = isinstance(claimant, Claimant) and claimant.awaits_others
        self.usage.hold(key, charge, now, number=number, lasting=lasting)

    def pod_ended(self, key: str, now: float, *, finished: bool = True) -> None:
        """Stop counting a pod that has finished, or else is being deleted."""
        if key not in self._waiting and key not in self._turns:
            self._groups.ended(key, now, finished=finished)
        self._holds.lengthen(2 * self.usage.release(key, now))

    def expire(self, now: float) -> None:
        while self._expiries and self._expiries[0][0] <= now:
            self.leave(self._expiries[0][1])

    def advance(self, now: float) -> list[str]:
        """Give every turn that can be given, and return their keys in order.

        It costs nothing if the last round changed nothing, and nothing has happened since.
        """
        changes, (seen, until) = (self._line.changes, self.usage.changes), self._settled
        if changes == seen and now < until:
            return []
        moment = Moment(now)
        this = Round(self._line, self.usage, self._groups, self._holds, moment, self._give_turn)
        granted = this.play()
        self._settled = changes, moment.next_deadline
        return granted

    def place(self, key: str) -> int:
        """As in `standing`, or 0 unless the key waits."""
        return self._line.place_of(entry) if (entry := self._waiting.get(key)) else 0

    def standing(self, key: str) -> InLine | None:
        """None unless the key waits. Its place assumes that all claimants stay, and none comes."""
        if not (entry := self._waiting.get(key)):
            return None
        place = self._line.place_of(entry)
        return InLine(place, len(self._waiting), self.usage.shortfalls(entry.charge))

    def _enter(self, entry: Waiter, ticket: int | None = None) -> None:
        self._line.add(entry, ticket)
        self._groups.move(entry.key, entry.charge, admitted=False)

    def _give_turn(self, entry: Waiter, ticket: int) -> None:
        entry.ticket, entry.served = ticket, next(self._line.numbers)
        self._turns[entry.key] = entry
        self._groups.move(entry.key, entry.charge, admitted=True)
        self.usage.promise(entry.key, entry.charge)

    def _step_out(self, key: str) -> Waiter | None:
        """Take a key out of the line, or take its turn away. None if it had neither."""
        if entry := self._waiting.get(key):
            self._line.remove(entry)
        elif entry := self._turns.pop(key, None):
            self.usage.withdraw(key)
        return entry

    def _set_expiry(self, entry: Waiter, expires: float) -> None:
        if entry.expires < math.inf:
            del self._expiries[bisect_left(self._expiries, (entry.expires, entry.key))]
        entry.expires = expires
        if expires < math.inf:
            insort(self._expiries, (expires, entry.key))
