"""Plain scalars as Argo reads them: Go's YAML 1.1, in which `y` is true and 1:30 is text."""

import json
import re
from functools import lru_cache

_WORDS: dict[str, object] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF"), False),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
}
_INTEGER = re.compile(r"[-+]?(?:(0[0-7]+)|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_SAFE = re.compile(r"(?:[A-Za-z_/]|\d+[hms](?![^\dhms]))[\w./-]*", re.ASCII)


def resolve(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "0123456789+-." and len(text) < 100:
        digits = text.replace("_", "")
        if found := _INTEGER.fullmatch(digits):
            return int(digits, 8 if found[1] else 0)
        if _FLOAT.fullmatch(digits):
            return float(digits)
    return text


@lru_cache(maxsize=256, typed=True)
def spell(value: str | float | None, style: str = "", *, as_json: bool = False) -> str:
    """A scalar on one line, in the given quotes where they can hold it."""
    if not isinstance(value, str):
        return json.dumps(value)
    if as_json or style == '"' or not value.isprintable():
        return "".join(
            c if c.isprintable() else _escaped(c) for c in json.dumps(value, ensure_ascii=False)
        )
    if not style and value not in _WORDS and _SAFE.fullmatch(value):
        return value
    if not style and "'" in value and not re.search(r'["\\]', value):
        return f'"{value}"'
    return "'" + value.replace("'", "''") + "'"


def _escaped(character: str) -> str:
    return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else character
