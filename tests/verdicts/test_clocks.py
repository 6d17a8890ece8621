"""A grace clock runs while its trouble lasts, and at no other time."""

from datetime import UTC, datetime, timedelta, timezone

import msgspec
import pytest

import bide
from bide import History, Policy, decide
from bide.verdicts.clocks import Clocks
from bide.verdicts.objects import latest
from tests.builders import IMAGE, T0, event, exited, pod, running, stamp, waiting

PULL_GRACE = 1800
LATER = waiting("PodInitializing")


def throttled(name="main"):
    return waiting("ErrImagePull", "pull QPS exceeded", name)


def worked(start, end):
    status = exited(0, "Completed", name="prep", at=end)
    status["state"]["terminated"]["startedAt"] = stamp(T0 + start)
    return status


def verdicts(steps):
    """Each step is a time, a pod and its Events. The clocks are stored between the steps."""
    clocks = Clocks()
    for moment, *objects in steps:
        [seen], now = bide.observe(*objects), T0 + moment
        found = bide.diagnose(seen)
        reading = clocks.start_of(found, seen.pod, now)  # as `explain` reads a stored mark
        stored = msgspec.json.encode(clocks.after(found, seen.pod, now))
        clocks = msgspec.json.decode(stored, type=Clocks)
        assert clocks.start_of(found, seen.pod, now) == reading
        assert clocks.after(found, seen.pod, now) == clocks, "or each look would cost a write"
        yield decide(found, Policy(), History(reading), now)


@pytest.mark.parametrize("watched", [True, False])
def test_time_at_work_does_not_count_whether_or_not_anybody_looks(watched):
    *_, last = verdicts(
        [
            (0, pod(LATER, init=[throttled("prep")])),
            *[(10, pod(LATER, init=[running("prep", 10)]))] * watched,
            (2400, pod(throttled(), init=[worked(10, 2400)])),
        ]
    )

    assert (last.action, last.deadline) == ("wait", T0 + 2400 + PULL_GRACE - 10)


@pytest.mark.parametrize("watched", [True, False])
def test_a_slow_pull_after_a_short_init_container_does_not_count(watched):
    *_, last = verdicts(
        [
            (0, pod(LATER, init=[throttled("prep")])),
            *[(11, pod(LATER, init=[worked(10, 11)]))] * watched,
            (2400, pod(throttled(), init=[worked(10, 11)])),
        ]
    )

    assert last.deadline == T0 + 2400 + PULL_GRACE - 10


def test_a_repeated_event_does_not_reach_back_over_a_run():
    restarting = throttled() | {"lastState": exited(1, at=2400)["state"]}
    again = event("Failed", f'Failed to pull image "{IMAGE}": pull QPS exceeded', 2410, first=0)

    [only] = verdicts([(2410, pod(restarting, spec={"restartPolicy": "OnFailure"}), again)])

    assert only.deadline == T0 + 2400 + PULL_GRACE


@pytest.mark.parametrize(
    "between",
    [
        [pod(waiting("ContainerCreating"))],
        [pod(waiting("ImagePullBackOff", "pull QPS exceeded"))],
        [
            pod(throttled()),
            event("Failed", f'Failed to pull image "{IMAGE}": pull QPS exceeded'),
            event("Pulling", f'Pulling image "{IMAGE}"', 5),
        ],
    ],
)
def test_the_flip_between_tries_does_not_stop_the_clock(between):
    *_, last = verdicts([(0, pod(throttled())), (5, *between), (PULL_GRACE, pod(throttled()))])

    assert last.action == "fail"


def test_a_pod_that_keeps_crashing_between_short_runs_does_not_wait_for_ever():
    spec = {"restartPolicy": "OnFailure"}
    steps = []
    for start in range(0, 200, 20):
        ended = exited(1, at=start + 10)["state"]
        ended["terminated"]["startedAt"] = stamp(T0 + start)
        crashed = waiting("CrashLoopBackOff") | {"lastState": ended}
        steps.append((start, pod(running(at=start), phase="Running", spec=spec)))
        steps.append((start + 10, pod(crashed, phase="Running", spec=spec)))

    actions = [verdict.action for verdict in verdicts(steps)][1::2]

    assert actions[:5] == ["wait"] * 4 + ["fail"]


def test_a_pod_whose_trouble_keeps_changing_does_not_wait_for_ever():
    states = [throttled(), waiting("ErrImagePull", "dial tcp: i/o timeout"), waiting("Odd")]
    steps = [(60 * n, pod(states[n % 3])) for n in range(100)]

    assert "fail" in {verdict.action for verdict in verdicts(steps)}


def test_the_latest_time_takes_one_without_a_zone_for_utc():
    noon, east = datetime(2026, 1, 1, 12), timezone(timedelta(hours=2))
    times = [noon.replace(hour=13, tzinfo=east), None, noon]
    assert latest(times) == noon.replace(tzinfo=UTC).timestamp()
    assert latest([noon]) == noon.replace(tzinfo=UTC).timestamp()
    assert latest([None]) is None
