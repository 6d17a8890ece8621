"""A live copy of one collection: list, then watch, and list again when the watch has expired."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, MutableMapping
from contextlib import aclosing, suppress
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from bide.kube.backoff import pause_after
from bide.kube.client import JSON, ApiError, Client, ClusterError, Query
from bide.kube.packed import Packed
from bide.verdicts.objects import Fields, Metadata, Status

log = logging.getLogger(__name__)

_PAGE = 500
# The server closes each watch after this long, so a longer silence proves a stalled stream.
_WATCH_SECONDS = 25
# A server that restarts takes connections long before it answers, so only one call may fail.
_OUTAGE_SECONDS = 1.0
_METADATA = f"{JSON};as=PartialObjectMetadata%s;g=meta.k8s.io;v=v1,{JSON}"


class HasMetadata(Protocol):
    @property
    def metadata(self) -> Metadata: ...


T = TypeVar("T", bound=HasMetadata)
V = TypeVar("V")


class _ListMetadata(Fields, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")


class _Page(msgspec.Struct, Generic[T]):
    metadata: _ListMetadata
    items: list[T] | None = None


class _Change(msgspec.Struct, Generic[V], gc=False):
    type: str
    object: V


class _Bookmark(Fields, frozen=True):
    metadata: _ListMetadata


_decode_changes = msgspec.json.Decoder(_Change[msgspec.Raw]).decode_lines


async def pages(
    client: Client, path: str, kind: type[T], query: Query | None = None, accept: str = JSON
) -> AsyncIterator[tuple[list[T], str]]:
    """Read a collection a page at a time. Yields the items and the list's resource version."""
    page_type: Any = _Page[kind]  # type: ignore[valid-type]
    token = ""
    while True:
        paged: Query = {**(query or {}), "limit": _PAGE, "continue": token}
        body = await client.get(path, paged, accept=accept)
        page: _Page[T] = msgspec.json.decode(body, type=page_type)
        yield page.items or [], page.metadata.resource_version
        if not (token := page.metadata.next_page):
            return


class Informer(Generic[T]):
    """Keeps `objects`, by UID, equal to a collection, for as long as `run` runs.

    `on_change(old, new)` is called for each difference: `old` is None for a new object, and `new`
    is None for one that is gone, also when it went during an outage. `current` is set while the
    watch is connected. While it is clear, the copy may be behind. `on_recovery` is called when
    the watch is back after an outage, which is more than one broken connection that is mended at
    once. `packed` trades a little time for much memory, in a large collection. With
    `metadata_only`, the API server sends nothing else.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        kind: type[T],
        *,
        on_change: Callable[[T | None, T | None], None] = lambda old, new: None,
        on_recovery: Callable[[], None] = lambda: None,
        query: Query | None = None,
        packed: bool = False,
        metadata_only: bool = False,
    ) -> None:
        self.objects: MutableMapping[str, T] = Packed(kind) if packed else {}
        self.current = asyncio.Event()
        self._client = client
        self._path = path
        self._kind = kind
        self._decode = msgspec.json.Decoder(kind).decode
        change_type: Any = _Change[kind]  # type: ignore[valid-type]
        self._decode_in_one_pass = msgspec.json.Decoder(change_type).decode_lines
        self._on_change = on_change
        self._on_recovery = on_recovery
        self._failures = 0  # calls that have failed in a row
        self._lost_at = math.inf
        self._query = dict(query or {})
        self._accept_list = _METADATA % "List" if metadata_only else JSON
        self._accept_item = _METADATA % "" if metadata_only else JSON
        self._version = ""  # empty while a list is needed

    async def run(self) -> None:
        """Follow the collection through any outage. Raises only if refused from the start."""
        ever_connected = False
        while True:
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except ApiError as error:
                ever_connected |= self.current.is_set()
                self.current.clear()
                if error.code in (401, 403, 404) and not ever_connected:
                    raise ClusterError(f"cannot watch {self._path}: {error}") from error
                if error.code not in (0, 429):  # expired, or from a server that lost its history
                    self._version = ""
                self._failures += 1
                if self._failures == 1 and error.code != 410:
                    self._lost_at = time.monotonic()
                    log.warning("lost sight of %s, and will keep trying: %s", self._path, error)
                await asyncio.sleep(pause_after(error, self._failures, longest=2))

    async def _list(self) -> None:
        gone, version = set(self.objects), ""
        listing = pages(self._client, self._path, self._kind, self._query, self._accept_list)
        async for items, version in listing:  # noqa: B007
            for item in items:
                gone.discard(item.metadata.uid)
                self._store(item)
        for uid in gone:
            self._drop(uid)
        self._version = version

    async def _watch(self) -> None:
        query: Query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": _WATCH_SECONDS,
        }
        stream = self._client.stream(
            self._path, query, silence=_WATCH_SECONDS + 5, accept=self._accept_item
        )
        async with aclosing(stream):
            async for lines in stream:
                self.current.set()
                if self._failures > 1 or time.monotonic() - self._lost_at > _OUTAGE_SECONDS:
                    self._on_recovery()
                self._failures, self._lost_at = 0, math.inf
                self.apply(lines)

    def apply(self, lines: bytes | memoryview) -> None:
        """Take in whole lines of a watch stream."""
        for kind, item in self._changes(lines):
            self._version = item.metadata.resource_version
            if kind == "DELETED":
                self._drop(item.metadata.uid, item)
            else:
                self._store(item)

    def _changes(self, lines: bytes | memoryview) -> Iterator[tuple[str, T]]:
        with suppress(msgspec.ValidationError):  # a bookmark or an error has another shape
            changes = self._decode_in_one_pass(lines)
            if all(change.type not in ("ERROR", "BOOKMARK") for change in changes):
                return ((change.type, change.object) for change in changes)
        return self._changes_one_by_one(lines)

    def _changes_one_by_one(self, lines: bytes | memoryview) -> Iterator[tuple[str, T]]:
        for change in _decode_changes(lines):
            if change.type == "ERROR":
                raise ApiError(msgspec.json.decode(change.object, type=Status))
            if change.type == "BOOKMARK":
                mark = msgspec.json.decode(change.object, type=_Bookmark)
                self._version = mark.metadata.resource_version
            else:
                yield change.type, self._decode(change.object)

    def _store(self, item: T) -> None:
        meta = item.metadata
        old = self.objects.get(meta.uid)
        if old is None or old.metadata.resource_version != meta.resource_version:
            self.objects[meta.uid] = item
            self._on_change(old, item)

    def _drop(self, uid: str, last_state: T | None = None) -> None:
        if old := self.objects.pop(uid, None):
            self._on_change(last_state or old, None)
