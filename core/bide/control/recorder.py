"""Kubernetes Events about pods, written at a measured pace."""

import asyncio
import hashlib
import logging
import time
from collections import deque
from typing import Any

from msgspec import Struct

from bide.control.ratelimit import Cap
from bide.kube import ApiError, Client, core_path
from bide.kube.backoff import pause_after
from bide.verdicts.diagnosis import excerpt
from bide.verdicts.labels import REASON_PREFIX
from bide.verdicts.objects import Metadata, ObjectReference, timestamp

log = logging.getLogger(__name__)

_PER_SECOND = 50
_BACKLOG = 2000


class _Said(Struct, frozen=True, gc=False):
    """An Event in the backlog. Its body is made only if it is sent, as a burst drops most."""

    pod: ObjectReference  # and not its metadata, which is far larger
    reason: str
    topic: str
    message: str
    warning: bool
    at: float

    def body(self) -> dict[str, Any]:
        pod = self.pod
        digest = hashlib.sha256(f"{pod.uid} {self.reason} {self.topic}".encode()).hexdigest()[:16]
        return {
            "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{digest}"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
            "type": "Warning" if self.warning else "Normal",
            "reason": REASON_PREFIX + self.reason,
            "message": excerpt(self.message, 1500),
            "source": {"component": "bide"},
            "reportingComponent": "bide",
            "firstTimestamp": timestamp(self.at),
            "lastTimestamp": timestamp(self.at),
            "count": 1,
        }


class Reporter:
    """One namespace's Events.

    An Event's name is made from its pod, reason and topic, so the same thing is never said twice,
    even by a server that has restarted. Warnings go first, and in a backlog the oldest are dropped.
    """

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._path = core_path("events", namespace)
        self._pace = Cap(_PER_SECOND, 1.0)
        self._warnings: deque[_Said] = deque(maxlen=_BACKLOG)
        self._notes: deque[_Said] = deque(maxlen=_BACKLOG)
        self._stirred = asyncio.Event()

    def say(self, pod: Metadata, reason: str, topic: str, message: str, *, warning: bool) -> None:
        about = ObjectReference("Pod", pod.name, pod.namespace, pod.uid)
        event = _Said(about, reason, topic, message, warning, self._client.clock.now())
        (self._warnings if warning else self._notes).append(event)
        self._stirred.set()

    async def run(self) -> None:
        failures, complained = 0, False
        while True:
            if not (queue := self._warnings or self._notes):
                self._stirred.clear()
                await self._stirred.wait()
            elif not self._pace.take(now := time.monotonic()):
                await asyncio.sleep(self._pace.next_free(now) - now)
            else:
                event = queue.popleft()
                try:
                    await self._client.create(self._path, event.body())
                    failures, complained = 0, False
                except ApiError as error:
                    if error.can_clear:
                        failures += 1
                        queue.appendleft(event)
                        await asyncio.sleep(pause_after(error, failures))
                    elif error.code != 409 and not complained:
                        complained = True
                        log.error("cannot write Events: %s", error)
