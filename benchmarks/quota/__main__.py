"""Measure the fair queue beside real Argo and Flyte: python -m benchmarks.quota [ROW ...]

It needs what the tests' lab needs: root, and both engines on PATH.
"""

import argparse
import os
import sys
import traceback

from benchmarks.quota import rows
from benchmarks.quota.bench import Bench
from tests.lab.argo import Argo
from tests.lab.cluster import Lab
from tests.lab.flyte import Flyte

ROWS = {row.__name__: row for row in rows.ALL}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quota", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    chosen = parser.parse_args().rows or list(ROWS)
    if unknown := set(chosen) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if reason := Lab.missing() or Argo.missing() or Flyte.missing():
        sys.exit(reason)
    failed = []
    with Lab() as lab:
        bench = Bench(lab)
        for name in chosen:
            print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
            try:
                for line in ROWS[name](bench):
                    print(f"  {line}  [load {os.getloadavg()[0]:.0f}]", flush=True)
            except Exception:  # the other rows take too long to lose
                traceback.print_exc()
                failed.append(name)
            bench.clear()
    if failed:
        sys.exit(f"these rows did not finish: {', '.join(failed)}")


main()
