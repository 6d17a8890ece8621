import pytest

from bide.runner import Runner
from tests.conftest import api_of
from tests.faults.proxy import Proxy
from tests.runner.helpers import Space


@pytest.fixture
def space(sandbox):
    with Space(api_of(sandbox)) as fresh:
        yield fresh


@pytest.fixture
def start(sandbox, space):
    return lambda **options: Runner.start(
        space.name, **{"kubeconfig": sandbox.kubeconfig, **options}
    )


@pytest.fixture
def proxy(sandbox, tmp_path):
    with Proxy(sandbox, tmp_path) as running:
        yield running


@pytest.fixture(autouse=True)
def nothing_unforeseen(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if record.exc_info]
