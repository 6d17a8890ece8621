"""The report: tasks grouped by cause, and the totals."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

import pluggy
from msgspec import Struct
from msgspec.structs import replace

from bide.errors import BideError
from bide.verdicts import causes
from bide.verdicts.policy import SitePolicy, read_stored
from bide.why.deadlines import Deadlines
from bide.why.evidence import Evidence
from bide.why.runs import Run, RunStory, find_runs, tell
from bide.why.snapshot import Snapshot, Survey
from bide.why.standing import TaskStanding
from bide.why.tasks import TaskStory
from bide.why.terms import RunReader, State

_TROUBLED = (State.FAILED, State.WAITING, State.STOPPED)
_NAMESPACES_NAMED = 5


class NoSuchRun(BideError):
    """The error for a name that no run has."""


class CauseGroup(Struct, frozen=True):
    """A namespace's tasks that wait, or have ended, for one cause. The most pressing is first."""

    tasks: Sequence[TaskStory]

    @property
    def namespace(self) -> str:
        return self.tasks[0].namespace

    @property
    def standing(self) -> TaskStanding:
        return self.tasks[0].standing

    @property
    def since(self) -> float | None:
        return min(filter(None, (task.since for task in self.tasks)), default=None)

    @property
    def subjects(self) -> list[str]:
        return sorted({task.standing.subject for task in self.tasks} - {""})


class Coverage(Struct, frozen=True):
    """A namespace that was read: its `bide/mode`, and whether a Watcher acts on it."""

    name: str
    mode: str | None
    served: bool | None


class WhyReport(Struct, frozen=True, kw_only=True):
    """All that `bide why` has to say, for any form of output."""

    # None if the report is about all labelled namespaces.
    namespace: str | None
    namespaces: Sequence[Coverage]
    now: float
    # Whether one run was asked for, and not the namespace.
    single: bool
    runs: Sequence[RunStory]
    tasks: Sequence[TaskStory]
    groups: Sequence[CauseGroup]
    counts: Mapping[State, int]
    # Seconds, summed over tasks. The longest wait comes first.
    waited: Mapping[str, float]
    worked: float
    saved: int
    notes: Sequence[str]

    @property
    def served(self) -> bool | None:
        return self.namespaces[0].served if self.namespace else None


class _Reading(Struct, frozen=True):
    """One namespace, sorted into runs."""

    snapshot: Snapshot
    evidence: Evidence
    runs: Sequence[Run]


