"""`--watch`: a new report whenever the namespace changes, through any outage."""

import asyncio
import time
from collections.abc import Callable

from bide.errors import BideError
from bide.why.cluster import Namespace
from bide.why.report import Inquiry, Report

_TICK = 1.0
# Clocks run on, and a server can stop, with nothing changed.
_LONGEST_QUIET = 5.0
# A watch that is being opened again is no outage yet.
_PATIENCE = 3.0

# Takes the report, and the time since which it has been out of date, if it is.
Show = Callable[[Report, float | None], None]


async def watch(namespace: Namespace, inquiry: Inquiry, show: Show) -> None:
    """Returns once the run that was asked for has ended. A namespace never does."""
    report = inquiry.answer(await namespace.read())
    show(report, None)
    if _is_over(report):
        return
    try:
        async with asyncio.TaskGroup() as tasks:
            loops = namespace.follow(tasks)
            await _keep_up(namespace, inquiry, show, report)
            for loop in loops:
                loop.cancel()
    except* (BideError, BrokenPipeError) as errors:
        raise errors.exceptions[0] from None


async def _keep_up(namespace: Namespace, inquiry: Inquiry, show: Show, report: Report) -> None:
    seen, pause = time.time(), _TICK
    while not _is_over(report):
        await asyncio.sleep(pause)
        now = time.time()
        if not namespace.is_current:
            if now - seen > _PATIENCE + pause:
                show(report, seen)
            continue
        if namespace.changed or namespace.now() - report.now >= _LONGEST_QUIET:
            report = inquiry.answer(namespace.latest())
            show(report, None)
            pause = max(_TICK, 2 * (time.time() - now))  # leave the watches time to keep up
        seen = time.time()


def _is_over(report: Report) -> bool:
    return report.single and all(run.state.finished for run in report.runs)
