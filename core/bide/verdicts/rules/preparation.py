"""Why a node has not got as far as a pod's containers: its volumes, its sandbox, or a provider."""

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, excerpt
from bide.verdicts.objects import Event, Pod
from bide.verdicts.rules.wording import (
    NETWORK_FAULT,
    SERVER_FAULT,
    THROTTLING,
    Wording,
    blank_names,
    first_match,
    wording,
)

CONFIG_MISSING = wording(
    causes.CONFIG_MISSING,
    r"(secret|configmap)s? <name> not found|couldn't find key|non-existent (secret|config) key"
    r"|key <name> not found in file",
    "Create it in the pod's namespace, or correct the name in the pod.",
)
_PASSING = f"{NETWORK_FAULT}|{SERVER_FAULT}|{THROTTLING}"

_VOLUME_PENDING = wording(
    causes.VOLUME_PENDING, "", "If this lasts, check the volume and its driver."
)
_VOLUME_WORDINGS = (
    CONFIG_MISSING,
    wording(
        causes.CLAIM_MISSING,
        r"persistentvolumeclaims? <name> not found",
        "Create the claim in the pod's namespace, or correct its name.",
    ),
    wording(
        causes.VOLUME_PENDING,
        r"^multi attach|volumeinuse|already attached|already being used by",
        "Another node holds the volume, and frees it when its pod ends. Pods that must run "
        "together need a ReadWriteMany volume.",
    ),
    wording(
        causes.VOLUME_PENDING,
        r"registered csi drivers|does not contain driver|provider not found",
        "The volume's driver is not on the node yet. If this lasts, check that it is installed.",
    ),
    wording(
        causes.VOLUME_PENDING,
        rf"{_PASSING}|timed out|already in progress|operation with the given volume",
        "The driver or its storage is slow to answer. If this lasts, check the node's route to the "
        "storage, and the driver's log.",
    ),
    wording(
        causes.CONFIG_MISSING,
        r"failed to get secretproviderclass.{0,600}not found",
        "Create the SecretProviderClass in the pod's namespace, or correct its name.",
    ),
    wording(
        causes.POD_UNSUPPORTED,
        r"failed to find the sidecar container",
        "The driver needs a sidecar that was not injected. For Cloud Storage FUSE, give the pod "
        'the annotation gke-gcsfuse/volumes: "true".',
    ),
    wording(
        causes.NODE_FAULTY,
        r"sidecar container failed with error.{0,600}signal: terminated",
        "The driver's sidecar was stopped, as when its node restarts, and only a new pod gets a "
        "new one.",
    ),
    wording(
        causes.NODE_FAULTY,
        r"attachment ?limit|maximum number of data disks|maximum_persistent_disks"
        r"|no more available device names|no names available",
        "The node can attach no more disks. Another node may.",
    ),
    wording(
        causes.NODE_FAULTY,
        r"hostpath type check failed",
        "The node lacks that path. Correct the hostPath, or select nodes that have it.",
    ),
    wording(
        causes.NODE_FAULTY,
        r"helper program|unknown filesystem type|transport endpoint is not connected"
        r"|stale (nfs )?file handle|no space left on device",
        "This node cannot mount the volume. If this repeats, check that the nodes have the file "
        "system's client, and look at the driver's pod there.",
    ),
    wording(
        causes.VOLUME_DENIED,
        r"permission ?denied|access ?denied|unauthenticated|unauthori[sz]ed|not authorized"
        r"|forbidden|authorizationfail|\b40[13]\b|iam role must be associated|aadsts"
        r"|failed to (fetch|get) (secret|objecttype)",
        "Give the identity of the pod, or of the driver, access to the storage, and check the "
        "names in the volume. A new grant can take some minutes.",
    ),
    wording(
        causes.VOLUME_MISSING,
        r"\b(bucket|volume|disk|share|file ?system) (<\w+> )?(does not|doesn't) exist|nosuchbucket"
        r"|could not find disk|resourcenotfound|sharenotfound",
        "The storage behind the volume does not exist. Create it, or correct its name.",
    ),
    wording(
        causes.CONFIG_MISSING,
        r"reason given by server: no such file",
        "The NFS server has no such path. Create it, or correct the volume.",
    ),
    wording(
        causes.POD_UNSUPPORTED,
        r"code = invalidargument desc = .{0,600}?(not supported|unsupported|invalid|missing|must "
        r"|required|not provided|unknown flag|incorrect usage|is empty|be empty)"
        r"|not supported by driver|no volume plugin matched"
        r"|has volumemode \w+, but is specified in",
        "The driver rejects the volume as written. Correct the attribute that the message names.",
    ),
)

