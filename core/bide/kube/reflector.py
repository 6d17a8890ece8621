"""The reflector: it lists a collection, then watches it, and lists again when the watch expires."""

import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

from bide.kube.backoff import pause_after
from bide.kube.client import JSON, ApiError, Client, Query, ReplyTooLargeError
from bide.kube.decoding import Decoder, HasMetadata, Unreadable

log = logging.getLogger(__name__)

T = TypeVar("T", bound=HasMetadata)
T_contra = TypeVar("T_contra", bound=HasMetadata, contravariant=True)

# A tenant decides how large its objects are, and 500 of the largest would take 750 MiB. So a page
# has as many objects as should fill half of this size, and one above it is asked for again.
_PAGE_OBJECTS, _PAGE_BYTES = 500, 8 * 2**20
# The server closes each watch after this long, so a longer silence proves a stalled stream.
_WATCH_SECONDS = 25
# A server that restarts takes connections long before it answers, so only one call may fail.
_OUTAGE_SECONDS = 1.0
# However soon the other side closes a watch, the next is opened no sooner than this after it.
_LEAST_WATCH = 1.0
_METADATA = f"{JSON};as=PartialObjectMetadata%s;g=meta.k8s.io;v=v1,{JSON}"

_decoder_of: Callable[[Any], Decoder[Any]] = cache(Decoder)


class Store(Protocol[T_contra]):
    """Where a reflector puts what it reads."""

    def begin_listing(self) -> None: ...
    def put(self, item: T_contra | Unreadable) -> None: ...
    def end_listing(self) -> None:
        """Whatever has not been put since the listing began is gone."""

    def remove(self, item: T_contra | Unreadable) -> None: ...
    def connected(self, after_outage: bool) -> None: ...
    def disconnected(self, refusal: ApiError | None) -> None:
        """`refusal` is given if the server has never let the collection be watched."""


class Reflector(Generic[T]):
    """The reader of one collection. With `metadata_only`, the API server sends nothing else."""

    def __init__(
        self,
        client: Client,
        path: str,
        kind: type[T],
        query: Query | None = None,
        *,
        metadata_only: bool = False,
    ) -> None:
        self._client, self._clock, self._path = client, client.clock, path
        self._decoder: Decoder[T] = _decoder_of(kind)
        self._query = dict(query or {})
        self._accept_list = _METADATA % "List" if metadata_only else JSON
        self._accept_item = _METADATA % "" if metadata_only else JSON
        self._version = ""  # empty while a list is needed
        self._failures = 0  # calls that have failed in a row
        self._lost_at = math.inf
        self._connected = self._ever_connected = False

    async def run(self, store: Store[T]) -> None:
        """Keep the store equal to the collection, through any outage or refusal."""
        while True:
            try:
                self._version = self._version or await self.list_into(store)
                opened = self._clock.monotonic()
                await self._watch(store)
                if (early := opened + _LEAST_WATCH - self._clock.monotonic()) > 0:
                    self._connected = False
                    store.disconnected(None)
                    await self._clock.sleep(early)
            except ApiError as error:
                await self._clock.sleep(self._after(error, store))

    async def list_into(self, store: Store[T]) -> str:
        """Put every object into the store, and return the list's resource version."""
        version = ""
        async for items, listed_at in self.pages():
            if not version:
                store.begin_listing()
            version = listed_at
            for item in items:
                store.put(item)
        store.end_listing()
        return version

    async def pages(self) -> AsyncIterator[tuple[list[T | Unreadable], str]]:
        """The collection a page at a time, with the list's resource version."""
        token, limit = "", _PAGE_OBJECTS
        while True:
            try:
                body = await self._client.get(
                    self._path,
                    {**self._query, "limit": limit, "continue": token},
                    accept=self._accept_list,
                    most_bytes=_PAGE_BYTES if limit > 1 else math.inf,
                )
            except ReplyTooLargeError:
                limit = max(1, limit // 4)
                continue
            items, version, token = self._decoder.page(body)
            fitting = len(items) * _PAGE_BYTES // 2 // len(body) if items else limit
            limit = max(1, min(fitting, limit * 4, _PAGE_OBJECTS))
            del body  # it can be many megabytes
            yield items, version
            if not token:
                return

    async def _watch(self, store: Store[T]) -> None:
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
                if not self._connected:
                    lost_for = self._clock.monotonic() - self._lost_at
                    store.connected(self._failures > 1 or lost_for > _OUTAGE_SECONDS)
                    self._connected = self._ever_connected = True
                    self._failures, self._lost_at = 0, math.inf
                for change, item in self._decoder.changes(lines):
                    self._version = item.metadata.resource_version
                    if change == "DELETED":
                        store.remove(item)
                    elif change != "BOOKMARK":
                        store.put(item)

    def _after(self, error: ApiError, store: Store[T]) -> float:
        """Take note of a failed call, and return the seconds until the next."""
        refused = error.code in (401, 403, 404)
        self._connected, self._failures = False, self._failures + 1
        store.disconnected(error if refused and not self._ever_connected else None)
        if error.code not in (0, 429):  # expired, or from a server that lost its history
            self._version = ""
        if self._failures == 1 and error.code != 410 and (self._ever_connected or not refused):
            self._lost_at = self._clock.monotonic()
            log.warning("lost sight of %s, and will keep trying: %s", self._path, error)
        return pause_after(error, self._failures, longest=10 if refused else 2)