class Inquiry(Struct, frozen=True):
    """What was asked. With no `name`, every run."""

    plugins: pluggy.PluginManager
    readers: Sequence[RunReader]
    site: SitePolicy = SitePolicy()
    kind: str = ""
    name: str = ""

    def answer(self, survey: Survey) -> WhyReport:
        readings = [self._read(snapshot) for snapshot in survey.snapshots]
        if self.name:
            readings = [self._named(readings, survey)]
        runs = []
        for reading in readings:
            snapshot, evidence = reading.snapshot, reading.evidence
            deadlines = Deadlines(evidence, snapshot.servers)
            told = (tell(run, snapshot.namespace, evidence, deadlines) for run in reading.runs)
            runs += sorted(told, key=lambda run: (run.began, run.name))
        tasks = [task for run in runs for task in run.tasks]
        waited: dict[str, float] = defaultdict(float)
        worked = 0.0
        for span in (span for task in tasks for span in task.timeline):
            if span.is_wait:
                waited[span.cause] += span.end - span.start
            elif span.cause == causes.RUNNING.name:
                worked += span.end - span.start
        counts = Counter(task.standing.state for task in tasks)
        is_wide = survey.is_cluster_wide and not self.name
        snapshots = [reading.snapshot for reading in readings]
        notes = _by_namespace(readings) if is_wide else readings[0].evidence.notes
        return WhyReport(
            namespace=None if is_wide else snapshots[0].namespace,
            namespaces=[Coverage(x.namespace, x.servers.mode or None, x.served) for x in snapshots],
            now=max((snapshot.now for snapshot in snapshots), default=survey.now),
            single=bool(self.name),
            runs=runs,
            tasks=tasks,
            groups=_grouped(tasks),
            counts={state: counts[state] for state in State},
            waited=dict(sorted(waited.items(), key=lambda item: -item[1])),
            worked=worked,
            saved=sum(task.saved for task in tasks),
            notes=[*notes, *_passed_over(survey)],
        )

    def _read(self, snapshot: Snapshot) -> _Reading:
        evidence = Evidence(snapshot, self.plugins, self.site.beneath(snapshot.policy))
        if problem := read_stored(snapshot.policy).problem:
            evidence.note(f"The namespace's policy has a fault: {problem}")
        return _Reading(snapshot, evidence, find_runs(snapshot, evidence, self.readers))

    def _named(self, readings: Sequence[_Reading], survey: Survey) -> _Reading:
        """The namespace that has the run that was asked for, with that run alone."""
        holders = [
            replace(reading, runs=runs)
            for reading in readings
            if (runs := [run for run in reading.runs if run.answers_to(self.kind, self.name)])
        ]
        if not holders:
            raise NoSuchRun(self._absence(readings, survey))
        if len(holders) > 1:
            where = _listed([reading.snapshot.namespace for reading in holders])
            raise BideError(f"there is a run called {self.name} in {where}: choose one with -n")
        # Pods of a deleted run may outlast it, beside a new run of the same name.
        found = [run for run in holders[0].runs if run.stored] or holders[0].runs
        if not self.kind and len({run.owner.kind for run in found}) > 1:
            choices = " or ".join(f"{run.owner.kind.lower()}/{self.name}" for run in found)
            raise BideError(f"several runs are called {self.name}: write {choices}")
        return replace(holders[0], runs=found)

    def _absence(self, readings: Sequence[_Reading], survey: Survey) -> str:
        wanted = f"{self.kind or 'run'} called {self.name}."
        if survey.is_cluster_wide:
            said, notes = [f"no labelled namespace has a {wanted}"], _by_namespace(readings)
        else:
            [only] = survey.snapshots
            said, notes = [f"namespace {only.namespace} has no {wanted}"], list(only.notes)
        names = {run.owner.name for reading in readings for run in reading.runs} - {"", self.name}
        said += [f"Did you mean {name}?" for name in get_close_matches(self.name, names, 1)]
        for snapshot in survey.snapshots:
            if any(pod.metadata.name == self.name for pod in snapshot.pods):
                command = f"bide explain -n {snapshot.namespace} pod/{self.name}"
                said.append(f"For that pod alone: {command}")
                break
        return " ".join([*said, *notes, *_passed_over(survey)])


def _by_namespace(readings: Sequence[_Reading]) -> list[str]:
    """The notes of many namespaces, each said once."""
    holders = defaultdict(list)
    for reading in readings:
        for note in reading.evidence.notes:
            holders[note].append(reading.snapshot.namespace)
    return placed(holders)


def placed(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """Each note, led by the namespaces of which it holds."""
    return [f"In {_listed(sorted(set(names)))}: {note}" for note, names in notes.items()]


def _passed_over(survey: Survey) -> Iterator[str]:
    by_cause = defaultdict(list)
    for name, cause in survey.unread.items():
        by_cause[cause].append(name)
    for cause, names in by_cause.items():
        yield f"Nothing is shown of {_listed(names)}: {cause.rstrip('.')}."
    yield from survey.notes


def _listed(namespaces: Sequence[str]) -> str:
    more = len(namespaces) - _NAMESPACES_NAMED
    named = ", ".join(namespaces[:_NAMESPACES_NAMED]) + (f" and {more:,} more" if more > 0 else "")
    return f"namespace{'s' if len(namespaces) > 1 else ''} {named}"


def _grouped(tasks: Sequence[TaskStory]) -> list[CauseGroup]:
    by_cause = defaultdict(list)
    for task in tasks:
        if task.standing.state in _TROUBLED:
            by_cause[task.namespace, task.standing.state, task.standing.cause].append(task)
    never = float("inf")
    groups = [
        CauseGroup(sorted(alike, key=lambda task: task.standing.due or never))
        for alike in by_cause.values()
    ]
    return sorted(
        groups, key=lambda g: (_TROUBLED.index(g.standing.state), -len(g.tasks), g.standing.cause)
    )
