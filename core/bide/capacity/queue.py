"""The fair queue: whose pod is created next, when a namespace's quotas cannot take them all.

- Claimants take turns. One that is served goes to the back, and so does one that is new.
- Pods that may need each other to finish are not split between two claimants: see `gangs`.
- A pod that does not fit may be passed for `PATIENCE` seconds. Then freed quota is kept for it.
- Keeping quota idle is a bet that the pods in the way will end. After `FIRST_HOLD` seconds the bet
  is off, and others pass until those pods have ended. The next hold is longer, up to
  `LONGEST_HOLD`, so that a large pod runs among long tasks.
- The pods in the way may be waiting for one that is held off. So a pod of their own run passes at
  once, and no hold outlasts `FIRST_HOLD` against a pod that was asked for after they started.
- A turn is a promise of quota. It lasts until the pod appears, or its taker leaves or expires.

Every key is the name of the pod that is to be made.
"""

import heapq
import math
from dataclasses import dataclass, field
from itertools import count

from msgspec import Struct

from bide.capacity.charge import Charge
from bide.capacity.claimant import Claimant
from bide.capacity.gangs import Gangs, Groups
from bide.capacity.usage import Demand, Slot, Usage, fits
from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis
from bide.verdicts.quota import Shortfall

PATIENCE = 5.0
FIRST_HOLD, LONGEST_HOLD = 60.0, 3600.0
# How long a turn outlives its create, for the watch to show the pod.
LANDING = 5.0

UNTIL_RAISED = "It starts once the limit is raised."


class Standing(Struct, frozen=True):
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
    # The ticket with which it got its turn, where that turn falls among the arrivals, and whether
    # it has acted on it.
    ticket: int = 0
    served: int = 0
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


@dataclass(slots=True)
class _Round:
    """What one call of `advance` has handed out and kept back so far."""

    now: float
    gangs: Gangs
    free: dict[Slot, int]
    # What is free and kept for nobody.
    room: dict[Slot, int]
    # The latest arrival among the pods that the free quota could take.
    newest: int
    granted: list[str] = field(default_factory=list)
    # Who quota is kept for, by what they are short of, and what others could use meanwhile.
    awaited: dict[Slot, _Entry] = field(default_factory=dict)
    idle: set[Slot] = field(default_factory=set)


