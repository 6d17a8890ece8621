"""Polling, for everything in the lab that happens in its own time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(
    predicate: Callable[[], T | None],
    timeout: float = 120,
    *,
    what: str | Callable[[], str] = "the condition",
    interval: float = 0.2,
) -> T:
    """Return the predicate's first true result, or raise TimeoutError naming `what`."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what() if callable(what) else what}")
        time.sleep(interval)
    return result
