"""When Flyte 2's backend gives up on a pod, and how bide ends or replaces one before that.

The backend makes a deleted pod again for free, and without limit. So a pod whose pull fails is
replaced before each grace period runs out, for as long as the policy waits.
"""

from bide.adapter import (
    CAPACITY_MOVES,
    Action,
    Mark,
    Pod,
    Replacement,
    Step,
    Verdict,
    WaitingReasons,
)
from bide_flyte2.pods import PRIMARY_ANNOTATION

# The default of both `image-pull-backoff-grace-period` and `create-container-error-grace-period`.
GRACE = 180.0
# The backend retries a pull for free if its message has these words, even one that bide has ended.
_RATE_LIMITED = "429 Too Many Requests"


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
        return self.reasons.end(pod, mark, now, message)

    def replace(self, pod: Pod, verdict: Verdict, since: float, now: float) -> Replacement | None:
        if verdict.action is Action.RESUBMIT or verdict.cause in CAPACITY_MOVES:
            return Replacement(now)
        is_the_nodes = self.reasons.node_cannot_create(pod, verdict)
        when = self.reasons.when_to_leave_node if is_the_nodes else self.reasons.when_to_pull_anew
        at = when(pod, verdict, since, now)
        return None if at is None else Replacement(at, renews=not is_the_nodes)
