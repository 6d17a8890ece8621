"""Whether the deadlines that `bide why` showed as enforced did hold."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from tests.lab.api import Json

# The time that bide, the kubelet and the engine may take between them to end a task.
SLACK = 45.0
# What a task that waits for one trouble shows between two of its pods.
_BETWEEN_PODS = ("scheduling", "starting", "retrying", "no-pod")


class _Sight(NamedTuple):
    """One task in one report."""

    at: float
    task: Json

    @property
    def deadline(self) -> float | None:
        """The deadline, if the task waits for one that is shown as enforced."""
        task = self.task
        shown = task["state"] == "waiting" and task["enforced"] and task["deadline"]
        return datetime.fromisoformat(task["deadline"]).timestamp() if shown else None


def enforced(reports: Sequence[tuple[float, Json]]) -> int:
    """The number of tasks for which an enforced deadline was shown."""
    return sum(any(sight.deadline for sight in sights) for sights in _by_task(reports).values())


def broken(
    reports: Sequence[tuple[float, Json]], down: Sequence[tuple[float, float]], until: float
) -> Iterator[str]:
    """A sentence for each task with a deadline that did not hold. The last report lasts `until`."""
    for (_, name), sights in _by_task(reports).items():
        for index, sight in enumerate(sights):
            later = sights[index + 1 :]
            if fault := _outlasted(sight, later, down, until) or _forestalled(sight, later):
                deadline, cause = sight.task["deadline"], sight.task["cause"]
                yield f"bide why gave {name} until {deadline} for {cause}, but {fault}"
                break


def _by_task(reports: Sequence[tuple[float, Json]]) -> dict[tuple[str, str], list[_Sight]]:
    """A task that drops out of the reports is shown there as gone."""
    found: dict[tuple[str, str], list[_Sight]] = {}
    for at, report in reports:
        tasks = {(run["name"], t["name"]): t for run in report["runs"] for t in run["tasks"]}
        for key in found.keys() | tasks.keys():
            gone = {"state": "gone", "cause": "", "tries": 0}
            found.setdefault(key, []).append(_Sight(at, tasks.get(key, gone)))
    return found


def _outlasted(
    sight: _Sight, later: list[_Sight], down: Sequence[tuple[float, float]], until: float
) -> str:
    if (due := sight.deadline) is None:
        return ""
    for began, ended in sorted(down):  # nothing can act then, and a new leader takes 15 s more
        if began - SLACK <= due <= ended + 15:
            due = ended + 15
    same = ("state", "cause", "tries")
    changes = (x.at for x in later if any(x.task[field] != sight.task[field] for field in same))
    late = next(changes, until) - max(due, sight.at)
    return f"it waited {late:.0f} s longer" if late > SLACK else ""


def _forestalled(sight: _Sight, later: list[_Sight]) -> str:
    cause = sight.task["cause"]
    if (due := sight.deadline) is None or cause in _BETWEEN_PODS:
        return ""
    for at, task in later:
        if task["state"] == "waiting" and task["cause"] in (cause, *_BETWEEN_PODS):
            continue
        gave_up = task["state"] == "failed" and task["cause"] in (cause, "engine-error")
        return f"it failed {due - at:.0f} s sooner" if gave_up and due - at > SLACK else ""
    return ""
