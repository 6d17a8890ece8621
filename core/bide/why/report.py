"""Tasks grouped by cause, and the totals."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

import pluggy
from msgspec import Struct

from bide.errors import BideError
from bide.verdicts import causes
from bide.verdicts.policy import SitePolicy
from bide.why.evidence import Evidence
from bide.why.runs import RunStory, find_runs, tell
from bide.why.snapshot import Snapshot
from bide.why.standing import Standing
from bide.why.tasks import TaskStory
from bide.why.terms import RunReader, State

_TROUBLED = (State.FAILED, State.WAITING, State.STOPPED)


class NoSuchRun(BideError):
    """The namespace holds nothing of that name."""


class Group(Struct, frozen=True):
    """The tasks that wait, or have ended, for one cause. The most pressing comes first."""

    tasks: Sequence[TaskStory]

    @property
    def standing(self) -> Standing:
        return self.tasks[0].standing

    @property
    def since(self) -> float | None:
        return min(filter(None, (task.since for task in self.tasks)), default=None)

    @property
    def subjects(self) -> list[str]:
        return sorted({task.standing.subject for task in self.tasks} - {""})


class Report(Struct, frozen=True, kw_only=True):
    namespace: str
    now: float
    served: bool | None
    # Whether one run was asked for, and not the namespace.
    single: bool
    runs: Sequence[RunStory]
    tasks: Sequence[TaskStory]
    groups: Sequence[Group]
    counts: Mapping[State, int]
    # Seconds, summed over tasks. The longest wait comes first.
    waited: Mapping[str, float]
    worked: float
    saved: int
    notes: Sequence[str]


class Inquiry(Struct, frozen=True):
    """What was asked. With no `name`, the whole namespace."""

    plugins: pluggy.PluginManager
    readers: Sequence[RunReader]
    site: SitePolicy = SitePolicy()
    kind: str = ""
    name: str = ""

    def answer(self, snapshot: Snapshot) -> Report:
        evidence = Evidence(snapshot, self.plugins, self.site)
        found = find_runs(snapshot, evidence, self.readers)
        if self.name:
            names = [run.owner.name for run in found if run.owner.name]
            found = [run for run in found if run.answers_to(self.kind, self.name)]
            # Pods of a deleted run may outlast it, beside a new run of the same name.
            found = [run for run in found if run.stored] or found
            if not found:
                raise NoSuchRun(self._absence(snapshot, names))
            if len(found) > 1 and not self.kind and len({run.owner.kind for run in found}) > 1:
                choices = " or ".join(f"{run.owner.kind.lower()}/{self.name}" for run in found)
                raise BideError(f"several runs are called {self.name}: write {choices}")
        runs = sorted((tell(run, evidence) for run in found), key=lambda r: (r.began, r.name))
        tasks = [task for run in runs for task in run.tasks]
        waited: dict[str, float] = defaultdict(float)
        worked = 0.0
        for span in (span for task in tasks for span in task.timeline):
            if span.is_wait:
                waited[span.cause] += span.end - span.start
            elif span.cause == causes.RUNNING.name:
                worked += span.end - span.start
        counts = Counter(task.standing.state for task in tasks)
        return Report(
            namespace=snapshot.namespace,
            now=snapshot.now,
            served=snapshot.served,
            single=bool(self.name),
            runs=runs,
            tasks=tasks,
            groups=_grouped(tasks),
            counts={state: counts[state] for state in State},
            waited=dict(sorted(waited.items(), key=lambda item: -item[1])),
            worked=worked,
            saved=sum(task.saved for task in tasks),
            notes=list(evidence.notes),
        )

    def _absence(self, snapshot: Snapshot, names: list[str]) -> str:
        text = f"namespace {snapshot.namespace} has no {self.kind or 'run'} called {self.name}."
        if close := [name for name in get_close_matches(self.name, names, 1) if name != self.name]:
            text += f" Did you mean {close[0]}?"
        if any(pod.metadata.name == self.name for pod in snapshot.pods):
            text += f" For that pod alone: bide explain -n {snapshot.namespace} pod/{self.name}"
        return " ".join([text, *snapshot.notes])


def _grouped(tasks: Sequence[TaskStory]) -> list[Group]:
    by_cause = defaultdict(list)
    for task in tasks:
        if task.standing.state in _TROUBLED:
            by_cause[task.standing.state, task.standing.cause].append(task)
    never = float("inf")
    groups = [
        Group(sorted(alike, key=lambda task: task.standing.due or never))
        for alike in by_cause.values()
    ]
    return sorted(
        groups, key=lambda g: (_TROUBLED.index(g.standing.state), -len(g.tasks), g.standing.cause)
    )
