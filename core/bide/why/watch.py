"""`--watch`: a new report whenever something changes, through any outage."""

import asyncio
import time
from collections.abc import Callable

from bide.errors import BideError
from bide.kube import ClusterError
from bide.why.cluster import ClusterReader
from bide.why.report import Inquiry, WhyReport

_TICK = 1.0
# Clocks run on, and a server can stop, with nothing changed.
_LONGEST_QUIET = 5.0
# A watch that is being opened again is no outage yet.
_PATIENCE = 3.0

# Takes the report, and the time since which it has been out of date, if it is.
Show = Callable[[WhyReport, float | None], None]


async def watch(cluster: ClusterReader, inquiry: Inquiry, show: Show) -> None:
    """Returns once the run that was asked for has ended. A namespace never does."""
    report = inquiry.answer(await cluster.read())
    show(report, None)
    if _is_over(report):
        return
    try:
        async with asyncio.TaskGroup() as tasks:
            cluster.lists.follow(tasks)
            await _keep_up(cluster, inquiry, show, report, tasks)
            cluster.lists.stop()
    except* (BideError, BrokenPipeError) as errors:
        raise errors.exceptions[0] from None


async def _keep_up(
    cluster: ClusterReader,
    inquiry: Inquiry,
    show: Show,
    report: WhyReport,
    tasks: asyncio.TaskGroup,
) -> None:
    seen, pause = time.time(), _TICK
    while not _is_over(report):
        await asyncio.sleep(pause)
        now, is_current = time.time(), cluster.lists.is_current
        if is_current and (cluster.changed or cluster.now() - report.now >= _LONGEST_QUIET):
            try:
                report = inquiry.answer(await cluster.read())
            except ClusterError:  # a list that is not watched has met the outage first
                is_current, cluster.changed = False, True
            else:
                cluster.lists.follow(tasks)
                show(report, None)
                pause = max(_TICK, 2 * (time.time() - now))  # leave the watches time to keep up
        if is_current:
            seen = time.time()
        elif now - seen > _PATIENCE + pause:
            show(report, seen)


def _is_over(report: WhyReport) -> bool:
    return report.single and all(run.state.finished for run in report.runs)
