"""The work queue: which keys need another look, and when."""

from functools import partial

from bide.kube.clock import ClusterClock, Timer
from bide.kube.flag import Flag


class WorkQueue:
    """A queue of keys. One that is added many times before it is taken comes out once."""

    def __init__(self, clock: ClusterClock) -> None:
        self._clock = clock
        self._due: dict[str, None] = {}  # an ordered set
        self._timers: dict[str, tuple[float, Timer]] = {}
        self._stirred = Flag()

    def add(self, key: str) -> None:
        self._due[key] = None
        self._stirred.set()

    def add_at(self, key: str, when: float) -> None:
        """Add the key at a time on the cluster's clock. Of two such times, the earlier stands."""
        if earlier := self._timers.get(key):
            if earlier[0] <= when:
                return
            earlier[1].cancel()
        timer = self._clock.call_later(when - self._clock.now(), partial(self._ring, key))
        self._timers[key] = (when, timer)

    def add_after(self, key: str, seconds: float) -> None:
        self.add_at(key, self._clock.now() + seconds)

    def forget(self, key: str) -> None:
        """Cancel the key's timer. If it is due already, it still comes out."""
        if timer := self._timers.pop(key, None):
            timer[1].cancel()

    def shut_down(self) -> None:
        for key in list(self._timers):
            self.forget(key)

    async def take(self) -> list[str]:
        """Wait until some key is due, and return all that are."""
        while not self._due:
            self._stirred.clear()
            await self._stirred.wait()
        due, self._due = self._due, {}
        return list(due)

    def _ring(self, key: str) -> None:
        del self._timers[key]
        self.add(key)
