"""The queue's indexes and short cuts: they change no answer, and keep a long line cheap."""

import math
import random
import sys
from collections import Counter

import pytest

from bide.capacity import gangs, queue
from bide.capacity.charge import Charge
from bide.capacity.line import FRONT, Line, Waiter
from bide.capacity.queue import FIRST_HOLD, PATIENCE
from tests.capacity.test_queue import World, charge


def story(seed, fair=None, *, every_round=False):
    """All that a queue answers while pods ask, start, end and give up at random."""
    rng, world, now = random.Random(seed), World(cpu=8, gpu=2), 0.0
    fair = world.queue = fair or world.queue
    world.report()
    sizes = [charge(1), charge(1), charge(2), charge(1, gpu=1), charge(6), charge(9)]
    asked, running, told = {}, [], []
    for step in range(150):
        now += rng.choice([0, 0, 0.5, 2, 6, 25])
        what, key = rng.random(), rng.choice([*asked, "nobody"])
        if what < 0.2:
            claimant, size = f"c{rng.randrange(12)}", rng.choice(sizes)
            for n in range(rng.choice([1, 1, 3])):
                asked[key := f"p{step}-{n}"] = claimant, size
                run, gather = rng.choice(["", "", "r"]), rng.choice([0, 3])
                lapse = rng.choice([120, math.inf])
                fair.ask(key, claimant, size, now + lapse, run=run, now=now, gather=gather)
        elif what < 0.25:
            fair.put_back(key, rng.choice([None, *sizes]))
        elif what < 0.28:
            fair.leave(key)
        elif what < 0.3:
            world.hard["cpu"] = rng.choice([0, 8, 8, 8, 12, 12])
            world.report()
        elif what < 0.55 and running:
            fair.pod_ended(running.pop(rng.randrange(len(running))), now, finished=what < 0.5)
        fair.expire(now)
        if every_round:
            world.report()
        told.append(fair.advance(now))
        for key in [key for key in asked if rng.random() < 0.5 and fair.take(key, now)]:
            claimant, size = asked.pop(key)
            fair.pod_appeared(key, size, now, claimant)
            running.append(key)
        told.append([each.place for key in asked if (each := fair.standing(key))])
    return told


@pytest.mark.parametrize("seed", range(8))
def test_a_round_that_is_skipped_would_have_changed_nothing(seed):
    assert story(seed) == story(seed, every_round=True)


@pytest.mark.parametrize("seed", range(8))
def test_a_head_that_is_not_visited_would_have_changed_nothing(seed, monkeypatch):
    class AllUnderWay(gangs.PodGroups):
        def move(self, key, charge, *, admitted):
            super().move(key, charge, admitted=admitted)
            runs.add(self.of(key)[0])

        under_way = property(lambda self: set(runs), lambda self, value: None)

    runs = set()
    monkeypatch.setattr(gangs, "SHORT_YIELD", math.inf)  # that clock starts at a visit
    with_short_cuts = story(seed)
    monkeypatch.setattr(queue, "PodGroups", AllUnderWay)
    assert story(seed) == with_short_cuts


@pytest.mark.parametrize("seed", range(6))
def test_places_and_heads_are_those_of_a_plain_round_robin(seed):
    rng, line, run = random.Random(seed), Line(), gangs.PodGroup(("run", "r"))
    turns = {}  # each claimant's pods, with the claimant that goes next first
    for step in range(300):
        claimant = rng.choice("abcdefg")
        if rng.random() < 0.6 or claimant not in turns:
            waiter = Waiter(str(step), claimant, run, charge(rng.randint(1, 3)), next(line.numbers))
            line.add(waiter)
            turns.setdefault(claimant, []).append(waiter)
        elif rng.random() < 0.5:
            line.remove(turns[claimant].pop(0), served=True)
            turns[claimant] = turns.pop(claimant)
        else:
            line.remove(turns[claimant].pop(rng.randrange(len(turns[claimant]))))
        turns = {claimant: pods for claimant, pods in turns.items() if pods}
        rounds = [(n, pod) for pods in turns.values() for n, pod in enumerate(pods)]
        order = [pod for _, pod in sorted(rounds, key=lambda each: each[0])]
        assert [line.place_of(pod) for pod in order] == list(range(1, len(order) + 1))
        heads = {(pod.claimant, pod.charge): pod for pod in reversed(order)}
        assert {pod for pod in order if pod.rank != FRONT} == set(heads.values())


def lines_run(action):
    """How many lines of Python an action runs, which no load on the machine changes."""
    events, previous = Counter(), sys.gettrace()

    def trace(frame, event, argument):
        events[event] += 1
        return trace

    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(previous)
    return events["line"]


def costs(length, per_claimant, state):
    """What each thing that happens to a line of this length costs."""
    fair = World(cpu=20, gpu=1).queue
    size = charge(1, gpu=1) if state == "no GPU" else charge(1)
    for n in range(20):
        fair.pod_appeared(f"running-{n}", size if n == 19 else charge(1), 0, "running")
    if state == "kept":
        fair.ask("large", "large", charge(10))
    for n in range(length):
        fair.ask(f"p{n}", f"c{n // per_claimant}", size, 1000)
    fair.advance(0)
    now = PATIENCE + 1

    def tick(at=now):
        fair.expire(at)
        fair.advance(at)

    def ask(key, claimant, size=size):
        fair.ask(key, claimant, size, 2000)
        if fair.might_go(key):
            fair.advance(now)
        assert fair.take(key, now) or fair.standing(key)

    last = length - 1
    actions = {
        "a pod ends": lambda: (fair.pod_ended("running-0", now), tick()),
        "a pod asks again": lambda: ask(f"p{last}", f"c{last // per_claimant}"),
        "a new pod asks": lambda: ask("new", "new", charge(1)),
        "a pod is deleted": lambda: (fair.pod_ended("running-1", now, finished=False), tick()),
        "a pod leaves": lambda: (fair.leave(f"p{length // 5}"), tick(), tick()),
        "a tick": tick,
        "the hold ends": lambda: tick(now + FIRST_HOLD),
    }
    return {name: lines_run(action) for name, action in actions.items()}


@pytest.mark.parametrize("state", ["full", "kept", "no GPU"])
@pytest.mark.parametrize("per_claimant", [1, 10, 10**6])
def test_ten_times_the_line_makes_nothing_dearer(per_claimant, state):
    short, long = (costs(length, per_claimant, state) for length in (50, 500))
    if per_claimant == 10:  # these begin a gang, and then each other gang is asked to yield to it
        del long["a pod is deleted"], long["the hold ends"]
    assert {name: cost for name, cost in long.items() if cost > 1.2 * short[name]} == {}


def test_a_line_of_pods_that_all_differ_is_not_walked_while_nothing_happens():
    fair = World(cpu=1).queue
    for n in range(500):
        fair.ask(f"p{n}", f"c{n}", Charge((("cpu", 2000 + n),)), 1000)
    for now in range(3):
        fair.advance(now)
    assert lines_run(lambda: (fair.expire(500), fair.advance(500))) < 20


@pytest.mark.parametrize("limit", ["1e1002", "1e2000000000", "9" * 5000])
def test_a_vast_quota_is_a_quota_like_any_other(limit):
    world = World(cpu=1)
    world.hard["cpu"] = limit
    world.report()
    keys = [world.submit(claimant, 10**1001) for claimant in "ab"]
    assert world.queue.advance(0) == keys
    world.hard["cpu"] = 4
    world.report()
    evidence = world.queue.standing(world.submit("c", 10**1002)).diagnosis().evidence
    assert evidence.endswith("cpu=1e1002 is above the limit of 4")
