"""Why an image is not on the node, in the words of containerd, CRI-O or Docker."""

import re
from functools import lru_cache

from msgspec.structs import replace

from bide.verdicts import causes
from bide.verdicts.diagnosis import Cause, Diagnosis, excerpt
from bide.verdicts.objects import ContainerStatus, Event, Pod, Waiting
from bide.verdicts.rules.wording import (
    NETWORK_FAULT,
    SERVER_FAULT,
    THROTTLING,
    Wording,
    blank_names,
    first_match,
    wording,
)

_CLEARS = "It clears by itself."
_MISSING = "Check the image's name and tag, and that it was pushed."
_DENIED = (
    "Check the image's name, as registries answer a typo this way too. If it is right, give the "
    "pod an imagePullSecret that may read it."
)
_INVALID = wording(
    causes.IMAGE_INVALID,
    r"short name mode is enforcing|short-name resolution enforced|invalid reference format"
    r"|did not resolve to an alias and no",
    "Write the image as registry/repository:tag, in lower case and with no scheme.",
)

# The first match decides, so whatever can clear comes first: a runtime that tries several
# mirrors or credentials reports them all, and the one that is failing may be the one that works.
_WORDINGS = (
    wording(
        causes.PULL_THROTTLED,
        r"pull qps exceeded",
        f"The kubelet limits how fast it starts pulls. {_CLEARS} To avoid it, use "
        "imagePullPolicy: IfNotPresent, or raise the kubelet's registryPullQPS.",
    ),
    wording(
        causes.PULL_THROTTLED,
        rf"{THROTTLING}|quota exceeded|exceeded (the |your )?quota|(account|data|request) limit"
        r"|resource ?exhausted",
        f"The registry limits pulls. {_CLEARS} To avoid it, pull with credentials or through a "
        "mirror, and use imagePullPolicy: IfNotPresent.",
    ),
    wording(
        causes.NODE_DISK_FULL,
        r"no space left on device|not enough space on the disk",
        "Free disk space on the node, or use a smaller image.",
    ),
    wording(
        causes.REGISTRY_UNKNOWN,
        r"no such host|name or service not known",
        "Check the spelling of the registry's host, and the nodes' DNS.",
    ),
    wording(
        causes.REGISTRY_UNKNOWN,
        r"x509:|failed to verify certificate|http response to https client|like a tls handshake",
        "Check the registry's certificate, and that the nodes trust its authority.",
    ),
    wording(
        causes.REGISTRY_DOWN,
        rf"{NETWORK_FAULT}|{SERVER_FAULT}|timed out|\btimeout\b|registryunavailable|dial tcp"
        r"|bad record mac",
        "The registry is failing or out of reach. If this lasts, check the nodes' route to it.",
    ),
    _INVALID,
    wording(
        causes.IMAGE_UNUSABLE,
        r"signaturevalidationfailed|source image rejected|rejected by policy",
        "Sign the image, or use one that the nodes' signature policy accepts.",
    ),
    wording(
        causes.IMAGE_UNUSABLE,
        r"no match for platform|no matching manifest for|cannot be used on this platform"
        r"|no image found in (manifest list|image index)|does not match the specified platform",
        "Build the image for the node's architecture, or select nodes that match the image.",
    ),
    wording(
        causes.IMAGE_UNUSABLE,
        r"no longer supported|schema ?(version )?1\b|unsupported (manifest |config )?media ?type"
        r"|max depth exceeded|invalid tar header",
        "Build and push the image again with a current tool.",
    ),
    wording(
        causes.UNPACK_FAILING,
        r"failed to (extract|register) layer|content digest|failed commit|snapshot|\blease\b"
        r"|layer not known|layer does not exist|error (committing|locating item)",
        "The image exists, but this node failed to unpack it. If other nodes fail too, push it "
        "again.",
    ),
    wording(
        causes.PULL_FAILING,
        r"could not fetch content|httpread(er)?seeker|failed to copy|reading blob|copying blob"
        r"|error pulling image configuration|getting credentials",
        "The image exists, but fetching it failed. If this lasts, push it again.",
    ),
    # The kubelet tries each credential, and then none. Only one that works can learn of a typo.
    wording(
        causes.IMAGE_MISSING,
        r"^(?=.*(anonymous token|no basic auth credentials))(?=.*<ref>: not found)",
        _MISSING,
    ),
    # The registry knows who asks, though Docker adds "authentication required" to this.
    wording(causes.IMAGE_FORBIDDEN, r"access to the resource is denied|or no pull access", _DENIED),
    wording(
        causes.REGISTRY_UNAUTHORIZED,
        r"\b401\b|no basic auth credentials|invalid username|incorrect username|token has expired"
        r"|token (is )?expired|authentication (is )?(required|failed)"
        r"|unauthorized|unauthenticated",
        "Give the pod or its service account an imagePullSecret for this registry, or renew it.",
    ),
    wording(
        causes.IMAGE_MISSING,
        r"manifest[ _]unknown|name[ _]unknown|<ref>: not found|was deleted or has expired"
        r"|(manifest for|image|repository|artifact|tag) (<\w+> )?not found"
        r"|does not exist in the registry|code = notfound .*failed to resolve",
        _MISSING,
    ),
    wording(
        causes.IMAGE_FORBIDDEN,
        r"\bdenied:|(access|resource is) denied|\b403\b|\bforbidden\b|insufficient_scope"
        r"|authorization failed",
        _DENIED,
    ),
)
_UNEXPLAINED = wording(
    causes.PULL_FAILING, "", "Try pulling the image by hand, to see what the registry says."
)
_DAMAGED_STORE = wording(
    causes.NODE_FAULTY,
    "",
    "The node's own store of images is damaged, and not the registry. Another node should work. "
    "Have this one's images removed, or the node replaced.",
)
_BUSY_RUNTIME = wording(
    causes.NODE_SLOW, "", "The node's runtime does not answer. If this lasts, look at the node."
)
_BY_REASON = {
    "InvalidImageName": _INVALID,
    "ErrImageNeverPull": wording(
        causes.IMAGE_NOT_ON_NODE,
        "",
        "Load the image onto the nodes, or set imagePullPolicy: IfNotPresent.",
    ),
}
# For these reasons the message decides.
_FAILING = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
)

