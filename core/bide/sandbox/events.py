"""Events as a kubelet records them: counted when they repeat, and limited for each pod."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from bide.kube import Client, core_path
from bide.sandbox.calls import Calls
from bide.verdicts.objects import Metadata, timestamp

_BURST = 25
_REFILL = 300  # seconds to earn one more Event
_WRITERS = 4


@dataclass(slots=True)
class _Series:
    """One Event and its repeats."""

    body: dict[str, Any]
    stored: bool = False
    queued: bool = False


class EventWriter:
    """A queue that writes Events in the background. Repeats that pile up become one write."""

    def __init__(self, client: Client) -> None:
        self._calls = Calls(client, _WRITERS)
        self._queue: asyncio.Queue[_Series] = asyncio.Queue()

    def submit(self, series: _Series) -> None:
        if not series.queued:
            series.queued = True
            self._queue.put_nowait(series)

    async def run(self) -> None:
        await asyncio.gather(*(self._drain() for _ in range(_WRITERS)))

    async def _drain(self) -> None:
        while True:
            series = await self._queue.get()
            count = None
            while count != series.body["count"]:
                count = series.body["count"]
                await self._write(series)
            series.queued = False

    async def _write(self, series: _Series) -> None:
        body, refused = series.body, (400, 403, 404, 409, 422)  # such as in a closing namespace
        path = core_path("events", body["metadata"]["namespace"])
        if series.stored:
            one = core_path("events", body["metadata"]["namespace"], body["metadata"]["name"])
            repeat = {key: body[key] for key in ("count", "lastTimestamp")}
            if await self._calls.make(lambda c: c.patch(one, repeat), tolerate=refused):
                return
        await self._calls.make(lambda c: c.create(path, body), tolerate=refused)
        series.stored = True


class ObjectEvents:
    """The Events of one object."""

    def __init__(
        self, writer: EventWriter, kind: str, subject: Metadata, node: str, speed: float
    ) -> None:
        self._writer = writer
        self._subject = {
            "apiVersion": "v1",
            "kind": kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
            "resourceVersion": subject.resource_version,
        }
        self._node = node
        self._refill = _REFILL / speed
        self._series: dict[tuple[str, ...], _Series] = {}
        self._spent_until: dict[str, float] = {}  # by type: when the allowance is whole again

    def normal(self, reason: str, message: str, field_path: str = "") -> None:
        self._record("Normal", reason, message, field_path)

    def warning(self, reason: str, message: str, field_path: str = "") -> None:
        self._record("Warning", reason, message, field_path)

    def _record(self, kind: str, reason: str, message: str, field_path: str) -> None:
        now, key = time.time(), (kind, reason, message, field_path)
        if key not in self._series:
            name = f"{self._subject['name'][:230].rstrip('.-')}.{time.time_ns():x}"
            self._series[key] = _Series(
                {
                    "metadata": {"name": name, "namespace": self._subject["namespace"]},
                    "involvedObject": self._subject | {"fieldPath": field_path},
                    "type": kind,
                    "reason": reason,
                    "message": message,
                    "source": {"component": "kubelet", "host": self._node},
                    "reportingComponent": "kubelet",
                    "reportingInstance": self._node,
                    "firstTimestamp": timestamp(now),
                    "count": 0,
                }
            )
        series = self._series[key]
        series.body["count"] += 1
        series.body["lastTimestamp"] = timestamp(now)
        spent_until = max(now, self._spent_until.get(kind, now)) + self._refill
        if spent_until - now <= _BURST * self._refill:
            self._spent_until[kind] = spent_until
            self._writer.submit(series)
