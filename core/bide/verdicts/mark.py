"""The `bide/verdict` annotation: what bide has concluded about a pod, kept on the pod.

It carries the grace clocks through a restart of bide. Once `ended_at` is set it also says that
what follows on the pod is bide's own work, and not a new fault.
"""

import msgspec

from bide.verdicts.clocks import Clocks
from bide.verdicts.decision import Verdict
from bide.verdicts.diagnosis import Action
from bide.verdicts.objects import UNREADABLE, Pod

VERDICT_ANNOTATION = "bide/verdict"
IGNORE_ANNOTATION = "bide/ignore"
# With the value "false", neither `bide harden` nor the Mutator changes the object.
HARDEN_ANNOTATION = "bide/harden"
FORMAT_VERSION = 1


class Mark(msgspec.Struct, frozen=True, gc=False):
    version: int
    # The pod that this is about. A manifest that is copied and applied again starts afresh.
    uid: str
    action: Action
    cause: str
    evidence: str = ""
    hint: str = ""
    deadline: float | None = None
    clocks: Clocks = Clocks()
    ended_at: float | None = None
    # Why the Watcher will not end this pod at `deadline`, or "" if it will.
    hands_off: str = ""
    # When the engine will give this attempt up by itself, if that comes before `deadline`.
    engine_deadline: float | None = None
    # The containers that run, and that the Watcher has found to do no work.
    idle: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, pod: Pod, verdict: Verdict, clocks: Clocks, ended_at: float | None = None
    ) -> "Mark":
        return cls(
            version=FORMAT_VERSION,
            uid=pod.metadata.uid,
            clocks=clocks,
            ended_at=ended_at,
            **msgspec.structs.asdict(verdict),
        )

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.action, self.cause, self.evidence, self.hint, self.deadline)

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


_decode = msgspec.json.Decoder(Mark).decode


def read_mark(pod: Pod) -> Mark | None:
    """The pod's mark. One that is damaged, or from a later format, counts as none."""
    if not (stored := pod.metadata.annotations.get(VERDICT_ANNOTATION)):
        return None
    try:
        mark = _decode(stored)
    except UNREADABLE:
        return None
    return mark if mark.version == FORMAT_VERSION and mark.uid == pod.metadata.uid else None


def is_ignored(pod: Pod) -> bool:
    """Whether the pod has opted out, by annotation or label. Any value but a plain no counts."""
    meta = pod.metadata
    holder = meta.annotations if IGNORE_ANNOTATION in meta.annotations else meta.labels
    return IGNORE_ANNOTATION in holder and not says_no(holder[IGNORE_ANNOTATION])


def is_opted_out(pod: Pod) -> bool:
    """Whether the pod asks the Mutator not to change it. The Watcher still judges it."""
    return says_no((pod.metadata.labels | pod.metadata.annotations).get(HARDEN_ANNOTATION))


def says_no(value: object) -> bool:
    """Whether a switch among an object's annotations or labels is off."""
    return str(value).strip().lower() in ("false", "no", "off", "0")
