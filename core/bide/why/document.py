"""The report as JSON and YAML. Within a version, fields are only ever added."""

from functools import lru_cache
from typing import Any

from bide.verdicts import objects
from bide.verdicts.remedies.remedy import told_plainly
from bide.why.report import CauseGroup, WhyReport
from bide.why.runs import RunStory
from bide.why.standing import TaskStanding
from bide.why.tasks import TaskStory

FORMAT_VERSION = 1


def document(report: WhyReport) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "time": timestamp(report.now),
        "namespace": report.namespace,
        "served": report.served,
        "namespaces": [
            {"name": x.name, "mode": x.mode, "served": x.served} for x in report.namespaces
        ],
        "totals": {
            "tasks": len(report.tasks),
            **{state.value: number for state, number in report.counts.items()},
            "seconds_waited": round(sum(report.waited.values())),
            "seconds_waited_by_cause": {k: round(v) for k, v in report.waited.items()},
            "seconds_run": round(report.worked),
            "retries_saved": report.saved,
        },
        "groups": [_group(group) for group in report.groups],
        "runs": [_run(run) for run in report.runs],
        "notes": list(report.notes),
    }


@lru_cache(4096)
def timestamp(moment: float | None) -> str | None:
    return None if moment is None else objects.timestamp(moment)


def _standing(standing: TaskStanding) -> dict[str, Any]:
    return {
        "state": standing.state.value,
        "cause": standing.cause,
        "evidence": standing.evidence,
        "hint": standing.hint,
        "deadline": timestamp(standing.deadline),
        "then": standing.then.value if standing.then else None,
        "enforced": standing.enforced,
        "not_enforced_because": standing.not_enforced_because or None,
        "engine_deadline": timestamp(standing.limit.at) if standing.limit else None,
        "engine_limit": standing.limit.reason if standing.limit else None,
    }


def _group(group: CauseGroup) -> dict[str, Any]:
    return {
        "namespace": group.namespace,
        "count": len(group.tasks),
        **_standing(group.standing),
        "since": timestamp(group.since),
        "subjects": group.subjects,
        "runs": sorted({task.run for task in group.tasks} - {""}),
    }


def _run(run: RunStory) -> dict[str, Any]:
    return {
        "namespace": run.namespace,
        "name": run.name or None,
        "engine": run.engine or None,
        "state": run.state.value,
        "message": run.message,
        "began": timestamp(run.began),
        "ended": timestamp(run.ended),
        "tasks": [_task(task) for task in run.tasks],
    }


def _task(task: TaskStory) -> dict[str, Any]:
    return {
        "name": task.name,
        **_standing(task.standing),
        "remark": task.remark,
        "pod": task.pod or None,
        "tries": task.tries,
        "retries_saved": task.saved,
        "remedies": [
            {"name": each.cause, "avoided_node": each.node or None, "text": told_plainly(each)}
            for each in task.remedies
        ],
        "advice": list(task.advice),
        "seconds_waited": round(task.waited),
        "timeline": [
            {"cause": span.cause, "start": timestamp(span.start), "end": timestamp(span.end)}
            for span in task.timeline
        ],
    }
