"""The rows cover what they should, and the manual shows each of them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.survival.faults import BideDown
from benchmarks.survival.row import CONNECTOR
from benchmarks.survival.rows import all_rows

ROOT = Path(__file__).parents[2]


def table_in(page):
    lines = re.finditer(
        r"(?m)^\| `((?:argo|flyte2?|connector|all)/\S+)` .*", (ROOT / page).read_text()
    )
    return {line[1]: line[0] for line in lines}


def test_the_manual_has_every_row_and_none_has_failed():
    table, rows = table_in("docs/survival.md"), all_rows()

    assert list(table) == [row.name for row in rows]
    assert len(table) >= 40
    for row in rows:
        standing = f"open, until issue {row.open_until}" if row.open_until else "better|as good"
        assert re.search(rf"\| ({standing}) \|$", table[row.name])


def test_the_readme_repeats_rows_of_the_manual_word_for_word():
    headlines = table_in("README.md")

    assert headlines
    assert headlines.items() <= table_in("docs/survival.md").items()


@pytest.mark.parametrize("seed", range(20))
def test_no_row_stops_a_connector_that_another_row_needs(seed):
    rows = [row for row in all_rows(seed) if row.engine == CONNECTOR]
    for row in rows:
        if any(isinstance(fault, BideDown) for fault in row.faults):
            assert [each for each in rows if each.has_outage == row.has_outage] == [row]


@pytest.mark.soak
def test_rows_are_chosen_by_name_and_an_unknown_one_is_refused():
    def run(*names):
        argv = [sys.executable, "-m", "benchmarks.survival", "--list", *names]
        return subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, check=False)

    assert run("argo/dag/bug/retry").stdout == "argo/dag/bug/retry\n"
    refused = run("argo/dag/bug/rerty")
    assert (refused.returncode, "no row is called argo/dag/bug/rerty" in refused.stderr) == (
        2,
        True,
    )
