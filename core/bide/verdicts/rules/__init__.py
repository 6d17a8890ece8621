"""The built-in rules: from an observation to its cause.

Many accounts may write Events, and few a pod's status. So an Event explains what the status shows,
and never overrules it.
"""

from msgspec.structs import replace

from bide.verdicts import causes
from bide.verdicts.diagnosis import Cause, Diagnosis, Observation
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Event, Pod, epoch
from bide.verdicts.rules.containers import diagnose_delay, diagnose_start
from bide.verdicts.rules.endings import diagnose_ending
from bide.verdicts.rules.refusals import diagnose_refusal
from bide.verdicts.rules.scheduling import diagnose_scheduling


def _ended_by_bide(pod: Pod) -> Diagnosis | None:
    """Ending a pod leaves traces that look like a lost node or a bad name. The mark knows why."""
    mark = read_mark(pod)
    if mark is None or mark.ended_at is None or pod.status.phase == "Succeeded":
        return None
    return Diagnosis(Cause(mark.cause, "bide ended the pod."), mark.evidence, mark.hint)


def diagnose_builtin(observation: Observation) -> Diagnosis:
    """Name the cause. There is always one, if only that the pod is running."""
    if observation.refusal is not None:
        return diagnose_refusal(observation.refusal)
    if (pod := observation.pod) is None:
        raise ValueError("an observation needs a pod or a refusal")
    return (
        _ended_by_bide(pod)
        or diagnose_ending(pod, observation.events)
        or diagnose_scheduling(observation, pod)
        or diagnose_start(pod, observation.events)
        or _explained(_progress(pod), pod, observation.events)
    )


def _explained(progress: Diagnosis, pod: Pod, events: tuple[Event, ...]) -> Diagnosis:
    """Events can say why a start is slow, but not that it has been so since before it began."""
    if progress.cause is causes.RUNNING or not events or not (found := diagnose_delay(pod, events)):
        return progress
    if found.since is None:
        return found
    return replace(found, since=max(found.since, progress.since or 0.0))


def _progress(pod: Pod) -> Diagnosis:
    """No trouble shows. Work may take any time, but getting ready for it may not."""
    ready_since = [pod.metadata.creation_timestamp, pod.status.start_time]
    for status in pod.statuses:
        state = status.state
        if state.running and not pod.is_sidecar(status.name) and _does_work(pod, status.name):
            return Diagnosis(causes.RUNNING, f"container {status.name} is running")
        if state.running:
            ready_since.append(state.running.started_at)
        elif state.terminated:
            ready_since.append(state.terminated.finished_at)
    if pod.status.phase == "Running":
        return Diagnosis(causes.RUNNING, "the pod is running")
    if scheduled := pod.condition("PodScheduled"):
        ready_since.append(scheduled.last_transition_time)
    return Diagnosis(
        causes.STARTING,
        f"{pod.spec.node_name or 'the node'} is preparing the pod",
        "Pulls queue on the node, and a large image takes time. If this lasts, look at the node.",
        since=max(filter(None, map(epoch, ready_since)), default=None),
    )


def _does_work(pod: Pod, name: str) -> bool:
    """A regular container that runs while its siblings wait may be only a helper of theirs."""
    is_init = any(status.name == name for status in pod.status.init_container_statuses)
    return is_init or not any(status.state.waiting for status in pod.status.container_statuses)
