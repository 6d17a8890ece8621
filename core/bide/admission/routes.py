"""What a part gives the admission server: a route, which answers the reviews of one path."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from bide.verdicts import causes
from bide.verdicts.decision import Verdict
from bide.verdicts.diagnosis import Action
from bide.verdicts.objects import Fields, Status

GATE, MUTATOR = "gate", "mutator"
# The longest that a server which hangs can hold up a create, for each of its webhooks.
TIMEOUT_SECONDS = 2
# The same for a pod that is held. To let one through, as a late answer does, can fail its task.
HELD_TIMEOUT_SECONDS = 10
# The most pods that one namespace has in line.
MOST_IN_LINE = 20_000
# The verdict under which their seconds of waiting are counted.
WAITS_IN_LINE = Verdict(Action.WAIT, causes.QUOTA_FULL.name, "", "", None)

JsonPatch = list[dict[str, Any]]


class AdmissionRequest(Fields, frozen=True):
    """The API server's question about one object that is to be created."""

    uid: str
    namespace: str = ""
    dry_run: bool = False
    object: msgspec.Raw = msgspec.Raw(b"{}")


def for_good(verdict: Verdict) -> Status:
    """413 is the one code on which every engine, old or new, ends the task with our message."""
    return Status(413, "RequestEntityTooLarge", verdict.message)


@dataclass(frozen=True)
class Route:
    """One path of the admission server. If `review` raises, the object is let through."""

    # The part whose metrics count that. Only the Mutator's routes may change an object.
    part: str
    path: str
    # Gives a refusal or a change, or None to let the object through. It sees only served
    # namespaces, and only the Mutator's see dry runs.
    review: Callable[[AdmissionRequest], Awaitable[Status | JsonPatch | None]]
    # The API group and resource whose creates come here. With none, only other replicas call it.
    creates: tuple[str, str] | None = None
    version: str = "v1"
    # If given, only objects that have this label come here.
    label: str = ""
    timeout: int = TIMEOUT_SECONDS
