"""Why a pod that has a node does not run: its containers, volumes and sandbox."""

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, excerpt
from bide.verdicts.objects import ContainerStatus, Event, Pod, Waiting
from bide.verdicts.rules.exits import INVALID_CONTAINER, diagnose_exit
from bide.verdicts.rules.pulls import diagnose_pull
from bide.verdicts.rules.wording import NETWORK_FAULT, blank_names, first_match, wording

_CONFIG_MISSING = wording(
    causes.CONFIG_MISSING,
    r"(secret|configmap)s? <name> not found|couldn't find key|non-existent (secret|config) key",
    "Create it in the pod's namespace, or correct the name in the pod.",
)
_NODE_SLOW = wording(
    causes.NODE_SLOW,
    rf"{NETWORK_FAULT}|reserve (container|sandbox) name|already in use|not yet been read"
    r"|failed to sync \w+ cache|timed out|operation timeout|not registered|no space left",
    "The node's kubelet or runtime is struggling. This usually clears; if not, look at the node.",
)
_CREATE_WORDINGS = (_CONFIG_MISSING, _NODE_SLOW, *INVALID_CONTAINER)
_STUCK = wording(causes.CONTAINER_STUCK, "", "See the pod's Events, and the kubelet's log.")

_VOLUME_WORDINGS = (
    _CONFIG_MISSING,
    wording(
        causes.CLAIM_MISSING,
        r"persistentvolumeclaims? <name> not found",
        "Create the claim in the pod's namespace, or correct its name.",
    ),
    wording(
        causes.VOLUME_PENDING,
        r"^multi attach",
        "Another node holds the volume, and frees it when its pod ends. Pods that must run "
        "together need a ReadWriteMany volume.",
    ),
    wording(
        causes.VOLUME_PENDING,
        r"registered csi drivers|does not contain driver",
        "The volume's driver is not on the node yet. If this lasts, check that it is installed.",
    ),
    wording(causes.VOLUME_PENDING, "", "If this lasts, check the volume and its driver."),
)
_VOLUME_REASONS = ("FailedMount", "FailedAttachVolume", "FailedMapVolume")
_SANDBOX_REASONS = ("FailedCreatePodSandBox", "NetworkNotReady", "FailedCreatePodContainer")
# The kubelet does these only once the volumes and the sandbox are ready.
_LATER_REASONS = ("Pulling", "Pulled", "Created", "Started", "BackOff", "Failed")
# It repeats this summary while it waits, whatever the cause.
_SUMMARIES = ("Unable to attach or mount volumes", "Unable to mount volumes")

# A new namespace gets this a moment after it is made, so its absence is nobody's typo.
_PUBLISHED_BY_THE_CLUSTER = 'configmap "kube-root-ca.crt" not found'

_URGENCY = (None, "fail_grace", "config_grace")


def diagnose_start(pod: Pod, events: tuple[Event, ...]) -> Diagnosis | None:
    """The trouble that a bound pod's status shows. Of several, the one that ends it soonest."""
    troubles = [
        _diagnose_container(pod, status, waiting, events)
        for status, waiting in pod.waiting()
        if not waiting.is_routine
    ]
    return min(troubles, key=_urgency) if troubles else None


def diagnose_delay(pod: Pod, events: tuple[Event, ...]) -> Diagnosis | None:
    """What the Events say of a pod whose status shows only that it is starting."""
    for status, waiting in pod.waiting():
        if pull := diagnose_pull(pod, status, waiting, events):
            return pull
    ready = pod.condition("PodReadyToStartContainers")
    if (ready and ready.status == "True") or any(status.has_started for status in pod.statuses):
        return None
    return _diagnose_preparation(events)


def _urgency(found: Diagnosis) -> int:
    cause = found.cause
    return _URGENCY.index(cause.wait) if cause.wait in _URGENCY else len(_URGENCY) + cause.routine


def _diagnose_container(
    pod: Pod, status: ContainerStatus, waiting: Waiting, events: tuple[Event, ...]
) -> Diagnosis:
    if pull := diagnose_pull(pod, status, waiting, events):
        return pull
    if waiting.reason == "CrashLoopBackOff":
        return _diagnose_crash_loop(pod, status)
    # A hook's message holds the output of the user's own command.
    words = "" if waiting.reason.startswith("PostStartHook") else blank_names(waiting.message)
    row = first_match(_CREATE_WORDINGS, words) or _STUCK
    evidence = excerpt(f"container {status.name}: {waiting.reason}: {waiting.message}")
    # The kubelet's own check of the spec is final. The runtime can stumble over a damaged image.
    doubted = row.cause is causes.CONTAINER_INVALID and not waiting.reason.endswith("ConfigError")
    cause = causes.CONTAINER_UNSTARTABLE if doubted else row.cause
    return Diagnosis(cause, evidence.rstrip(":"), row.hint, subject=status.name)


def _diagnose_crash_loop(pod: Pod, status: ContainerStatus) -> Diagnosis:
    evidence = f"container {status.name} has been restarted {status.restart_count} times"
    cause, hint = causes.CONTAINER_STUCK, _STUCK.hint
    if last := status.last_state.terminated:
        ending = diagnose_exit(pod, status.name, last)
        evidence, hint = f"{evidence}; {ending.evidence}", ending.hint
        if ending.cause.outcome is causes.EXITED.outcome:
            cause = causes.SIDECAR_CRASH_LOOP if pod.is_sidecar(status.name) else causes.CRASH_LOOP
    return Diagnosis(cause, evidence, hint, subject=status.name)


def _diagnose_preparation(events: tuple[Event, ...]) -> Diagnosis | None:
    """Trouble with volumes and the sandbox shows only in Events, which outlive it."""
    cleared = max((e.last_seen for e in events if e.reason in _LATER_REASONS), default=-1.0)
    # A sandbox may have to be made again. Volumes that were once mounted hold up nothing more.
    reasons = _SANDBOX_REASONS if cleared >= 0 else _SANDBOX_REASONS + _VOLUME_REASONS
    open_troubles = [e for e in events if e.reason in reasons and e.last_seen > cleared]
    if not open_troubles:
        return None
    specific = [event for event in open_troubles if not event.message.startswith(_SUMMARIES)]
    event = (specific or open_troubles)[-1]
    evidence = excerpt(f"{event.reason}: {event.message}")
    if event.reason in _SANDBOX_REASONS:
        hint = (
            "The node cannot set up the pod's network or sandbox yet. If this lasts, check its "
            "free addresses and network plugin, and that memory limits have a unit (Mi, not m)."
        )
        return Diagnosis(causes.NODE_SLOW, evidence, hint)
    words = blank_names(event.message.replace("Multi-Attach", "Multi Attach", 1))
    if _PUBLISHED_BY_THE_CLUSTER in event.message:
        words = ""
    row = next(row for row in _VOLUME_WORDINGS if row.pattern.search(words))
    return Diagnosis(row.cause, evidence, row.hint, since=event.first_seen)
