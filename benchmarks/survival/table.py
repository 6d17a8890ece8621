"""The results as a table in Markdown."""

from collections.abc import Sequence

from benchmarks.survival import deadlines
from benchmarks.survival.engines import Phase
from benchmarks.survival.judge import Result, too_late, too_many_runs
from benchmarks.survival.record import Record
from benchmarks.survival.row import Row
from bide.verdicts.duration import format_duration

HEAD = ["| Row | Without bide | With bide | |", "|---|---|---|---|"]


def line(result: Result) -> str:
    row = result.row
    cells = (f"`{row.name}`", _cell(row, result.without), _cell(row, result.with_bide))
    return f"| {' | '.join(cells)} | {_standing(result)} |"


def summary(results: Sequence[Result], seconds: float) -> str:
    failed = sum(bool(each.breaches) for each in results)
    still_open = sum(bool(each.shortfalls and not each.breaches) for each in results)
    shown = sum(deadlines.enforced(each.with_bide.reports) for each in results)
    return (
        f"{len(results)} rows in {format_duration(round(seconds))}: "
        f"{len(results) - failed - still_open} passed, {still_open} open, {failed} failed. "
        f"The engines alone would fail {sum(each.needs_bide for each in results)} of those that "
        f"are not open. `bide why` showed an enforced deadline for {shown} tasks."
    )


def _standing(result: Result) -> str:
    if result.breaches:
        return "**FAILED**"
    if result.shortfalls:
        return f"open, until issue {result.row.open_until}"
    if result.row.open_until:
        return "passes, though it is marked open"
    return "better" if result.needs_bide else "as good"


def _cell(row: Row, record: Record) -> str:
    if record.ending.phase is Phase.UNFINISHED:
        return f"Not ended after {format_duration(round(row.patience))}"
    text = f"{record.ending.phase.capitalize()} in {format_duration(round(record.seconds))}"
    if row.says and row.says in record.ending.message:
        text += ", with the cause"
    if any(too_late(record)):
        text += ", and pods outlived it"
    elif any(too_many_runs(row, record)):
        text += ", and a body ran too often"
    return text
