"""Gangs: pods that must all run together, so that two which each hold half a quota never end.

No pod says that it is in one. So the pods of a run, or else of a claimant, are taken for a gang if
they could all fit the quota at once, and none of them has yet finished.

- A gang that fits the free quota gets all of its turns at once.
- One that does not fit yields to each gang that has begun and lacks no more than it does. So the
  last to begin can always become whole, in the room that the others are waiting for.
- Pods are asked for one by one, so a gang's size is unknown while it gathers. Until then it does
  not begin beside another that is not whole.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from bide.capacity.charge import Charge
from bide.capacity.usage import Demand, Usage, fits

# A gang yields for this long while quota that it could use stands idle. The longer time holds if
# there will be no room for it beside what the others have.
SHORT_YIELD, LONGEST_YIELD = 60.0, 3600.0
# Steps of one run that are asked for further apart than this do not need each other to start.
_TOGETHER = 3.0
# How long an engine may take to ask again for a pod that was deleted.
_REPLACEMENT = 30.0
_MOST_LOSSES = 3


@dataclass(slots=True, eq=False)
class Group:
    """The unfinished pods of one run, or of one claimant."""

    name: tuple[str, str]
    # Those that exist or have their turn, and those that wait.
    admitted: Counter[Charge] = field(default_factory=Counter)
    lacking: Counter[Charge] = field(default_factory=Counter)
    waiting: dict[str, None] = field(default_factory=dict)
    # Orders groups by when their first pod was admitted.
    began: float = math.inf
    last_joined: float = -math.inf
    gathers_until: float = -math.inf
    # Its pods have shown that they do not need each other.
    loose: bool = False
    losses: int = 0


@dataclass(slots=True)
class _Member:
    run: Group
    own: Group
    charge: Charge
    admitted: bool = False

    def count(self, key: str, sign: int) -> None:
        for group in (self.run, self.own):
            charges = group.admitted if self.admitted else group.lacking
            charges[self.charge] += sign
            if not charges[self.charge]:
                del charges[self.charge]
            if sign > 0 and not self.admitted:
                group.waiting[key] = None
            else:
                group.waiting.pop(key, None)


class Groups:
    """Which run and claimant each pod belongs to, from its first ask to its end."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], Group] = {}
        self._members: dict[str, _Member] = {}
        self._gathering: dict[str, float] = {}  # by a member's key: until when more may come
        self._numbers = count()
        # Since when each gang has yielded while quota that it could use stood idle.
        self.idle_since: dict[Group, float] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def of(self, key: str) -> tuple[Group, Group]:
        """The pod's run and its claimant."""
        member = self._members[key]
        return member.run, member.own

    def join(
        self, key: str, claimant: str, run: str, charge: Charge, now: float, gather: float = 0.0
    ) -> None:
        """Add a pod that waits. More of its claimant's may follow within `gather` seconds."""
        whole, own = (
            self._groups.setdefault(name, Group(name))
            for name in (("run", run or claimant), ("claimant", claimant))
        )
        if whole.admitted and not whole.waiting and now > whole.last_joined + _TOGETHER:
            whole.loose = True
        whole.last_joined = now
        member = self._members[key] = _Member(whole, own, charge)
        member.count(key, 1)
        if gather:
            self._gather(key, now + gather)

    def move(self, key: str, charge: Charge, *, admitted: bool) -> None:
        member = self._members[key]
        member.count(key, -1)
        member.charge, member.admitted = charge, admitted
        member.count(key, 1)
        for group in (member.run, member.own):
            group.began = min(group.began, next(self._numbers)) if group.admitted else math.inf

    def drop(self, key: str) -> None:
        if not (member := self._members.pop(key, None)):
            return
        member.count(key, -1)
        self._gathering.pop(key, None)
        for group in (member.run, member.own):
            if not group.admitted:
                group.began = math.inf
                if not group.waiting:
                    del self._groups[group.name]

    def ended(self, key: str, now: float, *, finished: bool) -> None:
        """Drop a pod that has finished, or else was deleted, and may be asked for again."""
        if not (member := self._members.get(key)):
            return
        self.drop(key)
        for group in (member.run, member.own):
            group.losses += 1
            group.loose |= finished or group.losses > _MOST_LOSSES
        if member.own.admitted and not member.own.loose:
            sibling = next(k for k, each in self._members.items() if each.own is member.own)
            self._gather(sibling, now + _REPLACEMENT)

    def gathering(self, now: float) -> list[str]:
        """A member of each group that may yet grow."""
        self._gathering = {key: until for key, until in self._gathering.items() if now < until}
        return list(self._gathering)

    def _gather(self, key: str, until: float) -> None:
        self._gathering[key] = until
        for group in self.of(key):
            group.gathers_until = max(group.gathers_until, until)


