"""Durations as people write them: `35s`, `1h30m`, `2.5 hours`."""

import re
from datetime import timedelta
from decimal import Decimal

from bide.errors import BideError

_UNITS = {
    name: Decimal(seconds)
    for seconds, names in (
        ("0.001", "ms"),
        ("1", "s sec secs second seconds"),
        ("60", "m min mins minute minutes"),
        ("3600", "h hr hrs hour hours"),
        ("86400", "d day days"),
    )
    for name in names.split()
}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}) ?([a-z]{1,7}) ?")
_LONGEST = timedelta(days=3650)


class DurationError(BideError, ValueError):
    """A value that is no duration."""


def parse_duration(value: object) -> timedelta:
    """Read a string or a `timedelta`. A bare number, other than 0, has no unit and is refused."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        seconds = _seconds(str(value))
    else:
        raise DurationError(f"{value!r} is not a duration; write one like '30m' or '1h30m'")
    if seconds < 0:
        raise DurationError(f"{value!r} is negative")
    if seconds > _LONGEST.total_seconds():
        raise DurationError(f"{value!r} is longer than {_LONGEST.days} days")
    return timedelta(milliseconds=round(seconds * 1000))


def _seconds(text: str) -> float:
    lowered = text.strip().lower()
    if lowered == "0":
        return 0.0
    total, position = Decimal(0), int(lowered.startswith("-"))
    while (part := _PART.match(lowered, position)) and part[2] in _UNITS:
        total += Decimal(part[1]) * _UNITS[part[2]]
        position = part.end()
        if position == len(lowered):
            return float(-total if lowered.startswith("-") else total)
    raise DurationError(f"{text[:40]!r} is not a duration; write one like '30m' or '1h30m'")


def format_duration(duration: timedelta | float) -> str:
    """The shortest exact spelling, to the millisecond, that `parse_duration` reads back."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    rest, parts = round(seconds * 1000), []
    for unit, size in (("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)):
        count, rest = divmod(rest, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"
