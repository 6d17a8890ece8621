"""How long to stay away after a failed call, and the one loop that repeats such a call."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from bide.kube.client import ApiError

T = TypeVar("T")


def pause_after(error: ApiError | None, failures: int, *, longest: float = 10.0) -> float:
    """Seconds before the next try: doubling from 0.2, with jitter, and never before `Retry-After`.

    `failures` counts the calls that have failed in a row, this one included.
    """
    ceiling = min(longest, 0.1 * 2.0 ** min(failures, 16))
    return (error.retry_after if error else 0) + random.uniform(ceiling / 2, ceiling)


async def persist(
    call: Callable[[], Awaitable[T]],
    *,
    patience: float = math.inf,
    can_clear: Callable[[ApiError], bool] = lambda error: error.can_clear,
) -> T:
    """Repeat a call while its error can clear, for up to `patience` seconds. Then raise that."""
    give_up_at, failures = time.monotonic() + patience, 0
    while True:
        try:
            return await call()
        except ApiError as error:
            if not can_clear(error) or time.monotonic() > give_up_at:
                raise
            failures += 1
            await asyncio.sleep(pause_after(error, failures, longest=2))
