"""A YAML text as a tree whose every node knows its place."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import yaml

from bide.adapter.commands import LimitError, safe_loader, yaml_events
from bide_argo.hardening.splicer.scalars import resolve
from bide_argo.workflows.manifest import HardenError

MERGE = "<<"

_CLOSINGS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
# JSON spells an emoji as two escapes, a surrogate pair, which libyaml refuses.
_PAIR = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")


class YamlError(HardenError):
    """Text that is not YAML."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class Key(str):
    """A mapping's key that remembers its entry, so that the entry's text can follow it."""

    entry: YamlEntry

    def __deepcopy__(self, memo: object) -> Self:
        return self


class YamlNode:
    """A scalar, a collection or an alias. `value` is its data, which nobody may change."""

    anchored = False
    linked = False
    """Whether it is, or holds, an anchor or an alias."""
    target: YamlNode | None = None
    flow = False
    style = ""
    entries: list[YamlEntry]
    """A sequence's entries have no key."""

    def __init__(self, start: int, end: int, value: Any) -> None:
        self.start, self.end, self.value = start, end, value

    @property
    def is_collection(self) -> bool:
        return self.target is None and isinstance(self.value, dict | list)


class YamlEntry:
    """One key and value of a mapping, or one item of a sequence."""

    __slots__ = ("holder", "index", "key", "key_node", "node")

    def __init__(
        self, holder: YamlNode, key: Key | None, key_node: YamlNode | None, node: YamlNode
    ) -> None:
        self.holder, self.index = holder, len(holder.entries)
        self.key, self.key_node, self.node = key, key_node, node