class FairQueue:
    """One namespace's queue. After any change to it or to `usage`, call `advance`."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._claimants: dict[str, _Claimant] = {}
        self._waiting: dict[str, _Entry] = {}
        self._turns: dict[str, _Entry] = {}
        self._groups = Groups()
        self._numbers = count()
        self._hold = FIRST_HOLD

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
        return entry is not None and fits(self.usage.need(entry.charge), self.usage.free())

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
        if not (entry := self._turns.get(key)):
            return False
        if entry.expires < math.inf and not self.usage.has_room(self.usage.need(entry.charge)):
            self.put_back(key)  # the limit was lowered, or a pod that did not ask took the room
            return False
        entry.taken, entry.expires = True, now + LANDING
        return True

    def put_back(self, key: str, charge: Charge | None = None) -> None:
        """Return a key to the place that it had, as the server would not take its pod after all."""
        if entry := self._waiting.get(key):
            entry.ticket = self._claimants[entry.claimant].ticket_of(entry)
        elif not (entry := self._turns.get(key)):
            return
        self._step_out(key)
        entry.charge, entry.taken = charge or entry.charge, False
        claimant = self._enter(entry)
        claimant.oldest_ticket = min(claimant.oldest_ticket, entry.ticket)

    def leave(self, key: str) -> None:
        if self._step_out(key):
            self._groups.drop(key)

    def pod_appeared(
        self, key: str, charge: Charge, now: float, claimant: str | None = None, run: str = ""
    ) -> None:
        """Count any pod that uses quota, whoever made it."""
        number = self._turns[key].served if key in self._turns else -1
        self._step_out(key)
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
        self._lengthen_hold(2 * self.usage.release(key, now))

    def expire(self, now: float) -> None:
        for entry in (*self._waiting.values(), *self._turns.values()):
            if entry.expires <= now:
                self.leave(entry.key)

    def advance(self, now: float) -> list[str]:
        """Give every turn that can be given, and return their keys in order."""
        free = self.usage.free()
        lines = [(each, line) for each in self._claimants.values() for line in each.lines.values()]
        heads = [_ranked(claimant, line) for claimant, line in lines]
        heapq.heapify(heads)
        charges = {entry.charge for _, _, entry in heads}
        needs = {c: need for c in charges if fits(need := self.usage.need(c), free)}
        lasts = (next(reversed(line.values())) for _, line in lines)
        newest = max((entry.arrival for entry in lasts if entry.charge in needs), default=-1)
        keys = [entry.key for _, _, entry in heads] if needs else []
        gangs = Gangs(self._groups, self.usage, keys, now)
        this = _Round(now, gangs, free, dict(free), newest)
        worth_going_on = bool(needs)
        while heads and worth_going_on:
            ticket, _, entry = heapq.heappop(heads)
            claimant = self._claimants.get(entry.claimant)
            if not claimant or not (line := claimant.lines.get(entry.charge)):
                continue  # its gang has been served whole
            if entry.key in line and ticket == claimant.ticket_of(entry):
                if not self._offer(entry, this):
                    continue
                worth_going_on = any(fits(need, free) for need in needs.values())
            if line:
                heapq.heappush(heads, _ranked(claimant, line))
        for _, _, entry in heads:  # the quota is too full for any of them
            entry.idle_since = None
            if entry.blocked_since is None and entry.key in self._waiting:
                entry.blocked_since = now
        for entry in this.awaited.values():
            if this.idle.isdisjoint(self.usage.need(entry.charge)):
                entry.idle_since = None
            elif entry.idle_since is None:
                entry.idle_since = now
        gangs.close(free)
        if not self._waiting:
            self._hold = FIRST_HOLD
        return this.granted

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

    def _offer(self, entry: _Entry, this: _Round) -> bool:
        """Give the head of a line its turn, or else keep quota for it if that is due."""
        need, room = self.usage.need(entry.charge), self._room_for(entry, this)
        short = {slot for slot, amount in need.items() if amount > room[slot]}
        if fits(need, this.free):
            this.idle |= short
        gang = this.gangs.of(entry.key)
        whole = gang is not None and this.gangs.fits_whole(gang, room)
        if gang and not whole and this.gangs.must_yield(gang, need):
            entry.idle_since = None
            return False
        if not short:
            for key in list(gang.waiting) if gang and whole else [entry.key]:
                self._serve(self._waiting[key], this)
            if gang:
                this.gangs.served(gang)
            return True
        if this.awaited.keys().isdisjoint(short) and self._keeps_quota(entry, need, this):
            this.awaited.update(dict.fromkeys(short, entry))
            _subtract(need, this.room)
        elif entry.blocked_since is None:
            entry.blocked_since = this.now
        return False

    def _room_for(self, entry: _Entry, this: _Round) -> dict[Slot, int]:
        """The free quota, less what is kept for pods that the entry's kin are not in the way of."""
        if not this.awaited or not fits(self.usage.need(entry.charge), this.free):
            return this.room
        room, kin = dict(this.free), this.gangs.kin_of(entry.key)
        for other in set(this.awaited.values()):
            if self.usage.could_fit(need := self.usage.need(other.charge), kin):
                _subtract(need, room)
        return room

    def _keeps_quota(self, entry: _Entry, need: Demand, this: _Round) -> bool:
        if entry.blocked_since is None or this.now - entry.blocked_since < PATIENCE:
            return False
        idle = 0.0 if entry.idle_since is None else this.now - entry.idle_since
        if idle >= self._hold or (
            idle >= FIRST_HOLD and self.usage.first_in_the_way(need) < this.newest
        ):
            self.usage.expect_all_to_last()
            self._lengthen_hold(2 * self._hold)
            entry.idle_since = None
        if not (could_fit := self.usage.could_fit(need)):
            entry.idle_since = None
        return could_fit

    def _lengthen_hold(self, seconds: float) -> None:
        self._hold = min(max(self._hold, seconds), LONGEST_HOLD)

    def _serve(self, entry: _Entry, this: _Round) -> None:
        claimant = self._claimants[entry.claimant]
        ticket, claimant.ticket = claimant.ticket_of(entry), next(self._numbers)
        if entry.key == next(iter(claimant.entries)):
            claimant.oldest_ticket = claimant.ticket
        if entry.idle_since is not None:  # the bet has paid off
            self._hold, entry.idle_since = max(FIRST_HOLD, self._hold / 2), None
        self._remove(entry)
        self._give_turn(entry, ticket)
        _subtract(self.usage.need(entry.charge), this.room, this.free)
        this.granted.append(entry.key)

    def _give_turn(self, entry: _Entry, ticket: int) -> None:
        entry.ticket, entry.served = ticket, next(self._numbers)
        self._turns[entry.key] = entry
        self._groups.move(entry.key, entry.charge, admitted=True)
        self.usage.promise(entry.key, entry.charge)

    def _step_out(self, key: str) -> bool:
        """Take a key out of the line, or take its turn away. Returns whether it had either."""
        if entry := self._waiting.get(key):
            self._remove(entry)
        elif entry := self._turns.pop(key, None):
            self.usage.withdraw(key)
        return entry is not None

    def _enter(self, entry: _Entry) -> _Claimant:
        if not (claimant := self._claimants.get(entry.claimant)):
            ticket = next(self._numbers)
            claimant = self._claimants[entry.claimant] = _Claimant(ticket, ticket)
        self._waiting[entry.key] = entry
        self._groups.move(entry.key, entry.charge, admitted=False)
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


def _subtract(need: Demand, *rooms: dict[Slot, int]) -> None:
    for room in rooms:
        for slot, amount in need.items():
            room[slot] -= amount
