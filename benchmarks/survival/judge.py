"""The rules that a row must keep. Each gives a sentence for every breach that it finds."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.survival import deadlines
from benchmarks.survival.bodies import Body, Fate
from benchmarks.survival.engines import Phase
from benchmarks.survival.record import Record
from benchmarks.survival.row import ARGO, Row
from benchmarks.survival.shapes import NOTIFY, WORK

# A container that the kubelet was starting as the run ended still gets this far.
_IN_FLIGHT = 3.0


@dataclass(frozen=True)
class Result:
    """A row with both of its sides."""

    row: Row
    without: Record
    with_bide: Record

    @property
    def shortfalls(self) -> list[str]:
        """Where the run did not go as bide should make it. An open row is excused these."""
        found = [*wrong_outcome(self.row, self.with_bide), *too_many_runs(self.row, self.with_bide)]
        alone, protected = self.without.ending.phase, self.with_bide.ending.phase
        if alone is Phase.SUCCEEDED and protected is not Phase.SUCCEEDED:
            found.append("it succeeds only without bide")
        return found

    @property
    def breaches(self) -> list[str]:
        """Every reason for which the row fails the table."""
        row, record = self.row, self.with_bide
        return [
            *([] if row.open_until else self.shortfalls),
            *_unfired(self.without, record),
            *too_late(record),
            *_too_many_pods(row, record),
            *deadlines.broken(record.reports, record.down, _last_moment(row, record)),
            *([f"bide crashed: {record.crash}"] if record.crash else []),
        ]

    @property
    def needs_bide(self) -> bool:
        """Whether the engine alone, and so a bide that does nothing, breaks this row's rules."""
        row, record = self.row, self.without
        rules = (wrong_outcome(row, record), too_many_runs(row, record), too_late(record))
        return not row.open_until and any(any(breaches) for breaches in rules)


def wrong_outcome(row: Row, record: Record) -> Iterator[str]:
    ending = record.ending
    if ending.phase is not row.ends:
        yield f"it {describe(ending.phase)}, and should have {describe(row.ends)}: {ending.message}"
        return
    yield from record.complaints
    if row.says not in ending.message:
        yield f"its engine does not show {row.says!r}: {ending.message}"
    if row.within and record.seconds > row.within:
        yield f"it took {record.seconds:.0f} s, and should take {row.within:.0f} s at most"
    done = [body.key for body in record.bodies if body.run == "a" and body.fate is Fate.SUCCEEDED]
    if row.ends is Phase.SUCCEEDED and (skipped := set(row.shape.bodies()) - set(done)):
        yield f"it succeeded without {', '.join(sorted(skipped))}"
    # Flyte's failure node runs only after a failure.
    handles = row.shape.has_exit_handler and (row.engine == ARGO or row.ends is Phase.FAILED)
    if handles and f"{NOTIFY}-0" not in done:
        yield "its exit handler did not run"
    if row.ends is Phase.FAILED and row.raises:
        tries = sum(body.fate is Fate.BUG for body in record.bodies)
        if tries <= row.retries:
            yield f"its body was tried {tries} times, though it has {row.retries} retries"
    if row.first_attempt and record.pods != len(row.shape.bodies()):
        yield f"it took {record.pods} pods for {len(row.shape.bodies())} bodies"
    steps = list({body.key: body.step for body in record.bodies}.values())  # by their first runs
    if row.not_starved and WORK not in steps[steps.index(row.not_starved) :]:
        yield f"{row.not_starved} ran only after the whole loop had started"
    if row.keeps_logs and not any("the user's own bug" in log for log in record.logs):
        yield "the failed pod's log is gone"


def too_many_runs(row: Row, record: Record) -> Iterator[str]:
    """A body may run once, and again for each run that a fault undid and each retry of a bug."""
    done: set[tuple[str, str]] = set()
    for index, launch in enumerate(record.launches):
        if launch.from_scratch:
            done.clear()
        bodies = _bodies_of(record, index)
        fates = Counter((body.run, body.key, body.fate) for body in bodies)
        for (run, key), runs in Counter((body.run, body.key) for body in bodies).items():
            retried = min(fates[run, key, Fate.BUG], row.retries)
            undone = fates[run, key, Fate.EVICTED] + fates[run, key, Fate.UNREPORTED]
            allowed = 0 if (run, key) in done else 1 + undone + retried
            if runs > allowed:
                yield f"{key} ran {runs} times, where {allowed} are allowed"
        # Flyte recovers whole nodes, so a map that failed runs all of its items again.
        again = {body.step for body in bodies if body.fate is Fate.BUG and row.then == "recover"}
        done |= {(x.run, x.key) for x in bodies if x.fate is Fate.SUCCEEDED and x.step not in again}


def too_late(record: Record) -> Iterator[str]:
    """Nothing of a run may start once it has ended, or wait for a chance to."""
    for index, launch in enumerate(record.launches):
        for body in _bodies_of(record, index):
            late = body.began - launch.ended.get(body.run, body.began)
            if late > _IN_FLIGHT:
                yield f"{body.key} started {late:.0f} s after its run had ended"
    for pod in record.left_behind:
        yield f"pod {pod} was left waiting"


def describe(phase: Phase) -> str:
    return "did not end" if phase is Phase.UNFINISHED else phase.value


def _bodies_of(record: Record, launch: int) -> list[Body]:
    starts = [each.began for each in record.launches] + [float("inf")]
    return [body for body in record.bodies if starts[launch] <= body.began < starts[launch + 1]]


def _unfired(without: Record, with_bide: Record) -> Iterator[str]:
    yield from (f"{name} did not strike" for name, fired in with_bide.fired.items() if not fired)
    # A run that the first of two faults has ended cannot meet the second.
    spared = [name for name, fired in without.fired.items() if not fired]
    if without.ending.phase is Phase.SUCCEEDED or len(spared) == len(without.fired):
        yield from (f"{name} did not strike the run without bide" for name in spared)


def _too_many_pods(row: Row, record: Record) -> Iterator[str]:
    if record.ceiling is None:
        return
    if record.most_pods > record.ceiling:
        yield f"{record.most_pods} pods ran at once, above the ceiling of {record.ceiling}"
    cap = row.shape.cap or record.ceiling
    if record.ceiling > (cap if "--retries-only" in row.flags else 2 * cap):
        yield f"the user's cap of {cap} pods became {record.ceiling}"


def _last_moment(row: Row, record: Record) -> float:
    launch = record.launches[-1]
    ended = record.ending.phase is not Phase.UNFINISHED
    return max(launch.ended.values()) if ended else launch.began + row.patience
