"""Attempts, as the metrics count them."""

from collections.abc import Iterable, Iterator

from bide.runner.attempt import Phase
from bide.runner.record import Record, State
from bide.telemetry.meter import Meter, Tally


def count_change(meter: Meter, old: State, new: State) -> None:
    """Count what a state that has just been stored says, and the one before did not."""
    verdict = new.verdict
    if (verdict.action, verdict.cause) != (old.verdict.action, old.verdict.cause):
        meter.judged(verdict)
    if new.generation > old.generation:
        meter.acted("replace", verdict.cause)
    elif new.phase is Phase.FAILED:
        meter.acted("end", verdict.cause)


def present(meter: Meter, records: Iterable[Record]) -> Iterator[Tally]:
    return (meter.tally(each.state.verdict) for each in records if not each.state.phase.finished)
