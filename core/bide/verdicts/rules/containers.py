"""Why a container of a pod that has a node does not run."""

from bide.verdicts import causes
from bide.verdicts.diagnosis import Action, Cause, Diagnosis, excerpt
from bide.verdicts.objects import ContainerStatus, Event, Pod, Waiting
from bide.verdicts.roles import Roles
from bide.verdicts.rules.exits import INVALID_CONTAINER, NODES_OWN, UNFIT_FOR_THE_GPU
from bide.verdicts.rules.helpers import MESH_VALIDATORS, diagnose_any_exit, whose
from bide.verdicts.rules.preparation import CONFIG_MISSING, diagnose_preparation
from bide.verdicts.rules.pulls import diagnose_pull
from bide.verdicts.rules.wording import NETWORK_FAULT, blank_names, first_match, wording

_NODE_SLOW = wording(
    causes.NODE_SLOW,
    rf"{NETWORK_FAULT}|reserve (container|sandbox|ctr) name|already in use|not yet been read"
    r"|failed to sync \w+ cache|timed out|operation timeout|not registered|no space left"
    r"|name is reserved|kubelet may be retrying",
    "The node's kubelet or runtime is struggling. This usually clears; if not, look at the node.",
)
_CREATE_WORDINGS = (CONFIG_MISSING, *UNFIT_FOR_THE_GPU, _NODE_SLOW, *NODES_OWN, *INVALID_CONTAINER)
_STUCK = wording(causes.CONTAINER_STUCK, "", "See the pod's Events, and the kubelet's log.")

_URGENCY = (None, "fail_grace", "config_grace")


def diagnose_start(pod: Pod, roles: Roles, events: tuple[Event, ...]) -> Diagnosis | None:
    """The trouble that a bound pod's status shows. Of several, the one that ends it soonest."""
    troubles = []
    for status in pod.statuses:
        if (waiting := status.state.waiting) and not waiting.is_routine:
            troubles.append(_diagnose_container(pod, roles, status, waiting, events))
    if len(troubles) > 1:
        troubles.sort(key=_urgency)
    return troubles[0] if troubles else None


def diagnose_delay(pod: Pod, roles: Roles, events: tuple[Event, ...]) -> Diagnosis | None:
    """What the Events say of a pod whose status shows only that it is starting."""
    for status, waiting in pod.waiting():
        if pull := diagnose_pull(pod, status, waiting, events):
            return whose(pull, roles, status.name)
    ready = pod.condition("PodReadyToStartContainers")
    if (ready and ready.status == "True") or any(status.has_started for status in pod.statuses):
        return None
    return diagnose_preparation(events)


def _urgency(found: Diagnosis) -> tuple[int, bool]:
    cause = found.cause
    rank = _URGENCY.index(cause.wait) if cause.wait in _URGENCY else len(_URGENCY) + cause.routine
    return rank, cause.outcome is not Action.FAIL


def _diagnose_container(
    pod: Pod, roles: Roles, status: ContainerStatus, waiting: Waiting, events: tuple[Event, ...]
) -> Diagnosis:
    if waiting.reason == "CrashLoopBackOff":
        return _diagnose_crash_loop(pod, roles, status)
    found = diagnose_pull(pod, status, waiting, events) or _diagnose_create(status.name, waiting)
    return whose(found, roles, status.name)


def _diagnose_create(name: str, waiting: Waiting) -> Diagnosis:
    # A hook's message holds the output of the user's own command.
    words = "" if waiting.reason.startswith("PostStartHook") else blank_names(waiting.message)
    row = first_match(_CREATE_WORDINGS, words) or _STUCK
    evidence = excerpt(f"container {name}: {waiting.reason}: {waiting.message}")
    cause = causes.NODE_FAULTY if row.cause is causes.START_FAILED else row.cause
    # The kubelet's own check of the spec is final. The runtime can stumble over a damaged image.
    if cause is causes.CONTAINER_INVALID and not waiting.reason.endswith("ConfigError"):
        cause = causes.CONTAINER_UNSTARTABLE
    return Diagnosis(cause, evidence.rstrip(":"), row.hint, subject=name)


def _diagnose_crash_loop(pod: Pod, roles: Roles, status: ContainerStatus) -> Diagnosis:
    name = status.name
    evidence = f"container {name} has been restarted {status.restart_count} times"
    if not (last := status.last_state.terminated):
        return whose(Diagnosis(_STUCK.cause, evidence, _STUCK.hint, subject=name), roles, name)
    ending = diagnose_any_exit(pod, roles, name, last)
    cause = _repeated(ending.cause, pod, name)
    return Diagnosis(cause, f"{evidence}; {ending.evidence}", ending.hint, subject=name)


def _repeated(ending: Cause, pod: Pod, name: str) -> Cause:
    """The cause of a container that keeps ending in this way, and is restarted in place."""
    if ending is causes.START_FAILED or name in MESH_VALIDATORS:
        return causes.NODE_FAULTY
    if ending.outcome is not Action.FAIL:
        return causes.CONTAINER_STUCK
    return causes.SIDECAR_CRASH_LOOP if pod.is_sidecar(name) else causes.CRASH_LOOP
