"""Each rule of the survival table can fail a row."""

from dataclasses import replace

import pytest

from benchmarks.survival.bodies import Body, Fate
from benchmarks.survival.engines import Ending, Phase
from benchmarks.survival.faults import Bug, Evicted, MissingImage
from benchmarks.survival.judge import Result
from benchmarks.survival.record import Launch, Record
from benchmarks.survival.row import ARGO, Row
from benchmarks.survival.shapes import EXIT, SINGLE
from bide.verdicts.objects import timestamp

T0 = 1_800_000_000
OK, BUG, EVICTED = Fate.SUCCEEDED, Fate.BUG, Fate.EVICTED
HEALTHY = Row(ARGO, SINGLE)
EVICTION = Row(ARGO, SINGLE, (Evicted(),))


def record(*fates, phase=Phase.SUCCEEDED, message="", ends=100, **fields):
    bodies = [Body("a", "work-0", "pod", T0 + 10 * (n + 1), fate) for n, fate in enumerate(fates)]
    launches = [Launch(T0, True, {"a": T0 + ends})]
    return Record(Ending(phase, message), launches, bodies, **fields)


def failed(*fates, **fields):
    return record(*fates, phase=Phase.FAILED, **fields)


def breaches(row, with_bide, without=None):
    return "\n".join(Result(row, without or with_bide, with_bide).breaches)


def test_a_run_that_outlasts_its_fault_passes_and_needs_bide():
    result = Result(EVICTION, failed(EVICTED), record(EVICTED, OK))

    assert (result.breaches, result.needs_bide) == ([], True)
    assert not Result(HEALTHY, record(OK), record(OK)).needs_bide


def test_a_bide_that_does_nothing_fails():
    assert "should have succeeded" in breaches(EVICTION, failed(EVICTED))


def test_a_run_that_succeeds_only_without_bide_fails_even_if_it_was_meant_to_fail():
    row = Row(ARGO, SINGLE, (MissingImage(),))

    assert breaches(row, failed(message="image-missing"), record(OK)) == (
        "it succeeds only without bide"
    )


def test_an_open_row_is_excused_its_outcome_and_nothing_else():
    row = replace(EVICTION, open_until=14)

    assert breaches(row, failed(EVICTED), record(OK)) == ""
    assert "left waiting" in breaches(row, failed(EVICTED, left_behind=["pod"]))


@pytest.mark.parametrize(
    ("row", "seen", "said"),
    [
        (HEALTHY, record(OK, OK), "ran 2 times, where 1"),
        (EVICTION, record(EVICTED, OK, OK), "ran 3 times, where 2"),
        (HEALTHY, record(Fate.UNREPORTED, OK, OK), "ran 3 times, where 2"),
        (Row(ARGO, SINGLE, (Bug(),), retries=1), failed(BUG, BUG, BUG), "ran 3 times, where 2"),
        (Row(ARGO, SINGLE, (Bug(),), retries=1), failed(BUG), "tried 1 times"),
        (HEALTHY, record(OK, ends=2), "started 8 s after its run had ended"),
        (HEALTHY, record(), "succeeded without work-0"),
        (Row(ARGO, EXIT), record(OK), "exit handler did not run"),
        (HEALTHY, record(OK, most_pods=5, ceiling=4), "5 pods ran at once"),
        (Row(ARGO, replace(SINGLE, cap=2)), record(OK, ceiling=5), "cap of 2 pods became 5"),
        (EVICTION, record(OK, fired={"evicted": False}), "evicted did not strike"),
        (Row(ARGO, SINGLE, (MissingImage(),)), failed(), "does not show 'image-missing'"),
        (replace(HEALTHY, within=60), record(OK), "took 100 s"),
        (replace(HEALTHY, keeps_logs=True), record(OK), "log is gone"),
        (HEALTHY, record(OK, crash="Traceback"), "bide crashed"),
    ],
)
def test_each_breach_is_named(row, seen, said):
    assert said in breaches(row, seen)


@pytest.mark.parametrize(("from_scratch", "allowed"), [(True, True), (False, False)])
def test_only_a_relaunch_may_repeat_what_succeeded(from_scratch, allowed):
    launches = [Launch(T0, True, {"a": T0 + 12}), Launch(T0 + 15, from_scratch, {"a": T0 + 30})]

    assert (breaches(HEALTHY, replace(record(OK, OK), launches=launches)) == "") is allowed


@pytest.mark.parametrize(
    ("command", "repeated", "allowed"),
    [("recover", "work-1", True), ("recover", "other-0", False), ("retry", "work-1", False)],
)
def test_flytes_recover_may_repeat_the_items_of_a_failed_map(command, repeated, allowed):
    fates = [("work-0", BUG), (repeated, OK), ("work-0", OK), (repeated, OK)]
    bodies = [Body("a", key, "pod", T0 + n, fate) for n, (key, fate) in enumerate(fates)]
    launches = [Launch(T0, True, {"a": T0 + 1}), Launch(T0 + 2, False, {"a": T0 + 9})]
    seen = Record(Ending(Phase.SUCCEEDED, ""), launches, bodies)

    assert (breaches(replace(HEALTHY, then=command), seen) == "") is allowed


def reports(*sights):
    def report(state, cause, due, enforced=True):
        deadline = timestamp(T0 + due) if due else None
        task = {"state": state, "cause": cause, "deadline": deadline, "enforced": enforced}
        return {"runs": [{"name": "run", "tasks": [task | {"name": "work", "tries": 1}]}]}

    return [(T0 + at, report(*rest)) for at, *rest in sights]


WAITS = (10, "waiting", "pull-throttled", 300)
NEW_POD = (90, "waiting", "starting", 3600)


@pytest.mark.parametrize(
    ("sights", "down", "said"),
    [
        ([WAITS, (310, "failed", "pull-throttled", None)], [], ""),
        ([WAITS, (100, "running", "running", None), (110, "failed", "exited", None)], [], ""),
        ([WAITS, (180, "failed", "pull-throttled", None)], [], "failed 120 s sooner"),
        ([WAITS, NEW_POD, (180, "failed", "pull-throttled", None)], [], "failed 120 s sooner"),
        ([WAITS, (400, "failed", "pull-throttled", None)], [], "waited 100 s longer"),
        ([WAITS], [], "waited 200 s longer"),
        ([WAITS, (400, "failed", "pull-throttled", None)], [(T0 + 290, T0 + 380)], ""),
        ([(*WAITS, False)], [], ""),
    ],
)
def test_an_enforced_deadline_must_hold(sights, down, said):
    found = breaches(HEALTHY, record(OK, ends=500, reports=reports(*sights), down=down))

    assert said in found
    assert bool(found) == bool(said)
