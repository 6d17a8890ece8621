"""The fair queue, with pods that wait for other pods: gangs, and parents with their children."""

from dataclasses import dataclass

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bide.capacity.claimant import Claimant
from bide.capacity.gangs import LONGEST_YIELD, SHORT_YIELD
from bide.capacity.queue import FIRST_HOLD, LONGEST_HOLD
from tests.capacity.test_queue import FOREVER, World, charge

STEP = 2


@dataclass(eq=False)
class Task:
    key: str
    claimant: str
    cpu: int
    seconds: float
    at: float
    run: str
    # It ends only once these have started, and those have ended.
    peers: tuple = ()
    children: tuple = ()
    start: float = FOREVER
    end: float = FOREVER


class Engine:
    """Asks the queue for each of its pods again and again, as Argo and Flyte ask the Gate."""

    def __init__(self, cpu):
        self.queue, self.now, self.tasks = World(cpu).queue, 0, []
        self.limit = cpu

    def add(self, claimant, count=1, cpu=1, seconds=10, at=0, run=""):
        first = len(self.tasks)
        keys = (f"{claimant}-{first + n}" for n in range(count))
        self.tasks += [Task(key, claimant, cpu, seconds, at, run) for key in keys]
        return self.tasks[first:]

    def gang(self, claimant, count, **options):
        gang = self.add(Claimant(claimant, fans_out=True), count, **options)
        for task in gang:
            task.peers = gang
        return gang

    def play(self, seconds):
        """Returns whether every task has ended."""
        queue, until = self.queue, self.now + seconds
        while (left := [t for t in self.tasks if t.end == FOREVER]) and self.now < until:
            now = self.now = self.now + STEP
            for task in left:
                began = max(each.start for each in (task, *task.peers))
                if max([began + task.seconds, *(each.end for each in task.children)]) <= now:
                    task.end = now
                    queue.pod_ended(task.key, now)
            queue.expire(now)
            queue.advance(now)
            for task in left:
                if task.at <= now and task.start == FOREVER:
                    self._ask(task)
            assert sum(t.cpu for t in left if t.start <= now < t.end) <= self.limit
        return not left

    def _ask(self, task):
        queue, now, size = self.queue, self.now, charge(task.cpu)
        gather = 3 * getattr(task.claimant, "fans_out", False)
        queue.ask(task.key, task.claimant, size, now + 25, run=task.run, now=now, gather=gather)
        if queue.might_go(task.key):
            queue.advance(now)
        if queue.take(task.key, now):
            task.start = now
            queue.pod_appeared(task.key, size, now, task.claimant, task.run)


