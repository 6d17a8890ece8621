"""An error line from a log, as the observation that it reports."""

import re

from msgspec.structs import replace

from bide.verdicts.diagnosis import Diagnosis, Observation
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

# These stand for a container or an image that a text does not name, and a number that it lacks.
UNNAMED = "(unnamed)"
UNSTATED = -(2**31)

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
    r"(?:[Ff]ailed to pull(?: and unpack)?|Back-off pulling) image \"[^\"]{0,1024}\""
    r"|\bErrImagePull\b|\bImagePullBackOff\b|pull QPS exceeded|pull access denied"
    r"|manifest unknown|toomanyrequests|failed to resolve reference|initializing source"
    r"|Error response from daemon: (?!OCI)"
)
_IMAGE = re.compile(r'\b[Ii]mage(?: tag| name)? "([^"]{1,1024})"')
_WAITING_REASONS = {
    "InvalidImageName": r"InvalidImageName|Failed to apply default image tag",
    "ErrImageNeverPull": r"ErrImageNeverPull|with pull policy of Never",
    "CreateContainerConfigError": r"CreateContainerConfigError|container has runAsNonRoot"
    r'|Error: (secret|configmap)s? "|couldn\'t find key ',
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
_CONTAINER = re.compile(r'(?:\bcontainer|"StartContainer" for) "([a-z0-9-]{1,63})"')
# What `kubectl logs` answers. It has the form of a refusal, and is the state of a container.
_NO_LOG = re.compile(r'" is waiting to start: (?:([A-Z]\w+)|(trying and failing|image can))?')
_CALL = re.compile(r"/apis?/\w|kube|k8s|etcdserver|the server|\bpods?\b|quota|webhook", re.I)


def observe_line(line: str) -> Observation | None:
    """None if the line holds no error of Kubernetes. Prefixes and escaped quotes do no harm."""
    text = _ESCAPED_QUOTE.sub('"', line[:_LONGEST]).strip()
    exited, admission = _EXIT.search(text), _ADMISSION.search(text)
    # What follows an exit code is the application's own text.
    if exited and not (admission and admission.start() < exited.start()):
        ended = ContainerState(terminated=Terminated(int(exited[2]), exited[1]))
        return Observation(pod_with(ContainerStatus(UNNAMED, UNNAMED, ended)))
    if not admission and (found := _observe_pod(text)):
        return found
    kubectl, stated = _KUBECTL.search(text), _STATED_CODE.search(text)
    if not (kubectl or admission or (_CALL.search(text) and is_refusal(text))):
        return None
    reason = (kubectl[1] if kubectl else "") or ""
    code = int(stated[1] or stated[2]) if stated else _CODES.get(reason, 0)
    return Observation(refusal=Status(code, reason, text))


def is_about_admission(refusal: Status) -> bool:
    """Whether an object was refused, as against any call that failed."""
    return bool(_ADMISSION.search(refusal.message))


def waiting_in(text: str) -> Waiting | None:
    """The state of a container that this text is the message of, or quotes the message of."""
    for reason, pattern in _WAITING_REASONS.items():
        if found := re.search(pattern, text):
            return Waiting(reason, text[found.start() :])
    return Waiting("ErrImagePull", text[found.start() :]) if (found := _PULL.search(text)) else None


def image_in(text: str) -> str:
    """The image that a message of the kubelet is about."""
    return found[1] if (found := _IMAGE.search(text)) else UNNAMED


def pod_with(*statuses: ContainerStatus, init: tuple[ContainerStatus, ...] = ()) -> Pod:
    """A pod of which only its containers' states are known."""
    status = PodStatus(init_container_statuses=init, container_statuses=statuses)
    return Pod(status=replace(status, phase=phase_of(status)))


def phase_of(status: PodStatus) -> str:
    """The phase that goes with these containers' states, if none is restarted."""
    regular = [each.state for each in status.container_statuses]
    states = [each.state for each in status.init_container_statuses] + regular
    if any(state.running for state in regular):
        return "Pending" if any(state.waiting for state in regular) else "Running"
    if any(state.terminated and state.terminated.exit_code for state in states):
        return "Failed"
    return "Succeeded" if regular and all(state.terminated for state in regular) else "Pending"


def without_stand_ins(found: Diagnosis, container: str = "") -> Diagnosis:
    """The diagnosis, in words that leave out what the text did not give."""
    evidence = found.evidence
    for stand_in, words in (
        (f"container {UNNAMED}", f"container {container}" if container else "a container"),
        (f"image {UNNAMED}", "its image"),
        (UNNAMED, "its image"),
        (f", exit code {UNSTATED}", ""),
        (f"has been restarted {UNSTATED} times", "keeps being restarted"),
    ):
        evidence = evidence.replace(stand_in, words)
    hint = found.hint.replace(f" -c {UNNAMED}", f" -c {container}" if container else "")
    return replace(found, evidence=evidence, hint=hint, subject=found.subject.replace(UNNAMED, ""))


def _observe_pod(text: str) -> Observation | None:
    if found := _UNSCHEDULABLE.search(text):
        condition = Condition("PodScheduled", "False", "Unschedulable", text[found.start() :])
        return Observation(Pod(status=PodStatus("Pending", conditions=(condition,))))
    for reason, pattern in _EVENT_REASONS.items():
        if found := re.search(pattern, text):
            pod = Pod(spec=PodSpec(node_name="the node"), status=PodStatus("Pending"))
            return Observation(pod, (Event(reason=reason, message=text[found.start() :]),))
    waiting = waiting_in(text)
    if not waiting and (found := _NO_LOG.search(text)):
        waiting = Waiting("ImagePullBackOff" if found[2] else found[1] or "")
    if waiting:
        name = found[1] if (found := _CONTAINER.search(text)) else UNNAMED
        return Observation(pod_with(ContainerStatus(name, image_in(text), ContainerState(waiting))))
    for found in list(_ENDING.finditer(text))[:20]:
        message = text[found.start() :]
        if any(row.pattern.match(message) for row in KUBELET_ENDINGS):
            return Observation(Pod(status=PodStatus("Failed", message=message)))
    return None
