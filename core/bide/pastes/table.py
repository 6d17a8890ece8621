"""The rows that `kubectl get pods` prints, with or without their header."""

import re

from msgspec.structs import replace

from bide.pastes.messages import (
    AGE,
    NAME,
    deleted,
    failed_pod,
    is_kubelets_ending,
    waiting_status,
)
from bide.pastes.terms import Detail, Format, Paste, Sighting, named
from bide.verdicts.diagnosis import Cause, Diagnosis, Observation
from bide.verdicts.lines import UNNAMED, UNSTATED, pod_with
from bide.verdicts.objects import (
    Condition,
    ContainerState,
    ContainerStatus,
    Pod,
    PodSpec,
    PodStatus,
    Terminated,
)
from bide.verdicts.steering import ENDED_REASON

_ROW = re.compile(
    rf"(?:(?:ADDED|MODIFIED|DELETED) +)?(?:(?P<namespace>{NAME}) +)?(?:pods?/|po/)?"
    r"(?P<name>[a-z0-9][\w.*-]{0,252}) +(?P<ready>\d{1,4})/\d{1,4} +"
    r"(?P<status>[A-Z][\w:/.-]{1,100})(?:$| +(?P<restarts>\d{1,9}))(?: \(\S{1,20} ago\))?"
    rf"(?: +{AGE}(?: +(?:<none>|[\da-f.:]{{3,45}}) +(?P<node>\S+))?(?: |$)|$)"
)
_EXIT = re.compile(r"(ExitCode|Signal):(-?\d{1,10})")
# The reasons with which a container ends, and the exit codes that they imply.
_ENDINGS = {
    "OOMKilled": 137,
    "Error": UNSTATED,
    "StartError": UNSTATED,
    "ContainerCannotRun": UNSTATED,
    "ContainerStatusUnknown": UNSTATED,
    "Unknown": UNSTATED,
}
_ENDED = Diagnosis(Cause("ended-by-bide", "bide ended the pod."), "bide ended the pod")


def _read(paste: Paste, at: int) -> int:
    row = _ROW.match(paste.text(at))
    assert row
    namespace, name = row["namespace"] or paste.namespace, row["name"]
    if row["status"] == ENDED_REASON:
        paste.add(Sighting(_ENDED, Detail.ROW, namespace, name))
        return at + 1
    pod = _pod(row["status"], int(row["ready"]), int(row["restarts"] or UNSTATED))
    if row["node"] not in (None, "<none>"):
        pod = replace(pod, spec=PodSpec(node_name=row["node"]))
    paste.add(Sighting.of(named(Observation(pod), namespace, name), Detail.ROW))
    return at + 1


def _pod(status: str, ready: int, restarts: int) -> Pod:
    """The column STATUS holds a phase, the pod's reason, or that of one of its containers."""
    if status in ("Running", "NotReady") or (status == "Completed" and ready):
        return Pod(spec=PodSpec(node_name="the node"), status=PodStatus("Running"))
    if status in ("Completed", "Succeeded"):
        return Pod(status=PodStatus("Succeeded"))
    if status in ("Pending", "Failed"):
        return Pod(status=PodStatus(status))
    if status == "Terminating":
        return deleted()
    if status == "SchedulingGated":
        gated = Condition("PodScheduled", "False", status)
        return Pod(status=PodStatus("Pending", conditions=(gated,)))
    if is_kubelets_ending(status):
        return failed_pod(status)
    container = _container(status.removeprefix("Init:"), restarts)
    return pod_with(init=(container,)) if status.startswith("Init:") else pod_with(container)


def _container(reason: str, restarts: int) -> ContainerStatus:
    if reason == "CrashLoopBackOff":
        return crash_looping(UNNAMED, restarts)
    if exited := _EXIT.fullmatch(reason):
        ended = Terminated(int(exited[2]) + (128 if exited[1] == "Signal" else 0))
    elif reason in _ENDINGS:
        ended = Terminated(_ENDINGS[reason], reason)
    else:
        return waiting_status("PodInitializing" if reason[:1].isdigit() else reason)
    return ContainerStatus(UNNAMED, UNNAMED, ContainerState(terminated=ended))


def crash_looping(name: str, restarts: int, last: Terminated | None = None) -> ContainerStatus:
    """The status of a container that keeps ending, by default with some error."""
    before = ContainerState(terminated=last or Terminated(UNSTATED))
    waiting = waiting_status("CrashLoopBackOff", name=name)
    return replace(waiting, last_state=before, restart_count=restarts)


FORMAT = Format(_ROW, _read)
