"""The fair queue and the pacer, on a clock of the test's own."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bide.capacity.charge import Charge, ResourceQuota
from bide.capacity.pacing import Pacer, Pulls
from bide.capacity.queue import FIRST_HOLD, LANDING, PATIENCE, FairQueue

FOREVER = float("inf")


def charge(cpu, gpu=0, permanent=False):
    amounts = {"cpu": cpu * 1000, "requests.gpu": gpu * 1000}
    return Charge(tuple(item for item in amounts.items() if item[1]), permanent=permanent)


class World:
    """A namespace with one quota, in which a pod starts as soon as it has its turn."""

    def __init__(self, cpu, gpu=0):
        self.queue, self.now = FairQueue(), 0.0
        self.hard = {"cpu": cpu, "requests.gpu": gpu}
        self.tasks, self.running, self.started = {}, {}, {}
        self.report()

    def report(self, spec=None, **used):
        for name in self.hard:
            total = sum(dict(self.tasks[key][0].amounts).get(name, 0) for key in self.running)
            used.setdefault(name, total // 1000)
        quota = {
            "metadata": {"name": "q"},
            "spec": {"hard": spec or self.hard},
            "status": {"hard": self.hard, "used": used},
        }
        self.queue.usage.set_quota("q", msgspec.convert(quota, ResourceQuota))
        return used

    def submit(self, claimant, cpu, seconds=10, count=1, gpu=0):
        for _ in range(count):
            key = f"{claimant}-{len(self.tasks)}"
            self.tasks[key] = (charge(cpu, gpu), seconds)
            self.queue.ask(key, claimant, charge(cpu, gpu))
        return key

    def foreign(self, cpu, seconds, permanent=False):
        self.tasks["foreign"] = (charge(cpu, permanent=permanent), seconds)
        self.running["foreign"] = self.now + seconds
        self.queue.pod_appeared("foreign", self.tasks["foreign"][0], self.now)

    def run(self, seconds, step=1):
        for _ in range(int(seconds / step)):
            for key in [key for key, end in self.running.items() if end <= self.now]:
                del self.running[key]
                self.queue.pod_ended(key, self.now)
            self.report()
            for key in self.queue.advance(self.now):
                self.started[key], self.running[key] = self.now, self.now + self.tasks[key][1]
                self.queue.pod_appeared(key, self.tasks[key][0], self.now)
            assert all(used <= self.hard[name] for name, used in self.report().items())
            self.now += step

    def order(self):
        return [key.partition("-")[0] for key in self.started]


def test_claimants_take_turns_however_many_pods_each_has():
    world = World(cpu=1)
    for claimant, count in (("a", 6), ("b", 2), ("c", 3)):
        world.submit(claimant, 1, count=count)
    world.run(120)
    assert "".join(world.order()) == "abcabcacaaa"


@pytest.mark.parametrize("sizes", [1, 500], ids=["of one size", "all of different sizes"])
def test_a_task_after_a_map_of_500_gets_one_of_the_next_two_slots(sizes):
    world = World(cpu=20, gpu=10**6)
    for n in range(500):
        world.submit("map", 1, seconds=30 + n % 20, gpu=n % sizes)
    world.run(20)
    world.submit("single", 1)
    world.run(15)
    assert "single" in world.order()[20:22]


def test_small_pods_pass_a_large_one_for_a_while_and_then_quota_is_kept():
    world = World(cpu=4)
    world.foreign(1, seconds=30)
    world.run(1)
    large = world.submit("large", 4)
    world.submit("small", 1, seconds=2, count=50)
    world.run(60)
    passed = [at for at in world.started.values() if at < world.started[large]]
    assert passed and max(passed) < 1 + PATIENCE
    assert world.started[large] == 30


def test_a_large_item_is_not_starved_by_the_rest_of_its_own_map():
    world = World(cpu=4)
    world.submit("map", 1, seconds=7, count=2)
    large = world.submit("map", 4)
    world.submit("map", 1, seconds=3, count=200)
    world.run(30)
    assert world.started[large] <= PATIENCE + 7


def test_waiting_for_gpus_keeps_no_more_cpu_than_the_first_in_line_needs():
    world = World(cpu=10, gpu=1)
    for n in range(30):
        world.submit(f"gpu{n}", 1, seconds=1000, gpu=1)
    world.run(20)
    world.submit("plain", 1, count=8)
    world.run(1)
    assert world.order().count("plain") == 8


def test_nothing_is_kept_for_a_pod_that_a_service_is_in_the_way_of():
    world = World(cpu=4)
    world.foreign(1, FOREVER, permanent=True)
    world.submit("large", 4)
    world.submit("small", 1, count=30)
    world.run(91)
    assert world.order() == ["small"] * 30


def test_a_pod_that_never_ends_stops_the_small_ones_only_once():
    world = World(cpu=4)
    world.foreign(1, seconds=5000)
    large = world.submit("large", 4)
    world.submit("small", 1, count=3000)
    world.run(1000)
    assert len(world.started) >= 3 * (1000 - FIRST_HOLD - 20) / 10
    world.run(4020)
    assert 5000 <= world.started[large] <= 5010


def test_use_that_no_pod_explains_does_not_stop_the_small_ones_for_good():
    world = World(cpu=4)
    world.report(cpu=1)
    world.submit("large", 4)
    assert world.queue.advance(0) == []
    small = world.submit("small", 1)
    assert world.queue.advance(PATIENCE) == []
    assert world.queue.advance(PATIENCE + FIRST_HOLD) == [small]


def test_a_large_pod_runs_though_tasks_take_far_longer_than_the_first_hold():
    world = World(cpu=4)
    for n in range(200):
        world.submit("small", 1, seconds=3600 + 600 * (n % 4))
    world.run(10, step=10)
    large = world.submit("large", 4)
    world.run(4 * 3600, step=10)
    assert world.started[large] <= 2 * 5400 + 20


def test_an_ended_pod_frees_nothing_until_the_server_has_recounted():
    world = World(cpu=1)
    first, second = world.submit("a", 1), world.submit("a", 1)
    world.run(1)
    world.queue.pod_ended(first, 1)
    assert world.queue.advance(1) == []
    world.report(cpu=0)
    assert world.queue.advance(1) == [second]


def test_a_recount_that_misses_a_new_pod_frees_nothing():
    world = World(cpu=1)
    world.submit("a", 1, count=2)
    world.run(1)
    world.report(cpu=0)
    assert world.queue.advance(1) == []


def test_a_quota_can_be_raised_lowered_and_removed():
    world = World(cpu=1)
    world.submit("a", 1, count=9, seconds=FOREVER)
    world.run(1)
    world.hard["cpu"] = 3
    world.run(1)
    assert len(world.started) == 3
    world.hard["cpu"] = 2
    world.report()
    assert world.queue.advance(3) == []
    world.queue.usage.set_quota("q", None)
    assert len(world.queue.advance(3)) == 6


def test_only_a_request_above_the_limit_never_fits_and_not_while_it_is_being_raised():
    world = World(cpu=4)
    assert not world.queue.usage.never_fits(charge(4))
    ((quota, short),) = world.queue.usage.never_fits(charge(1, gpu=1))
    assert (quota, str(short)) == ("q", "requests.gpu=1 is above the limit of 0")
    world.report(spec={"cpu": 4, "requests.gpu": 1})
    assert not world.queue.usage.never_fits(charge(1, gpu=1))


def test_a_claimant_that_stops_asking_loses_its_turn_and_its_place():
    queue = World(cpu=1).queue
    for key in ("gone-1", "gone-2"):
        queue.ask(key, "gone", charge(1), expires=30)
    queue.ask("here", "here", charge(1))
    assert queue.advance(0) == ["gone-1"]
    queue.expire(29)
    assert queue.advance(29) == []
    queue.expire(30)
    assert (queue.advance(30), len(queue)) == (["here"], 1)


def test_any_item_of_a_map_may_use_its_turn_but_no_other_claimant_may():
    queue = World(cpu=1).queue
    for key in ("a-1", "a-2", "b-1"):
        queue.ask(key, key[0], charge(1), expires=30)
    assert queue.advance(0) == ["a-1"]
    assert [queue.take(key, 0) for key in ("b-1", "a-2", "a-1")] == [False, True, False]
    queue.expire(LANDING)  # its create failed after all
    assert queue.advance(LANDING) == ["b-1"]


def test_a_turn_that_the_server_refuses_keeps_its_place():
    world = World(cpu=1)
    first = world.submit("a", 1)
    world.submit("b", 1)
    assert world.queue.advance(0) == [first]
    world.queue.put_back(first)
    assert world.queue.advance(0) == [first]


def test_a_waiting_pod_is_told_its_place_and_what_it_is_short_of():
    world = World(cpu=2)
    world.foreign(2, seconds=10)
    keys = [world.submit(claimant, 2) for claimant in "aaabcc"]
    world.run(1)
    told = sorted(keys, key=lambda key: world.queue.standing(key).place)
    assert world.queue.standing(keys[3]).diagnosis().evidence == (
        "place 2 of 6 in line; in quota q, cpu=2 is 2 short, with 2 of 2 in use"
    )
    world.run(100)
    assert told == list(world.started)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("abcd"), st.integers(1, 8), st.integers(1, 200), st.integers(0, 2)
        ),
        max_size=12,
    )
)
def test_under_an_endless_stream_of_small_pods_all_run_and_the_quota_holds(tasks):
    world = World(cpu=8, gpu=2)
    for n in range(8):
        world.submit("stream", 1, seconds=20 + n * 3)
    world.run(5, step=5)
    keys = [world.submit(who, cpu, seconds, gpu=gpu) for who, cpu, seconds, gpu in tasks]
    while not world.started.keys() >= set(keys):
        assert world.now < 600 * len(tasks)
        if len(world.queue) < 30:
            world.submit("stream", 1, seconds=20 + len(world.tasks) % 17, count=8)
        world.run(5, step=5)


ALWAYS = Pulls.of([("example.com/a:1", "Always")])
CACHED = Pulls.of([("example.com/a:1", "")])


def admitted(pacer, pulls, seconds, then=lambda key, now: None):
    count = 0
    for now in (tick / 100 for tick in range(seconds * 100)):
        while count < 1000 and pacer.admit(str(count), pulls, now):
            then(str(count), now)
            count += 1
    return count


@pytest.mark.parametrize(
    ("image", "always"),
    [("a", True), ("h:5000/a", True), ("a:latest", True), ("a:1", False), ("a@sha256:0", False)],
)
def test_an_image_with_no_tag_or_the_latest_is_always_pulled(image, always):
    assert bool(Pulls.of([(image, "")]).always) == always


def test_pods_are_not_paced_if_they_need_not_pull_or_pull_at_once_or_spread_out():
    assert not Pacer().applies(CACHED, 0)
    quick, wide = Pacer(), Pacer()
    assert admitted(quick, ALWAYS, 1, lambda key, now: quick.arrived(key)) == 1000
    assert admitted(wide, ALWAYS, 1, lambda key, now: wide.bound(f"n{int(key) % 99}", now)) == 1000


def test_one_slow_node_is_sent_about_what_its_kubelet_allows():
    assert 90 <= admitted(Pacer(), ALWAYS, 20) <= 10 + 5 * 20


def test_a_throttling_registry_slows_its_own_images_until_it_has_stopped():
    pacer = Pacer()
    pacer.throttled("example.com/a:1", 0, by_kubelet=False)
    assert not pacer.applies(Pulls.of([("example.com/b:1", "")]), 0)
    assert admitted(pacer, CACHED, 10) in (20, 21)
    assert not pacer.applies(CACHED, 31)
