import pytest

from tests.runtime.stage import Stage


@pytest.fixture
def stage(api):
    return Stage(api)
