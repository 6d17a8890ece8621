"""A limit on how many things happen in any stretch of time."""


class RateLimit:
    """A limit of `most` in any `period` seconds."""

    __slots__ = ("_period", "_taken", "most")

    def __init__(self, most: int, period: float = 60.0) -> None:
        self.most = most
        self._period = period
        self._taken: list[float] = []  # an empty deque is ten times the size

    def next_free(self, now: float) -> float:
        if len(self._taken) < self.most:
            return now
        return max(now, self._taken[0] + self._period)

    def take(self, now: float) -> bool:
        """Count one, if there is room for it."""
        if self.next_free(now) > now:
            return False
        self._taken.append(now)
        del self._taken[: -self.most]
        return True
