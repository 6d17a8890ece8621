"""Phrases that the terminal and the page share."""

from collections import defaultdict

from bide.verdicts.remedies.remedy import told_plainly
from bide.why.report import CauseGroup, WhyReport, placed
from bide.why.standing import TaskStanding
from bide.why.tasks import TaskStory
from bide.why.terms import State


def about(seconds: float) -> str:
    """A duration in its two largest units."""
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours:,}h{minutes:02}m" if minutes else f"{hours:,}h"
    if minutes:
        return f"{minutes}m{rest:02}s" if rest else f"{minutes}m"
    return f"{rest}s"


def count(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def heading(report: WhyReport) -> tuple[str, str]:
    """What the report is about, and how that stands."""
    if not report.single:
        runs = [run for run in report.runs if run.engine]
        live = sum(not run.state.finished for run in runs)
        state = f"{count(len(runs), 'run')}, {live:,} unfinished" if runs else "no runs"
        labelled = count(len(report.namespaces), "labelled namespace")
        return f"Namespace {report.namespace}" if report.namespace else labelled, state
    run = report.runs[-1]
    lasted = about((run.ended or report.now) - run.began)
    state = f"{run.state} {'after' if run.state.finished else 'for'} {lasted}"
    return f"{run.title} {report.namespace}/{run.name}", state


def tally(report: WhyReport) -> str:
    parts = [f"{number:,} {state}" for state, number in report.counts.items() if number]
    return f"{count(len(report.tasks), 'task')}: {', '.join(parts)}".rstrip(": ")


def deadline(standing: TaskStanding, now: float) -> str:
    """The engine's if that comes first, or else the policy's: in brackets if it is not enforced."""
    if standing.due is None:
        return "none" if standing.state is State.WAITING else "-"
    left = standing.due - now
    when = f"in {about(left)}" if left >= 1 else "now"
    if standing.limit:
        return f"engine gives up {when}"
    return f"{standing.then} {when}" if standing.enforced else f"({standing.then} {when})"


def task_name(task: TaskStory, report: WhyReport) -> str:
    bare = report.single or task.run in ("", task.name)
    name = task.name if bare else f"{task.run}/{task.name}"
    return name if report.namespace else f"{task.namespace}/{name}"


def example(group: CauseGroup, report: WhyReport) -> str:
    """The evidence for a group's first task."""
    task, others = group.tasks[0], len(group.tasks) - 1
    who = task_name(task, report) + (f" and {others:,} more" if others else "")
    text = f"{who}: {task.standing.evidence}" if task.standing.evidence else who
    if task.remark:
        text += f" ({task.remark})"
    if also := [subject for subject in group.subjects if subject != task.standing.subject]:
        more = f" and {len(also) - 3:,} more" if len(also) > 3 else ""
        text += f" Also: {', '.join(also[:3])}{more}."
    return text


def remedies(report: WhyReport) -> list[tuple[int, str, str]]:
    """Each remedy and each piece of advice: how many tasks have it, its name, and its text."""
    holders: dict[tuple[str, str], list[TaskStory]] = defaultdict(list)
    for task in report.tasks:
        lines = [(each.cause, told_plainly(each)) for each in task.remedies]
        for line in (*lines, *(("next-time", text) for text in task.advice)):
            holders[line].append(task)
    return [
        (len(tasks), name, f"{task_name(tasks[0], report)}{', ...' * (len(tasks) > 1)}: {text}")
        for (name, text), tasks in sorted(holders.items(), key=lambda x: (x[0][0], -len(x[1])))
    ]


def footnotes(report: WhyReport) -> list[str]:
    """What stands behind each deadline of the table that is not a bide server's, and the notes."""
    said: dict[str, list[str]] = defaultdict(list)
    for group in report.groups:
        if limit := group.standing.limit:
            text = (
                f"The engine gives up the present try by {limit.reason}, whatever the policy says."
            )
            said[text].append(group.namespace)
        elif because := group.standing.not_enforced_because:
            said[f"A deadline in brackets is the policy's. {because}"].append(group.namespace)
    return [*(said if report.namespace else placed(said)), *report.notes]