_SANDBOX_SLOW = wording(
    causes.NODE_SLOW,
    "",
    "The node cannot set up the pod's network or sandbox yet. If this lasts, look at its runtime "
    "and network plugin.",
)
_SANDBOX_WORDINGS = (
    wording(
        causes.NODE_SLOW,
        r"^failed to prepare dynamic resources",
        "The driver of the pod's devices is not ready on the node. If this lasts, see its log.",
    ),
    wording(
        causes.NODE_SLOW,
        r"assign an ip|no (ip )?addresses|no available (ip|address)|allocate (an )?(ip|for range)"
        r"|range is full|pool .{0,40}exhausted|insufficientfreeaddresses",
        "The node has no free address for the pod. If this lasts, check the subnet's free "
        "addresses, and the most pods that a node may have.",
    ),
    wording(
        causes.NODE_SLOW,
        r"no runtime for|runtime ?handler",
        "The node's runtime has no handler for the pod's runtimeClassName. On a new GPU node, the "
        "container toolkit adds it within minutes. If this lasts, check that toolkit, or select "
        "nodes that have the runtime.",
    ),
    wording(
        causes.NODE_SLOW,
        r"sandbox image|failed pulling image",
        "The node cannot pull its own pause image. If this lasts, check the node's access to it.",
    ),
    wording(causes.NODE_SLOW, _PASSING, _SANDBOX_SLOW.hint),
    wording(
        causes.NODE_FAULTY,
        r"already exists|file exists|no space left on device",
        "Something that a failed try left on the node is in the way. A new pod starts clean.",
    ),
    wording(
        causes.CONFIG_MISSING,
        r"cannot find a (<name>|network)|cannot find (get )?a network",
        "Create the NetworkAttachmentDefinition that the pod names, or correct its name.",
    ),
    wording(
        causes.POD_UNSUPPORTED,
        r"file name too long|fqdn .{0,300}too long|sethostname: invalid argument",
        "Give the pod, or the workflow that names it, a shorter name.",
    ),
    wording(
        causes.NODE_SLOW,
        r"memory limit|memory\.(max|limit)|read init-p|<name> from pipe|pid from pipe",
        "Check that the pod's memory limits have a unit (Mi, not m). If so, look at the node.",
    ),
)

_VOLUME_REASONS = ("FailedMount", "FailedAttachVolume", "FailedMapVolume")
_SANDBOX_REASONS = (
    "FailedCreatePodSandBox",
    "NetworkNotReady",
    "FailedCreatePodContainer",
    "FailedPrepareDynamicResources",
)
PREPARATION_REASONS = _VOLUME_REASONS + _SANDBOX_REASONS
# The kubelet does these only once the volumes and the sandbox are ready.
_LATER_REASONS = ("Pulling", "Pulled", "Created", "Started", "BackOff", "Failed")
# It repeats this summary while it waits, whatever the cause.
_SUMMARIES = ("Unable to attach or mount volumes", "Unable to mount volumes")
# A new namespace gets these a moment after it is made, so their absence is nobody's typo.
_PUBLISHED_BY_THE_CLUSTER = tuple(
    f'configmap "{name}" not found'
    for name in ("kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert")
)

_PROVIDER_WORDINGS = (
    wording(causes.NODE_SLOW, rf"{_PASSING}|quota|capacity|not available|\b409\b", ""),
    CONFIG_MISSING,
    wording(
        causes.POD_UNSUPPORTED,
        r"\b(400|422)\b|bad ?request|not supported|unsupported|does not support|invalid",
        "The node's provider rejects the pod as written. Change what the message names, or run "
        "the pod on a usual node.",
    ),
)


def diagnose_preparation(events: tuple[Event, ...]) -> Diagnosis | None:
    """Trouble with volumes and the sandbox. It shows only in Events, which outlive it."""
    cleared = max((e.last_seen for e in events if e.reason in _LATER_REASONS), default=-1.0)
    # A sandbox may have to be made again. Volumes that were once mounted hold up nothing more.
    reasons = _SANDBOX_REASONS if cleared >= 0 else PREPARATION_REASONS
    open_troubles = [e for e in events if e.reason in reasons and e.last_seen > cleared]
    if not open_troubles:
        return None
    specific = [event for event in open_troubles if not event.message.startswith(_SUMMARIES)]
    event = (specific or open_troubles)[-1]
    evidence = excerpt(f"{event.reason}: {event.message}")
    if event.reason not in _SANDBOX_REASONS:
        row = _volume_wording(event.message)
        return Diagnosis(row.cause, evidence, row.hint, since=event.first_seen)
    # A sandbox that was made once can be made again, whatever an Event says.
    row = first_match(_SANDBOX_WORDINGS, blank_names(event.message)) or _SANDBOX_SLOW
    return Diagnosis(causes.NODE_SLOW if cleared >= 0 else row.cause, evidence, row.hint)


def diagnose_held(pod: Pod) -> Diagnosis | None:
    """What `status.reason` says of a pod that has not started, as a virtual node writes it."""
    status = pod.status
    if not status.reason or status.phase != "Pending":
        return None
    row = provider_wording(status.message) or _PROVIDER_WORDINGS[0]
    hint = row.hint or "The node cannot take the pod for now. If this lasts, look at the node."
    return Diagnosis(row.cause, excerpt(f"{status.reason}: {status.message}".strip(": ")), hint)


def provider_wording(message: str) -> Wording | None:
    """The kind of a refusal by the service behind a virtual node."""
    return first_match(_PROVIDER_WORDINGS, blank_names(message))


def _volume_wording(message: str) -> Wording:
    if any(published in message for published in _PUBLISHED_BY_THE_CLUSTER):
        return _VOLUME_PENDING
    words = blank_names(message.replace("Multi-Attach", "Multi Attach", 1))
    return first_match(_VOLUME_WORDINGS, words) or _VOLUME_PENDING
