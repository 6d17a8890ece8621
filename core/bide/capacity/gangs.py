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


@dataclass(slots=True)
class Moment:
    """The time of one round. It notes when a later round could first come out differently."""

    now: float
    next_deadline: float = math.inf

    def is_past(self, deadline: float) -> bool:
        if self.now < deadline:
            self.next_deadline = min(self.next_deadline, deadline)
        return self.now >= deadline

    def unsettle(self) -> None:
        """Note that a clock was started or stopped, which the next round must take in."""
        self.next_deadline = -math.inf


@dataclass(slots=True, eq=False)
class PodGroup:
    """The unfinished pods of one run, or of one claimant."""

    name: tuple[str, str]
    # Those that exist or have their turn, and those that wait.
    admitted: Counter[Charge] = field(default_factory=Counter)
    lacking: Counter[Charge] = field(default_factory=Counter)
    waiting: dict[str, None] = field(default_factory=dict)
    members: dict[str, None] = field(default_factory=dict)
    # Orders groups by when their first pod was admitted.
    began: float = math.inf
    last_joined: float = -math.inf
    gathers_until: float = -math.inf
    # Its pods have shown that they do not need each other.
    loose: bool = False
    losses: int = 0


@dataclass(slots=True)
class _Member:
    """One pod, with its run's group and its claimant's."""

    run: PodGroup
    own: PodGroup
    charge: Charge
    admitted: bool = False


class PodGroups:
    """Which run and claimant each pod belongs to, from its first ask to its end."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], PodGroup] = {}
        self._members: dict[str, _Member] = {}
        self._gathering: dict[str, float] = {}  # by a member's key: until when more may come
        self._numbers = count()
        # The runs that have both pods that are admitted and pods that wait.
        self.under_way: set[PodGroup] = set()
        # Since when each gang has yielded while quota that it could use stood idle.
        self.idle_since: dict[PodGroup, float] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def of(self, key: str) -> tuple[PodGroup, PodGroup]:
        """The pod's run and its claimant."""
        member = self._members[key]
        return member.run, member.own

    def join(
        self, key: str, claimant: str, run: str, charge: Charge, now: float, gather: float = 0.0
    ) -> None:
        """Add a pod that waits. More of its claimant's may follow within `gather` seconds."""
        whole, own = (
            self._groups.setdefault(name, PodGroup(name))
            for name in (("run", run or claimant), ("claimant", claimant))
        )
        if whole.admitted and not whole.waiting and now > whole.last_joined + _TOGETHER:
            whole.loose = True
        whole.last_joined = now
        member = self._members[key] = _Member(whole, own, charge)
        whole.members[key] = own.members[key] = None
        self._count(key, member, 1)
        if gather:
            self._gather(key, now + gather)

    def move(self, key: str, charge: Charge, *, admitted: bool) -> None:
        member = self._members[key]
        self._count(key, member, -1)
        member.charge, member.admitted = charge, admitted
        self._count(key, member, 1)
        for group in (member.run, member.own):
            group.began = min(group.began, next(self._numbers)) if group.admitted else math.inf

    def drop(self, key: str) -> None:
        if not (member := self._members.pop(key, None)):
            return
        self._count(key, member, -1)
        self._gathering.pop(key, None)
        for group in (member.run, member.own):
            del group.members[key]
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
            self._gather(next(iter(member.own.members)), now + _REPLACEMENT)

    def gathering(self, moment: Moment) -> list[str]:
        """A member of each group that may yet grow."""
        self._gathering = {key: t for key, t in self._gathering.items() if moment.now < t}
        moment.is_past(min(self._gathering.values(), default=math.inf))
        return list(self._gathering)

    def _count(self, key: str, member: _Member, sign: int) -> None:
        for group in (member.run, member.own):
            charges = group.admitted if member.admitted else group.lacking
            charges[member.charge] += sign
            if not charges[member.charge]:
                del charges[member.charge]
            if sign > 0 and not member.admitted:
                group.waiting[key] = None
            else:
                group.waiting.pop(key, None)
        if member.run.admitted and member.run.waiting:
            self.under_way.add(member.run)
        else:
            self.under_way.discard(member.run)

    def _gather(self, key: str, until: float) -> None:
        self._gathering[key] = until
        for group in self.of(key):
            group.gathers_until = max(group.gathers_until, until)


