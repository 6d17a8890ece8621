"""The message of a failed step, as the pod that Argo made it from.

Argo gives the pod's own message if it has one, and otherwise the ending of the first container
that failed. `bide why` and `bide explain` both read it here.
"""

import re

from msgspec.structs import replace

from bide.adapter import Diagnosis, Metadata, Observation, Pod, Status, Terminated, causes, excerpt
from bide.adapter.pastes import (
    UNSTATED,
    Container,
    ContainerState,
    ContainerStatus,
    PodSpec,
    deleted,
    failed_pod,
    pod_with,
    waiting_status,
)
from bide.adapter.why import terms
from bide_argo import look_up

WORKFLOW_LABEL = "workflows.argoproj.io/workflow"
STOPPED = re.compile(r"Stopped with strategy|workflow shutdown with strategy")
EXIT = re.compile(
    r"(?:([a-z0-9-]{1,63}): )?(\w{1,63}) \(exit code (-?\d{1,10})\)(?::\s?(.*))?", re.DOTALL
)

_TIMED_OUT = re.compile(r"(Step exceeded its deadline|timeout|retry exceeded workflow deadline)\b")
_KUBECTL = "no more retries Error from server"
_UNEXPLAINED = re.compile(r"Pod failed before \S+ container|pod failed: |can't find failed message")
_LOADING = re.compile(r"artifact \S+ failed to load|failed to load artifacts")
# The forms of Argo 2, which Kubeflow still shows.
_OLD_HELPER = re.compile(r"failed to (load artifacts|save outputs): (.*)", re.DOTALL)
_OLD_EXIT = re.compile(r"(?:sidecar '([a-z0-9-]{1,63})' )?failed with exit code (\d{1,3})")
_RUNS_FIRST = re.compile(r"init|validat|launcher")


def read_failure(message: str, phase: str) -> Observation | Diagnosis | None:
    """What the message shows, if it has one of Argo's own forms. The pod has no name yet."""
    if message == "pod deleted":
        return Observation(deleted())
    if _TIMED_OUT.match(message):
        hint = "Raise the timeout or the deadline. Waiting counts against it."
        return Diagnosis(causes.DEADLINE_EXCEEDED, excerpt(message), hint)
    if _UNEXPLAINED.match(message):
        return Observation(failed_pod(message=message))
    if not (exited := _exit_in(message, phase)):
        return _look_up_in(message)
    container, ended = exited
    if ended.message.startswith(_KUBECTL):  # a resource template, whose executor quotes kubectl
        return Observation(refusal=Status(message=ended.message))
    return Observation(_pod_that_ended(container, ended))


def engine_error(message: str) -> Diagnosis:
    """A failure in which nothing of Kubernetes shows."""
    hint = "The message is Argo's own. Correct what it names."
    return Diagnosis(terms.ENGINE_ERROR, excerpt(message) or "no reason is given", hint)


def lock_wait(message: str, name: str = "") -> Diagnosis:
    hint = "It starts when a holder of the lock ends."
    return Diagnosis(terms.LOCK, excerpt(message or f"it waits for {name}"), hint, name)


def postponement(message: str) -> Diagnosis | None:
    """The wait of a workflow that Argo's controller holds back, if the message says so."""
    if " lock" in message:
        return lock_wait(message)
    if "too many workflows" not in message:
        return None
    hint = "It starts when other workflows end. The limit is in the controller's settings."
    return Diagnosis(terms.PARALLELISM, excerpt(message), hint)


def _exit_in(message: str, phase: str) -> tuple[str, Terminated] | None:
    if found := EXIT.fullmatch(message):
        container, reason, code, said = found.groups("")
        # Before Argo named the container, only the phase Error told that it was the executor's.
        helper = "init" if _LOADING.match(said) else "wait"
        unnamed = helper if phase == "Error" else "main"
        return container or unnamed, Terminated(int(code), reason, said)
    container = "main"
    if found := _OLD_HELPER.fullmatch(message):
        container, message = "init" if _LOADING.match(message) else "wait", found[2]
    if found := _OLD_EXIT.fullmatch(message):
        return found[1] or container, Terminated(int(found[2]), "Error")
    if message == "OOMKilled":
        return container, Terminated(137, message)
    if message.startswith("OCI runtime"):
        return container, Terminated(UNSTATED, "StartError", message)
    return None if container == "main" else (container, Terminated(UNSTATED, "Error", message))


def _look_up_in(message: str) -> Observation | None:
    """For a step with no command, the controller asks the registry, and meets what a pull would."""
    if not (found := look_up.MESSAGE.search(message)):
        return None
    return Observation(refusal=Status(message=message[found.start() :]))


def _pod_that_ended(container: str, ended: Terminated) -> Pod:
    failed = ContainerStatus(container, state=ContainerState(terminated=ended))
    main = ContainerStatus("main", state=ContainerState(terminated=Terminated(0, "Completed")))
    is_loading = container == "supervisor" and _LOADING.match(ended.message)
    if is_loading or _RUNS_FIRST.search(container):
        pod = pod_with(waiting_status("PodInitializing", name="main"), init=(failed,))
    elif container in ("wait", "supervisor"):  # Argo names these only if `main` has ended well
        pod = pod_with(main, failed)
    else:
        pod = pod_with(failed)
    regular = dict.fromkeys([*(each.name for each in pod.status.container_statuses), "main"])
    inits = [each.name for each in pod.status.init_container_statuses]
    spec = PodSpec(tuple(map(Container, regular)), tuple(map(Container, inits)))
    return replace(pod, metadata=Metadata(labels={WORKFLOW_LABEL: ""}), spec=spec)
