"""The terms in which a format, of the core or of an adapter, says what a paste shows."""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from bide.verdicts.diagnosis import Diagnosis, Observation
from bide.verdicts.objects import Event, Node, Pod


class Detail(IntEnum):
    """How much of a pod a paste shows, from the least to the most."""

    PHASE = 0  # only that a step is pending, running or done
    ROW = 1  # its row in a table of pods
    LINE = 2  # one error, of an unknown time
    STEP = 3  # its engine's present message
    DESCRIPTION = 4
    OBJECT = 5


class Sighting(Struct, frozen=True, gc=False):
    """One pod or step in a paste. `seen` is a diagnosis only where the judge has nothing to see."""

    seen: Observation | Diagnosis
    detail: Detail
    namespace: str = ""
    pod: str = ""
    step: str = ""

    @classmethod
    def of(cls, seen: Observation, detail: Detail = Detail.OBJECT) -> "Sighting":
        """The sighting that goes by its pod's own name."""
        meta = (seen.pod or Pod()).metadata
        return cls(seen, detail, meta.namespace, meta.name)

    @property
    def is_from_text(self) -> bool:
        return self.detail is not Detail.OBJECT

    @property
    def subject(self) -> Pod | None:
        return self.seen.pod if isinstance(self.seen, Observation) else None


class Findings(Struct):
    """All that one file shows."""

    sightings: list[Sighting] = field(default_factory=list)
    # Whole Events, and the rows of tables of them. Only rows are judged without their pod.
    events: list[Event] = field(default_factory=list)
    rows: list[Event] = field(default_factory=list)
    # The errors in lines that belong to no format.
    remarks: list[Sighting] = field(default_factory=list)
    # Why a part of the file could not be read.
    problems: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)


class Format(Struct, frozen=True):
    """One kind of pasted text."""

    # Matches a first line of it, which comes without its indentation.
    opening: re.Pattern[str]
    # Reads from that line on, and gives the number of the first line that it leaves.
    read: "Callable[[Paste, int], int]"


class PasteReader(Struct, frozen=True, kw_only=True):
    """An adapter's answer to `bide_paste_reader`. Its formats are tried before the core's."""

    formats: Sequence[Format] = ()
    # The steps in a JSON or YAML object, or None if it is not the engine's. May raise `InputError`.
    read_object: Callable[[dict[str, Any]], Iterable[Sighting] | None] = lambda document: None
    # Gives a described pod of the engine the label that it is known by, if that was left out.
    label: Callable[[Pod], Pod] = lambda pod: pod


class Paste:
    """A text that is being read, and what has been found in it."""

    def __init__(self, lines: list[str], readers: Sequence[PasteReader], now: float) -> None:
        self.lines, self.readers, self.now = lines, readers, now
        self.formats: list[Format] = []
        self.found = Findings()
        # What is said of objects that are no pods, in which an adapter may yet find its messages.
        self.unused: list[str] = []
        # The lines that no format has a use for, and why objects were of no use.
        self.loose: list[str] = []
        self.complaints: list[str] = []
        self.yaml_blocks = 0
        # The namespace and the pod that the last command names.
        self.namespace = self.pod = ""

    def add(self, sighting: Sighting) -> None:
        if sighting.pod and not sighting.namespace:
            sighting = replace(sighting, namespace=self.namespace)
        self.found.sightings.append(sighting)

    def text(self, at: int) -> str:
        """A line without its indentation, or "" beyond the last."""
        return self.lines[at].lstrip() if at < len(self.lines) else ""

    def indent(self, at: int) -> int:
        return len(self.lines[at]) - len(self.lines[at].lstrip())

    def is_break(self, at: int) -> bool:
        """Whether a command's output ends here: at a prompt, a fence or the end of the text."""
        return at >= len(self.lines) or bool(_BREAK.match(self.text(at)))

    def is_new(self, at: int) -> bool:
        """Whether this line is a break, or looks like the start of any format."""
        text = self.text(at)
        return self.is_break(at) or any(each.opening.match(text) for each in self.formats)


# A fence, a prompt, or a command with whatever prompt a shell has put before it.
_BREAK = re.compile(
    r"```|~~~|(?:\$|(?:\(\S{1,60}\) )?\[?[\w.-]{1,60}@[\w.-]{1,100}[: ]\S{0,200} ?[$#%])(?: |$)"
    r"|(?:.{0,120}?[$#%>)~\u276f\u279c\u2717\u00bb\u03bb] {0,3}|\u279c +\S+ )?(?:sudo )?"
    r"(?:microk8s[. ])?(?:kubectl|kc?|oc|argo) +(?:-|(?:describe|get|events|logs|watch) )"
)


def named(seen: Observation, namespace: str, name: str) -> Observation:
    """The observation, with its pod called so."""
    if not seen.pod:
        return seen
    meta = replace(seen.pod.metadata, namespace=namespace, name=name)
    return replace(seen, pod=replace(seen.pod, metadata=meta))
