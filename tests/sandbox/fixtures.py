"""A pytest plugin with two clusters, each started at its first use and shared by all tests.

Share them by keeping to a namespace, and to image names, of your own.
"""

from collections.abc import Iterator

import pytest

from bide.sandbox import Sandbox


@pytest.fixture(scope="session")
def sandbox() -> Iterator[Sandbox]:
    """Two simulated nodes, whose back-off runs 1, 2, 4, 8, 16 and then 30 s."""
    with Sandbox(nodes=2, speed=10) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def bare_sandbox() -> Iterator[Sandbox]:
    """One big node, `node1`, that never touches a pod: the test writes each status."""
    with Sandbox(simulate=False, cpu=10_000, memory="100Ti", pods=100_000) as cluster:
        yield cluster
