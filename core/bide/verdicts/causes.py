"""Every built-in cause, with its default treatment. `docs/causes.md` is made from this table."""

from typing import Any

from bide.verdicts.diagnosis import Action, Cause

CAUSES: dict[str, Cause] = {}


def _cause(name: str, meaning: str, outcome: Action = Action.FAIL, **treatment: Any) -> Cause:
    CAUSES[name] = Cause(name, meaning, outcome, **treatment)
    return CAUSES[name]


def _wait(name: str, meaning: str, option: str, **treatment: Any) -> Cause:
    return _cause(name, meaning, wait=option, **treatment)


def _platform(name: str, meaning: str, **treatment: Any) -> Cause:
    return _cause(name, meaning, Action.RESUBMIT, **treatment)


def _doubtful(name: str, meaning: str, **treatment: Any) -> Cause:
    return _platform(name, meaning, budget="unknown_resubmits", **treatment)


def _one_nodes(name: str, meaning: str, option: str, last_wait: str = "unknown_wait") -> Cause:
    """A fault that another node may not have. With no new pod to be had, it is waited out."""
    return _doubtful(name, meaning, wait=option, last_wait=last_wait)


# A pod that is doing well.
SUCCEEDED = _cause("succeeded", "The pod finished well.", Action.NONE, routine=True)
RUNNING = _cause("running", "The pod's containers are at work.", Action.NONE, routine=True)
SCHEDULING = _wait("scheduling", "No scheduler has answered yet.", "capacity_wait", routine=True)
STARTING = _doubtful(
    "starting",
    "The node is pulling or starting.",
    wait="start_wait",
    last_wait="start_wait",
    routine=True,
)
GATED = _cause("gated", "Someone holds the pod with a scheduling gate.", Action.WAIT, routine=True)

# Pulls.
IMAGE_INVALID = _cause("image-invalid", "The image's name can never be resolved.")
IMAGE_MISSING = _wait("image-missing", "The registry has no such image.", "fail_grace", shared=True)
IMAGE_FORBIDDEN = _wait(
    "image-forbidden", "The registry denies access, or hides a typo.", "fail_grace", shared=True
)
IMAGE_UNUSABLE = _wait(
    "image-unusable", "Wrong platform, format or signature.", "fail_grace", shared=True
)
IMAGE_NOT_ON_NODE = _wait("image-not-on-node", "Absent, and never to be pulled.", "fail_grace")
REGISTRY_UNAUTHORIZED = _wait(
    "registry-unauthorized", "The registry wants other credentials.", "config_grace"
)
PULL_THROTTLED = _wait("pull-throttled", "The registry or kubelet limits pulls.", "pull_grace")
REGISTRY_DOWN = _wait("registry-down", "The registry fails or cannot be reached.", "pull_grace")
REGISTRY_UNKNOWN = _wait(
    "registry-unknown", "The registry's name or certificate does not check out.", "unknown_wait"
)
PULL_FAILING = _wait("pull-failing", "Pulls fail, and nothing says why.", "pull_grace")
UNPACK_FAILING = _one_nodes(
    "unpack-failing", "The node fails to unpack the image.", "fail_grace", "pull_grace"
)

# Containers, volumes and the node.
CONFIG_MISSING = _wait(
    "config-missing", "A Secret, ConfigMap, key or the like is absent.", "config_grace"
)
CLAIM_MISSING = _wait("claim-missing", "A volume claim is absent.", "config_grace")
CONTAINER_INVALID = _cause("container-invalid", "The container can never start as written.")
CONTAINER_UNSTARTABLE = _wait(
    "container-unstartable", "The runtime rejects the command, user or mounts.", "fail_grace"
)
CRASH_LOOP = _wait("crash-loop", "A container fails each time it is restarted.", "fail_grace")
SIDECAR_CRASH_LOOP = _wait(
    "sidecar-crash-loop", "A sidecar keeps failing, and holds up the rest.", "config_grace"
)
CONTAINER_STUCK = _one_nodes(
    "container-stuck", "A container waits for another reason.", "config_grace"
)
POD_UNSUPPORTED = _wait(
    "pod-unsupported", "A scheduler, provider or driver can never run the pod.", "fail_grace"
)
VOLUME_PENDING = _wait("volume-pending", "A volume is not yet bound or mounted.", "start_wait")
VOLUME_MISSING = _wait("volume-missing", "The storage behind a volume is gone.", "fail_grace")
VOLUME_DENIED = _wait("volume-denied", "The storage refuses access.", "unknown_wait")
NODE_SLOW = _one_nodes(
    "node-slow",
    "The node's runtime or network cannot start the pod yet.",
    "config_grace",
    "start_wait",
)
NODE_FAULTY = _one_nodes(
    "node-faulty", "Something on this node is broken, such as its image store.", "fail_grace"
)
NODE_DISK_FULL = _one_nodes("node-disk-full", "The node has no room to pull.", "fail_grace")
NODE_SILENT = _cause("node-silent", "The node of a pod at work does not report.", Action.WAIT)

