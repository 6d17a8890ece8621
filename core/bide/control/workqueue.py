"""The work queue: which keys need another look, and when."""

import math
from heapq import heapify, heappop, heappush

from bide.kube.clock import ClusterClock, Timer
from bide.kube.flag import Flag


class WorkQueue:
    """A queue of keys. One that is added many times before it is taken comes out once.

    Nearly every pod has a deadline that never falls. So the times share one timer, which costs a
    fraction of one each.
    """

    def __init__(self, clock: ClusterClock) -> None:
        self._clock = clock
        self._due: dict[str, None] = {}  # an ordered set
        self._times: dict[str, float] = {}
        # The same, soonest first. An entry that `_times` no longer has is left to be skipped.
        self._heap: list[tuple[float, str]] = []
        self._timer: Timer | None = None
        self._rings_at = math.inf
        self._stirred = Flag()

    def add(self, key: str) -> None:
        if not self._due:
            self._stirred.set()
        self._due[key] = None

    def add_at(self, key: str, when: float) -> None:
        """Add the key at a time on the cluster's clock. Of two such times, the earlier stands."""
        if self._times.get(key, math.inf) <= when:
            return
        self._times[key] = when
        heappush(self._heap, (when, key))
        if len(self._heap) > 2 * len(self._times) + 16:
            self._heap = [(at, each) for each, at in self._times.items()]
            heapify(self._heap)
        if when < self._rings_at:
            self._set_timer(when)

    def add_after(self, key: str, seconds: float) -> None:
        self.add_at(key, self._clock.now() + seconds)

    def forget(self, key: str) -> None:
        """Cancel the key's time. If it is due already, it still comes out."""
        self._times.pop(key, None)

    def shut_down(self) -> None:
        self._times, self._heap = {}, []
        self._set_timer(math.inf)

    async def take(self) -> list[str]:
        """Wait until some key is due, and return all that are."""
        while not self._due:
            self._stirred.clear()
            await self._stirred.wait()
        due, self._due = self._due, {}
        return list(due)

    def _set_timer(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._rings_at = None, when
        if when < math.inf:
            self._timer = self._clock.call_later(when - self._clock.now(), self._ring)

    def _ring(self) -> None:
        now, heap = max(self._clock.now(), self._rings_at), self._heap
        while heap and heap[0][0] <= now:
            when, key = heappop(heap)
            if self._times.get(key) == when:
                del self._times[key]
                self.add(key)
        self._timer = None
        self._set_timer(heap[0][0] if heap else math.inf)
