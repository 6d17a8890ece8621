"""A workflow in no engine's terms, and the reader through which an adapter gives it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from bide.capacity.parallelism import Graph
from bide.check.report import Finding, Note, Place, State, StepProtection

Manifest = dict[str, Any]

# Stands in a pod for text that only the run will tell. It is valid as a name, label and image.
UNKNOWN = "bide-tbd"


@dataclass(frozen=True)
class Step:
    """A node as its author knows it."""

    name: str
    place: Place
    items: int | None = 1
    """More than 1, or unknown, makes it a map."""
    fix: str = ""
    """What to do if it starves its siblings."""
    accepted: bool = False
    """Whether the author already knows that it does, which makes that a note."""

    @property
    def is_map(self) -> bool:
        return self.items is None or self.items > 1


@dataclass(frozen=True)
class Budget:
    """A limit on parallelism, and the graph whose nodes share it."""

    setting: str
    limit: int | None
    graph: Graph
    steps: Mapping[tuple[str, str], Step]
    """By the names of a graph and of its node. Nodes that are left out are not reported."""
    source: "Need | None" = None
    """The key of a ConfigMap that holds the limit, if only the cluster can tell it."""
    is_pool: bool = False
    """Whether it always has a limit, and only a map that can take all of it starves others."""
    cap: int | None = None
    """The most slots that another limit lets be taken."""


@dataclass(frozen=True)
class Need:
    """An object of the namespace that a pod reads."""

    kind: str
    name: str
    key: str = ""
    soft: bool = False
    """The pod starts without it, so its absence is a note."""


@dataclass(frozen=True)
class PlannedPod:
    """A pod as the engine would create it, less its name and namespace."""

    step: Step
    manifest: Manifest
    maps: tuple[Step, ...] = ()
    """The maps that run it for each of their items."""
    needs: tuple[Need, ...] = ()
    """What it needs beyond what the manifest shows."""
    guessed: frozenset[str] = frozenset()
    """Resources, such as `cpu`, whose amounts are a guess and so can make no finding."""
    caveat: str = ""
    """What was assumed about the engine, to be said if the pod is refused."""
    base: tuple[str, Callable[[Manifest], Manifest]] | None = None
    """The name of a PodTemplate in the namespace, and what makes the pod from its template."""


@dataclass(frozen=True)
class PlannedClaim:
    """A PersistentVolumeClaim that the run would create, less its name and namespace."""

    step: Step
    manifest: Manifest


@dataclass
class Plan:
    """One workflow in no engine's terms: its pods, its limits, and what its adapter found."""

    name: str
    engine: str
    place: Place
    namespace: str | None = None
    budgets: list[Budget] = field(default_factory=list)
    pods: list[PlannedPod] = field(default_factory=list)
    makes: set[tuple[str, str]] = field(default_factory=set)
    """The kind and name of each object that comes with the workflow, or that it creates."""
    findings: list[Finding] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    steps: list[StepProtection] = field(default_factory=list)
    claims: list[list[PlannedClaim]] = field(default_factory=list)
    """In groups that must exist at once. Those of the pods' ephemeral volumes are left out."""

    def find(self, code: str, step: Step, message: str, fix: str) -> None:
        self.findings.append(Finding(code, step.place, step.name, message, fix))

    def note(self, step: Step, message: str) -> None:
        self.notes.append(Note(step.place, step.name, message))

    def rate(
        self, step: Step, state: State, reason: str = "", fix: str = "", *, holder: str = ""
    ) -> None:
        """Record whether a step is protected."""
        self.steps.append(StepProtection(step.name, step.place, state, reason, fix, holder))


class Reader:
    """One adapter's part in one check. Input that cannot be read raises `BideError`."""

    def suspects(self, text: str, *, python: bool) -> bool:
        """Whether a file that nobody chose by hand may hold a workflow of this engine."""
        return False

    def read_file(self, name: str, content: bytes) -> int:
        """Take the workflows in YAML or JSON, and count them."""
        return 0

    def read_other(self, text: str) -> None:
        """Take what bears on the workflows from a file that is passed over. This never raises."""

    def importing(self) -> AbstractContextManager[object]:
        """Entered while the user's module runs, to keep it from submitting anything."""
        return nullcontext()

    def read_objects(self, objects: Sequence[object], place: Place, *, whole: bool = False) -> int:
        """Take the workflows among these, and count them. `whole`: they are all of a module."""
        return 0

    def plans(self) -> Iterable[Plan]:
        """Called once, after all the input, as workflows may refer to one another."""
        return ()
