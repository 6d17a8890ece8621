"""The limits on size, nesting and aliases, for every file that a command reads.

Whatever passes can be copied and walked recursively, in time that is linear in its size.
PyYAML is imported where it is used, since every command loads this module and few read YAML.
"""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bide.verdicts.documents import InputError

MIB = 2**20
LARGEST = 16 * MIB
DEEPEST = 100
MOST_VALUES = 2_000_000
# Without this, each short piece of YAML inside a string could expand to `MOST_VALUES` anew.
_VALUES_PER_BYTE = 100
_COLLECTIONS = (dict, list, tuple)

LIMITS = (
    f"A file may hold {LARGEST // MIB} MiB and {MOST_VALUES:,} values, nested {DEEPEST} deep. "
    "YAML aliases count as what they expand to, and may give at most "
    f"{_VALUES_PER_BYTE} values for each byte of the file."
)
TOO_DEEP = f"this is nested over {DEEPEST} deep"


class LimitError(InputError):
    """YAML that goes beyond a limit, at `line`."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line, self.problem = line, problem


def read_input(
    source: str | os.PathLike[str],
    limit: int = LARGEST,
    *,
    only_if: Callable[[bytes], bool] | None = None,
) -> bytes:
    """The bytes of a file, or of standard input for the string `-`.

    A folder holds all sorts, so a file whose first `limit` bytes fail `only_if` counts as empty.
    Raises `InputError`, whose message leaves it to the caller to name the file.
    """
    try:
        if source != "-":
            with Path(source).open("rb") as file:
                content = file.read(limit + 1)
        elif sys.stdin is None:
            raise InputError("it is closed")
        else:
            content = sys.stdin.buffer.read(limit + 1)
    except OSError as error:
        raise InputError(error.strerror or str(error)) from None
    if only_if and not only_if(content):
        return b""
    if len(content) > limit:
        raise InputError(f"it is above the limit of {limit // MIB} MiB")
    return content


def load_yaml(text: str | bytes, loader: Any = None) -> list[Any]:
    """The documents in YAML text, as PyYAML's safe loader gives them. Raises `InputError`."""
    import yaml

    try:
        for _ in yaml_events(text):
            pass
        return list(yaml.load_all(text, loader or safe_loader()))
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"the YAML is cut off or not valid{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"the YAML is not valid: {error}") from None
    except (ValueError, LookupError, AttributeError) as error:  # as for `!!bool x`
        raise InputError(f"the YAML has a value that does not fit its type: {error}") from None


def safe_loader() -> Any:
    """PyYAML's safe loader: the one in C, where it is built."""
    import yaml

    return getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def yaml_events(text: str | bytes) -> Iterator[Any]:
    """PyYAML's parsing events, up to the first that passes a limit, which raises `LimitError`.

    No alias is expanded here. Each anchor's measures are kept, and added for each alias to it.
    """
    import yaml

    most_values = min(MOST_VALUES, _VALUES_PER_BYTE * (len(text) + 1))
    values = characters = deepest = 0  # `deepest` is within the innermost open collection
    anchors: dict[str, tuple[int, int, int]] = {}
    opened: list[tuple[str | None, int, int, int]] = []
    event: Any
    for event in _parsed(text):
        kind = type(event)
        if kind is yaml.ScalarEvent:
            values, characters = values + 1, characters + len(event.value)
            if event.anchor:
                anchors[event.anchor] = 1, len(event.value), 0
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            opened.append((event.anchor, values, characters, deepest))
            values, deepest = values + 1, len(opened)
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            anchor, values_before, characters_before, outer = opened.pop()
            if anchor:
                height = deepest - len(opened)
                anchors[anchor] = values - values_before, characters - characters_before, height
            deepest = max(deepest, outer)
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                problem = f"no finished anchor &{event.anchor} comes before this alias"
                raise LimitError(event.start_mark.line + 1, problem)
            more_values, more_characters, height = anchors[event.anchor]
            values, characters = values + more_values, characters + more_characters
            deepest = max(deepest, len(opened) + height)
        else:  # a document starts or ends
            anchors = {}
        if deepest > DEEPEST:
            raise LimitError(event.start_mark.line + 1, TOO_DEEP)
        if values > most_values or characters > LARGEST:
            subject = "the aliases expand to" if kind is yaml.AliasEvent else "this holds"
            size = f"{most_values:,} values" if values > most_values else f"{LARGEST // MIB} MiB"
            raise LimitError(event.start_mark.line + 1, f"{subject} over {size}")
        yield event


def _parsed(text: str | bytes) -> Iterator[Any]:
    import yaml

    try:
        yield from iter(safe_loader()(text).get_event, None)
    except yaml.MarkedYAMLError as error:  # libyaml reads ahead, so its own limit can come first
        if error.problem_mark and "nesting depth" in str(error.problem):
            raise LimitError(error.problem_mark.line + 1, TOO_DEEP) from None
        raise


def check_data(data: object, *, most_values: int = MOST_VALUES) -> None:
    """Hold dicts and lists to the same limits. One that occurs twice counts twice, as an alias."""
    level: list[tuple[Any, int]] = [(data, 1)] if isinstance(data, _COLLECTIONS) else []
    values = 0
    for _ in range(DEEPEST):
        below: dict[int, tuple[Any, int]] = {}  # each collection once, with how often it occurs
        for holder, times in level:
            values += times * len(holder)
            for each in holder.values() if isinstance(holder, dict) else holder:
                if isinstance(each, _COLLECTIONS):
                    below[id(each)] = each, times + below.get(id(each), (each, 0))[1]
        if values > most_values:
            raise InputError(f"this holds over {most_values:,} values")
        if not (level := list(below.values())):
            return
    raise InputError(TOO_DEEP)
