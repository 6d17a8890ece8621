"""The attempt record: one ConfigMap that holds all that is known about one task.

`request` never changes. `state` changes by compare-and-swap, and never once it has finished.
`manifest` is dropped then, as it is large and no pod will be made from it again.
"""

import hashlib
import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from bide.kube.kinds import ConfigMap
from bide.runner.attempt import Attempt, Phase, RunnerError
from bide.verdicts.clocks import Clocks
from bide.verdicts.decision import History, Verdict
from bide.verdicts.diagnosis import Action
from bide.verdicts.labels import ATTEMPT_LABEL, CLAIMANT_ANNOTATION
from bide.verdicts.losses import Loss
from bide.verdicts.objects import UNREADABLE, Metadata, Pod
from bide.verdicts.remedies.manifest import apply
from bide.verdicts.remedies.remedy import NO_REMEDY, Remedy
from bide.verdicts.spot import KNOWN_SPOT, Spot

FORMAT_VERSION = 1
RECORD_LABEL, RECORD_KIND = "bide/record", "attempt"
RECORD_NAME = re.compile(r"bide-[a-z0-9-]{0,28}[0-9a-f]{20}")

SUBMITTED = Verdict(Action.WAIT, "queued", "the pod is yet to be created", "", None)


class Request(Struct, frozen=True, gc=False):
    """What was submitted, but for the manifest."""

    version: int
    key: str
    claimant: str
    policy: str
    submitted: float
    main_container: str | None = None
    timeout: float | None = None
    # Whether `keep_failed` has its default where no policy gives it, and not 0.
    keep_by_default: bool = False


class Leaving(Struct, frozen=True, gc=False):
    """Why bide deletes a pod. How the pod then ends is bide's own doing, and says nothing."""

    verdict: Verdict
    # The budget that pays for the next pod. None when a wait only goes on in a new pod.
    budget: str | None
    loss: Loss | None = None


class State(Struct, frozen=True, gc=False, omit_defaults=True):
    """How far the attempt has come."""

    # Counts the writes, so that the newer of two copies is known.
    revision: int = 0
    phase: Phase = Phase.QUEUED
    verdict: Verdict = SUBMITTED
    # The number of the present pod. It goes up only once that pod has ended.
    generation: int = 0
    # A create of that pod may have been sent. Its UID, once it is known to have worked.
    sent: bool = False
    pod_uid: str = ""
    leaving: Leaving | None = None
    clocks: Clocks = Clocks()
    spent: dict[str, int] = {}
    place: int | None = None
    exit_code: int | None = None
    termination_message: str = ""
    # For an attempt that failed with a pod: when, and the end of that pod's log.
    failed_at: float | None = None
    log_tail: str = ""
    # The pods that the task has lost, and how the present one differs for that.
    losses: tuple[Loss, ...] = ()
    remedy: Remedy = NO_REMEDY
    # When the last pod was seen to have ended, and before when the present one is not created.
    left_at: float | None = None
    not_before: float = 0.0

    @property
    def history(self) -> History:
        return History(None, self.spent, self.clocks, losses=self.losses)


class Record(Struct, frozen=True, gc=False):
    """One attempt's ConfigMap, decoded."""

    metadata: Metadata
    request: Request
    state: State
    manifest: str

    @property
    def pod_name(self) -> str:
        return f"{self.metadata.name}-{self.state.generation}"

    @property
    def run(self) -> str:
        """The UID of what owns the record. One that nothing owns is a run of its own."""
        return (self.metadata.owner or self.metadata).uid

    def generation_of(self, pod: Pod) -> int | None:
        """Which of this record's pods that is. None for any other pod."""
        owner = pod.metadata.owner
        if record_of(pod) != self.metadata.name or not owner or owner.uid != self.metadata.uid:
            return None
        return int(pod.metadata.name.rpartition("-")[2])

    def pod_manifest(self, spot: Spot = KNOWN_SPOT) -> dict[str, Any]:
        """The present pod. The record owns it, so the cluster removes it even with bide down."""
        manifest, meta = msgspec.json.decode(self.manifest), self.metadata
        given = manifest["metadata"]
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": meta.name, "uid": meta.uid}
        manifest["metadata"] = {
            "name": self.pod_name,
            "labels": {**given["labels"], ATTEMPT_LABEL: meta.name},
            "annotations": {**given["annotations"], CLAIMANT_ANNOTATION: self.request.claimant},
            "ownerReferences": [{**owner, "controller": True}],
        }
        with suppress(AttributeError, KeyError, TypeError, ValueError):  # the server will say why
            apply(self.state.remedy, manifest, spot)
        return {"apiVersion": "v1", "kind": "Pod", **manifest}

    def attempt(self) -> Attempt:
        meta, state = self.metadata, self.state
        last = state.generation if state.pod_uid else state.generation - 1
        return Attempt(
            name=meta.name,
            namespace=meta.namespace,
            key=self.request.key,
            owner=meta.owner,
            phase=state.phase,
            verdict=state.verdict,
            pod=f"{meta.name}-{last}" if last >= 0 else None,
            resubmits=state.generation,
            exit_code=state.exit_code,
            termination_message=state.termination_message,
            place=state.place,
            log_tail=state.log_tail,
            remedy=state.remedy,
        )


def name_for(key: str) -> str:
    """A name that shows the end of the key, and leaves a pod's name short enough for a host's."""
    words = "-".join(re.findall(r"[a-z0-9]+", key[-200:].lower()))[-27:].strip("-")
    digest = hashlib.sha256(key.encode()).hexdigest()[:20]
    return f"bide-{words}-{digest}" if words else f"bide-{digest}"


def record_of(pod: Pod) -> str | None:
    """The name of the record that made this pod. A label alone, which is easily copied, is not."""
    if ATTEMPT_LABEL not in pod.metadata.labels:
        return None
    meta, owner = pod.metadata, pod.metadata.owner
    name, _, number = meta.name.rpartition("-")
    made = owner and (owner.kind, owner.name) == ("ConfigMap", name) and number.isdecimal()
    return name if made and meta.labels.get(ATTEMPT_LABEL) == name else None


class _Versioned(Struct):
    version: int


def read_record(stored: ConfigMap) -> Record | None:
    """None for a ConfigMap that is no record. Raises for a record that cannot be read."""
    meta, data = stored.metadata, stored.data
    if meta.labels.get(RECORD_LABEL) != RECORD_KIND or not RECORD_NAME.fullmatch(meta.name):
        return None
    title = f"attempt record {meta.namespace}/{meta.name}"
    try:
        version = msgspec.json.decode(data.get("request", ""), type=_Versioned).version
        if version != FORMAT_VERSION:
            raise RunnerError(f"{title} has version {version}; this bide reads {FORMAT_VERSION}")
        request = msgspec.json.decode(data["request"], type=Request)
        state = msgspec.json.decode(data.get("state", ""), type=State)
    except UNREADABLE as error:
        raise RunnerError(f"{title} is damaged: {error}") from None
    return Record(meta, request, state, data.get("manifest", ""))


def aborted(state: State, why: str) -> State:
    verdict = Verdict(Action.NONE, "aborted", why, "", None)
    return msgspec.structs.replace(state, phase=Phase.ABORTED, verdict=verdict, place=None)
