"""The writing of changed data back into the text that it came from.

An entry that is unchanged keeps its bytes. One that has moved takes its text along, comments and
all. Only new entries are written from data.

An alias stays for as long as it still means the right thing. If its anchor has changed in a way
that it should not follow, or the other way round, its value is written out in full.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from bide_argo.hardening.splicer.layout import Layout, flow, is_block
from bide_argo.hardening.splicer.scalars import spell
from bide_argo.hardening.splicer.source import (
    MERGE,
    Key,
    YamlEntry,
    YamlError,
    YamlNode,
    YamlSource,
    merged_in,
    read_back,
)

_GONE = object()
_PROPERTIES = re.compile(r"(?:&\S+\s+)?")
_BLOCK_HEADER = re.compile(r"((?:[&!]\S*\s+)*[|>]\d?)\+?(?![-\d])")

# What becomes of one entry: the old one if there is one, its key, and its new value or _GONE.
_Change = tuple[YamlEntry | None, str | None, Any]


def splice(source: YamlSource, documents: list[Any]) -> str:
    """The text of `source`, changed to hold `documents`. It is read back before it is trusted."""
    pieces, done = [], 0
    layout = Layout(source)
    for root, document in zip(source.roots, documents, strict=True):
        if root.value != document:
            start, stop, text = _Splicer(layout, root, document).root(root, document)
            pieces += [source.text[done:start], text]
            done = stop
    if not pieces:
        return source.text
    result = "".join([*pieces, source.text[done:]])
    try:
        if read_back(result) == documents:
            return result
    except YamlError:
        pass
    raise YamlError(0, "bide cannot edit YAML that is laid out like this without damaging it")


class _Splicer:
    """The writer of one document's new text."""

    def __init__(self, layout: Layout, root: YamlNode, document: Any) -> None:
        self.layout, self.text, self.newline = layout, layout.text, layout.newline
        self.document = document
        self.as_json = root.flow
        self.anchors: dict[YamlNode, Any] = {}
        """The value that each anchor has in the text written so far."""
        layout.learn_style(root)

    def root(self, node: YamlNode, new: Any) -> tuple[int, int, str]:
        if not is_block(node):
            return node.start, node.end, self._inline(node, new)
        spans = self.layout.spans(node)
        text = self._block(node, new)
        if self.text[spans[-1].stop - 1] not in "\r\n":
            text = self._end_without_newline(text, node)
        return spans[0].start, spans[-1].stop, text

    def _end_without_newline(self, text: str, node: YamlNode) -> str:
        """Keep a last line unfinished. If a block scalar was on it, it must gain no line break."""
        while is_block(node):
            node = node.entries[-1].node
        old = self.text[node.start : node.end]
        text = text.removesuffix(self.newline)
        if node.style in ("|", ">") and not text.endswith(old) and not node.value.endswith("\n"):
            before, found, after = text.rpartition(old)
            if found and (header := _BLOCK_HEADER.match(old)):
                return f"{before}{header[1]}-{old[header.end() :]}{after}"
        return text

    # Matching old entries with new ones.

    @cached_property
    def _surviving_keys(self) -> set[int]:
        return {id(key) for key in _keys(self.document)}

    def _changes(self, node: YamlNode, new: Any) -> list[_Change]:
        if isinstance(new, list):
            return _list_changes(node.entries, new)
        current = {key: key for key in new}
        changes: list[_Change] = []
        last = {entry.key: entry for entry in node.entries}
        for entry in node.entries:
            key = entry.key
            if key == MERGE:
                changes.append((entry, key, None))
            elif key not in current or (last[key] is not entry and node.value[key] != new[key]):
                changes.append((entry, key, _GONE))
            elif last[key] is not entry:
                changes.append((entry, key, entry.node.value))
            elif current[key] is not key and entry.node.value != new[key] and self._moved(key):
                changes.append((entry, key, _GONE))
            else:
                changes.append((entry, key, new[key]))
        inherited = self._settle_merges(changes, new)
        position = 0
        for key, value in new.items():
            kept = (i for i, (_, k, v) in enumerate(changes) if k == key and v is not _GONE)
            if (index := next(kept, None)) is None and key not in inherited:
                changes.insert(index := position, (None, key, value))
            elif index is None:
                index = max(i for i, (_, k, _) in enumerate(changes) if k == MERGE)
            position = index + 1
        return changes

    def _settle_merges(self, changes: list[_Change], new: Any) -> dict[str, Any]:
        """Keep each merge key that still gives only what is wanted, and say what they give."""
        inherited: dict[str, Any] = {}
        for index, (entry, key, _) in enumerate(changes):
            if key != MERGE or entry is None:
                continue
            value = self._meaning(entry.node)
            later = {k for _, k, v in changes[index + 1 :] if v is not _GONE}
            given = {} if value is _GONE else merged_in(value)
            if all(k in later or new.get(k, _GONE) == v for k, v in given.items()):
                inherited |= given
            else:
                value = _GONE
            changes[index] = (entry, key, value)
        return inherited

    def _meaning(self, node: YamlNode) -> Any:
        """What the text of a merge key's value would mean if it were written now."""
        if node.target:
            return self.anchors.get(node.target, _GONE)
        if isinstance(node.value, list):
            values = [self._meaning(entry.node) for entry in node.entries]
            return _GONE if any(each is _GONE for each in values) else values
        return node.value

    def _moved(self, key: object) -> bool:
        return id(key) in self._surviving_keys

    # Block collections. Text is in whole lines, but starts at the column of its first entry.

    def _block(self, node: YamlNode, new: Any) -> str:
        column = self.layout.spans(node)[0].column
        pieces = []
        for entry, key, value in self._changes(node, new):
            if entry is None:
                pieces.append(self._new_entry(key, value, column))
                continue
            if value is not _GONE or not self._moved(key):
                pieces.append(self._lead(entry))
            if value is not _GONE:
                pieces.append(" " * column + self._entry(entry, value))
        if node.anchored:
            self.anchors[node] = new
        return "".join(pieces).lstrip()

    def _lead(self, entry: YamlEntry) -> str:
        span = self.layout.span(entry)
        return self.text[span.lead : span.start - span.column]

    def _entry(self, entry: YamlEntry, new: Any) -> str:
        node, span, text = entry.node, self.layout.span(entry), self.text
        if not node.linked and node.value == new:
            result = text[span.start : span.stop]
        elif is_block(node) and type(new) is type(node.value) and new:
            inner = self.layout.spans(node)
            result = text[span.start : inner[0].start] + self._block(node, new)
            result += text[inner[-1].stop : span.stop]
        elif self._stays_inline(node, new):
            result = text[span.start : node.start] + self._inline(node, new)
            result += text[node.end : span.stop]
        else:
            result = self._fresh_entry(entry.key, new, span.column).lstrip()
            if comment := self._comment_on_first_line(node):
                first, newline, rest = result.partition(self.newline)
                result = f"{first} {comment}{newline}{rest}"
            result += text[self.layout.line_end(node) : span.stop]
        return result if result[-1] in "\r\n" else result + self.newline

    def _stays_inline(self, node: YamlNode, new: Any) -> bool:
        if node.target:
            return self._meaning(node) == new or not isinstance(new, dict | list)
        if node.is_collection:
            return node.flow and type(new) is type(node.value) and bool(node.value or not new)
        if node.value == new:
            return True
        has_text = node.end > node.start and node.style not in ("|", ">")
        return has_text and not isinstance(new, dict | list)

    def _comment_on_first_line(self, node: YamlNode) -> str:
        is_short = not is_block(node) and node.style not in ("|", ">")
        found = re.compile(r"[ \t]*(#[^\r\n]*)").match(self.text, node.end) if is_short else None
        return found[1] if found else ""

    def _new_entry(self, key: str | None, value: Any, column: int) -> str:
        if not isinstance(key, Key) or key.entry.holder.flow:
            return self._fresh_entry(key, value, column)
        entry = key.entry
        old = self.layout.span(entry).column
        text = self._lead(entry) + " " * old + self._entry(entry, value)
        return self.layout.shift(text, column - old)

    def _fresh_entry(self, key: str | None, value: Any, column: int) -> str:
        head = " " * column + ("-" if key is None else f"{spell(str(key))}:")
        if not value or not isinstance(value, dict | list):
            return f"{head} {flow(value, as_json=False)}{self.newline}"
        step = self.layout.step if isinstance(value, dict) else self.layout.dash_step
        inner = column + (2 if key is None else step)
        pairs = value.items() if isinstance(value, dict) else ((None, each) for each in value)
        body = "".join(self._new_entry(name, each, inner) for name, each in pairs)
        return f"{head} {body.lstrip()}" if key is None else head + self.newline + body

    # Scalars, aliases and flow collections.

    def _inline(self, node: YamlNode, new: Any) -> str:
        old = self.text[node.start : node.end]
        if node.target:
            return old if self._meaning(node) == new else flow(new, as_json=self.as_json)
        if node.value == new and not (node.linked and node.is_collection):
            result = old
        elif node.is_collection and type(new) is type(node.value) and node.value and new:
            result = self._flow(node, new)
        else:
            result = _PROPERTIES.match(old)[0]  # type: ignore[index]
            if isinstance(new, dict | list):
                result += self._flow_value(new, "")
            else:
                result += spell(new, node.style, as_json=self.as_json)
        if node.anchored:
            self.anchors[node] = new
        return result

    def _flow(self, node: YamlNode, new: Any) -> str:
        text, entries = self.text, node.entries
        starts = [(entry.key_node or entry.node).start for entry in entries]
        opening = text[node.start : starts[0]]
        margin = ""
        if "\n" in opening or "\r" in opening:
            margin = self.newline + text[starts[0] - self.layout.column(starts[0]) : starts[0]]
        pieces: list[str] = []
        for entry, key, value in self._changes(node, new):
            if value is _GONE:
                continue
            gap = f",{margin or ' '}"
            if entry is None:
                head = "" if key is None else f"{spell(str(key), as_json=self.as_json)}: "
                body = head + self._flow_value(value, margin)
            else:
                if entry.index:
                    gap = text[entries[entry.index - 1].node.end : starts[entry.index]]
                head = text[starts[entry.index] : entry.node.start]
                space = " " if entry.node.start == entry.node.end and value is not None else ""
                body = head + space + self._inline(entry.node, value)
            pieces += [gap, body] if pieces else [body]
        return opening + "".join(pieces) + text[entries[-1].node.end : node.end]

    def _flow_value(self, value: Any, margin: str) -> str:
        if not (self.as_json and margin):
            return flow(value, as_json=self.as_json)
        indent = "\t" if "\t" in margin else 2
        return json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", margin)


def _list_changes(entries: list[YamlEntry], new: list[Any]) -> list[_Change]:
    """Items are matched by position if the length is the same, and otherwise by name."""
    old_names = [_name(entry.node.value) for entry in entries]
    new_names = [_name(item) for item in new]
    if len(entries) == len(new) and (
        old_names == new_names or not isinstance(new[0], dict) or None in new_names
    ):
        return [(entry, None, item) for entry, item in zip(entries, new, strict=True)]
    changes: list[_Change] = []
    done = 0
    for item, name in zip(new, new_names, strict=True):
        if name is None or name not in old_names[done:]:
            changes.append((None, None, item))
            continue
        index = old_names.index(name, done)
        changes += [(entry, None, _GONE) for entry in entries[done:index]]
        changes.append((entries[index], None, item))
        done = index + 1
    return changes + [(entry, None, _GONE) for entry in entries[done:]]


def _name(item: object) -> object:
    return item.get("name") if isinstance(item, dict) else item


def _keys(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, dict):
            yield from each
            pending.extend(each.values())
        elif isinstance(each, list):
            pending.extend(each)
