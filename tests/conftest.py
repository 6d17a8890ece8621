import json

import pytest

from tests.lab.api import Api
from tests.stage import Stage

pytest_plugins = ["tests.lab.fixtures", "tests.sandbox.fixtures"]


def api_of(sandbox):
    config = json.loads(sandbox.kubeconfig.read_bytes())
    server, token = config["clusters"][0]["cluster"]["server"], config["users"][0]["user"]["token"]
    return Api(server, token, sandbox.kubeconfig.with_name("tls.crt"))


@pytest.fixture(scope="session")
def api(bare_sandbox):
    """The real API server of the sandbox whose pods' statuses the tests write."""
    return api_of(bare_sandbox)


@pytest.fixture
def stage(api):
    return Stage(api)
