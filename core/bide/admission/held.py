"""A pod that the Gate holds without refusing it, and the answers in which the Gate says so."""

from dataclasses import dataclass, field

from bide.capacity.claimant import Claimant
from bide.capacity.families import Member
from bide.kube.flag import Flag
from bide.verdicts.decision import Verdict
from bide.verdicts.objects import Metadata, Status

# The code of the answer that has the Mutator make a stand-in. Its message is the annotation.
AS_STAND_IN = 202
# How long the Gate keeps a create open before it answers `already_exists`, in case its turn comes.
LONG_POLL = 0.65


def already_exists(name: str) -> Status:
    """The answer on which an engine looks for its pod, finds none, and asks again."""
    return Status(409, "AlreadyExists", f'pods "{name}" already exists')


@dataclass(slots=True, eq=False)
class Held:
    """One pod, from its first ask until it has been made."""

    name: str
    claimant: Claimant
    member: Member
    # The name of its task's own object.
    owner: str
    # When it began to wait, on the cluster's clock.
    since: float
    # When it is forgotten, unless it has a stand-in or asks again.
    lapses: float = 0.0
    stand_in: Metadata | None = None
    # Whether it has its turn, and whether a create has been let through on that.
    has_turn: bool = False
    is_admitted: bool = False
    # What its like have in common, if they are kept back for the sake of others' children.
    kept_with: object = None
    # Why its next create is refused for good, if it is.
    refusal: Verdict | None = None
    # The place in line that has been shown: 0 while it is kept back, and None before any.
    shown: int | None = None
    # Set when a create that is kept open should be looked at again.
    stirred: Flag = field(default_factory=Flag)