class Gangs:
    """The gangs among the groups, during one round of turns.

    `keys` has the heads of the runs that are under way.
    """

    def __init__(self, groups: PodGroups, usage: Usage, keys: list[str], moment: Moment) -> None:
        self._groups, self._usage, self._moment = groups, usage, moment
        self._possible: dict[PodGroup, bool] = {}
        self._lacks: dict[PodGroup, Demand] = {}
        under_way = (
            key for key in (*keys, *groups.gathering(moment)) if groups.of(key)[0].admitted
        )
        self._begun = {gang for key in under_way if (gang := self.of(key)) and gang.admitted}
        self._asked: set[PodGroup] = set()
        self._yielding: dict[PodGroup, list[Demand]] = {}

    def of(self, key: str) -> PodGroup | None:
        """The gang that the pod may be in."""
        return next(filter(self._is_possible, self._groups.of(key)), None)

    def kin_of(self, key: str) -> Demand:
        """What the pods hold that may well be waiting for this one: its gang's, and its run's.

        The items of a wider fan-out do not wait for each other.
        """
        run, own = self._groups.of(key)
        return self._usage.total(run.admitted if self.of(key) else run.admitted - own.admitted)

    def fits_whole(self, gang: PodGroup, room: Demand) -> bool:
        return not self._gathers(gang) and fits(self._lack(gang), room)

    def must_yield(self, gang: PodGroup, need: Demand) -> bool:
        """Whether a pod of a gang that does not fit whole must leave the free quota to another."""
        self._asked.add(gang)
        if len(gang.waiting) == 1 and not self._gathers(gang):
            return False  # this pod makes it whole
        if not (ahead := [other for other in self._begun if self._is_ahead(other, gang)]):
            return False
        self._yielding.setdefault(gang, []).append(need)
        since = self._groups.idle_since.get(gang, self._moment.now)
        if not self._moment.is_past(since + SHORT_YIELD):
            return True
        together = sum((other.admitted for other in ahead), gang.admitted + gang.lacking)
        has_room = self._usage.could_hold(self._usage.total(together))
        return not has_room and not self._moment.is_past(since + LONGEST_YIELD)

    def served(self, gang: PodGroup) -> None:
        self._lacks.pop(gang, None)
        self._begun.add(gang)

    def close(self, free: Demand, *, is_kept: bool) -> None:
        """End the round, and time the gangs that leave this quota idle.

        While idle quota `is_kept`, most gangs are not asked, and the clocks that they have run on.
        """
        before = self._groups.idle_since
        clocks = {
            gang: before.get(gang, self._moment.now)
            for gang, needs in self._yielding.items()
            if any(fits(need, free) for need in needs)
        }
        if is_kept:
            clocks |= {g: t for g, t in before.items() if g.waiting and g not in self._asked}
        if clocks != before:
            self._groups.idle_since = clocks
            self._moment.unsettle()

    def _gathers(self, group: PodGroup) -> bool:
        return not self._moment.is_past(group.gathers_until)

    def _is_possible(self, group: PodGroup) -> bool:
        if group not in self._possible:
            self._possible[group] = not group.loose and self._usage.could_hold(
                self._usage.total(group.admitted + group.lacking)
            )
        return self._possible[group]

    def _is_ahead(self, other: PodGroup, gang: PodGroup) -> bool:
        if other is gang or not (other.waiting or self._gathers(other)):
            return False
        theirs = self._lack(other) or self._usage.total(other.admitted)
        if theirs.keys().isdisjoint(self._lack(gang)):
            return False
        if not gang.admitted and self._gathers(gang):
            return True
        return self._rank(other) < self._rank(gang)

    def _rank(self, gang: PodGroup) -> tuple[float, float]:
        return self._usage.share(self._lack(gang)), gang.began

    def _lack(self, gang: PodGroup) -> Demand:
        if gang not in self._lacks:
            self._lacks[gang] = self._usage.total(gang.lacking)
        return self._lacks[gang]
