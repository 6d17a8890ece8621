"""A cluster of its own that knows TaskActions, with a server that has the Gate and the Mutator."""

import pytest

from bide.sandbox import Sandbox
from tests.conftest import api_of
from tests.flyte2.helpers import Executor
from tests.lab.flyte2 import define_task_actions
from tests.mutator.helpers import protect
from tests.serving import Serve, free_port


@pytest.fixture(scope="package")
def own_sandbox():
    with Sandbox(simulate=False) as cluster:
        define_task_actions(api_of(cluster))
        yield cluster


@pytest.fixture(scope="package")
def server(own_sandbox):
    port = free_port()
    # With the same namespace of its own, it would release the stand-ins of a test's other server.
    flags = ["--gate", "--mutate", "--bide-namespace=kube-system", f"--metrics={port}"]
    with Serve(own_sandbox.kubeconfig, flags=flags) as running:
        running.metrics = f"http://127.0.0.1:{port}/metrics"
        yield running


@pytest.fixture
def unserved(own_sandbox):
    with Executor(api_of(own_sandbox)) as space:
        yield space


@pytest.fixture
def space(unserved, server):
    protect(unserved.api, unserved.name)
    return unserved
