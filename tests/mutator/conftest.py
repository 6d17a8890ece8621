"""A cluster of its own, as Argo's kinds would set the garbage collector on other tests' pods."""

import pytest

from bide.sandbox import Sandbox
from tests.conftest import api_of
from tests.mutator.helpers import configure, define_argo, protect
from tests.serving import Serve, free_port
from tests.stage import Stage


@pytest.fixture(scope="package")
def own_sandbox():
    with Sandbox(simulate=False) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def own_api(own_sandbox):
    define_argo(api := api_of(own_sandbox))
    return api


@pytest.fixture(scope="package")
def server(own_sandbox, own_api):
    port = free_port()
    with Serve(own_sandbox.kubeconfig, flags=["--mutate", f"--metrics={port}"]) as running:
        running.metrics = f"http://127.0.0.1:{port}/metrics"
        yield running


@pytest.fixture
def team(own_api, server):
    """A protected namespace, under a controller with the default settings."""
    configure(own_api, {})
    stage = Stage(own_api)
    protect(own_api, stage.name)
    return stage
