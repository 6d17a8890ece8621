import pytest

from tests.serving import Serve


@pytest.fixture
def serve(bare_sandbox, stage):
    return lambda *flags: Serve(bare_sandbox.kubeconfig, stage.name, flags=flags)
