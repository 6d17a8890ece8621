"""When Flyte gives up on a pod that waits, and when deleting the pod first saves its task.

A task has two budgets: the user's retries, and three system retries. It fails for good when a
fault finds its own budget empty, whatever is left in the other. Flyte charges a long pull to the
user, and a deleted pod to the system, like an eviction. So a pod is deleted only on the user's last
attempt: before that, it would use up what the task may need to survive a lost node.
"""

from bide.adapter import (
    CAPACITY_MOVES,
    NO_SPOT_NODE,
    Action,
    Attempt,
    Pod,
    Replacement,
    Verdict,
    causes,
    epoch,
    pull_just_failed,
)
from bide_flyte.backend import Backend

_PULLING = ("ErrImagePull", "ImagePullBackOff")
_IN_PROGRESS = ("ContainerCreating", "PodInitializing")
_PULL_CAUSES = {
    cause.name
    for cause in (
        causes.IMAGE_MISSING,
        causes.IMAGE_FORBIDDEN,
        causes.IMAGE_UNUSABLE,
        causes.REGISTRY_UNAUTHORIZED,
        causes.PULL_THROTTLED,
        causes.REGISTRY_DOWN,
        causes.REGISTRY_UNKNOWN,
        causes.PULL_FAILING,
        causes.UNPACK_FAILING,
        causes.NODE_DISK_FULL,
    )
}
_NODES_CAUSES = (causes.NODE_SLOW.name, causes.CONTAINER_STUCK.name)
# Seconds before Flyte gives up. A pull that fails within the first is the kubelet's last: by then
# it backs off for longer than that. Otherwise it may still try, so it is given until the second,
# and a pull that is under way until the third.
_LAST_PULL, _LAST_CHANCE, _LAST_MOMENT = 35.0, 10.0, 2.0


def gives_up_at(pod: Pod, verdict: Verdict, since: float, backend: Backend) -> float | None:
    """When Flyte ends the attempt because of what its containers wait for, if it ever does."""
    if not (found := _grace(pod, verdict, backend)):
        return None
    began, grace = found
    return max(began + grace, since)


def replace(
    pod: Pod, verdict: Verdict, since: float, now: float, attempt: Attempt | None, backend: Backend
) -> Replacement | None:
    """Offer to spend a system retry, if the task would otherwise fail for good."""
    if attempt is None or not _has_system_retries(attempt, backend):
        return None
    if verdict.cause in CAPACITY_MOVES:  # Flyte would wait for ever. One more pays for going back.
        needed = 2 if verdict.cause == NO_SPOT_NODE.name else 1
        can_pay = attempt.platform_failures + needed <= backend.system_retries
        return Replacement(now) if can_pay else None
    # The user's retries would not help here: Flyte fails the task for good, or waits for ever.
    if verdict.action is Action.RESUBMIT and verdict.cause == causes.NODE_FAULTY.name:
        return Replacement(now)
    if verdict.cause in _NODES_CAUSES and _status_reason(pod) == "CreateContainerError":
        if verdict.action is Action.RESUBMIT:
            return Replacement(now)
        gives_up = gives_up_at(pod, verdict, since, backend) or 0.0
        return Replacement(gives_up - _LAST_CHANCE) if now < gives_up + _LAST_PULL else None
    if user_retries_left(attempt, backend) != 0:
        return None
    if verdict.action is Action.RESUBMIT:
        return Replacement(now)
    reason = _status_reason(pod)  # an Event alone must never cost a pod
    if reason not in _PULLING or not (found := _grace(pod, verdict, backend)):
        return None
    gives_up = sum(found)
    if verdict.deadline is not None and verdict.deadline < gives_up:
        return None  # bide's own deadline comes first
    if now > max(gives_up, since) + _LAST_PULL:
        return None  # Flyte has let it be, so its real limit is longer than we were told
    if verdict.cause == causes.STARTING.name:
        # Flyte does not see the new pull, and goes by the back-off that the status still shows.
        return Replacement(gives_up - _LAST_MOMENT) if reason == "ImagePullBackOff" else None
    last_pull = gives_up - min(_LAST_PULL, backend.pull_grace / 2)
    if now >= last_pull and pull_just_failed(pod, now):
        return Replacement(now)
    return Replacement(max(last_pull, gives_up - _LAST_CHANCE))


def user_retries_left(attempt: Attempt, backend: Backend) -> int | None:
    """How often Flyte will still run the task again at the user's cost. None if that is unknown."""
    if attempt.allowed is None:
        return None
    allowed = backend.default_attempts if attempt.allowed == 1 else attempt.allowed
    free = 0 if backend.ignore_retry_cause else attempt.platform_failures
    return max(0, allowed - (attempt.number + 1 - free))


def _has_system_retries(attempt: Attempt, backend: Backend) -> bool:
    return not backend.ignore_retry_cause and attempt.platform_failures < backend.system_retries


def _status_reason(pod: Pod) -> str:
    """The reason that Flyte goes by: that of the first regular container that waits."""
    states = (status.state.waiting for status in pod.status.container_statuses)
    return next((waiting.reason for waiting in states if waiting), _IN_PROGRESS[0])


def _waits_for(pod: Pod, verdict: Verdict) -> str:
    """That reason, or the one that the status is about to show."""
    reason = _status_reason(pod)
    initialised = all(status.has_started for status in pod.status.init_container_statuses)
    if reason in _IN_PROGRESS and initialised and verdict.cause in _PULL_CAUSES:
        return _PULLING[0]  # an Event tells of a failed pull some seconds before the status does
    return reason


def _grace(pod: Pod, verdict: Verdict, backend: Backend) -> tuple[float, float] | None:
    """When Flyte's clock started, which is when the pod was first unready, and how long it runs."""
    ready, reason = pod.condition("Ready"), _waits_for(pod, verdict)
    began = epoch(ready.last_transition_time) if ready else None
    if began is None or reason in _IN_PROGRESS or pod.status.phase != "Pending":
        return None
    graces = dict.fromkeys(_PULLING, backend.pull_grace) | {
        "CreateContainerError": backend.create_grace,
        "CreateContainerConfigError": backend.config_grace,
    }
    return began, graces.get(reason, 0.0)
