"""A node's calls to the API server, which outlast an outage."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable

from bide.kube import ApiError, Client
from bide.kube.backoff import pause_after


class Calls:
    """Makes at most `width` calls at once, so that an outage is met by a few and not by all."""

    def __init__(self, client: Client, width: int) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(width)

    async def make(
        self, call: Callable[[Client], Awaitable[bytes]], *, tolerate: tuple[int, ...] = ()
    ) -> bytes | None:
        """Repeat the call while its error can clear. A tolerated refusal gives None."""
        async with self._slots:
            failures = itertools.count(1)
            while True:
                try:
                    return await call(self._client)
                except ApiError as error:
                    if error.code in tolerate:
                        return None
                    if not error.can_clear:
                        raise
                    await asyncio.sleep(pause_after(error, next(failures), longest=0.5))