class YamlSource:
    """A YAML text with the tree of each of its documents. Raises YamlError."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.roots: list[YamlNode] = []
        self._anchors: dict[str, YamlNode] = {}
        try:
            self._next = _events(text, yaml_events).__next__
            while not isinstance(event := self._next(), yaml.StreamEndEvent):
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors = {}
                    self.roots.append(self._node(self._next()))
        except LimitError as error:
            raise YamlError(error.line, error.problem) from None
        except yaml.MarkedYAMLError as error:
            mark, began = error.problem_mark, error.context_mark
            context = f" {error.context} from line {began.line + 1}" if began else ""
            raise YamlError(mark.line + 1 if mark else 1, f"{error.problem}{context}") from None
        except yaml.reader.ReaderError as error:
            line = text.encode()[: error.position].count(b"\n") + 1
            raise YamlError(line, str(error.reason)) from None

    def documents(self) -> list[Any]:
        """The data, with every alias expanded into a copy of its own."""
        return [_copy(root.value) for root in self.roots]

    def line(self, key: object) -> int:
        """The line of a key from `documents()`, or 0 for any other."""
        node = key.entry.key_node if isinstance(key, Key) else None
        return bisect_right(self._line_starts, node.start) if node else 0

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer(r"\r\n?|\n", self.text))]

    def _node(self, event: Any) -> YamlNode:
        node = YamlNode(event.start_mark.index, event.end_mark.index, None)
        if type(event) is yaml.ScalarEvent:
            node.style = event.style or ""
            node.value = _scalar(event)
        elif type(event) is yaml.AliasEvent:
            node.target = self._anchors[str(event.anchor)]
            node.value, node.linked = node.target.value, True
            return node
        else:
            self._fill(node, event)
        if event.anchor:
            node.anchored = node.linked = True
            self._anchors[event.anchor] = node
        return node

    def _fill(self, node: YamlNode, opening: Any) -> None:
        node.flow, node.entries = bool(opening.flow_style), []
        is_mapping = type(opening) is yaml.MappingStartEvent
        node.value = {} if is_mapping else []
        seen = set()
        event: Any
        while type(event := self._next()) not in _CLOSINGS:
            child = self._node(event)
            if is_mapping:
                key = Key(event.value if type(event) is yaml.ScalarEvent else child.value)
                key.entry = entry = YamlEntry(node, key, child, self._node(self._next()))
                child = entry.node
                if key == MERGE:
                    node.value.update(merged_in(child.value, event.start_mark.line + 1))
                else:
                    if key in seen:  # the last one counts, so its text is the one to follow
                        del node.value[key]
                    seen.add(key)
                    node.value[key] = child.value
            else:
                entry = YamlEntry(node, None, None, child)
                node.value.append(child.value)
            node.entries.append(entry)
            if child.linked:
                node.linked = True
        node.end = event.end_mark.index if node.flow else node.entries[-1].node.end


def read_back(text: str) -> list[Any]:
    """What `YamlSource(text).documents()` equals, at half the cost, for text that bide wrote."""
    next_event = _events(text, lambda each: yaml.parse(each, safe_loader())).__next__
    anchors: dict[str, Any] = {}

    def value(event: Any) -> Any:
        kind = type(event)
        result: Any
        if kind is yaml.ScalarEvent:
            result = _scalar(event)
        elif kind is yaml.AliasEvent:
            return anchors[event.anchor]
        elif kind is yaml.SequenceStartEvent:
            result = []
            while type(item := next_event()) is not yaml.SequenceEndEvent:
                result.append(value(item))
        else:
            result = {}
            while type(key := next_event()) is not yaml.MappingEndEvent:
                name = key.value if type(key) is yaml.ScalarEvent else str(value(key))
                result[name] = value(next_event())
                if name == MERGE:
                    result.update(merged_in(result.pop(MERGE)))
        if event.anchor:
            anchors[event.anchor] = result
        return result

    try:
        starts = (each for each in iter(next_event, None) if type(each) is yaml.DocumentStartEvent)
        return [value(next_event()) for _ in starts]
    except (yaml.YAMLError, KeyError) as error:
        raise YamlError(0, str(error)) from None


def _events(text: str, parse: Callable[[str], Iterator[Any]]) -> Iterator[Any]:
    """The parser's events, also for text with surrogate pairs.

    The parser gets harmless escapes of the same length in their stead, so that no place moves.
    Each scalar that had one then gets its true value.
    """
    masked = _PAIR.sub(lambda found: re.sub(r"u[dD]", "u2", found[0]), text)
    if masked == text:
        return parse(text)

    def unmasked(event: Any) -> Any:
        span = slice(event.start_mark.index, event.end_mark.index)
        if type(event) is yaml.ScalarEvent and (written := text[span]) != masked[span]:
            if event.style == '"':
                alone = _PAIR.sub(_as_one_escape, written)
                event.value = next(e for e in parse(alone) if type(e) is yaml.ScalarEvent).value
            else:  # no escapes are read here, so they stand in the value as they were written
                escapes = iter(_ESCAPE.findall(written)[-len(_ESCAPE.findall(event.value)) :])
                event.value = _ESCAPE.sub(lambda _: next(escapes), event.value)
        return event

    return map(unmasked, parse(masked))


def _as_one_escape(found: re.Match[str]) -> str:
    return "\\U{:08x}".format(ord(json.loads(f'"{found[1]}"'))) if found[1] else found[0]


def _scalar(event: Any) -> object:
    is_plain = event.implicit[0] or event.tag not in (None, "!", "tag:yaml.org,2002:str")
    return resolve(event.value) if is_plain else event.value


def merged_in(value: Any, line: int = 0) -> dict[str, Any]:
    """What a merge key adds. The keys are plain, since their text belongs to another mapping."""
    result = {}
    for source in reversed(value if isinstance(value, list) else [value]):
        if not isinstance(source, dict):
            raise YamlError(line, "<< takes a mapping, or a list of mappings")
        result.update({str(key): _copy(each, plain=True) for key, each in source.items()})
    return result


def _copy(value: Any, plain: bool = False) -> Any:
    if type(value) is dict:
        if plain:
            return {str(key): _copy(each, True) for key, each in value.items()}
        return {key: _copy(each) for key, each in value.items()}
    if type(value) is list:
        return [_copy(each, plain) for each in value]
    return value
