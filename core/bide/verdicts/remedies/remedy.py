"""A remedy, and the annotation `bide/remedy`, in which a changed pod carries its own."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from bide.verdicts.decision import MESSAGE_PREFIX
from bide.verdicts.diagnosis import excerpt
from bide.verdicts.duration import format_duration
from bide.verdicts.losses import Memory
from bide.verdicts.objects import UNREADABLE, Pod
from bide.verdicts.quantity import spell_bytes
from bide.verdicts.transitions import Kind, Transition

REMEDY_ANNOTATION = "bide/remedy"
FORMAT_VERSION = 1
ANOTHER_NODE, PAUSE, MORE_MEMORY, OFF_SPOT = "another-node", "pause", "more-memory", "off-spot"
_LONGEST_STORED = 8192
_LONGEST_PAUSE = 86400


class Growth(Struct, frozen=True, gc=False, omit_defaults=True):
    """The memory that a container gets, after it has run out."""

    # As in `Shortage`.
    container: str
    # The size that it asked for, and the later sizes at which it ran out too.
    asked: int
    also_tried: tuple[int, ...]
    memory: Memory
    # If this is no more than it has had already, why, as a clause.
    ceiling: str = ""

    @property
    def title(self) -> str:
        return f"container {self.container}" if self.container else "its container"

    @property
    def account(self) -> str:
        """A sentence on the sizes that were tried, and why there is no larger one."""
        *smaller, largest = map(spell_bytes, (self.asked, *self.also_tried))
        sizes = f"{', '.join(smaller)} and {largest}" if smaller else largest
        tried = f"It ran out of memory at {sizes}" if self.asked else "It ran out of memory"
        return f"{tried}, and bide cannot give it more, as {self.ceiling}."


class Remedy(Struct, frozen=True, gc=False, omit_defaults=True):
    """How a pod differs from the one that its task asked for."""

    # By each node that it avoids: what the task met there, or "" if other tasks did.
    avoided: dict[str, str] = {}
    grown: tuple[Growth, ...] = ()
    # Why it runs on demand, as a clause, or "" if it need not.
    on_demand: str = ""
    # Whether the task has found no on-demand node before. It does not leave spot for a wait again.
    went_back: bool = False
    # The seconds that the Runner let pass before it.
    paused: int = 0
    version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return msgspec.json.encode({"version": self.version, **msgspec.to_builtins(self)}).decode()

    def transitions(self) -> Iterator[Transition]:
        """One for each thing that was changed."""
        for node, cause in self.avoided.items():
            why = f"where a pod of the task met {cause}" if cause else "which has failed its run"
            yield _told(ANOTHER_NODE, f"the pod prefers other nodes than {node}, {why}", node)
        if self.paused:
            yield _told(PAUSE, f"the pod came after a pause of {format_duration(self.paused)}")
        for each in self.grown:
            got, asked = spell_bytes(each.memory.size), spell_bytes(each.asked)
            text = f"{each.title} has {got} of memory, and asked for {asked}"
            yield _told(MORE_MEMORY, text, topic=each.container)
        if self.on_demand:
            yield _told(OFF_SPOT, f"the pod runs on demand, as {self.on_demand}")
        elif self.went_back:
            yield _told(OFF_SPOT, "the pod may run on spot again, as no on-demand node came")

    def advice(self) -> Iterator[str]:
        """What to write so that the first pod works, once the pod with this remedy has."""
        for each in self.grown:
            got, asked = spell_bytes(each.memory.size), spell_bytes(each.asked)
            yield f"{each.title} needed {got}, asked for {asked}: ask for {got}"
        if self.on_demand:
            yield "it finished on demand: to start there, do not ask for spot nodes"


NO_REMEDY = Remedy()

_decode = msgspec.json.Decoder(Remedy).decode


def read_remedy(text: str | None) -> Remedy:
    """A stored remedy. One that is damaged, or from a later format, counts as none."""
    try:
        found = _decode(text) if text and len(text) <= _LONGEST_STORED else NO_REMEDY
    except UNREADABLE:
        return NO_REMEDY
    is_sound = found.version == FORMAT_VERSION and 0 <= found.paused <= _LONGEST_PAUSE
    return found if is_sound else NO_REMEDY


def remedy_on(pod: Pod) -> Remedy:
    """The remedy that the pod was made with."""
    return read_remedy(pod.metadata.annotations.get(REMEDY_ANNOTATION))


def told_plainly(transition: Transition) -> str:
    """What one of a remedy's transitions says, as a clause."""
    return transition.text.removeprefix(f"{MESSAGE_PREFIX}{transition.cause}: ").removesuffix(".")


def _told(name: str, text: str, node: str = "", topic: str = "") -> Transition:
    text = f"{MESSAGE_PREFIX}{name}: {excerpt(text)}."
    return Transition(Kind.REMEDY, text, name, f"{name} {node}{topic}", node)
