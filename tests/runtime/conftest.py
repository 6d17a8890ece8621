import pytest

from tests.runtime.stage import Stage
from tests.serving import Serve


@pytest.fixture
def stage(api):
    return Stage(api)


@pytest.fixture
def serve(bare_sandbox, stage):
    return lambda *flags: Serve(bare_sandbox.kubeconfig, stage.name, flags=flags)