@settings(max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    gangs=st.lists(
        st.tuples(st.integers(2, 6), st.integers(1, 3), st.integers(0, 30)), min_size=2, max_size=4
    ),
    blockers=st.lists(st.integers(1, 300), max_size=6),
    stays=st.integers(0, 6),
    singles=st.lists(st.integers(0, 60), max_size=3),
    order=st.randoms(use_true_random=False),
)
def test_gangs_that_each_fit_all_finish_however_their_pods_are_asked_for(
    gangs, blockers, stays, singles, order
):
    engine = Engine(cpu=6 + stays)
    if stays:
        engine.queue.pod_appeared(
            "never ends", charge(stays, permanent=any(cpu > 1 for _, cpu, _ in gangs)), 0
        )
    for n, seconds in enumerate(blockers):
        engine.add(f"blocker{n}", seconds=seconds)
    engine.play(STEP)
    for n, (count, cpu, at) in enumerate(gangs):
        engine.gang(f"gang{n}", min(count, 6 // cpu), cpu=cpu, at=at)
    for n, at in enumerate(singles):
        engine.add(f"single{n}", at=at)
    order.shuffle(engine.tasks)
    assert engine.play(1500)


def test_two_gangs_finish_though_the_quota_comes_free_over_hours():
    engine = Engine(cpu=4)
    for n in range(4):
        engine.add(f"blocker{n}", seconds=1000 * (n + 1))
    first, second = engine.gang("a", 4, at=10), engine.gang("b", 4, at=10)
    assert engine.play(4100)
    assert max(task.start for task in first) < min(task.start for task in second)


def test_a_master_and_its_workers_are_one_gang_though_they_are_two_steps():
    engine = Engine(cpu=4)
    for n in range(4):
        engine.add(f"blocker{n}", seconds=20 * (n + 1))
    for run in "ab":
        gang = engine.add(f"{run}/master", at=10, run=run)
        gang += engine.add(f"{run}/workers", 3, at=10, run=run)
        for task in gang:
            task.peers = gang
    assert engine.play(200)


def test_the_slot_of_a_gangs_evicted_pod_does_not_go_to_the_next_gang():
    engine = Engine(cpu=4)
    evicted, *_ = engine.gang("a", 4, seconds=100)
    engine.gang("b", 4)
    engine.play(20)
    engine.queue.pod_ended(evicted.key, engine.now, finished=False)
    evicted.start, evicted.at = FOREVER, engine.now + 10
    assert engine.play(200)


def test_a_small_run_is_not_held_up_by_a_fan_out_that_could_be_a_gang():
    engine = Engine(cpu=20)
    for n in range(20):
        engine.add(f"blocker{n}", seconds=20 * (n + 1))
    engine.add("map", 20, seconds=1000, at=4)
    small = engine.add("single", at=30) + engine.gang("pair", 2, at=30)
    engine.play(110)
    assert all(task.start <= 110 for task in small)


@pytest.mark.parametrize(("width", "bound"), [(2, SHORT_YIELD), (5, LONGEST_YIELD)])
def test_a_fan_out_yields_idle_quota_to_a_gang_for_a_bounded_time(width, bound):
    engine = Engine(cpu=6)
    engine.add("job", cpu=3, seconds=FOREVER)
    engine.gang("a", 2, cpu=2)
    first, *_ = engine.add("map", width, at=10)
    engine.play(LONGEST_YIELD + 30)
    assert bound <= first.start - first.at <= bound + 3 * STEP


def family(parent_name, child_run):
    """A parent and its children, behind a pod that needs the whole quota, after a long job."""
    engine = Engine(cpu=10)
    engine.add("job", cpu=4, seconds=1000)
    engine.add("large", cpu=10, at=4)
    engine.add("small", at=20)
    (parent,) = engine.add(parent_name, at=900, run="parent")
    parent.children = engine.add("children", 20, at=1020, run=child_run)
    assert engine.play(1300)
    return sorted(child.start - child.at for child in parent.children)


def test_a_pod_of_the_same_run_as_one_in_the_way_is_not_held_off():
    assert family("daemon", "parent")[0] == 0


def test_no_quota_is_kept_while_a_pod_that_waits_for_others_is_in_the_way():
    assert family(Claimant("resource", awaits_others=True), "child")[0] == 0


def test_children_with_no_visible_link_are_held_off_once_and_briefly():
    waits = family("submitter", "child")
    assert waits[0] <= FIRST_HOLD + STEP and waits[-1] <= FIRST_HOLD + 30


def test_no_hold_outlasts_the_longest():
    world = World(cpu=2)
    for seconds in (50_000, 10, 10):
        world.submit("map", 1, seconds=seconds)
    world.submit("map", 1, seconds=60_000, count=9)
    world.run(10, step=10)
    world.submit("large", 2)
    world.run(60_000, step=20)
    waited = sorted(world.started.values())[-1] - 50_000
    assert FIRST_HOLD < waited <= LONGEST_HOLD + 40


def test_a_turn_is_taken_back_if_the_quota_is_paused_before_it_is_used():
    world = World(cpu=1)
    world.queue.ask("pod", "a", charge(1), expires=30)
    assert world.queue.advance(0) == ["pod"]
    world.hard["cpu"] = 0
    world.report()
    assert not world.queue.take("pod", 1)
    assert "once the limit is raised" in world.queue.standing("pod").diagnosis().hint
    world.hard["cpu"] = 1
    world.report()
    assert world.queue.advance(2) == ["pod"]
