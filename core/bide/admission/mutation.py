"""The terms in which an adapter tells the Mutator how to protect its engine's new objects."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bide.control.namespace import Namespace
from bide.verdicts.decision import Verdict


class Unchanged(Exception):
    """The decision to leave an object as it came. Its arguments say why, each as a clause."""


class Refused(Exception):
    """The decision that a pod must not be created, and that its task fails with this verdict."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


@dataclass(frozen=True)
class Changes:
    """What was done to an object, and what was left alone and why, each as a short phrase."""

    changed: Sequence[str] = ()
    left: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Mutation:
    """The change to each new object of one kind."""

    api_version: str
    plural: str
    # Edits the object in place, or raises `Unchanged` or `Refused`. Gives None for one that is not
    # its business. It may be given its own result again, and must then change nothing more.
    mutate: Callable[[dict[str, Any], Namespace], Awaitable[Changes | None]]
    # An object is left alone if its JSON has more bytes than this, or would have.
    largest: int
    # If given, only objects that have this label are asked about.
    label: str = ""
    # What sets its webhook apart, if another adapter changes the same kind.
    name: str = ""
    # Whether these are pods whose `Claimant` has a `holding`, so that the Gate answers them here.
    is_held: bool = False

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]
