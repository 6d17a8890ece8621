"""The order of the pods that wait for quota.

A claimant's pods of one charge go in order of arrival, so only the first of them, their *head*, can
be offered a turn. Heads are ranked by their claimant's ticket. Every index here is kept up to date
as pods come and go, so that no question needs a walk along the line.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter
from typing import Any, Generic, TypeVar

from bide.capacity.charge import Charge
from bide.capacity.gangs import PodGroup

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# A ticket, and then an arrival. Lower goes first.
Rank = tuple[int, int]
FRONT: Rank = (-1, -1)


@dataclass(slots=True, eq=False)
class Waiter:
    """A pod that waits, or has its turn."""

    key: str
    claimant: str
    run: PodGroup
    charge: Charge
    arrival: int
    expires: float = math.inf
    # `FRONT` unless it is a head.
    rank: Rank = FRONT
    # When it first was a head and could not go.
    blocked_since: float | None = None
    # The ticket with which it got its turn, where that turn falls among the arrivals, and whether
    # it has acted on it.
    ticket: int = 0
    served: int = 0
    taken: bool = False


_ARRIVAL, _RANK = attrgetter("arrival"), attrgetter("rank")


class _SortedLists(dict[K, list[V]], Generic[K, V]):
    """A sorted list under each key. None is empty."""

    def __init__(self, order: Callable[[V], Any]) -> None:
        self._order = order

    def add(self, key: K, value: V) -> None:
        insort(self.setdefault(key, []), value, key=self._order)

    def remove(self, key: K, value: V) -> None:
        del self[key][bisect_left(self[key], self._order(value), key=self._order)]
        if not self[key]:
            del self[key]


@dataclass(slots=True)
class _Party:
    """One claimant's waiting pods."""

    # Its oldest pod has a ticket of its own, which stays while the others pass.
    ticket: int
    oldest_ticket: int
    entries: list[Waiter] = field(default_factory=list)
    by_charge: _SortedLists[Charge, Waiter] = field(default_factory=lambda: _SortedLists(_ARRIVAL))
    heads: dict[Charge, Waiter] = field(default_factory=dict)


class Line:
    """The waiting pods of one namespace, in the order in which they are offered turns."""

    def __init__(self) -> None:
        self.entries: dict[str, Waiter] = {}
        # Tickets, arrivals and turns are numbered in one sequence.
        self.numbers = count()
        self.changes = 0
        # The heads that have no `blocked_since` yet.
        self.untried: set[Waiter] = set()
        self._parties: dict[str, _Party] = {}
        self._by_charge: _SortedLists[Charge, Waiter] = _SortedLists(_ARRIVAL)
        self._heads: _SortedLists[Charge, Waiter] = _SortedLists(_RANK)
        self._heads_by_run: _SortedLists[PodGroup, Waiter] = _SortedLists(_ARRIVAL)
        # Each party's oldest ticket, by its size. A line of n has under sqrt(2n) different sizes.
        self._tickets: _SortedLists[int, int] = _SortedLists(int)

    def add(self, entry: Waiter, ticket: int | None = None) -> None:
        """Put a pod among its claimant's, by its arrival. One that returns brings its ticket."""
        if party := self._parties.get(entry.claimant):
            self._tickets.remove(len(party.entries), party.oldest_ticket)
        else:
            number = next(self.numbers)
            party = self._parties[entry.claimant] = _Party(number, number)
        if ticket is not None:
            party.oldest_ticket = min(party.oldest_ticket, ticket)
        self.entries[entry.key] = entry
        insort(party.entries, entry, key=_ARRIVAL)
        party.by_charge.add(entry.charge, entry)
        self._by_charge.add(entry.charge, entry)
        self._index(party, {each.charge for each in (entry, *party.entries[:2])})

    def remove(self, entry: Waiter, *, served: bool = False) -> None:
        """Take a pod out. If it was served, its claimant goes to the back."""
        party = self._parties[entry.claimant]
        self._tickets.remove(len(party.entries), party.oldest_ticket)
        if served:
            party.ticket = next(self.numbers)
            if entry is party.entries[0]:
                party.oldest_ticket = party.ticket
        moved = set(party.heads) if served else {e.charge for e in (entry, *party.entries[:2])}
        del self.entries[entry.key]
        del party.entries[bisect_left(party.entries, entry.arrival, key=_ARRIVAL)]
        party.by_charge.remove(entry.charge, entry)
        self._by_charge.remove(entry.charge, entry)
        self._index(party, moved)
        if not party.entries:
            del self._parties[entry.claimant]

    def ticket_of(self, entry: Waiter) -> int:
        party = self._parties[entry.claimant]
        return party.oldest_ticket if entry is party.entries[0] else party.ticket

    def place_of(self, entry: Waiter) -> int:
        """From 1, if the claimants that there are now take one turn each, round after round."""
        party = self._parties[entry.claimant]
        rounds = bisect_left(party.entries, entry.arrival, key=_ARRIVAL)
        return 1 + sum(
            min(size, rounds) * len(tickets)
            + (bisect_left(tickets, party.oldest_ticket) if size > rounds else 0)
            for size, tickets in self._tickets.items()
        )

    @property
    def charges(self) -> Collection[Charge]:
        return self._by_charge.keys()

    def last_arrival(self, charge: Charge) -> int:
        return self._by_charge[charge][-1].arrival

    def head_after(self, rank: Rank, charge: Charge) -> Waiter | None:
        heads = self._heads.get(charge, [])
        index = bisect_right(heads, rank, key=_RANK)
        return heads[index] if index < len(heads) else None

    def heads_of(self, claimant: str) -> dict[Charge, Waiter]:
        return party.heads if (party := self._parties.get(claimant)) else {}

    def heads_in(self, run: PodGroup) -> list[Waiter]:
        return self._heads_by_run.get(run, [])

    def _index(self, party: _Party, charges: set[Charge]) -> None:
        """File a party that has changed, and rank its heads of these charges anew."""
        self.changes += 1
        if party.entries:
            self._tickets.add(len(party.entries), party.oldest_ticket)
        for charge in charges:
            if head := party.heads.pop(charge, None):
                self._heads.remove(charge, head)
                self._heads_by_run.remove(head.run, head)
                self.untried.discard(head)
                head.rank = FRONT
            if charge in party.by_charge:
                head = party.heads[charge] = party.by_charge[charge][0]
                head.rank = self.ticket_of(head), head.arrival
                self._heads.add(charge, head)
                self._heads_by_run.add(head.run, head)
                if head.blocked_since is None:
                    self.untried.add(head)
