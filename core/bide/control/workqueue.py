"""Which keys need another look, and when."""

import asyncio
import time
from collections.abc import Callable


class Agenda:
    """A work queue. A key that is added many times before it is taken comes out once.

    `now` is the clock that `add_at`'s times are read on: for the cluster's, `client.clock.now`.
    """

    def __init__(self, now: Callable[[], float] = time.time) -> None:
        self._now = now
        self._due: dict[str, None] = {}  # an ordered set
        self._timers: dict[str, tuple[float, asyncio.TimerHandle]] = {}
        self._stirred = asyncio.Event()

    def add(self, key: str) -> None:
        self._due[key] = None
        self._stirred.set()

    def add_at(self, key: str, when: float) -> None:
        """Add the key at a time since the epoch. Of two such times, the earlier stands."""
        if timer := self._timers.get(key):
            if timer[0] <= when:
                return
            timer[1].cancel()
        handle = asyncio.get_running_loop().call_later(when - self._now(), self._ring, key)
        self._timers[key] = (when, handle)

    def forget(self, key: str) -> None:
        self._due.pop(key, None)
        if timer := self._timers.pop(key, None):
            timer[1].cancel()

    async def wait(self) -> None:
        """Return once some key is due."""
        while not self._due:
            self._stirred.clear()
            await self._stirred.wait()

    def take(self) -> list[str]:
        due, self._due = self._due, {}
        return list(due)

    def _ring(self, key: str) -> None:
        del self._timers[key]
        self.add(key)
