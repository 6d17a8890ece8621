"""The view of a namespace's Events, by the pod that they are about.

There are ten Events to a pod, so only what a rule can use is kept, and a pod's are packed together.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime

import msgspec

from bide.kube.decoding import Unreadable
from bide.kube.view import MIB, MOST_BYTES, MOST_OBJECTS, Source, View, pack
from bide.verdicts.labels import REASON_PREFIX
from bide.verdicts.objects import Event, EventSeries, Metadata, ObjectReference

MOST_EVENTS = 48  # for one pod
LONGEST_MESSAGE = 2048
_LONGEST_WORD = 253  # a name, a UID, a reason or a field's path

POD_EVENTS = Source("v1", "events", Event, {"fieldSelector": "involvedObject.kind=Pod"})


class _Row(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One Event, without what it shares with the pod's others."""

    identity: int
    type: str
    reason: str
    message: str
    field_path: str
    created: datetime | None
    first: datetime | None
    last: datetime | None
    event_time: datetime | None = None
    series: EventSeries | None = None


_unpack = msgspec.msgpack.Decoder(tuple[str, str, list[_Row]]).decode


def cut(message: str) -> str:
    """The message, or its start and its end. Go puts the root cause last."""
    half = LONGEST_MESSAGE // 2
    return message if len(message) <= LONGEST_MESSAGE else f"{message[:half]} {message[-half:]}"


class EventView(View[Event]):
    """Its listeners hear of each new or repeated Event, but not of bide's own, nor of a delete."""

    def __init__(self, source: Source[Event], report: Callable[[str, Exception | None], None]):
        super().__init__(source, report)
        # While a listing is under way: what was known before of the pods that it has not reached.
        self._earlier: dict[str, bytes] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(())  # the Events are found by `about`

    def about(self, uid: str) -> tuple[Event, ...]:
        """A pod's Events, oldest first. Of two in the same second, the one that arrived first."""
        if not (packed := self._packed.get(uid) or self._earlier.get(uid)):
            return ()
        name, namespace, rows = _unpack(packed)
        events = [
            Event(
                Metadata(namespace=namespace, creation_timestamp=row.created),
                ObjectReference("Pod", name, namespace, uid, row.field_path),
                row.type,
                row.reason,
                row.message,
                row.first,
                row.last,
                row.event_time,
                row.series,
            )
            for row in rows
        ]
        return tuple(sorted(events, key=lambda event: event.last_seen))

    def begin_listing(self) -> None:
        self._earlier |= self._packed
        self._packed, self._bytes = {}, 0

    def end_listing(self) -> None:
        self._earlier = {}

    def put(self, item: Event | Unreadable) -> None:
        if isinstance(item, Unreadable):
            self._report(f"events/{item.metadata.name} is passed over: {item.why}", None)
        elif not item.reason.startswith(REASON_PREFIX):
            row = _Row(
                hash(item.metadata.uid),
                item.type[:_LONGEST_WORD],
                item.reason[:_LONGEST_WORD],
                cut(item.message),
                item.involved_object.field_path[:_LONGEST_WORD],
                item.metadata.creation_timestamp,
                item.first_timestamp,
                item.last_timestamp,
                item.event_time,
                item.series,
            )
            self._replace(item, [row])
            self._tell(self._listeners, None, item)

    def remove(self, item: Event | Unreadable) -> None:
        if not isinstance(item, Unreadable):
            self._replace(item, [])

    def _replace(self, event: Event, rows: list[_Row]) -> None:
        pod, identity = event.involved_object, hash(event.metadata.uid)
        self._earlier.pop(uid := pod.uid[:_LONGEST_WORD], None)
        if before := self._packed.pop(uid, b""):
            rows = [row for row in _unpack(before)[2] if row.identity != identity] + rows
        if len(rows) > MOST_EVENTS:  # a flood of one reason must not push out the others
            [(commonest, _)] = Counter(row.reason for row in rows).most_common(1)
            rows.remove(next(row for row in rows if row.reason == commonest))
        self._bytes -= len(before)
        if rows:
            packed = pack((pod.name[:_LONGEST_WORD], event.metadata.namespace, rows))
            self._packed[uid], self._bytes = packed, self._bytes + len(packed)
        if self._bytes > MOST_BYTES or len(self._packed) > MOST_OBJECTS:
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        limits = f"{MOST_BYTES // MIB} MiB of Events, about {MOST_OBJECTS:,} pods,"
        self._report(f"the oldest Events are passed over, as bide keeps {limits} at most", None)
        for uid in list(self._packed)[: len(self._packed) // 10 + 1]:
            self._bytes -= len(self._packed.pop(uid))
