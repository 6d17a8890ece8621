"""How long to stay away after a failed call."""

import random

from bide.kube.client import ApiError


def pause_after(error: ApiError, failures: int, *, longest: float = 10.0) -> float:
    """Seconds before the next try: doubling from 0.2, with jitter, and never before `Retry-After`.

    `failures` counts the calls that have failed in a row, this one included.
    """
    ceiling = min(longest, 0.1 * 2.0 ** min(failures, 16))
    return error.retry_after + random.uniform(ceiling / 2, ceiling)
