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
)
from bide_flyte.backend import Backend


def gives_up_at(pod: Pod, verdict: Verdict, since: float, backend: Backend) -> float | None:
    """When Flyte ends the attempt because of what its containers wait for, if it ever does."""
    return backend.reasons.gives_up_at(pod, verdict, since)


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
    reasons = backend.reasons
    is_the_nodes = reasons.node_cannot_create(pod, verdict)
    if not is_the_nodes and user_retries_left(attempt, backend) != 0:
        return None
    if verdict.action is Action.RESUBMIT:
        return Replacement(now)
    when = reasons.when_to_leave_node if is_the_nodes else reasons.when_to_pull_anew
    at = when(pod, verdict, since, now)
    return None if at is None else Replacement(at)


def user_retries_left(attempt: Attempt, backend: Backend) -> int | None:
    """How often Flyte will still run the task again at the user's cost. None if that is unknown."""
    if attempt.allowed is None:
        return None
    allowed = backend.default_attempts if attempt.allowed == 1 else attempt.allowed
    free = 0 if backend.ignore_retry_cause else attempt.platform_failures
    return max(0, allowed - (attempt.number + 1 - free))


def _has_system_retries(attempt: Attempt, backend: Backend) -> bool:
    return not backend.ignore_retry_cause and attempt.platform_failures < backend.system_retries
