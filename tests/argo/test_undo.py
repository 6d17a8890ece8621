"""Hardening again starts from the original, whichever release hardened it before."""

from pathlib import Path

import pytest
import yaml

from tests.argo.helpers import by_name, harden_text, hardened
from tests.argo.loop_cases import CASES

ORIGINAL, FIRST = (
    (Path(__file__).parent / f"first_release/{name}.yaml").read_text()
    for name in ("original", "hardened")
)


@pytest.mark.parametrize("options", [{}, {"ceiling": 2}, {"retries_only": True}], ids=str)
@pytest.mark.parametrize("spec", [{}, {"retryStrategy": {"limit": 1}}], ids=str)
def test_a_file_of_the_first_release_is_repaired(options, spec):
    original, first = yaml.safe_load(ORIGINAL), yaml.safe_load(FIRST)
    assert {"check-retries", "main-regions-fan-out"} < by_name(first).keys()
    for each in (original, first):
        each["spec"] |= spec
    assert hardened(first, **options) == hardened(original, **options)


def test_it_is_repaired_as_text_too():
    assert yaml.safe_load(harden_text(FIRST)) == yaml.safe_load(harden_text(ORIGINAL))


def test_an_edited_wrapper_stays_and_loses_its_retry_node_or_is_named():
    first = yaml.safe_load(FIRST)
    for name in ("main-regions-fan-out", "check-retries"):
        by_name(first)[name]["serviceAccountName"] = "mine"
    result, notes = hardened(first)
    assert by_name(result)["main-regions-fan-out"]["serviceAccountName"] == "mine"
    assert "retryStrategy" not in by_name(result)["main-regions-fan-out"]
    assert "check-retries: left alone: this wrapper of bide's has been edited" in notes


@pytest.mark.parametrize("name", CASES)
def test_a_moved_loop_can_be_moved_back(name):
    _, manifest = CASES[name]
    plain, _ = hardened(manifest, retries_only=True)
    assert hardened(hardened(manifest)[0], retries_only=True)[0] == plain
