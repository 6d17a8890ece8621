"""The recorder, which makes an Event, a line of log and a count of each transition."""

import asyncio
import hashlib
import logging
from collections import deque
from functools import cached_property
from typing import Any

from msgspec import Struct

from bide.control.ratelimit import RateLimit
from bide.kube import ApiError, Client, core_path
from bide.kube.backoff import pause_after
from bide.telemetry.meter import Meter
from bide.verdicts.diagnosis import excerpt
from bide.verdicts.labels import REASON_PREFIX
from bide.verdicts.objects import Metadata, ObjectReference, timestamp
from bide.verdicts.transitions import Kind, Transition

log = logging.getLogger(__name__)

_PER_SECOND = 50
_BACKLOG = 2000
_LONGEST = 1500
_NORMAL = (Kind.WAIT, Kind.REMEDY)


class _Unsent(Struct, frozen=True, gc=False):
    """An Event in the backlog. Its body is made only if it is sent, as a burst drops most."""

    pod: ObjectReference  # and not its metadata, which is far larger
    transition: Transition
    at: float

    def body(self, api_version: str, kind: str) -> dict[str, Any]:
        pod, told, reason = self.pod, self.transition, self.transition.kind.reason
        digest = hashlib.sha256(f"{pod.uid} {reason} {told.topic}".encode()).hexdigest()[:16]
        return {
            "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{digest}"},
            "involvedObject": {
                "apiVersion": api_version,
                "kind": kind,
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
            "type": "Normal" if told.kind in _NORMAL else "Warning",
            "reason": REASON_PREFIX + reason,
            "message": excerpt(told.text, _LONGEST),
            "source": {"component": "bide"},
            "reportingComponent": "bide",
            "firstTimestamp": timestamp(self.at),
            "lastTimestamp": timestamp(self.at),
            "count": 1,
        }


class Recorder:
    """The recorder of one part in one namespace. It writes Events at a measured pace.

    An Event's name is made from its pod, reason and topic, so the same thing is never said twice,
    even by a server that has restarted. Warnings go first, and in a backlog the oldest are dropped.
    """

    # The API version and the kind of the objects that its Events are about.
    about = "v1", "Pod"

    def __init__(self, client: Client, meter: Meter, turns: asyncio.Semaphore) -> None:
        self._client, self._clock, self._meter, self._turns = client, client.clock, meter, turns
        self._pace = RateLimit(_PER_SECOND, 1.0)
        self._sending: asyncio.Task[None] | None = None
        self._has_complained = False

    # The backlogs are made on first use, as most namespaces are idle.
    @cached_property
    def _warnings(self) -> deque[_Unsent]:
        return deque(maxlen=_BACKLOG)

    @cached_property
    def _notes(self) -> deque[_Unsent]:
        return deque(maxlen=_BACKLOG)

    def record(
        self, transition: Transition, name: str, on: Metadata | None = None, **fields: object
    ) -> None:
        """Log and count a transition of the task `name`. With a pod, put an Event `on` that too."""
        meter, kind = self._meter, transition.kind
        meter.count(transition)
        about = {"part": meter.part, "namespace": meter.namespace, **fields}
        extra = {"fields": about | {"reason": kind.reason, "cause": transition.cause}}
        log.info("%s/%s %s: %s", meter.namespace, name, kind.reason, transition.text, extra=extra)
        if on:
            pod = ObjectReference("Pod", on.name, on.namespace, on.uid)
            backlog = self._notes if kind in _NORMAL else self._warnings
            backlog.append(_Unsent(pod, transition, self._clock.now()))
            if self._sending is None or self._sending.done():
                self._sending = asyncio.create_task(self._send())

    def shut_down(self) -> None:
        if self._sending:
            self._sending.cancel()

    async def _send(self) -> None:
        path, failures = core_path("events", self._meter.namespace), 0
        while backlog := self._warnings or self._notes:
            if not self._pace.take(now := self._clock.monotonic()):
                await self._clock.sleep(self._pace.next_free(now) - now)
                continue
            event = backlog.popleft()
            try:
                async with self._turns:
                    await self._client.create(path, event.body(*self.about))
                failures, self._has_complained = 0, False
            except ApiError as error:
                if error.can_clear:
                    failures += 1
                    backlog.appendleft(event)
                    await self._clock.sleep(pause_after(error, failures))
                elif error.code != 409 and not self._has_complained:
                    self._has_complained = True
                    log.error("cannot write Events in %s: %s", self._meter.namespace, error)
