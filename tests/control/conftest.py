import pytest

from tests.stage import Stage


@pytest.fixture
def home(api):
    """The flag that gives a server with -A a namespace of its own for its election."""
    return f"--bide-namespace={Stage(api).name}"


@pytest.fixture
def label(api):
    """Sets a namespace's mode and policy. Afterwards, no later test's server finds it."""
    labelled = set()

    def set_label(namespace, mode, policy=None):
        labelled.add(namespace)
        metadata = {"labels": {"bide/mode": mode}, "annotations": {"bide/policy": policy}}
        api.patch("namespaces", namespace, None, {"metadata": metadata})

    yield set_label
    for namespace in list(labelled):
        if api.get("namespaces", namespace):
            set_label(namespace, None)
