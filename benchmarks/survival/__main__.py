"""Run real workflows through real faults, without bide and with it, and print the table.

It needs what the tests' lab needs: root, and the engines on PATH. Each row is shown on standard
error as it ends, with the reasons if it failed. The exit code is 1 if any did.
"""

import argparse
import sys
import time
from collections.abc import Collection
from fnmatch import fnmatchcase

from benchmarks.survival import schedule, table
from benchmarks.survival.engines import Engine
from benchmarks.survival.on_argo import OnArgo
from benchmarks.survival.on_flyte2 import OnAllEngines, OnFlyte2
from benchmarks.survival.row import ALL, ARGO, CONNECTOR, FLYTE, FLYTE2, Row
from benchmarks.survival.rows import SEED, all_rows
from bide.commands.serve import at_least_one
from tests.lab.argo import Argo
from tests.lab.cluster import Lab
from tests.lab.flyte import Flyte
from tests.lab.flyte2 import Flyte2


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survival", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help="a name, or a pattern with *")
    parser.add_argument("--list", action="store_true", help="print the rows' names, and run none")
    parser.add_argument("--seed", type=int, default=SEED, help="draws the pairs of faults")
    parser.add_argument(
        "--at-once",
        type=at_least_one,
        default=10,
        metavar="N",
        help="busy rows to run side by side (default: %(default)s)",
    )
    args = parser.parse_args()
    rows = all_rows(args.seed)
    if unknown := [name for name in args.names if not _matching(rows, [name])]:
        parser.error(f"no row is called {', '.join(unknown)}; --list prints their names")
    rows = _matching(rows, args.names or ["*"])
    if args.list:
        print(*(row.name for row in rows), sep="\n")
        return 0
    needed = {row.engine for row in rows}
    needed |= {ARGO, FLYTE, FLYTE2} if ALL in needed else set()
    programs = {ARGO: Argo, FLYTE: Flyte, CONNECTOR: Flyte, FLYTE2: Flyte2}
    lacks = {Lab.missing(), *(programs[engine].missing() for engine in needed - {ALL})}
    if any(lacks):
        parser.exit(2, "".join(f"{lack}\n" for lack in lacks if lack))

    began = time.monotonic()
    with Lab() as lab:
        results = schedule.play(lab, _start(lab, needed), rows, args.at_once)
    played = [results[row.name] for row in rows if row.name in results]
    print(*table.HEAD, *map(table.line, played), sep="\n")
    print(f"\n{table.summary(played, time.monotonic() - began)}")
    if lost := [row.name for row in rows if row.name not in results]:
        print(f"These rows could not be played: {', '.join(lost)}")
    return 1 if lost or any(result.breaches for result in played) else 0


def _matching(rows: list[Row], patterns: Collection[str]) -> list[Row]:
    return [row for row in rows if any(fnmatchcase(row.name, each) for each in patterns)]


def _start(lab: Lab, needed: Collection[str]) -> dict[str, Engine]:
    engines: dict[str, Engine] = {}
    if ARGO in needed:
        engines[ARGO] = OnArgo(Argo(lab))
    if FLYTE in needed or CONNECTOR in needed:
        from benchmarks.survival.on_flyte import OnFlyte, backend_settings  # loads flytekit

        flyte = Flyte(lab, config=backend_settings(lab))
        engines[FLYTE] = OnFlyte(flyte, through_connector=False)
        engines[CONNECTOR] = OnFlyte(flyte, through_connector=True)
    if FLYTE2 in needed:
        engines[FLYTE2] = OnFlyte2(Flyte2(lab))
    if ALL in needed:
        engines[ALL] = OnAllEngines(engines[FLYTE2], engines[FLYTE], engines[ARGO])
    return engines


if __name__ == "__main__":
    sys.exit(main())
