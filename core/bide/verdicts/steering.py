"""The terms in which an adapter tells the Watcher about its engine.

An adapter does no I/O. It looks at a pod and returns the next write that the pod needs, and is
asked again when the pod has changed. So an ending carries on from wherever a restart left it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from bide.verdicts import causes
from bide.verdicts.objects import Pod, epoch, last_written

ENDED_REASON = "EndedByBide"

_RETRYING_PULL = (causes.PULL_THROTTLED.name, causes.REGISTRY_DOWN.name)
# By now the kubelet tries a pull only every five minutes. A new pod tries six times in as long.
_LONGEST_BACK_OFF = 300.0
_JUST_NOW = 15.0
# An engine has read a container's ending within this many seconds.
_READ_BY = 60.0


class Task(Struct, frozen=True, gc=False):
    """A pod as its engine sees it."""

    engine: str
    # The same for every pod that the engine makes for this task, within one run.
    key: str
    # The containers that do the task's work. While one is at work, the pod is never ended.
    main: tuple[str, ...]
    # The engine's own containers. Once one of the user's has started, the pod is never replaced.
    helpers: tuple[str, ...] = ()
    # False for a pod that only belongs to a run, and that something else controls.
    owned: bool = True
    # Causes whose grace this pod serves in full, though its run may share a clock for them.
    unshared: tuple[str, ...] = ()
    # A sentence on where the helpers' resources are set, for when one runs out of memory.
    sizing: str = ""
    # The default of the policy's `spot_losses`, for a task that its engine sends to spot nodes.
    spot_losses: int = 0
    # Whether its engine makes a lost pod again, under the same name and without end. The Mutator
    # then refuses the one that the policy has no budget for.
    is_endless: bool = False


class Lineage(Struct, frozen=True, gc=False):
    """A pod's place among all the pods of its task, over the engine's retries too."""

    # The same for each of them, within one run.
    key: str
    # The name of the pod of the attempt before, if there was one and the name can be told.
    previous: str = ""


class Patch(Struct, frozen=True):
    """A change to the pod, or to its status. The Watcher adds the guards."""

    # A strategic merge patch, or the operations of a JSON patch.
    body: dict[str, Any] | list[dict[str, Any]]
    status: bool = False
    # What to write instead if admission refuses this.
    otherwise: "Patch | None" = None
    # Not before this time, in a later step of an ending.
    at: float = 0.0


class Remove(Struct, frozen=True):
    """Delete the pod at a given time."""

    at: float


Step = Patch | Remove


class Replacement(Struct, frozen=True):
    """The terms on which deleting a pod makes its engine create another, at no cost to the user."""

    # Not before this time.
    at: float
    # The most pods that one task may lose this way, if the engine sets a limit.
    limit: int | None = None
    # The delete's grace period.
    grace_seconds: int = 1
    # Not within this many seconds after an outage of the API server, if the engine would miss it.
    after_outage: float = 0.0
    # Whether the new pod only carries a wait on. That wait's deadline bounds it, and no budget.
    renews: bool = False


class Attempt(Struct, frozen=True, gc=False):
    """Which of its task's attempts a pod is, by the engine's count."""

    # From 0.
    number: int
    # The earlier attempts that the engine has charged to the platform, and not to the user.
    platform_failures: int
    # How many attempts the task's definition allows. None if the run does not show it.
    allowed: int | None


class Standing(Struct, frozen=True, gc=False):
    """What a run says of one of its pods that has not started. The defaults say nothing."""

    # Why the engine no longer wants the pod, as a clause. The Watcher then removes it.
    given_up: str = ""
    attempt: Attempt | None = None
    # When a timeout in the run's definition ends the attempt.
    deadline: float | None = None
    # When the engine first asked for the pod, which a full quota may have refused for long.
    asked: float | None = None


class RunKind(Struct, frozen=True, kw_only=True):
    """The resource that holds an engine's runs, and owns their pods."""

    # As in `Task`.
    engine: str
    api_version: str
    plural: str
    # A label selector for the runs that have not ended.
    live: str
    # Whether the engine itself made this pod, for a step of the run that owns it.
    made: Callable[[Pod], bool]
    # From the run's JSON, and some pods with their last standings, the present standing of each.
    # The JSON is a tenant's. If this raises, nothing is known of the pods.
    read: Callable[[bytes, Sequence[tuple[Pod, Standing]]], Sequence[Standing]]
    # What is lost if bide may not read the runs, as a clause.
    without: str
    # Whether a pod must not be replaced, or ended in place of that, unless its `Attempt` is known.
    counts_attempts: bool = False

    @property
    def part(self) -> str:
        """The name of the part, and so of the role, that reads the runs."""
        return f"{self.engine}-runs"


def fnv32(text: str) -> int:
    """The 32-bit FNV-1a hash, from which engines that are written in Go make pods' names."""
    digest = 0x811C9DC5
    for byte in text.encode(errors="replace"):
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return digest


def pull_just_failed(pod: Pod, now: float) -> bool:
    """Whether the kubelet has only now reported a failed pull, so that it is backing off.

    That is the one safe moment to replace a throttled pod. A busy kubelet goes on showing an old
    failure while it pulls and starts the container, and a new pod would then run the task again.
    """
    reported = last_written(pod.metadata, "status") or 0.0
    backing_off = any(waiting.reason == "ImagePullBackOff" for _, waiting in pod.waiting())
    return not backing_off and now - reported < _JUST_NOW


def new_pod_pulls_sooner(pod: Pod, cause: str, since: float, now: float) -> bool:
    """Whether this pod, which has had this trouble `since`, is best replaced at this moment."""
    long_throttled = cause in _RETRYING_PULL and now - since >= _LONGEST_BACK_OFF
    return long_throttled and pull_just_failed(pod, now)


def fail_unbound(message: str) -> Patch:
    """End a pod that has no node. Never do this to a bound one: see `stop_by_deadline`."""
    return Patch({"status": {"phase": "Failed", "reason": ENDED_REASON, "message": message}}, True)


def stop_by_deadline() -> Patch:
    """Have the kubelet end a bound pod.

    Writing the phase instead would free the pod's room in the scheduler while the kubelet still
    counts it, and the kubelet would then reject the next pod on a full node, whoever owns it.
    """
    return Patch({"spec": {"activeDeadlineSeconds": 1}})


def show_message(pod: Pod, message: str) -> Patch | None:
    """Put the message on a failed pod, as often as the kubelet restores its own."""
    if pod.status.phase != "Failed" or pod.status.message == message:
        return None
    return Patch({"status": {"message": message}}, status=True)


def explain_exit(pod: Pod, container: str, text: str, now: float) -> Patch | None:
    """Put the text before a container's termination message, as often as the kubelet drops it."""
    for index, status in enumerate(pod.status.container_statuses):
        ended = status.state.terminated if status.name == container else None
        if not ended or ended.message.startswith(text) or pod.metadata.deletion_timestamp:
            continue
        if now < (epoch(ended.finished_at) or 0.0) + _READ_BY:
            path = f"/status/containerStatuses/{index}/state/terminated/message"
            message = f"{text}\n{ended.message}".rstrip()
            return Patch([{"op": "add", "path": path, "value": message}], status=True)
    return None
