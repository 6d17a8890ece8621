"""Hardening a file again reads all that the first release wrote in it.

That is the annotation `bide/hardened`, and the header of each retry expression. If any of it were
misread, bide's old additions would pass for the user's own, and the two results would differ.
"""

import pytest
import yaml

from bide_argo import Policy, harden
from tests.release.outputs import FROZEN, bide

SAMPLES = ["fan-out", "nested-loops", "own-retries", "resource"]


def read(name):
    return yaml.safe_load((FROZEN / "argo" / f"{name}.yaml").read_text())


def hardened(workflow, policy=None):
    return harden(workflow, policy, on_note=lambda note: None)


@pytest.mark.parametrize(
    "policy", [None, Policy(resubmits=5, quota_wait="1h")], ids=["same", "new"]
)
@pytest.mark.parametrize("name", SAMPLES)
def test_an_old_result_hardens_as_its_original_does(name, policy):
    afresh = hardened(read(name), policy)

    assert afresh != read(name)
    assert hardened(read(f"{name}.hardened"), policy) == afresh


def test_so_does_one_that_had_a_policy_of_its_own():
    policy = Policy(resubmits=7, quota_wait="1h")

    assert hardened(read("own-retries.with-policy"), policy) == hardened(
        read("own-retries"), policy
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_the_command_agrees(name):
    done = bide("harden", "--quiet", FROZEN / "argo" / f"{name}.hardened.yaml")

    assert (done.returncode, yaml.safe_load(done.stdout)) == (0, hardened(read(name)))
