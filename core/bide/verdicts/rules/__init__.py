"""The built-in rules: from an observation to its cause.

Many accounts may write Events, and few a pod's status. So an Event explains what the status shows,
and never overrules it.
"""

from msgspec.structs import replace

from bide.verdicts import causes
from bide.verdicts.diagnosis import Cause, Diagnosis, Observation, excerpt
from bide.verdicts.labels import REASON_PREFIX
from bide.verdicts.mark import VERDICT_ANNOTATION, read_mark
from bide.verdicts.objects import Event, Pod
from bide.verdicts.roles import Roles, roles_of
from bide.verdicts.rules.containers import diagnose_delay, diagnose_start
from bide.verdicts.rules.endings import diagnose_ending
from bide.verdicts.rules.nodes import diagnose_dead_node, diagnose_silent_node
from bide.verdicts.rules.preparation import PREPARATION_REASONS, diagnose_held
from bide.verdicts.rules.progress import diagnose_progress
from bide.verdicts.rules.refusals import diagnose_refusal
from bide.verdicts.rules.scheduling import diagnose_scheduling

# The causes that say only how far a pod has got, or that nothing explains its end.
_UNEXPLAINED = {
    cause.name
    for cause in (
        causes.SCHEDULING,
        causes.STARTING,
        causes.HELPER_STARTING,
        causes.CONTAINER_STUCK,
        causes.KILLED,
        causes.DELETED,
        causes.ENDED_UNKNOWN,
    )
}
# Warnings that the rules have weighed, and that outlive their trouble.
_KNOWN_WARNINGS = {
    *("Failed", "BackOff", "InspectFailed", "ErrImageNeverPull", "FailedScheduling"),
    *PREPARATION_REASONS,
}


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
    roles, events = observation.roles or roles_of(pod), observation.events
    meta = pod.metadata
    # Each pod passes here at every change, so a rule that cannot apply is not called.
    found = (
        (meta.deletion_timestamp and diagnose_dead_node(pod, observation.nodes))
        or (VERDICT_ANNOTATION in meta.annotations and _ended_by_bide(pod))
        or diagnose_ending(pod, events, roles)
        or (not pod.spec.node_name and diagnose_scheduling(observation, pod))
        or diagnose_start(pod, roles, events)
        or (pod.status.reason and diagnose_held(pod))
        or _explained(diagnose_progress(pod, roles), pod, roles, events)
    )
    if observation.nodes.dead_since is not None and found.cause is causes.RUNNING:
        return diagnose_silent_node(pod, observation.nodes)
    return _with_warning(found, events) if events and found.cause.name in _UNEXPLAINED else found


def _explained(progress: Diagnosis, pod: Pod, roles: Roles, events: tuple[Event, ...]) -> Diagnosis:
    """Events can say why a start is slow, but not that it has been so since before it began."""
    if progress.cause is not causes.STARTING or not events:
        return progress
    if not (found := diagnose_delay(pod, roles, events)):
        return progress
    if found.since is None:
        return found
    return replace(found, since=max(found.since, progress.since or 0.0))


def _with_warning(found: Diagnosis, events: tuple[Event, ...]) -> Diagnosis:
    """The diagnosis, quoting the last Warning that no rule has used. That changes no verdict."""
    for event in reversed(events):
        # A volume that a sidecar serves can fail after that sidecar has started.
        is_news = event is events[-1] and event.reason in PREPARATION_REASONS
        known = event.reason in _KNOWN_WARNINGS and not (is_news and found.cause.routine)
        known = known or event.reason.startswith(REASON_PREFIX)
        if event.type == "Warning" and not known:
            quoted = excerpt(f"{event.reason}: {event.message}", 400)
            if quoted in found.evidence:
                break
            evidence = f"{found.evidence}; its last warning is {quoted}"
            return replace(found, evidence=evidence, hint=f"Start from that warning. {found.hint}")
    return found
