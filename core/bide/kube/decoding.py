"""Decoding of lists and watches, such that one object which cannot be read spoils no other.

The API server accepts values that Python cannot hold, such as a time in the year 0, and nesting
that is ten times as deep as Python's stack.
"""

import re
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from bide.kube.client import ApiError
from bide.verdicts.objects import UNREADABLE, Fields, Metadata, Status

_DEEPEST = 64
_TYPE, _TYPE_AND_OBJECT = attrgetter("type"), attrgetter("type", "object")
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]')


class HasMetadata(Protocol):
    @property
    def metadata(self) -> Metadata: ...


T = TypeVar("T", bound=HasMetadata)
V = TypeVar("V")


class _Identity(Fields, frozen=True):
    """The fields of an object's or a list's metadata that only the API server writes."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")


class _Identified(Fields, frozen=True):
    metadata: _Identity = _Identity()


class _Page(msgspec.Struct, Generic[V]):
    metadata: _Identity
    items: list[V] | None = None


class _Change(msgspec.Struct, Generic[V], gc=False):
    type: str
    object: V


class Unreadable(msgspec.Struct, frozen=True):
    """What stands in for an object that cannot be read: which one it is, and what is wrong."""

    metadata: Metadata
    why: str


def decode(read: Callable[[Any], V], data: bytes | memoryview | msgspec.Raw) -> V:
    """Decode with `read`. What is nested too deeply for that is read as null."""
    try:
        return read(data)
    except RecursionError:
        return read(_flattened(bytes(data)))


def _flattened(data: bytes) -> bytes:
    kept, depth, start = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in b"[{":
            if (depth := depth + 1) == _DEEPEST:
                kept += [data[start : token.start()], b"null"]
        elif token[0] in b"]}" and (depth := depth - 1) == _DEEPEST - 1:
            start = token.end()
    return b"".join([*kept, data[start:]])


_read_identity = msgspec.json.Decoder(_Identified).decode
_read_raw_page = msgspec.json.Decoder(_Page[msgspec.Raw]).decode
_read_raw_changes = msgspec.json.Decoder(_Change[msgspec.Raw]).decode_lines


class Decoder(Generic[T]):
    """A decoder of one kind. It reads many objects in one pass, and one by one if that fails."""

    def __init__(self, kind: type[T]) -> None:
        self._read_item = msgspec.json.Decoder(kind).decode
        self._read_page = msgspec.json.Decoder(_Page[kind]).decode  # type: ignore[valid-type]
        self._read_changes = msgspec.json.Decoder(_Change[kind]).decode_lines  # type: ignore[valid-type]

    def page(self, body: bytes) -> tuple[list[T | Unreadable], str, str]:
        """A list's items, its resource version, and the token of its next page."""
        page: _Page[Any]
        try:
            page = self._read_page(body)
            items = page.items or []
        except UNREADABLE:
            page = _envelope(_read_raw_page, body)
            items = [self._item(raw) for raw in page.items or ()]
        return items, page.metadata.resource_version, page.metadata.next_page

    def changes(self, lines: bytes | memoryview) -> Iterator[tuple[str, T | Unreadable]]:
        """The type and object of each line of a watch. A line of type ERROR raises."""
        try:
            changes = self._read_changes(lines)
        except UNREADABLE:  # a bookmark or an error has another shape, too
            return self._changes_one_by_one(lines)
        if "ERROR" in map(_TYPE, changes):
            return self._changes_one_by_one(lines)
        return map(_TYPE_AND_OBJECT, changes)

    def _changes_one_by_one(
        self, lines: bytes | memoryview
    ) -> Iterator[tuple[str, T | Unreadable]]:
        for change in _envelope(_read_raw_changes, lines):
            if change.type == "ERROR":
                raise ApiError(_envelope(msgspec.json.Decoder(Status).decode, change.object))
            yield change.type, self._item(change.object)

    def _item(self, raw: msgspec.Raw) -> T | Unreadable:
        try:
            return decode(self._read_item, raw)
        except UNREADABLE as error:
            known = _envelope(_read_identity, raw).metadata
            metadata = Metadata(known.name, known.namespace, known.uid, known.resource_version)
            return Unreadable(metadata, str(error))


def _envelope(read: Callable[[Any], V], data: bytes | memoryview | msgspec.Raw) -> V:
    """Decode what no tenant shapes. If that fails, something else than the server has answered."""
    try:
        return decode(read, data)
    except UNREADABLE as error:
        raise ApiError(Status(502, "BadGateway", f"the reply cannot be read: {error}")) from None