class Gangs:
    """The gangs among the groups, during one round of turns. `keys` has a pod of each line."""

    def __init__(self, groups: Groups, usage: Usage, keys: list[str], now: float) -> None:
        self._groups, self._usage, self._now = groups, usage, now
        self._possible: dict[Group, bool] = {}
        self._lacks: dict[Group, Demand] = {}
        under_way = (key for key in (*keys, *groups.gathering(now)) if groups.of(key)[0].admitted)
        self._begun = {gang for key in under_way if (gang := self.of(key)) and gang.admitted}
        self._yielding: dict[Group, list[Demand]] = {}

    def of(self, key: str) -> Group | None:
        """The gang that the pod may be in."""
        return next(filter(self._is_possible, self._groups.of(key)), None)

    def kin_of(self, key: str) -> Demand:
        """What the pods hold that may well be waiting for this one: its gang's, and its run's.

        The items of a wider fan-out do not wait for each other.
        """
        run, own = self._groups.of(key)
        return self._usage.total(run.admitted if self.of(key) else run.admitted - own.admitted)

    def fits_whole(self, gang: Group, room: Demand) -> bool:
        return self._now >= gang.gathers_until and fits(self._lack(gang), room)

    def must_yield(self, gang: Group, need: Demand) -> bool:
        """Whether a pod of a gang that does not fit whole must leave the free quota to another."""
        if len(gang.waiting) == 1 and self._now >= gang.gathers_until:
            return False  # this pod makes it whole
        if not (ahead := [other for other in self._begun if self._is_ahead(other, gang)]):
            return False
        self._yielding.setdefault(gang, []).append(need)
        if (idle := self._now - self._groups.idle_since.get(gang, self._now)) < SHORT_YIELD:
            return True
        together = sum((other.admitted for other in ahead), gang.admitted + gang.lacking)
        has_room = self._usage.could_hold(self._usage.total(together))
        return not has_room and idle < LONGEST_YIELD

    def served(self, gang: Group) -> None:
        self._lacks.pop(gang, None)
        self._begun.add(gang)

    def close(self, free: Demand) -> None:
        """End the round, and time the gangs that leave this quota idle."""
        self._groups.idle_since = {
            gang: self._groups.idle_since.get(gang, self._now)
            for gang, needs in self._yielding.items()
            if any(fits(need, free) for need in needs)
        }

    def _is_possible(self, group: Group) -> bool:
        if group not in self._possible:
            self._possible[group] = not group.loose and self._usage.could_hold(
                self._usage.total(group.admitted + group.lacking)
            )
        return self._possible[group]

    def _is_ahead(self, other: Group, gang: Group) -> bool:
        if other is gang or not (other.waiting or self._now < other.gathers_until):
            return False
        theirs = self._lack(other) or self._usage.total(other.admitted)
        if theirs.keys().isdisjoint(self._lack(gang)):
            return False
        if not gang.admitted and self._now < gang.gathers_until:
            return True
        return self._rank(other) < self._rank(gang)

    def _rank(self, gang: Group) -> tuple[float, float]:
        return self._usage.share(self._lack(gang)), gang.began

    def _lack(self, gang: Group) -> Demand:
        if gang not in self._lacks:
            self._lacks[gang] = self._usage.total(gang.lacking)
        return self._lacks[gang]
