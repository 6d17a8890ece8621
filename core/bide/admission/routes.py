"""What a part gives the admission server: a route, which answers the reviews of one path."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from bide.verdicts.objects import Fields, Status


class AdmissionRequest(Fields, frozen=True):
    """The API server's question about one object that is to be created."""

    uid: str
    namespace: str = ""
    dry_run: bool = False
    object: msgspec.Raw = msgspec.Raw(b"{}")


@dataclass(frozen=True)
class Route:
    """One path of the admission server. If `review` raises, the object is let through."""

    # The part whose metrics count that, and the first word of its webhook's name.
    part: str
    path: str
    # Gives a refusal, or None to let the object through. It sees only served namespaces.
    review: Callable[[AdmissionRequest], Awaitable[Status | None]]
    # The API group and resource whose creates come here. With none, only other replicas call it.
    creates: tuple[str, str] | None = None
