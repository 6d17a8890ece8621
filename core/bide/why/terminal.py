"""The report as text: one line for each cause, and with `wide` one for each task."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from bide.why import words
from bide.why.report import WhyReport
from bide.why.terms import State

_BOLD, _DIM = "1", "2"
_COLOURS = {State.FAILED: "31", State.WAITING: "33", State.RUNNING: "36", State.SUCCEEDED: "32"}
_NARROWEST = 28

# A text, and the style to show it in.
_Cell = tuple[str, str]


class Terminal:
    """The layout of a report as lines of text.

    `width` is None for a pipe, where no line is folded. `clean` makes a text safe to print.
    """

    def __init__(self, clean: Callable[[str], str], width: int | None, colour: bool) -> None:
        self._clean, self._width, self._colour = clean, width, colour

    def lines(self, report: WhyReport, wide: bool = False) -> list[str]:
        title, state = words.heading(report)
        colour = _COLOURS.get(report.runs[-1].state, "") if report.single else ""
        lines = [f"{self._paint(self._clean(title), _BOLD)}  {self._paint(state, colour)}"]
        if report.single and (message := report.runs[-1].message):
            lines += self._folded("", 0, (f"The engine says: {message}", _DIM))
        lines.append(words.tally(report))
        sections = (
            self._causes(report),
            self._evidence(report),
            self._remedies(report),
            self._tasks(report) if wide else (),
            self._totals(report),
        )
        for section in map(list, sections):
            lines += ["", *section] if section else []
        return lines

    def _causes(self, report: WhyReport) -> Iterator[str]:
        rows = [
            [
                (f"{len(group.tasks):>5,}", _BOLD),
                (group.standing.state, _COLOURS.get(group.standing.state, "")),
                (group.standing.cause, _BOLD),
                (words.about(report.now - group.since) if group.since else "-", ""),
                (words.deadline(group.standing, report.now), ""),
                (group.standing.hint, ""),
            ]
            for group in report.groups
        ]
        header = "TASKS STATE CAUSE FOR DEADLINE HINT"
        if report.namespace is None:
            header = f"NAMESPACE {header}"
            rows = [[(g.namespace, ""), *row] for g, row in zip(report.groups, rows, strict=True)]
        return self._table(header, rows)

    def _evidence(self, report: WhyReport) -> Iterator[str]:
        rows = [[(g.standing.cause, ""), (words.example(g, report), "")] for g in report.groups]
        return self._table("CAUSE EVIDENCE", rows)

    def _remedies(self, report: WhyReport) -> Iterator[str]:
        rows = [
            [(f"{count:>5,}", _BOLD), (name, _BOLD), (text, "")]
            for count, name, text in words.remedies(report)
        ]
        return self._table("TASKS REMEDY DETAIL", rows)

    def _tasks(self, report: WhyReport) -> Iterator[str]:
        troubled = [task for group in report.groups for task in group.tasks]
        rest = [t for t in report.tasks if t.standing.state in (State.RUNNING, State.SUCCEEDED)]
        rows = [
            [
                (words.task_name(task, report), ""),
                (task.standing.state, _COLOURS.get(task.standing.state, "")),
                (task.standing.cause, ""),
                (str(task.tries), ""),
                (words.about(task.waited), ""),
                (words.deadline(task.standing, report.now), ""),
                (task.pod or "<none>", ""),
                (task.standing.evidence, ""),
            ]
            for task in troubled + rest
        ]
        return self._table("TASK STATE CAUSE TRIES WAITED DEADLINE POD EVIDENCE", rows, fold=False)

    def _totals(self, report: WhyReport) -> Iterator[str]:
        if report.tasks:
            longest = list(report.waited.items())[:3]
            parts = ", ".join(f"{cause} {words.about(seconds)}" for cause, seconds in longest)
            parts += ", ..." if len(report.waited) > len(longest) else ""
            text = (
                f"Waited {words.about(sum(report.waited.values()))}{parts and f' ({parts})'}. "
                f"Ran {words.about(report.worked)}. {words.count(report.saved, 'retry')} saved."
            )
            yield from self._folded("", 0, (text, ""))
        for note in words.footnotes(report):
            yield from self._folded("", 0, (note, _DIM))

    def _table(
        self, header: str, rows: Sequence[Sequence[_Cell]], fold: bool = True
    ) -> Iterator[str]:
        """Only the last column is folded."""
        table = [[(name, _DIM) for name in header.split()]] if rows else []
        for row in rows:
            table.append([(_indent(text) + self._clean(text), style) for text, style in row])
        widths = [max(len(text) for text, _ in column) for column in zip(*table, strict=True)][:-1]
        for *cells, (text, style) in table:
            lead = "".join(
                self._paint(cell, look) + " " * (width - len(cell) + 2)
                for (cell, look), width in zip(cells, widths, strict=True)
            )
            if fold:
                yield from self._folded(lead, sum(widths) + 2 * len(widths), (text, style))
            else:
                yield (lead + self._paint(text, style)).rstrip()

    def _folded(self, lead: str, indent: int, cell: _Cell) -> list[str]:
        text, style = self._clean(cell[0]), cell[1]
        if self._width is None or indent + len(text) <= self._width:
            return [(lead + self._paint(text, style)).rstrip()]
        lines = []
        if self._width - indent < _NARROWEST and lead:  # no room beside the other columns
            lines, lead, indent = [lead.rstrip()], " " * 7, 7
        for line in textwrap.wrap(text, max(self._width - indent, 10), break_on_hyphens=False):
            lines.append(lead + self._paint(line, style))
            lead = " " * indent
        return lines

    def _paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour and style and text else text


def _indent(text: str) -> str:
    """The padding of a number that is aligned to the right."""
    return " " * (len(text) - len(text.lstrip(" "))) if text.lstrip(" ")[:1].isdigit() else ""
