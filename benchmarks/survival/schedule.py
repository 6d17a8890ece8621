"""Playing rows side by side in one lab."""

import contextlib
import os
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from benchmarks.survival import table
from benchmarks.survival.engines import Engine
from benchmarks.survival.installation import Installation
from benchmarks.survival.judge import Result
from benchmarks.survival.outage import Outage
from benchmarks.survival.row import CONNECTOR, Row
from benchmarks.survival.server import Server
from benchmarks.survival.side import Side
from tests.lab.cluster import Lab
from tests.lab.services import services
from tests.lab.waiting import wait_for

# A row is busiest as it starts, so no two start within this many seconds.
_STAGGER = 6.0
# Starved engines would make a row miss its time limits. So the next row waits up to this many
# seconds more, while the load is above this much for each core.
_PATIENCE, _BUSY = 24, 4


def play(
    lab: Lab, engines: Mapping[str, Engine], rows: Sequence[Row], at_once: int
) -> dict[str, Result]:
    """The results by the rows' names. A row that could not be played is reported, and has none.

    `at_once` bounds the rows that keep the cores busy, and those that mostly wait run beside them.
    The rows with an API outage go last and all together, so that it disturbs no other.
    """
    calm = [row for row in rows if not row.has_outage]
    calm.sort(key=lambda row: (row.mostly_waits, row.delay), reverse=True)
    stormy = [row for row in rows if row.has_outage]
    results = _play_wave(lab, engines, calm, at_once, None)
    if stormy:
        results += _play_wave(lab, engines, stormy, len(stormy), Outage(lab, 2 * len(stormy)))
    return {result.row.name: result for result in results}


def _play_wave(
    lab: Lab,
    engines: Mapping[str, Engine],
    rows: Sequence[Row],
    at_once: int,
    outage: Outage | None,
) -> list[Result]:
    # Flyte knows one connector: the installation's, or one that is told its namespaces at start.
    shared = {
        row.name: Side(lab, engines[row.engine], row, with_bide=True)
        for row in rows
        if row.engine == CONNECTOR or row.shares_the_installation
    }

    def play_row(row: Row) -> Result | None:
        try:
            engine = engines[row.engine]
            protected = shared.get(row.name) or Side(lab, engine, row, with_bide=True)
            sides = (Side(lab, engine, row, with_bide=False), protected)
            with ThreadPoolExecutor(2) as threads:
                result = Result(row, *threads.map(lambda side: side.play(outage), sides))
        except Exception:  # the other rows take too long to lose
            _tell(f"{row.name} could not be played:\n{traceback.format_exc()}")
            return None
        where = [f"in the namespace {protected.namespace}"] if result.breaches else []
        _tell("\n    ".join([table.line(result), *result.breaches, *where]))
        return result

    with contextlib.ExitStack() as stack:
        if any(row.unedited or row.shares_the_installation for row in rows):
            stack.enter_context(services(lab))
        if shared:
            names = ",".join(side.namespace for side in shared.values())
            server = Server(lab, names, connector=True) if outage else Installation(lab)
            server.start()
            stack.callback(server.stop)
            for side in shared.values():
                side.server = server
        threads = stack.enter_context(ThreadPoolExecutor(len(rows) or 1))
        playing: list[tuple[Row, Future[Result | None]]] = []
        for row in rows:
            while sum(not (r.mostly_waits or each.done()) for r, each in playing) >= at_once:
                time.sleep(1)
            playing.append((row, threads.submit(play_row, row)))
            time.sleep(_STAGGER)
            if not outage:
                _wait_for_the_cores()
    return [result for _, each in playing if (result := each.result())]


def _wait_for_the_cores() -> None:
    busy = _BUSY * len(os.sched_getaffinity(0))
    with contextlib.suppress(TimeoutError):
        wait_for(lambda: os.getloadavg()[0] < busy, _PATIENCE, interval=1)


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
