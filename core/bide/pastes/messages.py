"""What several formats say in the same words."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from msgspec.structs import replace

from bide.verdicts import causes
from bide.verdicts.diagnosis import Cause, Diagnosis, Observation
from bide.verdicts.lines import UNNAMED, image_in, pod_with
from bide.verdicts.objects import ContainerState, ContainerStatus, Pod, PodStatus, Waiting
from bide.verdicts.rules import diagnose_builtin
from bide.why.terms import read_verdict

AGE = r"(?:(?:\d{1,9}[smhdy]){1,3}|<unknown>|<invalid>)"
NAME = r"[a-z0-9][a-z0-9.-]{0,252}"

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "y": 365 * 86400}
_SOME_TIME = datetime.fromtimestamp(0, UTC)


def seconds_in(age: str) -> int:
    """An age as kubectl prints it. `<invalid>` is a time in the future, and counts as now."""
    return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)([smhdy])", age))


def waiting_status(
    reason: str, message: str = "", name: str = UNNAMED, image: str = ""
) -> ContainerStatus:
    """The status of a container that waits. By default its image is the one in the message."""
    state = ContainerState(Waiting(reason, message))
    return ContainerStatus(name, image or image_in(message), state)


def failed_pod(reason: str = "", message: str = "") -> Pod:
    return Pod(status=PodStatus("Failed", reason, message))


def deleted(pod: Pod | None = None) -> Pod:
    """The pod, once it has been told to go."""
    pod = pod or pod_with()
    return replace(pod, metadata=replace(pod.metadata, deletion_timestamp=_SOME_TIME))


@lru_cache(256)
def is_kubelets_ending(reason: str) -> bool:
    """Whether the rules know this as a reason for which a node ends a pod."""
    return diagnose_builtin(Observation(failed_pod(reason))).cause is not causes.ENDED_UNKNOWN


def ended_by_bide(message: str) -> Diagnosis | None:
    """The verdict with which bide ended a pod, if this is its message. Its wait is over."""
    if not (found := read_verdict(message)):
        return None
    hint = "bide ended the pod. Its message says what to do."
    return Diagnosis(Cause(found.cause.name, "bide ended the pod."), found.evidence, hint)
