"""The clock that every controller reads and waits on. A test can give the client another."""

import asyncio
import logging
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Protocol

log = logging.getLogger(__name__)

# A `Date` header has whole seconds. A difference below this is noise, and is not corrected.
_TOLERANCE = 2.0


class Timer(Protocol):
    """A call that has been put off."""

    def cancel(self) -> None: ...


class ClusterClock:
    """This machine's clock, corrected to agree with the API server's.

    Grace periods run from times that the cluster wrote. Read against a clock that is a minute
    ahead, they would all end a minute early.
    """

    def __init__(self) -> None:
        self._offset = 0.0

    def now(self) -> float:
        """Seconds since the epoch, in the cluster."""
        return time.time() + self._offset

    def monotonic(self) -> float:
        """Seconds on a clock that is never corrected, for lengths of time."""
        return time.monotonic()

    def call_later(self, seconds: float, call: Callable[[], None]) -> Timer:
        return asyncio.get_running_loop().call_later(seconds, call)

    async def sleep(self, seconds: float) -> None:
        over = asyncio.Event()
        timer = self.call_later(seconds, over.set)
        try:
            await over.wait()
        finally:
            timer.cancel()

    def correct(self, date: str, asked: float, answered: float) -> None:
        """Take note of a reply's `Date`, which was written between those two local times."""
        try:
            written = parsedate_to_datetime(date).timestamp()
        except ValueError:
            return
        least, most = written - answered, written + 1 - asked
        if least - _TOLERANCE <= self._offset <= most + _TOLERANCE:
            return
        self._offset = 0.0 if least <= 0 <= most else least
        log.warning(
            "this machine's clock is %+.0f s from the API server's, so bide goes by the server's",
            -self._offset,
        )
