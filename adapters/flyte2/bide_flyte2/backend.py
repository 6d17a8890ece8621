"""When Flyte 2's backend gives up on a pod, and how bide ends or replaces one before that.

The backend makes a deleted pod again for free, and without limit. So a pod whose pull fails is
replaced before each grace period runs out, for as long as the policy waits.
"""

from bide.adapter import (
    CAPACITY_MOVES,
    Action,
    Mark,
    Patch,
    Pod,
    Replacement,
    Step,
    Verdict,
    WaitingReasons,
    causes,
)
from bide_flyte2.pods import PRIMARY_ANNOTATION

# The default of both `image-pull-backoff-grace-period` and `create-container-error-grace-period`.
GRACE = 180.0
# The backend retries a pull for free if its message has these words, even one that bide has ended.
_RATE_LIMITED = "429 Too Many Requests"
# The container in whose name bide speaks, and how many seconds before the task's own are killed.
_SPEAKER, _BEFORE_THE_KILL = "bide", 3.0


class Backend:
    """A backend whose `image-pull-backoff-grace-period` is so many seconds."""

    def __init__(self, pull_grace: float = GRACE) -> None:
        self.reasons = WaitingReasons(
            pull_grace=pull_grace,
            create_grace=GRACE,
            config_grace=0.0,
            main_annotation=PRIMARY_ANNOTATION,
            reads_inits=True,
            has_pods_to_spare=True,
        )

    def end(self, pod: Pod, mark: Mark, now: float) -> Step | None:
        message = mark.verdict.message.replace(_RATE_LIMITED, "429, Too Many Requests")
        step = self.reasons.end(pod, mark, now, message)
        is_stopping = mark.cause == causes.RUN_TIMEOUT.name and not (step or pod.finished)
        return _last_words(pod, message, mark.ended_at or now) if is_stopping else step

    def replace(self, pod: Pod, verdict: Verdict, since: float, now: float) -> Replacement | None:
        if verdict.action is Action.RESUBMIT or verdict.cause in CAPACITY_MOVES:
            return Replacement(now)
        is_the_nodes = self.reasons.node_cannot_create(pod, verdict)
        when = self.reasons.when_to_leave_node if is_the_nodes else self.reasons.when_to_pull_anew
        at = when(pod, verdict, since, now)
        return None if at is None else Replacement(at, renews=not is_the_nodes)


def _last_words(pod: Pod, message: str, ended_at: float) -> Patch | None:
    """Fail the attempt of a pod that is about to be killed, with our message.

    The backend reads the kubelet's last report before bide could add to it. So just before that,
    the status gets one more container, which has failed and is named as the primary one.
    """
    if pod.metadata.annotations.get(PRIMARY_ANNOTATION) == _SPEAKER:
        return None
    ended = {"exitCode": 1, "reason": "RunTimeout", "message": message}
    status = {"name": _SPEAKER, "state": {"terminated": ended}}
    changes: list[dict[str, object]] = [
        {"op": "add", "path": "/status/containerStatuses/-", "value": status},
        {"op": "add", "path": f"/metadata/annotations/{PRIMARY_ANNOTATION}", "value": _SPEAKER},
    ]
    killed_at = ended_at + (pod.spec.termination_grace_period_seconds or 0)
    return Patch(changes, status=True, at=killed_at - _BEFORE_THE_KILL)
