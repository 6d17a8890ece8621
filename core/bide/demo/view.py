"""What the demo shows: each scene's lanes, and what waits and why."""

import time
from collections import Counter, defaultdict

from rich.console import Group
from rich.table import Table
from rich.text import Text

from bide.demo.jobs import Job
from bide.demo.lanes import Lane
from bide.demo.scenes import Scene
from bide.verdicts.duration import format_duration

_COLOURS = {"succeeded": "green", "running": "cyan", "waiting": "yellow", "failed": "red"}


def board(scenes: list[Scene]) -> Group:
    table = Table("Failure", "Without bide", "With bide", show_lines=True)
    for scene in scenes:
        without = Text("\n").join(map(_outcome, scene.without))
        table.add_row(scene.title, without, _outcome(scene.with_bide))
    reasons = Table("Failure", "Tasks", "Verdict", "Ends in", "Why", title="What bide says")
    for scene, jobs in troubles(scenes):
        if verdict := jobs[0].verdict:
            waits = verdict.action == "wait" and verdict.deadline
            left = format_duration(max(0, round((verdict.deadline or 0) - time.time())))
            why = verdict.evidence if waits else f"{verdict.evidence}. {verdict.hint}"
            said = f"{verdict.action}: {verdict.cause}"
            reasons.add_row(scene.name, str(len(jobs)), said, left if waits else "", Text(why))
    return Group(table, reasons) if reasons.rows else Group(table)


def troubles(scenes: list[Scene]) -> list[tuple[Scene, list[Job]]]:
    """The tasks that wait for something out of the ordinary, or have failed, grouped by cause."""
    found = []
    for scene in scenes:
        by_cause = defaultdict(list)
        for job in scene.with_bide.jobs:
            ordinary = not job.verdict or job.verdict.cause in ("starting", "scheduling")
            over = job.state == "succeeded"
            if job.verdict and not (ordinary or over) and job.verdict.action != "none":
                by_cause[job.verdict.action, job.verdict.cause].append(job)
        found += [(scene, jobs) for jobs in by_cause.values()]
    return found


def _outcome(lane: Lane) -> Text:
    if not lane.began:
        return Text(f"{lane.way.title}: not begun", "dim")
    counts = Counter(job.state for job in lane.jobs)
    parts = [
        Text(f"{counts[state]} {state}", hue) for state, hue in _COLOURS.items() if counts[state]
    ]
    text = Text.assemble(f"{lane.way.title}: ", Text(", ").join(parts), f" in {lane.seconds:.0f} s")
    stuck = [job for job in lane.jobs if job.state in ("waiting", "failed")]
    notes = {job.verdict.cause if job.verdict else job.note for job in stuck} - {""}
    if lane.way.hangs:
        notes = {"it would wait for ever"}
    large = next((job for job in lane.jobs if job.name == "large"), None)
    if large and large.started_at:
        ahead = sum((job.started_at or time.time()) < large.started_at for job in lane.jobs)
        notes.add(f"large one ran after {ahead} small")
    if lane.left_behind:
        notes.add(f"{lane.left_behind} pods not yet deleted")
    return text.append(f"\n  {', '.join(sorted(notes))}", "dim") if notes else text
