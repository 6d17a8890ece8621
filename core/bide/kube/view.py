"""A view: the cached objects of one kind in one namespace, and those who follow them.

A tenant writes these objects. So a view holds them packed, only up to a size and a count, and an
object that it cannot read or keep is passed over and reported, as if it were not there.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec

from bide.kube.client import ApiError
from bide.kube.decoding import HasMetadata, Unreadable
from bide.kube.flag import Flag

T = TypeVar("T", bound=HasMetadata)

KIB, MIB = 2**10, 2**20
# For each kind in each namespace. Sizes count only the fields that bide reads.
MOST_OBJECTS, MOST_BYTES = 100_000, 128 * MIB
# An object above this size is cut by its source's `slim`, and is never held unpacked.
_LARGE = 32 * KIB

# For each kind, the objects that have changed in any view and not been read since, by UID, both
# packed and unpacked. They are few, so that they stay in the processor's cache: to unpack an object
# costs less than to fetch it from main memory.
_recent_of = defaultdict[type, OrderedDict[str, tuple[bytes, Any]]](OrderedDict)
_MOST_RECENT = 64
_buffer, _encoder = bytearray(), msgspec.msgpack.Encoder()
_unpacker_of: Callable[[Any], msgspec.msgpack.Decoder[Any]] = cache(msgspec.msgpack.Decoder)


def pack(value: object) -> bytes:
    """The value as bytes, with no room to spare."""
    _encoder.encode_into(value, _buffer)
    return bytes(_buffer)


@dataclass(frozen=True, eq=False)
class Source(Generic[T]):
    """A collection that can be watched. Parts that use one `Source` share one watch."""

    api_version: str
    resource: str
    kind: type[T]
    query: Mapping[str, str] | None = None
    metadata_only: bool = False
    # Cuts what is of no use from a large object, and the size above which it is passed over.
    slim: Callable[[T], T] | None = None
    largest: int = 2 * MIB
    # Cuts what is of no use from every object as it arrives, in place, as a copy would cost more.
    trim: Callable[[T], None] | None = None


def _nothing(*_: object) -> None:
    return None


@dataclass(frozen=True, eq=False)
class Listener(Generic[T]):
    """What to call when a view changes."""

    # Gets the old object and the new. The one is None if it is new, and the other if it has gone.
    on_change: Callable[[T | None, T | None], None] = _nothing
    # The watch is back after an outage, which is more than one break that is mended at once.
    on_recovery: Callable[[], None] = _nothing
    # `current` or `refusal` has changed.
    on_state: Callable[[], None] = _nothing
    # If not, the old object may be None unless it has gone, which spares unpacking it.
    compares: bool = True


class View(Mapping[str, T]):
    """The objects by UID. `report` gets a sentence on each that is passed over.

    `current` is set while the watch is connected. While it is clear, the view may be behind.
    `refusal` is the API server's answer, for as long as it has never allowed the watch.
    """

    def __init__(self, source: Source[T], report: Callable[[str, Exception | None], None]) -> None:
        self.source = source
        self._recent, self._unpack = _recent_of[source.kind], _unpacker_of(source.kind).decode
        self.current = Flag()
        self.refusal: ApiError | None = None
        # Called with the number of listeners, when the first has come or the last has gone.
        self.on_demand: Callable[[int], None] = _nothing
        self._report = report
        self._listeners: tuple[Listener[T], ...] = ()
        self._is_compared = False
        self._packed: dict[str, bytes] = {}
        self._bytes = 0
        self._unlisted: dict[str, None] = {}  # an empty set takes three times the room

    def __getitem__(self, uid: str) -> T:
        packed, recent = self._packed[uid], self._recent.pop(uid, None)
        found: T = recent[1] if recent and recent[0] is packed else self._unpack(packed)
        return found

    def __contains__(self, uid: object) -> bool:
        return uid in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._packed))

    def __len__(self) -> int:
        return len(self._packed)

    def add_listener(self, listener: Listener[T]) -> None:
        """Tell the listener of every object that there is, and then of each change."""
        self._listeners += (listener,)
        self._is_compared = any(each.compares for each in self._listeners)
        if len(self._listeners) == 1:
            self.on_demand(1)
        for item in self.values():
            self._tell((listener,), None, item)

    def remove_listener(self, listener: Listener[T]) -> None:
        """Tell the listener no more. After the last one, the view is emptied."""
        before = self._listeners
        self._listeners = tuple(each for each in before if each is not listener)
        self._is_compared = any(each.compares for each in self._listeners)
        if before and not self._listeners:
            self.on_demand(0)
            self.disconnected(None)
            self.begin_listing()
            self.end_listing()

    @contextmanager
    def followed_by(self, listener: Listener[T]) -> Iterator[None]:
        try:
            self.add_listener(listener)
            yield
        finally:
            self.remove_listener(listener)

    def begin_listing(self) -> None:
        self._unlisted = dict.fromkeys(self._packed)

    def end_listing(self) -> None:
        gone, self._unlisted = self._unlisted, {}
        for uid in gone:
            self._drop(uid)

    def put(self, item: T | Unreadable) -> None:
        source, uid = self.source, item.metadata.uid
        if self._unlisted:
            self._unlisted.pop(uid, None)
        if isinstance(item, Unreadable):
            return self._pass_over(item, f"it cannot be read: {item.why}")
        if source.trim:
            source.trim(item)
        size = len(packed := pack(item))
        if size > _LARGE and source.slim:
            size = len(packed := pack(item := source.slim(item)))
        if packed == (before := self._packed.get(uid, b"")):  # as after a new listing
            return None
        total = self._bytes + size - len(before)
        if size > source.largest:
            return self._pass_over(item, f"it is above {source.largest // KIB} KiB")
        if total > MOST_BYTES or (not before and len(self._packed) >= MOST_OBJECTS):
            limits = f"{MOST_OBJECTS:,} or {MOST_BYTES // MIB} MiB"
            return self._pass_over(item, f"bide keeps {limits} of them for a namespace")
        old = self[uid] if before and self._is_compared else None
        self._packed[uid], self._bytes = packed, total
        if size <= _LARGE:
            self._recent[uid] = packed, item
            if len(self._recent) > _MOST_RECENT:
                self._recent.popitem(last=False)
        return self._tell(self._listeners, old, item)

    def remove(self, item: T | Unreadable) -> None:
        self._drop(item.metadata.uid, None if isinstance(item, Unreadable) else item)

    def connected(self, after_outage: bool) -> None:
        self.current.set()
        self.refusal = None
        for listener in self._listeners:
            listener.on_state()
            if after_outage:
                listener.on_recovery()

    def disconnected(self, refusal: ApiError | None) -> None:
        self.current.clear()
        self.refusal = refusal
        for listener in self._listeners:
            listener.on_state()

    def _drop(self, uid: str, last_state: T | None = None) -> None:
        if uid in self._packed:
            old = last_state or self[uid]
            self._bytes -= len(self._packed.pop(uid))
            self._tell(self._listeners, old, None)

    def _pass_over(self, item: HasMetadata, why: str) -> None:
        self._report(f"{self.source.resource}/{item.metadata.name} is passed over, as {why}", None)
        self._drop(item.metadata.uid)

    def _tell(self, listeners: tuple[Listener[T], ...], old: T | None, new: T | None) -> None:
        for listener in listeners:
            try:
                listener.on_change(old, new)
            except Exception as error:  # the other listeners and objects are waiting
                name = item.metadata.name if (item := new or old) else ""
                self._report(f"{self.source.resource}/{name} is passed over: {error!r}", error)
