"""What the leader remembers of one unfinished attempt. All of it can be lost without harm."""

from dataclasses import dataclass, field

from bide.capacity.charge import ChargedSpec
from bide.capacity.pacing import Pulls
from bide.verdicts.objects import Pod
from bide.verdicts.transitions import Kind


@dataclass(frozen=True, slots=True)
class Shape:
    """What the queue and the pacer need to know of a manifest."""

    # The same for pods that differ only in their commands and the values that they are given.
    digest: bytes
    spec: ChargedSpec
    pulls: Pulls


@dataclass(slots=True)
class Work:
    """The leader's notes on one attempt."""

    record_uid: str
    # The present pod as last seen, whether it has gone since, and when the server was last asked.
    pod: Pod | None = None
    gone: bool = False
    looked_up: float = 0.0
    # A create may have worked without our knowing.
    unsure: bool = True
    shape: Shape | None = None
    # The key under which it stands in the queue, since when, and when the record last said so.
    queued_as: str = ""
    queued_since: float = 0.0
    noticed: float = 0.0
    # Creates that have been refused in a row, and when the next may be made.
    failures: int = 0
    not_before: float = 0.0
    # The server has refused its turn, which it gives back at `not_before`.
    refused: bool = False
    # A check has just said that its pod is not wanted now.
    unwanted: bool = False
    # The pod's UID, the kind and the topic of each transition that has been recorded.
    told: set[tuple[str, Kind, str]] = field(default_factory=set)
