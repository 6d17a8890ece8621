"""The arithmetic of a quota's refusal: full for now, or too small for ever."""

import re
from fractions import Fraction

from msgspec import Struct

from bide.verdicts.quantity import QuantityError, format_quantity, parse_quantity

_REFUSAL = re.compile(
    r"exceeded quota: ([^\s,]{1,253}),\s+requested: (\S+),\s+used: (\S+),\s+limited: (\S+)"
)
_AMOUNT = re.compile(r"([\w./-]+)=([0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+|[A-Za-z]{0,2}))(.*)")


class Shortfall(Struct, frozen=True):
    """One resource that a quota has too little of."""

    resource: str
    requested: Fraction
    used: Fraction
    limit: Fraction

    @property
    def never_fits(self) -> bool:
        """A request equal to the limit does fit, once everything else has ended."""
        return self.requested > self.limit

    @property
    def paused(self) -> bool:
        """A limit of 0 is how a namespace is put on hold, so it says nothing of what will fit."""
        return self.limit == 0

    def __str__(self) -> str:
        binary = any(word in self.resource for word in ("memory", "storage", "hugepages"))
        requested, used, limit, missing = (
            format_quantity(amount, binary=binary)
            for amount in (
                self.requested,
                self.used,
                self.limit,
                self.requested + self.used - self.limit,
            )
        )
        if self.never_fits:
            return f"{self.resource}={requested} is above the limit of {limit}"
        return f"{self.resource}={requested} is {missing} short, with {used} of {limit} in use"


class QuotaRefusal(Struct, frozen=True):
    """The server names the exceeded resources of one quota. Another may refuse the next try."""

    quota: str
    shortfalls: tuple[Shortfall, ...]


def parse_refusal(message: str) -> QuotaRefusal | None:
    """Read `exceeded quota: q, requested: ..., used: ..., limited: ...` out of a message."""
    if not (found := _REFUSAL.search(message)):
        return None
    requested, used, limits = (_amounts(listed) for listed in found.groups()[1:])
    shortfalls = tuple(
        Shortfall(resource, amount, used.get(resource, Fraction(0)), limits[resource])
        for resource, amount in requested.items()
        if resource in limits
    )
    return QuotaRefusal(found[1], shortfalls) if shortfalls else None


def _amounts(listed: str) -> dict[str, Fraction]:
    amounts = {}
    for item in listed.split(","):
        found = _AMOUNT.match(item)
        # A log that shortens its lines may have cut `10Gi` to `1...`.
        if found and not found[3].startswith(("...", "\N{HORIZONTAL ELLIPSIS}")):
            try:
                amounts[found[1]] = parse_quantity(found[2])
            except QuantityError:
                continue
    return amounts
