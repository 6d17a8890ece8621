"""A YAML text as a tree whose every node knows its place."""

from __future__ import annotations

import re
from typing import Any, Self

import yaml

from bide_argo.hardening.splicer.scalars import resolve
from bide_argo.workflows.manifest import HardenError

MERGE = "<<"

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CLOSINGS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
_DEEPEST = 100
_MOST_ALIASED = 1_000_000  # values; far more than Kubernetes stores in one object


class YamlError(HardenError):
    """Text that is not YAML."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class Key(str):
    """A mapping's key that remembers its entry, so that the entry's text can follow it."""

    entry: Entry

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Node:
    """A scalar, a collection or an alias. `value` is its data, which nobody may change."""

    anchored = False
    linked = False
    """Whether it is, or holds, an anchor or an alias."""
    target: Node | None = None
    flow = False
    style = ""
    size = 1
    entries: list[Entry]
    """A sequence's entries have no key."""

    def __init__(self, start: int, end: int, value: Any) -> None:
        self.start, self.end, self.value = start, end, value

    @property
    def is_collection(self) -> bool:
        return self.target is None and isinstance(self.value, dict | list)


class Entry:
    __slots__ = ("holder", "index", "key", "key_node", "node")

    def __init__(self, holder: Node, key: Key | None, key_node: Node | None, node: Node) -> None:
        self.holder, self.index = holder, len(holder.entries)
        self.key, self.key_node, self.node = key, key_node, node


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.roots: list[Node] = []
        self._anchors: dict[str, Node] = {}
        self._aliased = 0
        try:
            loader = _Loader(text)
            self._next = loader.get_event
            while not isinstance(event := self._next(), yaml.StreamEndEvent):
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors = {}
                    self.roots.append(self._node(self._next(), 0))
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
        return len(re.findall(r"\r\n?|\n", self.text[: node.start])) + 1 if node else 0

    def _node(self, event: Any, depth: int) -> Node:
        node = Node(event.start_mark.index, event.end_mark.index, None)
        if type(event) is yaml.ScalarEvent:
            node.style = event.style or ""
            node.value = _scalar(event)
        elif type(event) is yaml.AliasEvent:
            return self._alias(node, event)
        elif depth > _DEEPEST:
            raise YamlError(event.start_mark.line + 1, f"this is nested over {_DEEPEST} deep")
        else:
            self._fill(node, event, depth + 1)
        if event.anchor:
            node.anchored = node.linked = True
            self._anchors[event.anchor] = node
        return node

    def _alias(self, node: Node, event: Any) -> Node:
        line = event.start_mark.line + 1
        if not (target := self._anchors.get(event.anchor)):
            raise YamlError(line, f"no finished anchor &{event.anchor} comes before this alias")
        self._aliased += target.size
        if self._aliased > _MOST_ALIASED:
            raise YamlError(line, f"the aliases expand to over {_MOST_ALIASED:,} values")
        node.target, node.value, node.size, node.linked = target, target.value, target.size, True
        return node

    def _fill(self, node: Node, opening: Any, depth: int) -> None:
        node.flow, node.entries = bool(opening.flow_style), []
        is_mapping = type(opening) is yaml.MappingStartEvent
        node.value = {} if is_mapping else []
        seen = set()
        event: Any
        while type(event := self._next()) not in _CLOSINGS:
            child = self._node(event, depth)
            if is_mapping:
                key = Key(event.value if type(event) is yaml.ScalarEvent else child.value)
                key.entry = entry = Entry(node, key, child, self._node(self._next(), depth))
                child = entry.node
                if key == MERGE:
                    node.value.update(merged_in(child.value, event.start_mark.line + 1))
                else:
                    if key in seen:  # the last one counts, so its text is the one to follow
                        del node.value[key]
                    seen.add(key)
                    node.value[key] = child.value
            else:
                entry = Entry(node, None, None, child)
                node.value.append(child.value)
            node.entries.append(entry)
            node.size += child.size
            if child.linked:
                node.linked = True
        node.end = event.end_mark.index if node.flow else node.entries[-1].node.end


def read_back(text: str) -> list[Any]:
    """What `Source(text).documents()` would equal, at half the cost, for text that bide wrote."""
    next_event = _Loader(text).get_event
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
