"""Room is kept for children, and a deadlock is found only where there is one."""

import random
from collections import Counter

import msgspec
import pytest

from bide.capacity.charge import Charge, ResourceQuota
from bide.capacity.families import PARENTS_PATIENCE, UNKNOWN_PATIENCE, Families, Member
from bide.capacity.usage import Usage, fits


class Namespace:
    """A quota of so many CPUs. A task's name is its path, as in `a.1.2`, and its kind its depth."""

    def __init__(self, cpus):
        self.usage = Usage()
        self.families = Families(self.usage)
        self.set_quota(cpus)

    def set_quota(self, cpus):
        hard = {"hard": {"cpu": str(cpus)}}
        stored = {"spec": hard, "status": hard | {"used": {"cpu": "0"}}}
        self.usage.set_quota("q", msgspec.convert(stored, ResourceQuota))

    def ask(self, name, cpus=1, kind=None):
        self.families.add(name, name.rpartition(".")[0])
        member = Member(name, kind or f"depth{name.count('.')}", Charge((("cpu", 1000 * cpus),)))
        self.families.note_child(member)
        return member

    def can_start(self, member, now=0.0):
        """As the Holder asks: with the member's turn promised."""
        if not fits(self.usage.need(member.charge), self.usage.free()):
            return False
        self.usage.promise(member.uid, member.charge)
        may = self.families.may_start(member, now)
        self.usage.withdraw(member.uid)
        return may

    def start(self, member, now=0.0):
        self.usage.hold(member.uid, member.charge, now)
        self.families.holders[member.uid], member.alone_since = member, now
        return member

    def run(self, *names, cpus=1):
        return [self.start(self.ask(name, cpus)) for name in names]

    def end(self, member, now=0.0):
        self.usage.release(member.uid, now)
        self.families.note_success(self.families.holders.pop(member.uid))
        self.families.remove(member.uid, now)

    def deadlocked(self, *waiting, kept_back=()):
        return [each.uid for each in self.families.deadlocked(waiting, kept_back, 0.0)]


def test_the_last_room_is_kept_from_a_possible_parent_and_given_to_a_child():
    space = Namespace(4)
    space.run("a", "b", "c")

    assert not space.can_start(space.ask("d"))
    assert space.can_start(space.ask("a.1"))


def test_a_lone_task_may_fill_the_quota():
    space = Namespace(1)

    assert space.can_start(space.ask("a"))


def test_no_room_is_kept_once_a_task_of_the_kind_has_ended_with_no_child():
    space = Namespace(3)
    _, first = space.run("a", "a.1")
    assert not space.can_start(space.ask("a.2"))

    space.end(first)
    space.run("a.2")

    assert space.can_start(space.ask("a.3"))


@pytest.mark.parametrize(
    ("had_a_child", "patience"), [(0, UNKNOWN_PATIENCE), (1, PARENTS_PATIENCE)]
)
def test_tasks_that_need_each_other_are_kept_apart_for_a_bounded_time(had_a_child, patience):
    space = Namespace(2)
    space.run("a")
    for child in space.run(*["a.1"] * had_a_child):
        space.end(child)
    other = space.ask("b")

    assert not space.can_start(other, patience - 1)
    assert space.can_start(other, patience)


def test_room_is_kept_for_a_child_of_the_size_that_has_been_seen():
    space = Namespace(6)
    space.run("a")
    space.end(*space.run("a.1", cpus=4))
    space.run("b")

    assert not space.can_start(space.ask("c"))


def test_a_deadlock_needs_every_holder_in_the_way_to_wait():
    space = Namespace(3)
    space.run("a", "b", "c")
    children = [space.ask("a.1"), space.ask("b.1")]
    assert space.deadlocked(*children) == []

    assert space.deadlocked(*children, space.ask("c.1"), space.ask("d")) == ["a.1", "b.1", "c.1"]


def test_a_parent_with_a_child_that_needs_no_quota_is_not_blocked():
    space = Namespace(1)
    space.run("a")
    space.families.add("a.signal", "a")

    assert space.deadlocked(space.ask("a.1")) == []


def test_a_paused_quota_is_no_deadlock():
    space = Namespace(2)
    space.run("a")
    space.set_quota(0)

    assert space.deadlocked(space.ask("a.1")) == []


def test_a_task_that_is_kept_back_does_not_hide_a_deadlock():
    space = Namespace(4)
    space.run("a", "a.1")
    large, sibling = space.ask("a.1.1", cpus=3), space.ask("a.2")

    assert not space.can_start(sibling)
    assert space.deadlocked(large, sibling, kept_back=["a.2"]) == ["a.1.1"]


def test_owners_that_form_a_circle_do_no_harm():
    space = Namespace(2)
    one, other = space.run("a", "b")
    space.families.add("a", "b")
    space.families.add("b", "a")

    assert space.deadlocked() == []
    assert space.families.may_start(one, 0.0) is False
    assert space.families.depth(other.uid) == 32


def play(seed, depth, sizes):
    """Random trees, in a random order. Returns how many tasks were failed, and raises on a hang."""
    draw, outcomes = random.Random(seed), Counter()
    space = Namespace(draw.randint(depth + 1, 7))
    waiting = [space.ask(name) for name in "abcde"[: draw.randint(1, 5)]]
    children, holders = {}, space.families.holders
    while waiting or holders:
        startable = [each for each in waiting if space.can_start(each)]
        ready = [x for x in holders.values() if not children.get(x.uid)]
        if not (startable or ready):
            fitting = [
                x.uid for x in waiting if fits(space.usage.need(x.charge), space.usage.free())
            ]
            [victim, *_] = space.families.deadlocked(waiting, fitting, 0.0)
            waiting.remove(member := victim)
            space.families.remove(member.uid, 0.0)
            outcomes["failed"] += 1
        elif (member := draw.choice(startable + ready)) in waiting:
            waiting.remove(space.start(member))
            continue
        elif member.uid not in children and member.uid.count(".") < depth:
            made = [
                space.ask(f"{member.uid}.{n}", draw.choice(sizes))
                for n in range(draw.randint(1, 3))
            ]
            children[member.uid] = set(made)
            waiting += made
            continue
        else:
            space.end(member)
        children.get(member.uid.rpartition(".")[0], set()).discard(member)
    return outcomes["failed"]


def test_parents_and_children_of_one_size_never_deadlock():
    assert [play(seed, 1, [1]) for seed in range(200)] == [0] * 200


def test_deeper_and_larger_families_never_hang():
    failed = [play(seed, 2, [1, 1, 2]) for seed in range(200)]

    assert 0 in failed and any(failed)
