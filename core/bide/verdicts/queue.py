"""The fair queue: whose pod is created next, when a namespace's quotas cannot take them all.

- Claimants take turns. One that is served goes to the back, and so does one that is new.
- A pod that does not fit may be passed for `PATIENCE` seconds. Then freed quota is kept for it.
- Keeping quota idle is a bet that the pods in the way will end. After `FIRST_HOLD` seconds the bet
  is off, and others pass until those pods have ended. The next hold is longer, and in the end
  longer than any task, so a large pod runs, and one that cannot blocks nobody.
- A turn is a promise of quota. It lasts until the pod appears, or its taker leaves or expires.

Every key is the name of the pod that is to be made.
"""

import heapq
import math
from dataclasses import dataclass, field
from itertools import count

from msgspec import Struct

from bide.verdicts import causes
from bide.verdicts.charge import Charge
from bide.verdicts.diagnosis import Diagnosis
from bide.verdicts.quota import Shortfall
from bide.verdicts.usage import Demand, Slot, Usage

# The Runner gives its pods the label. A pod with the annotation names its own claimant.
ATTEMPT_LABEL = "bide/attempt"
CLAIMANT_ANNOTATION = "bide/claimant"

PATIENCE = 5.0
FIRST_HOLD = 60.0
# How long a turn outlives its create, for the watch to show the pod.
LANDING = 5.0


class Standing(Struct, frozen=True):
    """A waiting pod's place in line, from 1, and what it is short of, by quota."""

    place: int
    waiting: int
    shortfalls: list[tuple[str, Shortfall]]

    def diagnosis(self, since: float | None = None) -> Diagnosis:
        short = _listed(self.shortfalls) or "the quota that is free is kept for a pod further ahead"
        evidence = f"place {self.place} of {self.waiting} in line; {short}"
        return Diagnosis(causes.QUOTA_FULL, evidence, "It starts as other pods end.", since=since)


def diagnose_never_fits(shortfalls: list[tuple[str, Shortfall]]) -> Diagnosis:
    hint = "Ask for less, or have the quota raised."
    return Diagnosis(causes.QUOTA_NEVER_FITS, _listed(shortfalls), hint)


def _listed(shortfalls: list[tuple[str, Shortfall]]) -> str:
    return "; ".join(f"in quota {quota}, {short}" for quota, short in shortfalls)


@dataclass(slots=True, eq=False)
class _Entry:
    key: str
    claimant: str
    charge: Charge
    arrival: int
    expires: float
    # When it first stood at the head of its line and could not go.
    blocked_since: float | None = None
    # Since when quota that somebody else could use has been kept for it.
    idle_since: float | None = None
    # The ticket with which it got its turn, and whether it has acted on that turn.
    ticket: int = 0
    taken: bool = False


@dataclass(slots=True)
class _Claimant:
    # Lower goes first. Its oldest entry has a ticket of its own, which stays while others pass.
    ticket: int
    oldest_ticket: int
    entries: dict[str, _Entry] = field(default_factory=dict)
    lines: dict[Charge, dict[str, _Entry]] = field(default_factory=dict)

    def ticket_of(self, entry: _Entry) -> int:
        return self.oldest_ticket if entry.key == next(iter(self.entries)) else self.ticket