_BACK_OFF = re.compile(r'Back-off pulling image "[^"]*":? ?(ErrImagePull: )?')
_FAILED_EVENT = re.compile(r'Failed to (?:pull|inspect) image "([^"]*)": ')
_IMAGE_IN_EVENT = re.compile(r'[Ii]mage "([^"]*)"')
_WRAPPERS = re.compile(
    r"rpc error: code = \w+ desc = "
    r'|failed to (pull and unpack image|resolve (reference|image))( "[^"]{0,1024}")?: '
)


@lru_cache(maxsize=1024)  # a fan-out's pods all carry the same message
def _classify(error: str) -> Wording:
    return first_match(_WORDINGS, " ".join(blank_names(error).split())) or _UNEXPLAINED


@lru_cache(maxsize=64)
def _root_cause(error: str) -> str:
    return excerpt(_WRAPPERS.sub("", error), 400)


def diagnose_pull(
    pod: Pod, status: ContainerStatus, waiting: Waiting, events: tuple[Event, ...]
) -> Diagnosis | None:
    """The trouble with one waiting container's image, if it has any."""
    image = _volume_image(pod, waiting) or pod.container(status.name).image or status.image
    own, failures = _pull_events(events, status.name, image)
    reported = waiting.reason in _FAILING or waiting.reason in _BY_REASON
    if not reported and not (failures and waiting.is_routine):
        return None
    if own and (pull := _pull_under_way(own)):
        evidence = f"the kubelet is pulling {image} again" if pull.reason == "Pulling" else ""
        return Diagnosis(causes.STARTING, evidence or pull.message, since=pull.last_seen)

    error = _BACK_OFF.sub("", waiting.message, count=1) if reported else ""
    if not error and failures:  # before Kubernetes 1.32, a back-off does not give its cause
        error = _error_in(failures[-1])
    row = _BY_REASON.get(waiting.reason) or _classify(f"{waiting.reason}: {error}")
    if waiting.reason == "ImageInspectError" and row is not _INVALID:  # no registry was asked
        row = _BUSY_RUNTIME if row.cause is causes.REGISTRY_DOWN else _DAMAGED_STORE
    subject, detail = excerpt(image, 300), _root_cause(error) or waiting.reason
    evidence = f"container {status.name} cannot get image {subject}: {detail}"
    since = _first_of(failures, row.cause) if failures else None
    found = Diagnosis(row.cause, evidence, row.hint, subject, since)
    if reported:
        return found
    # An Event is sent at once, while the status can follow some seconds later. Until it does, the
    # Event gives the words, and the pod is treated as one that is starting.
    unconfirmed = replace(causes.STARTING, name=row.cause.name, meaning=row.cause.meaning)
    return Diagnosis(unconfirmed, evidence, row.hint, since=failures[-1].last_seen, presumed=found)


def _pull_events(
    events: tuple[Event, ...], container: str, image: str
) -> tuple[list[Event], list[Event]]:
    """The Events about this container's pull, and those of them that say why it failed."""
    own, failures = [], []
    for event in events:
        if _concerns(event, container, image):
            own.append(event)
            if _FAILED_EVENT.match(event.message):
                failures.append(event)
    return own, failures


def _first_of(failures: list[Event], cause: Cause) -> float | None:
    """When a pull first failed for this cause."""
    telling = failures[:4] + failures[4:][-4:]  # to read a flood of them would hold up other pods
    alike = [e.first_seen for e in telling if _classify(_error_in(e)).cause == cause]
    return min(filter(None, alike), default=None)


def _volume_image(pod: Pod, waiting: Waiting) -> str:
    """The image of a volume, if that is what the container's status is about."""
    mounted = [volume.image.reference for volume in pod.spec.volumes if volume.image]
    if not (mounted and (named := _IMAGE_IN_EVENT.search(waiting.message))):
        return ""
    return next((image for image in mounted if _same_image(named[1], image)), "")


def _error_in(failure: Event) -> str:
    return _FAILED_EVENT.sub("", failure.message, count=1)


def _concerns(event: Event, container: str, image: str) -> bool:
    """Whether the Event is about this container's pull of the image that it has now."""
    if event.reason not in ("Pulling", "Pulled", "Failed", "BackOff", "InspectFailed"):
        return False
    named = _IMAGE_IN_EVENT.search(event.message)
    if not named:
        return False
    if event.container:
        return event.container == container and (not named[1] or _same_image(named[1], image))
    return _same_image(named[1], image)


def _same_image(one: str, other: str) -> bool:
    """Kubelets differ in whether they spell out the default registry and tag."""
    short, long = sorted((one.removesuffix(":latest"), other.removesuffix(":latest")), key=len)
    return long == short or long.endswith(f"/{short}")


def _pull_under_way(own: list[Event]) -> Event | None:
    """A pull that began after the last failure. The status shows that failure until it ends."""
    latest = own[-1]
    if latest.reason not in ("Pulling", "Pulled"):
        return None
    failed = [e.last_seen for e in own if e.reason not in ("Pulling", "Pulled")]
    if latest.reason == "Pulled":
        return latest if failed else None
    return latest if failed and latest.last_seen > max(failed) else None
