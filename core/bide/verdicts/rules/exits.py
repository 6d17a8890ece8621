"""What one container's ending says, from the runtime's reason and the exit code."""

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, excerpt
from bide.verdicts.objects import Pod, Terminated
from bide.verdicts.rules.wording import NETWORK_FAULT, blank_names, first_match, wording

_TINY_LIMIT = "Raise the memory limit, and check its unit: 512Mi, not 512m."
_OTHER_CPU = (
    "The image was built for another CPU architecture, or a script lacks its #! line. Build it for "
    "the nodes' architecture, or select nodes that match it."
)
UNFIT_FOR_THE_GPU = (
    wording(
        causes.CONTAINER_INVALID,
        r"requirement error|unsatisfied condition: cuda",
        "The image needs a newer GPU driver than the node has. Use an image for an older CUDA, or "
        "have the driver upgraded.",
    ),
    wording(
        causes.CONTAINER_INVALID,
        r"mount error: file creation failed: <ref>: file exists",
        "The image holds files of the GPU driver, which the node mounts. Build it without them.",
    ),
)
# What fails in the node's own programs and files. Their words would pass for the user's mistakes.
NODES_OWN = (
    wording(
        causes.START_FAILED,
        r"unresolvable cdi|cdi device injection|inject cdi devices|nvml|unknown device"
        r"|(device|driver|detection|ldcache) error|error gathering device information",
        "The node's GPU driver or container toolkit is not in order, as when it lacks a CDI spec "
        "or its GPU has changed. A new pod may start. If this repeats, have the node checked.",
    ),
    wording(
        causes.START_FAILED,
        r"error running (\w+ )?hook|prestart hook|unable to retrieve oci runtime error"
        r"|failed to start shim|failed to resolve runtime path",
        "A program of the node's runtime failed, such as the GPU toolkit's hook. Nothing in the "
        "pod is wrong. If this repeats, have the node checked.",
    ),
    wording(
        causes.START_FAILED,
        r"error unpacking image|content digest|snapshot|layer not known|layer does not exist"
        r"|image not known|error creating overlay mount|failed to mount rootfs|no such image"
        r"|failed to get image from containerd|input/output error|structure needs cleaning",
        "The node's own store of images is damaged, or has lost this one. The image is fine, and a "
        "new pod pulls it again. If this repeats, have the node checked.",
    ),
    wording(
        causes.START_FAILED,
        r"transport endpoint is not connected|stale (nfs )?file handle|failed to prepare subpath",
        "One of the pod's mounts has broken on its node, and a new pod gets new ones. If this "
        "repeats, check the volume's driver and the subPath.",
    ),
)
INVALID_CONTAINER = (
    wording(causes.CONTAINER_INVALID, r"exec format error", _OTHER_CPU),
    wording(
        causes.CONTAINER_INVALID,
        r"runasnonroot|non-root policy|cannot verify user is non-root",
        "Set runAsUser to a number other than 0, or build the image with a numeric USER.",
    ),
    wording(
        causes.CONTAINER_INVALID,
        r"exec: [^\n]{0,300}(not found|no such file|permission denied|is a directory)"
        r"|executable file [^\n]{0,300}not found|no command specified"
        r"|argument list too long|exec container process",
        "Correct the container's command: it must name an executable inside the image.",
    ),
    wording(
        causes.CONTAINER_INVALID,
        r"not a directory|chdir to cwd|mount(ing|point).{0,300}read-only file system"
        r"|must be a relative path|invalid (mount|volume spec)|duplicate mount point"
        r"|must not (be an absolute path|contain <name>)|missing value for|recursive read-only",
        "Correct the container's workingDir or volume mounts.",
    ),
    wording(
        causes.CONTAINER_INVALID,
        r"unable to find (user|group)|no users found|no matching entries in (passwd|group)",
        "Run as a user that the image has, or give runAsUser a number.",
    ),
    wording(
        causes.CONTAINER_INVALID,
        r"(unknown|invalid) capability|capability \S+ must start with",
        "Correct the capability's name in the container's securityContext.",
    ),
    wording(
        causes.CONTAINER_INVALID, r"minimum memory limit|memory limit \d+ too low", _TINY_LIMIT
    ),
    wording(
        causes.CONTAINER_INVALID,
        r"invalid environment variable|contains (a )?nul byte|string field contains invalid",
        "An environment variable holds a NUL byte, or bytes that are not UTF-8. Correct it, or "
        "mount the value as a file.",
    ),
)
_FLAKE = wording(causes.START_FAILED, NETWORK_FAULT, "If this repeats, look at the node's runtime.")

_SUBPATH_RACE = wording(
    causes.START_FAILED,
    r"error mounting .{0,600}no such file or directory",
    "What the container mounts changed as it started, as when a ConfigMap under a subPath is "
    "edited. Run it again.",
)
# The runtime's own set-up can pass a low limit on one try and not on the next.
_STARVED = wording(causes.START_FAILED, r"memory limit too low", _TINY_LIMIT)
_START_WORDINGS = (
    *UNFIT_FOR_THE_GPU,
    *NODES_OWN,
    _FLAKE,
    _STARVED,
    *INVALID_CONTAINER,
    _SUBPATH_RACE,
)

_SIGNALS = {137: "SIGKILL", 143: "SIGTERM"}


def logs_command(pod: Pod, container: str) -> str:
    """The command that shows a container's log."""
    return f"kubectl logs {pod.metadata.name or 'POD'} -c {container}"


def diagnose_exit(pod: Pod, name: str, ended: Terminated) -> Diagnosis:
    """Judge a container that did not end well, when the pod itself gives no reason."""
    said = f": {excerpt(ended.message, 300)}" if ended.message else ""
    evidence = f"container {name} ended with {ended.reason or 'Error'}, exit code {ended.exit_code}"
    if ended.reason == "OOMKilled":
        limit = (pod.container(name).resources.limits or {}).get("memory")
        hint = (
            f"Raise its memory limit above {limit}, or use less."
            if limit
            else "Give it a memory request that covers what it uses."
        )
        return Diagnosis(causes.OUT_OF_MEMORY, evidence, hint)
    if ended.reason in ("StartError", "ContainerCannotRun"):
        # The application never ran, so this message is the runtime's.
        row = first_match(_START_WORDINGS, blank_names(ended.message)) or _FLAKE
        return Diagnosis(row.cause, evidence + said, row.hint)
    if ended.reason in ("ContainerStatusUnknown", "Unknown"):
        hint = "The node or its runtime lost the container, as after a restart. Run it again."
        return Diagnosis(causes.NODE_LOST, evidence + said, hint)
    if signal := _SIGNALS.get(ended.exit_code):
        hint = f"Something sent {signal}. If this repeats, check memory use and liveness probes."
        return Diagnosis(causes.KILLED, evidence, hint)
    hint = f"See what the application said: {logs_command(pod, name)}"
    if "exec format error" in ended.message:
        hint = _OTHER_CPU
    elif "uncorrectable ECC" in ended.message:
        hint = "The application reports a faulty GPU. Run it again, and have the node checked."
    return Diagnosis(causes.EXITED, evidence + said, hint)
