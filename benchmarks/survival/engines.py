"""What the table asks of an engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from benchmarks.survival.shapes import Workflow


class Phase(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class Ending:
    """How a run stands, and all that its engine says of why."""

    phase: Phase
    message: str = ""


@dataclass(frozen=True)
class Protection:
    """What the user does to a workflow to have bide protect it."""

    policy: Mapping[str, str | int]
    # Further flags of `bide harden`.
    flags: tuple[str, ...] = ()
    # For `Bide` tasks: whether a loop is a `map_task(connector=True)`, or a node for each item.
    maps: bool = False


class Run(Protocol):
    """One workflow of an engine, from before its launch."""

    # The most pods that may run at once: the user's cap, or the ceiling that `harden` printed.
    ceiling: int | None

    def launch(self) -> None: ...

    def ending(self) -> Ending: ...

    def command(self, verb: str) -> None:
        """Give one of the engine's own commands. If it makes a new run, follow that one."""

    def discard(self) -> None: ...


class Engine(Protocol):
    def namespace(self) -> str: ...

    def image(self, *, raises: bool) -> str:
        """The image of a body. `raises` says that it must be able to fail as a user's code does."""

    def prepare(self, namespace: str, workflow: Workflow, protection: Protection | None) -> Run: ...
