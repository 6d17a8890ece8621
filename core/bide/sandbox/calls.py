"""A node's calls to the API server, which outlast an outage."""

import asyncio
from collections.abc import Awaitable, Callable

from bide.kube import ApiError, Client
from bide.kube.backoff import persist


class Calls:
    """A client that repeats its calls, and makes at most `width` at once.

    An outage is so met by a few calls, and not by all.
    """

    def __init__(self, client: Client, width: int) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(width)

    async def make(
        self, call: Callable[[Client], Awaitable[bytes]], *, tolerate: tuple[int, ...] = ()
    ) -> bytes | None:
        """Repeat the call while its error can clear. A tolerated refusal gives None."""
        async with self._slots:
            try:
                return await persist(lambda: call(self._client))
            except ApiError as error:
                if error.code in tolerate:
                    return None
                raise
