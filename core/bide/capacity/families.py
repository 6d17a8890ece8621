"""Families: tasks whose pods hold quota while they wait for their children's.

No pod says that it will have children. So a task is taken for a parent until one of its name has
shown otherwise, and its child for as large as itself until one has been seen.

- A possible parent starts only if that leaves room for a child, and for that child's own.
- The room is kept for the deeper tasks, so one that is deeper than all other parents may take it.
- Where parents still come to hold what their children need, `deadlocked` names those children.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from bide.capacity.charge import Charge
from bide.capacity.usage import Usage, fits

# A pod that has run this long with no child is no longer expected to have one. The longer time
# holds if a task of its name has had children.
UNKNOWN_PATIENCE, PARENTS_PATIENCE = 60.0, 600.0
_DEEPEST, _MOST_LEARNED = 32, 2000


@dataclass(slots=True, eq=False)
class Member:
    """One task with its pod, which holds quota or waits for it."""

    # The UID of the task's own object, and the name that it shares with tasks of the same code.
    uid: str
    kind: str
    charge: Charge
    # When its pod began to run, or lost its last child.
    alone_since: float | None = None


class Families:
    """The families of one namespace. `holders` has the members that hold quota, by their UIDs."""

    def __init__(self, usage: Usage) -> None:
        self.holders: dict[str, Member] = {}
        self._usage = usage
        # The tasks that have not ended: each one's parent, or "", and each parent's children.
        self._parents: dict[str, str] = {}
        self._children: defaultdict[str, set[str]] = defaultdict(set)
        # By kind: the kind and charge of its largest child, or None if it has none.
        self._learned: OrderedDict[str, tuple[str, Charge] | None] = OrderedDict()

    def add(self, uid: str, parent: str) -> None:
        if self._parents.get(uid) != parent:
            self.remove(uid, 0.0)
            self._parents[uid] = parent
            if parent:
                self._children[parent].add(uid)

    def remove(self, uid: str, now: float) -> None:
        if parent := self._parents.pop(uid, ""):
            self._children[parent].discard(uid)
            if not self._children[parent]:
                del self._children[parent]
                if holder := self.holders.get(parent):
                    holder.alone_since = now

    def parent_of(self, uid: str) -> str:
        return self._parents.get(uid, "")

    def depth(self, uid: str) -> int:
        depth = 0
        while depth < _DEEPEST and (uid := self.parent_of(uid)):
            depth += 1
        return depth

    def note_child(self, child: Member) -> None:
        """Learn from a task that asks for a pod what its parent's kind needs."""
        if not (parent := self.holders.get(self.parent_of(child.uid))):
            return
        known, usage = self._learned.get(parent.kind), self._usage
        if not known or usage.share(usage.need(child.charge)) >= usage.share(usage.need(known[1])):
            self._learn(parent.kind, (child.kind, child.charge))

    def note_success(self, member: Member) -> None:
        """A kind that has had no child by then is taken to have none."""
        if member.kind not in self._learned:
            self._learn(member.kind, None)

    def may_start(self, member: Member, now: float) -> bool:
        """Whether starting this task would leave room for the children that are to come."""
        usage = self._usage
        if not (own := self._beneath(member)):
            return True
        if fits(usage.total(own + Counter([member.charge])), usage.free()):
            return True
        slots, depth = usage.need(member.charge).keys(), self.depth(member.uid)
        others = (each for each in self.holders.values() if each.uid != member.uid)
        near = (each for each in others if not slots.isdisjoint(usage.need(each.charge)))
        staying = [each for each in near if self._may_await(each, now)]
        rivals = {x.kind: x for x in staying if self.depth(x.uid) >= depth}
        held = _charges([*staying, member])
        return not rivals or all(
            usage.could_hold({slot: n for slot, n in total.items() if slot in slots})
            for each in (member, *rivals.values())
            for total in [usage.total(held + self._beneath(each))]
        )

    def deadlocked(
        self, waiting: Collection[Member], kept_back: Collection[str], now: float
    ) -> list[Member]:
        """The waiting children for which only their parents' ending could make room.

        `kept_back` has the UIDs of those that `may_start` has turned away.
        """
        blocked = {uid: x for uid, x in self.holders.items() if uid in self._children}
        for _ in range(_DEEPEST):
            held = _charges(blocked.values())
            charges = {x.charge for x in waiting}
            shut_out = {charge for charge in charges if self._shuts_out(held, charge)}
            stuck = {x.uid: x for x in waiting if x.charge in shut_out}
            others = (x for uid, x in self.holders.items() if uid not in blocked)
            idle = {*blocked, *stuck}
            if not any(self._may_await(each, now) for each in others):
                idle.update(kept_back)
            if not (moving := [uid for uid in blocked if not self._children[uid] <= idle]):
                return [x for uid, x in stuck.items() if self.parent_of(uid) in blocked]
            for uid in moving:
                del blocked[uid]
        return []

    def _shuts_out(self, held: Counter[Charge], charge: Charge) -> bool:
        """Whether these pods, and nothing else, keep such a pod out."""
        usage, need = self._usage, self._usage.need(charge)
        taken = usage.total(held)
        beside = {slot: amount + taken.get(slot, 0) for slot, amount in need.items()}
        return usage.could_hold(need) and not usage.could_hold(beside)

    def _may_await(self, holder: Member, now: float) -> bool:
        if holder.uid in self._children:
            return True
        is_known = holder.kind in self._learned
        patience = PARENTS_PATIENCE if is_known else UNKNOWN_PATIENCE
        if holder.alone_since is not None and now >= holder.alone_since + patience:
            self.note_success(holder)
            return False
        return not is_known or self._learned[holder.kind] is not None

    def _beneath(self, member: Member) -> Counter[Charge]:
        """A child of this task, with a child of that one and so on, as far as they are known."""
        if member.kind not in self._learned:
            return Counter([member.charge])
        charges, kind, seen = Counter[Charge](), member.kind, set[str]()
        while kind not in seen and len(seen) < _DEEPEST and (child := self._learned.get(kind)):
            seen.add(kind)
            kind = child[0]
            charges[child[1]] += 1
        return charges

    def _learn(self, kind: str, child: tuple[str, Charge] | None) -> None:
        self._learned[kind] = child
        self._learned.move_to_end(kind)
        if len(self._learned) > _MOST_LEARNED:
            self._learned.popitem(last=False)


def _charges(members: Iterable[Member]) -> Counter[Charge]:
    return Counter(each.charge for each in members)
