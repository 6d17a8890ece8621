"""A loss: how and where one of a task's pods ended, if that can change its next pod."""

from msgspec import Struct

from bide.verdicts import causes
from bide.verdicts.diagnosis import Action, Cause
from bide.verdicts.objects import Pod
from bide.verdicts.roles import Roles

FORMAT_VERSION = 1
# A task's history keeps this many of its latest losses.
MOST_LOSSES = 100

# These two are never a verdict's own cause. They say why a pod that waits is replaced.
NO_SPOT_NODE = Cause("no-spot-node", "No spot node has taken the pod.", Action.WAIT)
NO_ON_DEMAND_NODE = Cause("no-on-demand-node", "No on-demand node has taken the pod.", Action.WAIT)
CAPACITY_MOVES = (NO_SPOT_NODE.name, NO_ON_DEMAND_NODE.name)

_WITH_THE_NODE = (causes.EVICTED, causes.NODE_LOST, causes.NODE_DEAD, causes.ENDED_UNKNOWN)
# The faults that may be the node's.
NODE_FAULTS = frozenset(
    cause.name
    for cause in (
        *_WITH_THE_NODE,
        causes.NODE_REJECTED,
        causes.NODE_FAULTY,
        causes.NODE_SLOW,
        causes.NODE_DISK_FULL,
        causes.UNPACK_FAILING,
        causes.STARTING,
        causes.CONTAINER_STUCK,
        causes.START_FAILED,
        causes.DEVICE_FAILED,
    )
)
# The endings that count towards `spot_losses`.
INTERRUPTIONS = frozenset(
    cause.name
    for cause in (*_WITH_THE_NODE, causes.PREEMPTED, causes.DISRUPTION_ANNOUNCED, causes.KILLED)
)
# The endings that count against the policy where an engine has no limit, each with its budget.
ENDLESS_ENDINGS = {
    cause.name: cause.budget if cause.outcome is Action.RESUBMIT else "unknown_resubmits"
    for cause in (
        *_WITH_THE_NODE,
        causes.PREEMPTED,
        causes.NODE_REJECTED,
        causes.KILLED,
        causes.START_FAILED,
        causes.DEVICE_FAILED,
        causes.EVICTED_OVER_REQUEST,
        causes.STORAGE_LIMIT,
    )
}


class Memory(Struct, frozen=True, gc=False, omit_defaults=True):
    """A container's memory request and limit, in bytes. One that is not set is 0."""

    request: int = 0
    limit: int = 0

    @property
    def size(self) -> int:
        """The amount that the container can count on or, if it has a limit, reach."""
        return self.limit or self.request


class Shortage(Struct, frozen=True, gc=False, omit_defaults=True):
    """A container of the user's that ran out of memory."""

    # Its name, or "" if that is its pod's, and so differs from pod to pod.
    container: str
    had: Memory
    # Twice that, or as much as the namespace could ever admit.
    could_have: Memory
    # If that is less than twice, why, as a clause.
    bound: str = ""


class Loss(Struct, frozen=True, gc=False, omit_defaults=True):
    """One pod that a task has lost."""

    # The pod's UID, and when it was created.
    pod: str
    created: float
    cause: str
    node: str = ""
    shortage: Shortage | None = None
    version: int = FORMAT_VERSION


def out_of_memory(pod: Pod, roles: Roles) -> str:
    """The name of the user's container that the kernel killed for its memory, or ""."""
    for status in reversed(pod.statuses):
        ended = status.state.terminated or status.last_state.terminated
        if ended and ended.reason == "OOMKilled" and roles.is_users(status.name):
            return status.name
    return ""
