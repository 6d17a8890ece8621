import os

import pytest

from tests.conftest import api_of
from tests.stage import Stage


@pytest.fixture
def seed():
    """Set BIDE_SEED to try other faults. A failed test's output shows the seed."""
    chosen = int(os.environ.get("BIDE_SEED", "1"))
    print(f"BIDE_SEED={chosen}")
    return chosen


@pytest.fixture
def stage(api):
    """A namespace where the test plays the kubelet."""
    return Stage(api)


@pytest.fixture
def simulated(sandbox):
    """A namespace whose pods run."""
    return Stage(api_of(sandbox))