class FairQueue:
    """One namespace's queue. After any change to it or to `usage`, call `advance`."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._claimants: dict[str, _Claimant] = {}
        self._waiting: dict[str, _Entry] = {}
        self._turns: dict[str, _Entry] = {}
        self._numbers = count()
        self._hold = FIRST_HOLD

    def __len__(self) -> int:
        return len(self._waiting) + len(self._turns)

    def ask(self, key: str, claimant: str, charge: Charge, expires: float = math.inf) -> None:
        """Join the line, or stay in it until `expires`. A changed charge gives up a turn."""
        entry = self._waiting.get(key) or self._turns.get(key)
        if entry is None:
            self._enter(_Entry(key, claimant, charge, next(self._numbers), expires))
            return
        if not entry.taken:
            entry.expires = expires
        if entry.charge != charge:
            self.put_back(key, charge)
            entry.expires = expires

    def has_turn(self, key: str) -> bool:
        return key in self._turns

    def is_unhurried(self, key: str) -> bool:
        """Whether the key has a turn that never expires, as its owner is told and need not ask."""
        return key in self._turns and self._turns[key].expires == math.inf

    def might_go(self, key: str) -> bool:
        """Whether `advance` could give this key a turn. It spares most calls in a long line."""
        entry = self._waiting.get(key)
        return entry is not None and _fits(self.usage.need(entry.charge), self.usage.free())

    def take(self, key: str, now: float) -> bool:
        """Use the key's turn, or an unused one of its like: engines ask in their own order."""
        if entry := self._waiting.get(key):
            for other in self._turns.values():
                alike = other.claimant == entry.claimant and other.charge == entry.charge
                if alike and not other.taken and other.expires < math.inf:
                    self._remove(entry)
                    self._give_turn(entry, other.ticket)
                    del self._turns[other.key]
                    self.usage.withdraw(other.key)
                    self._enter(other)
                    break
        if entry := self._turns.get(key):
            entry.taken, entry.expires = True, now + LANDING
        return entry is not None

    def put_back(self, key: str, charge: Charge | None = None) -> None:
        """Return a key to the place that it had, as the server would not take its pod after all."""
        if entry := self._waiting.get(key):
            entry.ticket = self._claimants[entry.claimant].ticket_of(entry)
        elif not (entry := self._turns.get(key)):
            return
        self.leave(key)
        entry.charge, entry.taken = charge or entry.charge, False
        claimant = self._enter(entry)
        claimant.oldest_ticket = min(claimant.oldest_ticket, entry.ticket)

    def leave(self, key: str) -> None:
        if entry := self._waiting.get(key):
            self._remove(entry)
        elif self._turns.pop(key, None):
            self.usage.withdraw(key)

    def pod_appeared(self, key: str, charge: Charge, now: float) -> None:
        """Count any pod that uses quota, whoever made it."""
        self.leave(key)
        self.usage.hold(key, charge, now)

    def pod_ended(self, key: str, now: float) -> None:
        self._hold = max(self._hold, 2 * self.usage.release(key, now))

    def expire(self, now: float) -> None:
        for entry in (*self._waiting.values(), *self._turns.values()):
            if entry.expires <= now:
                self.leave(entry.key)

    def advance(self, now: float) -> list[str]:
        """Give every turn that can be given, and return their keys in order."""
        free = self.usage.free()
        room, granted = dict(free), []
        # Who quota is kept for, by what they are short of, and what others could use meanwhile.
        awaited: dict[Slot, _Entry] = {}
        idle: set[Slot] = set()
        heads = [
            _ranked(claimant, line)
            for claimant in self._claimants.values()
            for line in claimant.lines.values()
        ]
        heapq.heapify(heads)
        needs = [self.usage.need(charge) for charge in {entry.charge for _, _, entry in heads}]
        worth_going_on = any(_fits(need, free) for need in needs)
        while heads and worth_going_on:
            ticket, _, entry = heapq.heappop(heads)
            claimant, need = self._claimants[entry.claimant], self.usage.need(entry.charge)
            line = claimant.lines[entry.charge]
            if ticket != claimant.ticket_of(entry):  # its claimant has been served meanwhile
                heapq.heappush(heads, _ranked(claimant, line))
            elif _fits(need, room):
                self._serve(claimant, entry, ticket)
                _subtract(need, room, free)
                granted.append(entry.key)
                worth_going_on = any(_fits(need, free) for need in needs)
                if line:
                    heapq.heappush(heads, _ranked(claimant, line))
            else:
                short = {slot for slot, amount in need.items() if amount > room[slot]}
                if _fits(need, free):
                    idle |= short
                if awaited.keys().isdisjoint(short) and self._keeps_quota(entry, need, now):
                    awaited.update(dict.fromkeys(short, entry))
                    _subtract(need, room)
                elif entry.blocked_since is None:
                    entry.blocked_since = now
        for _, _, entry in heads:  # the quota is too full for any of them
            entry.idle_since = None
            if entry.blocked_since is None:
                entry.blocked_since = now
        for entry in awaited.values():
            if idle.isdisjoint(self.usage.need(entry.charge)):
                entry.idle_since = None
            elif entry.idle_since is None:
                entry.idle_since = now
        if not self._waiting:
            self._hold = FIRST_HOLD
        return granted

    def standing(self, key: str) -> Standing | None:
        """None unless the key waits. Its place assumes that all claimants stay, and none comes."""
        if not (entry := self._waiting.get(key)):
            return None
        own = self._claimants[entry.claimant]
        rounds = list(own.entries).index(key)
        ahead = sum(
            min(len(other.entries), rounds + (other.oldest_ticket < own.oldest_ticket))
            for other in self._claimants.values()
        )
        return Standing(ahead + 1, len(self._waiting), self.usage.shortfalls(entry.charge))

    def _keeps_quota(self, entry: _Entry, need: Demand, now: float) -> bool:
        if entry.blocked_since is None or now - entry.blocked_since < PATIENCE:
            return False
        if entry.idle_since is not None and now - entry.idle_since >= self._hold:
            self.usage.expect_all_to_last()
            self._hold, entry.idle_since = 2 * self._hold, None
        if not (could_fit := self.usage.could_fit(need)):
            entry.idle_since = None
        return could_fit

    def _serve(self, claimant: _Claimant, entry: _Entry, ticket: int) -> None:
        claimant.ticket = next(self._numbers)
        if entry.key == next(iter(claimant.entries)):
            claimant.oldest_ticket = claimant.ticket
        if entry.idle_since is not None:  # the bet has paid off
            self._hold, entry.idle_since = max(FIRST_HOLD, self._hold / 2), None
        self._remove(entry)
        self._give_turn(entry, ticket)

    def _give_turn(self, entry: _Entry, ticket: int) -> None:
        entry.ticket = ticket
        self._turns[entry.key] = entry
        self.usage.promise(entry.key, entry.charge)

    def _enter(self, entry: _Entry) -> _Claimant:
        if not (claimant := self._claimants.get(entry.claimant)):
            ticket = next(self._numbers)
            claimant = self._claimants[entry.claimant] = _Claimant(ticket, ticket)
        self._waiting[entry.key] = entry
        _insert(claimant.entries, entry)
        _insert(claimant.lines.setdefault(entry.charge, {}), entry)
        return claimant

    def _remove(self, entry: _Entry) -> None:
        claimant = self._claimants[entry.claimant]
        del self._waiting[entry.key], claimant.entries[entry.key]
        del claimant.lines[entry.charge][entry.key]
        if not claimant.lines[entry.charge]:
            del claimant.lines[entry.charge]
        if not claimant.entries:
            del self._claimants[entry.claimant]


def _insert(line: dict[str, _Entry], entry: _Entry) -> None:
    """Keep a line in order of arrival."""
    returning = bool(line) and next(reversed(line.values())).arrival > entry.arrival
    line[entry.key] = entry
    if returning:
        for later in [each for each in line.values() if each.arrival > entry.arrival]:
            line[later.key] = line.pop(later.key)


def _ranked(claimant: _Claimant, line: dict[str, _Entry]) -> tuple[int, int, _Entry]:
    head = next(iter(line.values()))
    return claimant.ticket_of(head), head.arrival, head


def _fits(need: Demand, room: Demand) -> bool:
    return all(amount <= room[slot] for slot, amount in need.items())


def _subtract(need: Demand, *rooms: dict[Slot, int]) -> None:
    for room in rooms:
        for slot, amount in need.items():
            room[slot] -= amount
