import pytest

from tests.nodes.helpers import Yard


@pytest.fixture
def yard(api):
    yield (made := Yard(api))
    made.clear()
