"""What a check gives back. The JSON form has these very fields, and within a version only gains."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import Self

import msgspec
from msgspec import Struct

from bide.verdicts import causes

STARVES = "starves"
EVICTION = "eviction"
INVALID = "invalid"
BACKEND = "backend"
CODES = (
    STARVES,
    EVICTION,
    INVALID,
    BACKEND,
    causes.QUOTA_NEVER_FITS.name,
    causes.SPEC_REFUSED.name,
    causes.POLICY_REFUSED.name,
    causes.REFERENCE_MISSING.name,
    causes.CONFIG_MISSING.name,
    causes.CLAIM_MISSING.name,
)


class Place(Struct, frozen=True, order=True):
    """A line of a file."""

    file: str
    line: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Finding(Struct, frozen=True):
    """Something that will go wrong, and how to mend it."""

    code: str
    place: Place
    step: str
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.place}: {self.code}: {self.step}: {self.message}. {self.fix}"


class Note(Struct, frozen=True):
    """What could not be checked, or is a risk that the author has chosen. It fails no check."""

    place: Place
    step: str
    message: str


class Cost(Struct, frozen=True):
    """What a node takes of a limit. None is a number that only the run will tell."""

    step: str
    place: Place
    slots: int | None
    items: int | None
    starves: tuple[str, ...]


class Parallelism(Struct, frozen=True):
    """One limit on parallelism, which is None if it is not set, and the nodes that share it."""

    setting: str
    limit: int | None
    nodes: tuple[Cost, ...]


class Fit(Struct, frozen=True):
    """How many items of a map the quotas hold: when empty, and now. None if none bounds them."""

    step: str
    place: Place
    items: int | None
    at_once: int | None
    now: int | None
    quota: str | None
    resource: str | None


class State(StrEnum):
    """Whether bide keeps a fault of the platform from ending a step."""

    PROTECTED = "protected"
    UNPROTECTED = "unprotected"
    OPTED_OUT = "opted-out"
    NOT_CHECKED = "not-checked"


class StepProtection(Struct, frozen=True):
    """The state of one step that runs a pod, or of work that could not be seen."""

    step: str
    place: Place
    state: State
    reason: str = ""
    """Why it is not protected."""
    fix: str = ""
    """What protects it or opts it out, or lets it be checked."""
    holder: str = ""
    """The workflow or library in which it is written, unless `step` says that."""


class Protection(Struct, frozen=True):
    """How many steps are in each state. A loop or a map is one step."""

    protected: int = 0
    unprotected: int = 0
    opted_out: int = 0
    not_checked: int = 0

    @classmethod
    def of(cls, steps: Iterable[StepProtection]) -> Self:
        return cls(**Counter(each.state.name.lower() for each in steps))


class Workflow(Struct):
    """All that a check found out about one workflow."""

    name: str
    engine: str
    place: Place
    # Where the pods were tried. None for an offline check.
    namespace: str | None = None
    findings: list[Finding] = []
    notes: list[Note] = []
    parallelism: list[Parallelism] = []
    fits: list[Fit] = []
    steps: list[StepProtection] = []
    protection: Protection = Protection()


class Report(Struct):
    """The result of one check, for all of its workflows."""

    version: int = 1
    workflows: list[Workflow] = []
    # Inputs that could not be read, and a cluster that could not be asked.
    errors: list[str] = []
    protection: Protection = Protection()

    @property
    def findings(self) -> list[Finding]:
        """In the order of their places. What several workflows share is listed once."""
        found = dict.fromkeys(each for workflow in self.workflows for each in workflow.findings)
        return sorted(found, key=lambda each: each.place)

    @property
    def steps(self) -> list[StepProtection]:
        """Every step, in the order of their places. What several workflows share is listed once."""
        steps = dict.fromkeys(each for workflow in self.workflows for each in workflow.steps)
        return sorted(steps, key=lambda each: each.place)

    @property
    def unprotected(self) -> list[StepProtection]:
        """The steps on which `bide check --strict` fails."""
        return [each for each in self.steps if each.state is State.UNPROTECTED]

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode()
