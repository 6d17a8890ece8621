"""A round of turns: who gets the free quota, and for whom it is kept.

- A pod that does not fit may be passed for `PATIENCE` seconds. Then freed quota is kept for it.
- Keeping quota idle is a bet that the pods in the way will end. After `FIRST_HOLD` seconds the bet
  is off, and others pass until those pods have ended. The next hold is twice as long, or twice as
  long as those pods lived, up to `LONGEST_HOLD`, so that a large pod runs among long tasks.
- The pods in the way may be waiting for one that is held off. So a pod of their own run passes at
  once, and no hold outlasts `FIRST_HOLD` against a pod that was asked for after they started.

A round does not visit every head. Once one is shut out, so are all behind it with the same charge,
but for those whose run has pods that hold quota. So its cost grows with the number of different
charges, and of the heads of such runs, and not with the length of the line. The exception is a
round in which gangs yield free quota to one that has begun: each of them is visited.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from bide.capacity.charge import Charge
from bide.capacity.gangs import Gangs, Moment, PodGroup, PodGroups
from bide.capacity.line import FRONT, Line, Rank, Waiter
from bide.capacity.usage import Demand, Slot, Usage, fits

PATIENCE = 5.0
FIRST_HOLD, LONGEST_HOLD = 60.0, 3600.0


@dataclass(slots=True)
class Holds:
    """The clocks of the quota that is kept idle, which run on from round to round."""

    seconds: float = FIRST_HOLD
    # Since when quota that somebody else could use has been kept for each pod.
    idle_since: dict[Waiter, float] = field(default_factory=dict)

    def lengthen(self, seconds: float) -> None:
        self.seconds = min(max(self.seconds, seconds), LONGEST_HOLD)


class Round:
    """One offer of the free quota to the heads of a line, in their order."""

    def __init__(
        self,
        line: Line,
        usage: Usage,
        groups: PodGroups,
        holds: Holds,
        moment: Moment,
        give_turn: Callable[[Waiter, int], None],
    ) -> None:
        self._line, self._usage, self._holds, self._moment = line, usage, holds, moment
        self._give_turn = give_turn
        self._granted: list[str] = []
        self._free = usage.free()
        # What is free and kept for nobody.
        self._room = dict(self._free)
        # The charges that the free quota could take, and the latest arrival that has one of them.
        self._fitting = [each for each in line.charges if fits(usage.need(each), self._free)]
        self._newest = max(map(line.last_arrival, self._fitting), default=-1)
        # Who quota is kept for, by what they are short of, and what others could use meanwhile.
        self._awaited: dict[Slot, Waiter] = {}
        self._idle: set[Slot] = set()
        self._yielded: set[Waiter] = set()
        # The runs that hold quota. Each of their heads is visited.
        self._runs: set[PodGroup] = set(groups.under_way) if self._fitting else set()
        keys = [head.key for run in self._runs for head in line.heads_in(run)]
        self._gangs = Gangs(groups, usage, keys, moment)
        # How far the round has come, the heads still to visit, and the ranks that they have had.
        self._reached = FRONT
        self._due: list[tuple[Rank, Waiter]] = []
        self._planned: set[Rank] = set()
        # A claimant's pods of one charge get no second offer when it goes to the back.
        self._passed: set[tuple[str, Charge]] = set()
        # The charges that are shut out, until a turn or a hold changes the room.
        self._shut: set[Charge] = set()

    def play(self) -> list[str]:
        """Give every turn that can be given, and return their keys in order."""
        line, idle_since = self._line, dict(self._holds.idle_since)
        if self._fitting:
            self._plan(*idle_since, *(head for run in self._runs for head in line.heads_in(run)))
            self._plan(*(line.head_after(FRONT, charge) for charge in line.charges))
        while self._due and self._any_fits():
            self._visit(*heapq.heappop(self._due))
        self._set_clocks()
        if self._holds.idle_since != idle_since:
            self._moment.unsettle()
        return self._granted

    def _any_fits(self) -> bool:
        while self._fitting and not fits(self._usage.need(self._fitting[-1]), self._free):
            self._fitting.pop()
        return bool(self._fitting)

    def _plan(self, *heads: Waiter | None) -> None:
        for head in heads:
            if head and head.rank > self._reached and head.rank not in self._planned:
                self._planned.add(head.rank)
                heapq.heappush(self._due, (head.rank, head))

    def _visit(self, rank: Rank, entry: Waiter) -> None:
        line, charge, before = self._line, entry.charge, (self._usage.changes, len(self._awaited))
        self._reached = rank
        if entry.rank != rank:  # its claimant has gone to the back
            self._plan(line.heads_of(entry.claimant).get(charge))
        elif (entry.claimant, charge) not in self._passed:
            self._offer(entry)
        if (self._usage.changes, len(self._awaited)) != before:
            self._plan(*(line.head_after(rank, each) for each in self._shut))
            self._shut.clear()
        if charge not in self._shut:
            self._plan(line.head_after(rank, charge))

    def _offer(self, entry: Waiter) -> None:
        """Give a head its turn, or else keep quota for it if that is due."""
        gangs, need, room = self._gangs, self._usage.need(entry.charge), self._room_for(entry)
        short = {slot for slot, amount in need.items() if amount > room[slot]}
        if fits(need, self._free):
            self._idle |= short
        held_off = not self._awaited.keys().isdisjoint(short)
        shut_out = held_off or (bool(short) and not self._usage.could_fit(need))
        if shut_out and not entry.run.admitted:
            self._shut.add(entry.charge)
        gang = gangs.of(entry.key)
        whole = gang is not None and gangs.fits_whole(gang, room)
        if gang and not whole and gangs.must_yield(gang, need):
            self._holds.idle_since.pop(entry, None)
            if not shut_out:
                self._yielded.add(entry)
        elif not short:
            for key in list(gang.waiting) if gang and whole else [entry.key]:
                self._serve(self._line.entries[key])
            if gang:
                gangs.served(gang)
        elif not held_off and self._keeps_quota(entry, need):
            self._awaited.update(dict.fromkeys(short, entry))
            _subtract(need, self._room)

    def _room_for(self, entry: Waiter) -> dict[Slot, int]:
        """The free quota, less what is kept for pods that the entry's kin are not in the way of."""
        if not self._awaited or not fits(self._usage.need(entry.charge), self._free):
            return self._room
        room, kin = dict(self._free), self._gangs.kin_of(entry.key)
        for other in set(self._awaited.values()):
            if self._usage.could_fit(need := self._usage.need(other.charge), kin):
                _subtract(need, room)
        return room

    def _keeps_quota(self, entry: Waiter, need: Demand) -> bool:
        holds, is_past = self._holds, self._moment.is_past
        if entry.blocked_since is None or not is_past(entry.blocked_since + PATIENCE):
            return False
        if (since := holds.idle_since.get(entry)) is not None and (
            is_past(since + holds.seconds)
            or (is_past(since + FIRST_HOLD) and self._usage.first_in_the_way(need) < self._newest)
        ):
            self._usage.expect_all_to_last()
            holds.lengthen(2 * holds.seconds)
            del holds.idle_since[entry]
        if not (could_fit := self._usage.could_fit(need)):
            holds.idle_since.pop(entry, None)
        return could_fit

    def _serve(self, entry: Waiter) -> None:
        line, holds = self._line, self._holds
        heads = line.heads_of(entry.claimant).values()
        self._passed.update((h.claimant, h.charge) for h in heads if h.rank < self._reached)
        if holds.idle_since.pop(entry, None) is not None:  # the bet has paid off
            holds.seconds = max(FIRST_HOLD, holds.seconds / 2)
        ticket = line.ticket_of(entry)
        line.remove(entry, served=True)
        self._give_turn(entry, ticket)
        _subtract(self._usage.need(entry.charge), self._room, self._free)
        self._granted.append(entry.key)
        self._plan(line.heads_of(entry.claimant).get(entry.charge))
        if entry.run not in self._runs:
            self._runs.add(entry.run)
            self._plan(*line.heads_in(entry.run))

    def _set_clocks(self) -> None:
        line, holds, now = self._line, self._holds, self._moment.now
        for head in line.untried - self._yielded:
            head.blocked_since = now
            self._moment.unsettle()
        line.untried &= self._yielded
        if not self._any_fits():  # no quota stands idle for those that the round did not reach
            holds.idle_since = {e: t for e, t in holds.idle_since.items() if e.rank < self._reached}
        for entry in self._awaited.values():
            if self._idle.isdisjoint(self._usage.need(entry.charge)):
                holds.idle_since.pop(entry, None)
            else:
                holds.idle_since.setdefault(entry, now)
        holds.idle_since = {e: t for e, t in holds.idle_since.items() if e.rank != FRONT}
        self._gangs.close(self._free, is_kept=bool(self._idle))
        if not line.entries:
            holds.seconds = FIRST_HOLD


def _subtract(need: Demand, *rooms: dict[Slot, int]) -> None:
    for room in rooms:
        for slot, amount in need.items():
            room[slot] -= amount
