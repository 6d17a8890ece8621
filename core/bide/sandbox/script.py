"""How a simulated container behaves, as its pod's annotations say."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from bide.verdicts.duration import parse_duration
from bide.verdicts.quantity import parse_quantity

T = TypeVar("T")

_PREFIX = "sandbox.bide/"
_SETTINGS = ("run-time", "exit-code", "reason", "stop-time", "uses-memory")


@dataclass(frozen=True, slots=True)
class Script:
    """How long a container runs, and how it ends."""

    run_time: float = 0
    exit_code: int = 0
    reason: str = ""
    stop_time: float = 0


def read_script(
    annotations: Mapping[str, str], name: str, *, main: bool, run_time: float, memory: str = "0"
) -> Script:
    """`SETTING.NAME` is for the named container, and a bare `SETTING` for every main container.

    `memory` is the container's limit. A `ValueError` names the annotation that cannot be read.
    """
    for key in annotations:
        if key.startswith(_PREFIX) and key[len(_PREFIX) :].partition(".")[0] not in _SETTINGS:
            raise ValueError(f"annotation {key}: the sandbox knows only {', '.join(_SETTINGS)}")

    def read(setting: str, parse: Callable[[str], T], default: T) -> T:
        key = f"{_PREFIX}{setting}.{name}"
        if main and key not in annotations:
            key = _PREFIX + setting
        try:
            return parse(annotations[key].strip()) if key in annotations else default
        except ValueError as error:
            raise ValueError(f"annotation {key}: {error}") from error

    script = Script(
        read("run-time", _seconds, run_time),
        read("exit-code", _exit_code, 0),
        read("reason", str, ""),
        read("stop-time", _seconds, 0.0),
    )
    is_killed = read("uses-memory", parse_quantity, Fraction(0)) > parse_quantity(memory) > 0
    return Script(0, 137, "OOMKilled") if is_killed else script


def _seconds(text: str) -> float:
    return math.inf if text == "forever" else parse_duration(text).total_seconds()


def _exit_code(text: str) -> int:
    if not re.fullmatch("[0-9]{1,3}", text) or int(text) > 255:
        raise ValueError(f"{text[:40]!r} is not an exit code from 0 to 255")
    return int(text)
