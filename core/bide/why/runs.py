"""The runs that a namespace's pods and records belong to, and the tasks of each run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from bide.runner.record import Record, record_of
from bide.verdicts.diagnosis import Diagnosis, excerpt
from bide.verdicts.objects import OwnerReference, Pod
from bide.verdicts.policy import POLICY_ANNOTATION
from bide.why.deadlines import Deadlines
from bide.why.evidence import Evidence
from bide.why.snapshot import Snapshot
from bide.why.tasks import TaskStory, Teller, created
from bide.why.terms import STALLED, Account, RunReader, State, Step, Stored, Surroundings, Try

# An engine takes some seconds to go from one task to the next, and longer to wind up a failure.
_PAUSE, _PAUSE_AFTER_FAILURE = 45.0, 120.0


class RunStory(Struct, frozen=True, kw_only=True):
    """One run, with the story of each of its tasks."""

    namespace: str
    # The engine is "" for pods of anything else, and the name too for pods that nothing owns.
    engine: str
    title: str
    name: str
    state: State
    message: str
    began: float
    ended: float | None
    tasks: Sequence[TaskStory]


@dataclass
class Run:
    """The objects of one run.

    `stored` is None if the resource is gone, may not be read, or is no engine's.
    """

    owner: OwnerReference
    reader: RunReader | None = None
    stored: Stored | None = None
    pods: list[Pod] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)

    def answers_to(self, kind: str, name: str) -> bool:
        kinds = self.reader.names if self.reader else (self.owner.kind.lower(),)
        return name == self.owner.name and kind.lower().partition(".")[0] in ("", *kinds)


def find_runs(snapshot: Snapshot, evidence: Evidence, readers: Sequence[RunReader]) -> list[Run]:
    """Every pod belongs to one run, by its owner or else by an engine's label."""
    by_uid: dict[str, Run] = {}
    by_label: dict[tuple[str, str], Run] = {}
    for reader in readers:
        listed = snapshot.runs.get(reader.engine, ())
        for stored in reader.gather(listed) if reader.gather else listed:
            meta = stored.metadata
            owner = OwnerReference(reader.api_version, reader.kind, meta.name, meta.uid, True)
            by_uid[meta.uid] = by_label[reader.label, meta.name] = Run(owner, reader, stored)

    def run_of(owner: OwnerReference | None, labels: dict[str, str]) -> Run:
        owner = owner or OwnerReference()
        if owner.uid and owner.uid in by_uid:
            return by_uid[owner.uid]
        engine = next((each for each in readers if _is_kind(owner, each)), None)
        for reader in (each for each in readers if not engine or (each is engine and each.gather)):
            if labelled := by_label.get((reader.label, labels.get(reader.label, ""))):
                return labelled
        return by_uid.setdefault(owner.uid, Run(owner, engine))

    for record in evidence.records.values():
        run_of(record.metadata.owner, {}).records.append(record)
    for pod in sorted(evidence.pods.values(), key=lambda pod: created(pod.metadata)):
        if record_of(pod) not in evidence.records:
            run_of(pod.metadata.owner, pod.metadata.labels).pods.append(pod)
    return list(by_uid.values())


def tell(run: Run, namespace: str, evidence: Evidence, deadlines: Deadlines) -> RunStory:
    name, account = run.owner.name, _account(run, evidence)
    steps = [*(account.steps if account else ())]
    steps += _unclaimed(run, steps, evidence, bool(account and account.state.finished))
    parts = [*(pod.metadata for pod in run.pods), *(record.metadata for record in run.records)]
    began = min(map(created, [run.stored.metadata] if run.stored else parts))
    policy = run.stored.metadata.annotations.get(POLICY_ANNOTATION) if run.stored else None

    def story_of(step: Step) -> TaskStory:
        teller = Teller(evidence, step.owner or run.owner, began, policy, deadlines, run.reader)
        return teller.story(namespace, name, step)

    tasks = list(map(story_of, steps))
    states = {task.standing.state for task in tasks}
    unfinished = State.RUNNING if states & {State.RUNNING, State.WAITING} else None
    state = account.state if account else unfinished or min(states, key=list(State).index)
    last = max((task.timeline[-1].end for task in tasks if task.timeline), default=began)
    if account and not (unfinished or state.finished or account.notes):
        since = max(last, account.moved or last)
        pause = _PAUSE if states <= {State.SUCCEEDED} else _PAUSE_AFTER_FAILURE
        if evidence.now - since >= pause:
            tasks.append(story_of(_stall(name, account, since)))
    return RunStory(
        namespace=namespace,
        engine=run.reader.engine if run.reader else "",
        title=run.reader.title if run.reader else run.owner.kind,
        name=name,
        state=state,
        message=account.message if account else "",
        began=began,
        ended=((account and account.ended) or last) if state.finished else None,
        tasks=tasks,
    )


def _account(run: Run, evidence: Evidence) -> Account | None:
    if not (run.reader and run.stored):
        return None
    title = f"{run.reader.title} {run.owner.name}"
    keys = {record.metadata.name: record.request.key for record in run.records}
    around = Surroundings(
        run.pods, keys, evidence.quotas, evidence.diagnose_text, evidence.diagnose_pieced
    )
    try:
        account = run.reader.read(run.stored, around)
    except Exception as error:  # a resource can hold anything, and other runs are waiting
        evidence.note(f"{title} cannot be read, so only its pods are shown: {error!r}")
        return Account(state=State.RUNNING, steps=(), notes=[repr(error)])
    for note in account.notes:
        evidence.note(f"{title}: {note}")
    return account


def _stall(name: str, account: Account, since: float) -> Step:
    """The wait of a run that has not ended, and has had no task under way since then."""
    evidence = "no task is under way, and the engine has neither started another nor ended the run"
    if account.unfinished:
        evidence += f"; it still waits on {excerpt(', '.join(account.unfinished), 300)}"
    hint = "Check that the engine's controller runs, and read its log for this run."
    diagnosis = Diagnosis(STALLED, evidence, hint)
    attempt = Try(state=State.WAITING, began=since, diagnosis=diagnosis, limits=account.limits)
    return Step(name=name, tries=[attempt])


def _unclaimed(run: Run, steps: Sequence[Step], evidence: Evidence, over: bool) -> Iterator[Step]:
    """Pods and records that the engine does not speak of. The pods of one task are its tries."""
    claimed = {name for step in steps for each in step.tries for name in (each.pod, each.record)}
    by_key = defaultdict(list)
    for pod in run.pods:
        if pod.metadata.name not in claimed:
            state = State.STOPPED if over and not pod.finished else State.WAITING
            by_key[evidence.task(pod).key].append(Try(state=state, pod=pod.metadata.name))
    for key, tries in by_key.items():
        yield Step(name=key, tries=tries)
    for record in run.records:
        if record.metadata.name not in claimed:
            attempt = Try(state=State.WAITING, record=record.metadata.name)
            yield Step(name=record.request.key, tries=[attempt])


def _is_kind(owner: OwnerReference, reader: RunReader) -> bool:
    groups = {version.partition("/")[0] for version in (owner.api_version, reader.api_version)}
    return len(groups) == 1 and owner.kind.lower() == reader.kind.lower()
