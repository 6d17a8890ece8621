"""A stand-in: a pod of no size that waits for quota in place of the one that was asked for.

It is for an engine that no refusal leaves unharmed, but that replaces a deleted pod for free. At
its turn the stand-in is deleted, and the engine's next create passes.
"""

from typing import Any

import msgspec

from bide.verdicts import causes
from bide.verdicts.decision import MESSAGE_PREFIX
from bide.verdicts.diagnosis import Diagnosis, excerpt
from bide.verdicts.labels import WAITS_FOR_LABEL
from bide.verdicts.objects import UNREADABLE, Pod
from bide.verdicts.remedies.remedy import REMEDY_ANNOTATION

Json = dict[str, Any]

# The name of its annotation, and of its scheduling gate.
STAND_IN = "bide/stand-in"
FORMAT_VERSION = 1
# How its `PodScheduled` condition begins, once that has its place in line.
PLACE_PREFIX = f"{MESSAGE_PREFIX}{causes.QUOTA_FULL.name}: "
LONGEST_RECORD = 4096

# No scheduler has this name, and no image this program.
_NOBODY, _NOTHING = "bide-stand-in", "/bide-stand-in"
_HINT = "bide holds its place with a pod of no size. It starts when the quota has room."


class StandIn(msgspec.Struct, frozen=True, kw_only=True):
    """A stand-in's annotation, as far as a verdict needs it."""

    version: int = FORMAT_VERSION
    # When its task began to wait, and where it then stood.
    since: float
    evidence: str = ""


def is_stand_in(pod: Pod) -> bool:
    return STAND_IN in pod.metadata.annotations and not pod.spec.node_name


def diagnose_stand_in(pod: Pod) -> Diagnosis:
    """The wait of a stand-in. Its condition has its latest place in line."""
    try:
        record = msgspec.json.decode(pod.metadata.annotations[STAND_IN], type=StandIn)
        evidence, since = record.evidence, record.since
    except UNREADABLE:
        evidence, since = "the pod stands in for one that waits for quota", None
    if (scheduled := pod.condition("PodScheduled")) and scheduled.message.startswith(PLACE_PREFIX):
        evidence = scheduled.message.removeprefix(PLACE_PREFIX)
    return Diagnosis(causes.QUOTA_FULL, excerpt(evidence), _HINT, since=since)


def make_stand_in(manifest: Json, record: str, home: str) -> None:
    """Turn a new pod into its stand-in. To do so again reaches containers that have been added.

    It keeps its images and most else, so that it passes the rules that the pod itself would. Three
    things keep it from running, of which only the gate can be edited.
    """
    metadata, spec = manifest["metadata"], manifest["spec"]
    metadata.setdefault("annotations", {})[STAND_IN] = record
    metadata["annotations"].pop(REMEDY_ANNOTATION, None)
    metadata.pop("finalizers", None)
    metadata.setdefault("labels", {})[WAITS_FOR_LABEL] = home
    spec["schedulingGates"], spec["schedulerName"] = [{"name": STAND_IN}], _NOBODY
    for field in ("nodeName", "resources", "overhead", "runtimeClassName", "resourceClaims"):
        spec.pop(field, None)
    for volume in spec.get("volumes", ()):
        if volume.pop("ephemeral", None) is not None:  # it would have a claim made
            volume["emptyDir"] = {}
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        container["command"] = [_NOTHING]
        container.pop("args", None)
        container.pop("volumeDevices", None)
        # An amount of 0 is one that a LimitRange does not fill in, and that a quota accepts.
        resources = container.get("resources", {})
        container["resources"] = {
            kind: dict.fromkeys(resources[kind], "0")
            for kind in ("requests", "limits")
            if kind in resources
        }