# The engine's containers, and injected ones.
HELPER_RUNNING = _wait(
    "helper-running", "The engine loads inputs or saves outputs.", "helper_wait", routine=True
)
HELPER_STARTING = _doubtful(
    "helper-starting",
    "An injected container is getting the pod ready.",
    wait="unknown_wait",
    last_wait="start_wait",
    routine=True,
    told_after=300,
)
HELPER_LINGERS = _wait(
    "helper-lingers",
    "The work is done, and an injected container runs on.",
    "helper_wait",
    routine=True,
    told_after=120,
)
HELPER_DISRUPTED = _platform(
    "helper-disrupted", "A helper met a passing fault before the task's work began."
)
HELPER_FAILED = _doubtful(
    "helper-failed", "A helper failed for a reason that may pass, or after the work was done."
)

# Scheduling.
CLUSTER_BUSY = _wait("cluster-busy", "Nodes that could hold the pod are full.", "capacity_wait")
SCALING_UP = _wait("scaling-up", "An autoscaler reports progress.", "capacity_wait")
NO_NODE_FITS = _wait("no-node-fits", "No present node could hold the pod.", "node_wait")
SCHEDULER_ERROR = _doubtful("scheduler-error", "The scheduler keeps failing.", wait="unknown_wait")
SCHEDULER_REFUSED = _wait("scheduler-refused", "The scheduler rejects the pod.", "unknown_wait")
NEVER_BOUND = _platform(
    "never-bound", "The scheduler chose a node, and failed to bind the pod.", wait="fail_grace"
)
BIND_DOUBTFUL = _doubtful(
    "bind-doubtful",
    "The scheduler seems to have lost the pod.",
    wait="config_grace",
    last_wait="capacity_wait",
)

# Refused creates.
QUOTA_FULL = _wait("quota-full", "The quota is full for now.", "quota_wait")
QUOTA_NEVER_FITS = _cause("quota-never-fits", "The request is above a limit other than 0.")
QUOTA_DEADLOCK = _cause("quota-deadlock", "Parents hold the quota that their children wait for.")
QUOTA_UNSETTLED = _wait("quota-unsettled", "The quota's count is being updated.", "quota_wait")
SPEC_REFUSED = _cause("spec-refused", "The API server rejects the pod as written.")
POLICY_REFUSED = _cause("policy-refused", "A rule of the cluster or namespace forbids the pod.")
ACCESS_DENIED = _cause("access-denied", "The caller may not create pods.")
REFERENCE_MISSING = _cause("reference-missing", "The namespace, account or class does not exist.")
API_UNAVAILABLE = _wait("api-unavailable", "The API server or a webhook is failing.", "api_wait")
API_THROTTLED = _wait("api-throttled", "The API server asks callers to slow down.", "api_wait")
NAME_TAKEN = _wait("name-taken", "A pod of that name exists.", "unknown_wait")
REFUSED = _wait("refused", "A refusal that may or may not clear.", "unknown_wait")

# Endings.
EXITED = _cause("exited", "The application exited with an error.")
OUT_OF_MEMORY = _cause("out-of-memory", "A container went over its memory limit.")
STORAGE_LIMIT = _cause("storage-limit", "The pod went over its own storage limit.")
DEADLINE_EXCEEDED = _cause("deadline-exceeded", "The pod outlived its own deadline.")
RUN_TIMEOUT = _cause("run-timeout", "The task's containers ran for longer than `run_timeout`.")
NODE_REFUSED_SPEC = _cause("node-refused-spec", "The node can never run the pod as written.")
EVICTED = _platform("evicted", "Evicted by a drain, or for the node's own reasons.")
PREEMPTED = _platform("preempted", "Removed to make room for a higher priority.")
NODE_LOST = _platform("node-lost", "The node shut down, restarted or vanished.")
NODE_DEAD = _platform("node-dead", "The pod is Terminating on a node that does not report.")
NODE_REJECTED = _platform("node-rejected", "The node turned the pod away; another may not.")
DISRUPTION_ANNOUNCED = _platform(
    "disruption-announced", "An eviction is announced, and may be withdrawn.", wait="config_grace"
)
EVICTED_OVER_REQUEST = _doubtful(
    "evicted-over-request", "Evicted while using more memory than it asked for."
)
DELETED = _doubtful("deleted", "Someone deleted the pod before it had finished.")
KILLED = _doubtful("killed", "Killed by a signal, and nothing says by whom.")
START_FAILED = _doubtful("start-failed", "The runtime failed to start a container.")
DEVICE_FAILED = _doubtful("device-failed", "The node's GPU failed under the task.")
ENDED_UNKNOWN = _doubtful("ended-unknown", "The pod failed, and nothing says why.")
