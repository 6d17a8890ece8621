"""Flyte 2's part in `bide why`: a run is all the TaskActions that have its name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bide.adapter import (
    MESSAGE_PREFIX,
    Diagnosis,
    OwnerReference,
    Pod,
    Verdict,
    causes,
    epoch,
    excerpt,
)
from bide.adapter.why import (
    Account,
    EngineLimit,
    RunReader,
    State,
    Step,
    Stored,
    Surroundings,
    Try,
    read_verdict,
    terms,
)
from bide_flyte2.actions import ActionSpec, ActionStatus, TaskAction
from bide_flyte2.backend import Backend
from bide_flyte2.pods import API_VERSION, ENGINE, KIND, RUN_LABEL, pod_name

# The types of task that run in a pod of the TaskAction's own.
_IN_A_POD = ("python", "python-task", "container", "raw-container", "sidecar")
# The status can claim any number of attempts.
_MOST_TRIES = 20


class _Listed(Stored, frozen=True):
    spec: ActionSpec = ActionSpec()
    status: ActionStatus = ActionStatus()


class _Run(Stored, frozen=True):
    """The oldest TaskAction's metadata under the run's name, and all of them, oldest first."""

    actions: Sequence[TaskAction]


def _gather(listed: Sequence[_Listed]) -> Iterator[_Run]:
    by_run = defaultdict[str, list[TaskAction]](list)
    for each in listed:
        action = TaskAction(each.metadata, each.spec, each.status)
        by_run[each.metadata.labels.get(RUN_LABEL, each.metadata.name)].append(action)
    for name, actions in by_run.items():
        actions.sort(key=lambda x: (bool(x.metadata.owner), _created(x), x.metadata.name))
        yield _Run(replace(actions[0].metadata, name=name), actions)


def _read(run: _Run, around: Surroundings) -> Account:
    root = run.actions[0]
    steps = [_step(action, around) for action in run.actions]
    ending, state = root.ending, _state(root)
    changes = (epoch(x.occurred_at) or 0.0 for a in run.actions for x in a.status.phase_history)
    return Account(
        state=state if state.finished else State.RUNNING,
        steps=steps,
        ended=epoch(ending.last_transition_time) if ending else None,
        message=excerpt(ending.message) if ending and state is State.FAILED else "",
        moved=max(changes, default=None),
    )


def _step(action: TaskAction, around: Surroundings) -> Step:
    meta, spec, last = action.metadata, action.spec, max(action.status.attempts, 1)
    has_pod = spec.task_type in _IN_A_POD
    earlier = range(max(1, last - _MOST_TRIES), last) if has_pod else ()
    tries = [Try(state=State.FAILED, pod=pod_name(meta.name, number)) for number in earlier]
    state, ending = _state(action), action.ending
    present = Try(
        state=state,
        began=None if tries else _created(action),
        ended=epoch(ending.last_transition_time) if ending else None,
        pod=pod_name(meta.name, last) if has_pod else "",
        diagnosis=_diagnosis(action, state, around),
        certain=state is State.FAILED and MESSAGE_PREFIX in action.status.error_state.message,
    )
    return Step(
        name=f"{spec.short_name or 'task'} ({spec.action_name})",
        tries=[*tries, present],
        keys=[meta.name],
        owner=OwnerReference(API_VERSION, KIND, meta.name, meta.uid, True),
    )


def _state(action: TaskAction) -> State:
    if ending := action.ending:
        failed = State.STOPPED if ending.reason == "Aborted" else State.FAILED
        return State.SUCCEEDED if ending.type == "Succeeded" else failed
    if action.metadata.deletion_timestamp:
        return State.STOPPED
    is_at_work = any(each.reason == "Executing" for each in action.status.conditions)
    return State.RUNNING if is_at_work else State.WAITING


def _diagnosis(action: TaskAction, state: State, around: Surroundings) -> Diagnosis | None:
    """Why the task has failed, or waits with no pod."""
    if state is State.FAILED:
        return _failure(action, around)
    if state is not State.WAITING:
        return None
    if action.spec.action_type == "condition":
        return Diagnosis(terms.SUSPENDED, "the run waits for a signal", "Send it, to go on.")
    if around.quotas and action.spec.task_type in _IN_A_POD:
        evidence = f"it has no pod yet, most likely as {terms.quotas_in_use(around.quotas)}"
        hint = "An Event under its pod's name has its place in line."
        return Diagnosis(causes.QUOTA_FULL, evidence, hint)
    return None


def _failure(action: TaskAction, around: Surroundings) -> Diagnosis:
    error = action.status.error_state
    text = error.message or (action.ending.message if action.ending else "")
    found = read_verdict(text[text.find(MESSAGE_PREFIX) :]) or around.diagnose_text(text)
    said = excerpt(": ".join(filter(None, (error.code, text)))) or "Flyte gives no reason"
    return found or Diagnosis(terms.ENGINE_ERROR, said, "Flyte's console has the task's log.")


def _created(action: TaskAction) -> float:
    return epoch(action.metadata.creation_timestamp) or 0.0


def _grace_period(pod: Pod, verdict: Verdict, since: float) -> EngineLimit | None:
    reason = "Flyte's grace period for a container that cannot start"
    at = Backend().reasons.gives_up_at(pod, verdict, since)
    return EngineLimit(at, reason) if at else None


READER = RunReader(
    engine=ENGINE,
    title="Flyte 2 run",
    api_version=API_VERSION,
    kind=KIND,
    names=("taskactions", "taskaction", "run", "runs"),
    label=RUN_LABEL,
    stored=_Listed,
    read=_read,
    limit_of_pod=_grace_period,
    gather=_gather,
)
