"""What a stand-in notes of the pod that it waits for, and whether a namespace lets it be free."""

from collections.abc import Iterable

import msgspec

from bide.capacity.charge import Charge, LimitRange, amounts_of
from bide.capacity.usage import Usage
from bide.verdicts.objects import UNREADABLE, Pod
from bide.verdicts.stand_in import FORMAT_VERSION, LONGEST_RECORD, STAND_IN, StandIn

_ONE_POD = (("count/pods", 1000), ("pods", 1000))


class Ticket(StandIn, frozen=True, kw_only=True):
    """The whole of a stand-in's annotation."""

    charge: Charge


def ticket_of(pod: Pod) -> Ticket | None:
    """None for an annotation that is damaged, or from a later format."""
    text = pod.metadata.annotations[STAND_IN]
    try:
        ticket = msgspec.json.decode(text, type=Ticket) if len(text) <= LONGEST_RECORD else None
    except UNREADABLE:
        return None
    is_sound = ticket and all(0 < amount < 2**80 for _, amount in ticket.charge.amounts)
    return ticket if ticket and is_sound and ticket.version == FORMAT_VERSION else None


def stands_in_for_free(charge: Charge, usage: Usage) -> bool:
    """Whether no quota would count the stand-in of such a pod, as one on `pods` does."""
    scopes = charge.scopes - {"NotBestEffort"} | {"BestEffort"}
    return not usage.need(Charge(_ONE_POD, scopes, charge.priority_class))


def admit_no_size(limit_ranges: Iterable[LimitRange]) -> bool:
    """Whether these let a container ask for nothing. A minimum does not, nor does a ratio."""
    return not any(
        any(amounts_of(limit.min).values()) or limit.max_limit_request_ratio
        for each in limit_ranges
        for limit in each.spec.limits or ()
        if limit.type in ("Container", "Pod")
    )
