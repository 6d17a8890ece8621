"""Argo's two ways to name a value: `{{steps.a.outputs.result}}`, and the same in an expression."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

_TAG = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
# Fields whose whole value is an expression, with no braces around it.
_BARE = ("expression", "fromExpression")
# An escaped quote opens no string, or each one in an unclosed string would be read to its end.
_STRING = r"""(?<!\\)(?:'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+")|`[^`]*+`"""
_MEMBER = r"""\??\.(\w+)|(?:\?\.)?\[\s*(?:'([^'\\]*)'|"([^"\\]*)")\s*\]"""
_PATH = re.compile(rf"{_STRING}|(?<![\w.])(?P<root>[A-Za-z_]\w*)(?P<members>(?:{_MEMBER})*)")
_MEMBERS = re.compile(_MEMBER)


@dataclass(frozen=True)
class ValueReference:
    """One mention of a value, in a tag or in an expression."""

    path: tuple[str, ...]
    """As much of the name as is spelt out: `steps[name].status` gives only `steps`."""
    text: str
    in_expression: bool


def replace_tags(text: str, replace: Callable[[re.Match[str]], str]) -> str:
    """The text with each `{{tag}}` replaced. Group 1 of a match is what the braces hold."""
    end = _last_close(text)
    return _TAG.sub(replace, text[:end]) + text[end:]


def _last_close(text: str) -> int:
    """Where the search for tags stops. Beyond it, each unclosed `{{` would be read to the end."""
    return text.rfind("}}") + 2


def sole_tag(value: object) -> str:
    """What stands between the braces, if the value is one tag and nothing else."""
    found = _TAG.fullmatch(value.strip()) if isinstance(value, str) else None
    return found[1].strip() if found and not re.search(r"\{\{|\}\}", found[1]) else ""


def as_expression(tag: str) -> str:
    """The inside of a tag of either kind, as an expression."""
    return tag[1:].strip() if tag.startswith("=") else spell(tuple(tag.split(".")))


def spell(path: tuple[str, ...]) -> str:
    members = (f".{part}" if part.isidentifier() else f"['{part}']" for part in path[1:])
    return path[0] + "".join(members)


def in_expression(expression: str) -> Iterator[ValueReference]:
    for found in _PATH.finditer(expression):
        if found["root"]:
            yield _reference(found)


def in_tag(tag: str) -> list[ValueReference]:
    """The references between one pair of braces."""
    tag = tag.strip()
    if tag.startswith("="):
        return list(in_expression(tag[1:]))
    return [ValueReference(tuple(part.split(".")), part, False) for part in tag.split("{{")]


def references(value: Any) -> Iterator[ValueReference]:
    """Every reference in a value, at any depth."""
    pending = [value]
    for each in pending:
        if isinstance(each, str):
            if "{{" in each:
                yield from _in_text(each)
        elif isinstance(each, dict):
            pending.extend(each.values())
            for key in _BARE:
                if isinstance(each.get(key), str):
                    yield from in_expression(replace_tags(each[key], lambda _: "nil"))
        elif isinstance(each, list):
            pending.extend(each)


@lru_cache(maxsize=1024)
def _in_text(text: str) -> tuple[ValueReference, ...]:
    tags = _TAG.findall(text, 0, _last_close(text))
    return tuple(reference for tag in tags for reference in in_tag(tag))


def replace_in_expression(expression: str, replace: Callable[[ValueReference], str | None]) -> str:
    def one(found: re.Match[str]) -> str:
        return (found["root"] and replace(_reference(found))) or found[0]

    return _PATH.sub(one, expression)


def edit_strings(value: Any, edit: Callable[[str, str], str], key: str = "") -> Any:
    """Pass each string, with its key, through `edit`. Collections are changed in place."""
    if isinstance(value, dict):
        for name, each in value.items():
            value[name] = edit_strings(each, edit, name)
    elif isinstance(value, list):
        value[:] = [edit_strings(each, edit) for each in value]
    elif isinstance(value, str):
        return edit(value, key)
    return value


def rename(value: Any, names: dict[tuple[str, ...], tuple[str, ...]]) -> None:
    """Point the references in a collection at other values."""

    def in_code(reference: ValueReference) -> str | None:
        return spell(names[reference.path]) if reference.path in names else None

    def in_braces(found: re.Match[str]) -> str:
        tag = found[1].strip()
        if tag.startswith("="):
            return "{{" + replace_in_expression(found[1], in_code) + "}}"
        new = names.get(tuple(tag.split(".")))
        return found[0].replace(tag, ".".join(new)) if new else found[0]

    def edit(text: str, key: str) -> str:
        text = replace_tags(text, in_braces)
        return replace_in_expression(text, in_code) if key in _BARE else text

    edit_strings(value, edit)


def _reference(found: re.Match[str]) -> ValueReference:
    members = ("".join(groups) for groups in _MEMBERS.findall(found["members"]))
    return ValueReference((found["root"], *members), found[0], True)
