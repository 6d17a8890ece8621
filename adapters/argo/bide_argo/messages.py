"""What Argo's controller says of a step in its own words, and the cause behind each.

Two of these faults leave no pod: a failed look-up of an image's entrypoint, and a refused create.
"""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from bide.adapter import (
    Diagnosis,
    Observation,
    Pod,
    Status,
    Terminated,
    causes,
    diagnose,
    diagnose_refusal,
    excerpt,
)

# For a container with no `command`, the controller itself asks the registry for the image's.
LOOK_UP = "failed to look-up entrypoint"
_LOOK_UP = re.compile(rf'{LOOK_UP}/cmd for image "([^"]*)", .{{0,300}}?#emissary-emissary: ')
# A registry on plain HTTP is tried with TLS first, which says nothing of its answer.
_TRIED_TLS = re.compile(r'Get "https://[^"]*": [^;]*; (?=\w+ "?http://)')
_LOOK_UP_HINT = (
    "Argo's controller asked the registry for the image's entrypoint, so there is no pod. Give the "
    "container a command, and only the node will ask."
)

# The refusals of a create that pass, and that Argo does not wait out by itself.
REFUSED_FOR_NOW = (
    r"^Internal error occurred: ",
    r'^pods "\S+" is forbidden: status unknown for quota',
)
_REFUSED = re.compile(
    r'Internal error occurred: |(pods|Pod) "\S+" is (forbidden|invalid): |admission webhook "'
)

# What Argo says of a failed pod in which it finds no container to blame. The first match decides.
POD_ENDINGS = (
    # The control plane failed the pod, with no word from a kubelet.
    (causes.NODE_LOST, r"^pod failed: ", "the pod failed while its containers were at work"),
    (causes.EVICTED, r"^can't find failed message", "the pod was ended before a node had it"),
    # Argo passes over an init container's exit code of 137 or 143, whatever the reason for it.
    (
        causes.KILLED,
        r"^Pod failed before \S+ container starts due to (PodInit|ContainerCreating|\w*ImagePull)",
        "the pod was stopped as it started, or an init container was killed or ran out of memory",
    ),
)
_RUN_BESIDE_MAIN = ("wait", "supervisor")
_AGAIN = "Run it again. If this repeats, see the pod's Events and its containers' states."


def diagnose_message(message: str) -> Diagnosis | None:
    """The cause of a step's failure, if its message is about no pod or no one container."""
    if _REFUSED.match(message):
        return diagnose_refusal(Status(message=message))
    for cause, pattern, meaning in POD_ENDINGS:
        if re.match(pattern, message):
            return Diagnosis(cause, f"{meaning}: {excerpt(message, 300)}", _AGAIN)
    return diagnose_look_up(message)


def diagnose_container(pod: str, container: str, ended: Terminated) -> Diagnosis:
    """The cause of a step's failure, if its message gives the exit of one container."""
    statuses: list[dict[str, Any]] = [{"name": container, "state": {"terminated": ended}}]
    if container != "main":  # Argo names the main one if that has failed
        loads = "failed to load" in ended.message
        worked = container in _RUN_BESIDE_MAIN and not loads
        state = {"terminated": Terminated(0)} if worked else {}
        statuses.append({"name": "main", "state": state})
    return _judged(pod, "Failed", *statuses)


def diagnose_look_up(message: str) -> Diagnosis | None:
    """A failed look-up, judged as the same answer to a kubelet's pull would be."""
    if not (found := _LOOK_UP.match(message)):
        return None
    image, answer = found[1], message[found.end() :][:4000]
    if tried := _TRIED_TLS.match(answer):
        answer = answer[tried.end() :]
    waiting = {"reason": "ErrImagePull", "message": answer}
    pull = _judged("", "Pending", {"name": "main", "image": image, "state": {"waiting": waiting}})
    evidence = f"Argo cannot look up image {excerpt(image, 300)}: {excerpt(answer, 400)}"
    # The hints for a pull that may clear speak of the node, and of waiting.
    may_clear = pull.cause.wait in ("pull_grace", "unknown_wait")
    hint = f"Run it again. {_LOOK_UP_HINT}" if may_clear else f"{pull.hint} {_LOOK_UP_HINT}"
    return replace(pull, evidence=evidence, hint=hint)


def _judged(name: str, phase: str, *statuses: dict[str, Any]) -> Diagnosis:
    """The diagnosis of a step's pod of which only this is known."""
    pod = {
        "metadata": {"name": name, "labels": {"workflows.argoproj.io/workflow": ""}},
        "spec": {"nodeName": "unknown", "containers": [{"name": x["name"]} for x in statuses]},
        "status": {"phase": phase, "containerStatuses": statuses},
    }
    return diagnose(Observation(msgspec.convert(pod, Pod)))
