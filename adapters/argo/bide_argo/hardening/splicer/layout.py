"""Where the entries of a block collection stand, and how to write new ones in the file's style."""

import re
from dataclasses import dataclass
from typing import Any

from bide_argo.hardening.splicer.scalars import spell
from bide_argo.hardening.splicer.source import YamlEntry, YamlNode, YamlSource

_TO_DASH = re.compile(r"(?:\s|#[^\r\n]*+|[&!]\S*+)*+(?=-)")
_REST_OF_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)?")
_COMMENT_LINE = re.compile(r"( *)#[^\r\n]*(?:\r\n?|\n)?")
_KEEPS_BLANKS = re.compile(r"(?:[&!]\S*\s+)*[|>]\d?\+")
_LINE_START = re.compile(r"(?:(?<=\n)|(?<=\r)|\A)(?=[^\r\n])")


@dataclass(frozen=True)
class EntrySpan:
    """An entry's text. Comments and blank lines above it run from `lead` to the line of `start`."""

    lead: int
    start: int
    stop: int
    column: int


class Layout:
    """The places of a text's entries, and the indentation and line ending that it uses."""

    def __init__(self, source: YamlSource) -> None:
        self.text = source.text
        found = re.search(r"\r\n?|\n", self.text)
        self.newline = found[0] if found else "\n"
        self.step, self.dash_step = 2, 2
        self._spans: dict[YamlNode, list[EntrySpan]] = {}

    def learn_style(self, root: YamlNode) -> None:
        """Take the indentation of new text from the first mapping and list in a document."""
        steps: dict[type, int] = {}
        pending = [root]
        while pending and len(steps) < 2:
            node = pending.pop()
            if not is_block(node):
                continue
            for entry, span in zip(node.entries, self.spans(node), strict=True):
                if entry.key is not None and is_block(entry.node):
                    inner = self.spans(entry.node)[0].column
                    steps.setdefault(type(entry.node.value), inner - span.column)
                pending.append(entry.node)
        self.step = steps.get(dict, 2)
        self.dash_step = steps.get(list, self.step)

    def column(self, index: int) -> int:
        line = self.text.rfind(self.newline[-1], 0, index)
        return index - max(line, self.text.rfind("\n", line + 1, index)) - 1

    def span(self, entry: YamlEntry) -> EntrySpan:
        return self.spans(entry.holder)[entry.index]

    def spans(self, node: YamlNode) -> list[EntrySpan]:
        if node not in self._spans:
            spans: list[EntrySpan] = []
            for entry in node.entries:
                lead = spans[-1].stop if spans else node.start
                if entry.key_node:
                    start = entry.key_node.start
                else:
                    dash = _TO_DASH.match(self.text, lead)
                    start = dash.end() if dash else entry.node.start
                column = self.column(start)
                stop = self._stop(entry.node, column)
                spans.append(EntrySpan(lead if spans else start - column, start, stop, column))
            self._spans[node] = spans
        return self._spans[node]

    def end(self, node: YamlNode) -> int:
        """The end of a value's own text: a block scalar's mark takes in blank lines too."""
        while is_block(node):
            node = node.entries[-1].node
        end = node.end
        if node.style in ("|", ">") and not _KEEPS_BLANKS.match(self.text, node.start):
            content = self.text[node.start : end]
            if not re.search(r"[ \t]\n?\Z", str(node.value)):
                return node.start + len(content.rstrip())
        return end

    def line_end(self, node: YamlNode) -> int:
        stop = self.end(node)
        if self.text[stop - 1] in "\r\n":
            return stop
        return _REST_OF_LINE.match(self.text, stop).end()  # type: ignore[union-attr]

    def _stop(self, node: YamlNode, column: int) -> int:
        """The end of the value's last line, and of any comments indented beneath it."""
        stop = self.line_end(node)
        while (comment := _COMMENT_LINE.match(self.text, stop)) and len(comment[1]) > column:
            stop = comment.end()
        return stop

    def shift(self, text: str, columns: int) -> str:
        """Move whole lines right, or left."""
        if columns >= 0:
            return _LINE_START.sub(" " * columns, text)
        return re.sub(rf"(?:(?<=[\r\n])|\A) {{1,{-columns}}}", "", text)


def is_block(node: YamlNode) -> bool:
    return node.is_collection and not node.flow


def flow(value: Any, *, as_json: bool) -> str:
    """A value on one line."""
    if isinstance(value, dict):
        pairs = (
            f"{flow(k, as_json=as_json)}: {flow(v, as_json=as_json)}" for k, v in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(flow(each, as_json=as_json) for each in value) + "]"
    return spell(value, as_json=as_json)
