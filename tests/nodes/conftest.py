import pytest

from tests.deploy.conftest import argos_group, install  # noqa: F401
from tests.nodes.helpers import Yard


@pytest.fixture
def yard(api):
    yield (made := Yard(api))
    made.clear()
