"""An error line from a log, as the observation that it reports."""

import re

from bide.verdicts.diagnosis import Observation
from bide.verdicts.objects import (
    Condition,
    ContainerState,
    ContainerStatus,
    Event,
    Pod,
    PodSpec,
    PodStatus,
    Status,
    Terminated,
    Waiting,
)
from bide.verdicts.rules.endings import KUBELET_ENDINGS
from bide.verdicts.rules.refusals import is_refusal

# Stands for the container or the image that a line does not name.
UNNAMED = "(unnamed)"

_LONGEST = 16000
_ESCAPED_QUOTE = re.compile(r'(?<!\\)\\{1,7}"')
_CODES = {
    "BadRequest": 400,
    "Unauthorized": 401,
    "Forbidden": 403,
    "NotFound": 404,
    "AlreadyExists": 409,
    "Conflict": 409,
    "RequestEntityTooLarge": 413,
    "Invalid": 422,
    "TooManyRequests": 429,
    "InternalError": 500,
    "ServerTimeout": 500,
    "ServiceUnavailable": 503,
    "Timeout": 504,
}
_KUBECTL = re.compile(r"Error from server(?: \((\w+)\))?: |You must be logged in to the server")
_STATED_CODE = re.compile(r'"code": ?([45]\d\d)\b|Exception: \(([45]\d\d)\)')
_ADMISSION = re.compile(r'" is (forbidden|invalid)|denied the request|failed calling webhook')
_PULL = re.compile(
    r"(?:[Ff]ailed to pull(?: and unpack)?|Back-off pulling) image \"([^\"]{0,1024})\""
    r"|\bErrImagePull\b|\bImagePullBackOff\b|pull QPS exceeded|pull access denied"
    r"|manifest unknown|toomanyrequests|failed to resolve reference|initializing source"
    r"|Error response from daemon: (?!OCI)"
)
_WAITING_REASONS = {
    "InvalidImageName": r"InvalidImageName|Failed to apply default image tag",
    "ErrImageNeverPull": r"ErrImageNeverPull|with pull policy of Never",
    "CreateContainerConfigError": r"CreateContainerConfigError|container has runAsNonRoot"
    r'|Error: (secret|configmap) "|couldn\'t find key ',
    "CreateContainerError": r"CreateContainerError|failed to reserve container name",
    "RunContainerError": r"RunContainerError|OCI runtime create failed",
}
_EVENT_REASONS = {
    "FailedMount": r"MountVolume\.|Unable to attach or mount volumes",
    "FailedAttachVolume": r"AttachVolume\.|Multi-Attach error",
    "FailedCreatePodSandBox": r"Failed (to )?create pod sandbox",
}
_UNSCHEDULABLE = re.compile(r"0/\d+ nodes are available|no nodes available to schedule")
_ENDING = re.compile(r"\b(Pod|Container|Usage|The node|Node|Preempted) ")
_EXIT = re.compile(r"\b(OOMKilled|Error|StartError|ContainerStatusUnknown) \(exit code (\d{1,3})\)")
_CALL = re.compile(r"/apis?/\w|kube|k8s|etcdserver|the server|\bpods?\b|quota|webhook", re.I)


def observe_line(line: str) -> Observation | None:
    """None if the line holds no error of Kubernetes. Prefixes and escaped quotes do no harm."""
    text = _ESCAPED_QUOTE.sub('"', line[:_LONGEST]).strip()
    exited, admission = _EXIT.search(text), _ADMISSION.search(text)
    # What follows an exit code is the application's own text.
    if exited and not (admission and admission.start() < exited.start()):
        ended = Terminated(int(exited[2]), exited[1])
        return _with_container("Failed", ContainerState(terminated=ended))
    if not admission and (found := _observe_pod(text)):
        return found
    kubectl, stated = _KUBECTL.search(text), _STATED_CODE.search(text)
    if not (kubectl or admission or (_CALL.search(text) and is_refusal(text))):
        return None
    reason = (kubectl[1] if kubectl else "") or ""
    code = int(stated[1] or stated[2]) if stated else _CODES.get(reason, 0)
    return Observation(refusal=Status(code, reason, text))


def _observe_pod(text: str) -> Observation | None:
    if found := _UNSCHEDULABLE.search(text):
        condition = Condition("PodScheduled", "False", "Unschedulable", text[found.start() :])
        return Observation(Pod(status=PodStatus("Pending", conditions=(condition,))))
    for reason, pattern in _EVENT_REASONS.items():
        if found := re.search(pattern, text):
            pod = Pod(spec=PodSpec(node_name="the node"), status=PodStatus("Pending"))
            return Observation(pod, (Event(reason=reason, message=text[found.start() :]),))
    for reason, pattern in _WAITING_REASONS.items():
        if found := re.search(pattern, text):
            waiting = Waiting(reason, text[found.start() :])
            return _with_container("Pending", ContainerState(waiting))
    if found := _PULL.search(text):
        image = next((named[1] for named in _PULL.finditer(text) if named[1]), "")
        waiting = Waiting("ErrImagePull", text[found.start() :])
        return _with_container("Pending", ContainerState(waiting), image)
    for found in list(_ENDING.finditer(text))[:20]:
        message = text[found.start() :]
        if any(row.pattern.match(message) for row in KUBELET_ENDINGS):
            return Observation(Pod(status=PodStatus("Failed", message=message)))
    return None


def _with_container(phase: str, state: ContainerState, image: str = "") -> Observation:
    status = ContainerStatus(UNNAMED, image or UNNAMED, state)
    return Observation(Pod(status=PodStatus(phase, container_statuses=(status,))))
