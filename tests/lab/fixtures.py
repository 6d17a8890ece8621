"""The pytest plugin: one lab for the session, with the engines started in it on first use."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from tests.lab.argo import Argo
from tests.lab.cluster import Lab
from tests.lab.flyte import Flyte
from tests.lab.flyte2 import Flyte2

ENGINES = {"argo": Argo.missing, "flyte": Flyte.missing, "flyte2": Flyte2.missing}
MARKERS = {"lab": "kubelet", "make_lab": "kubelet", **{name: name for name in ENGINES}}
NEEDS = {"kubelet": Lab.missing, **ENGINES}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Mark tests by their fixtures, and skip those whose marks ask for what is not here."""
    for item in items:
        for fixture in MARKERS.keys() & set(getattr(item, "fixturenames", ())):
            item.add_marker(MARKERS[fixture])
        needs = [need for marker, need in NEEDS.items() if item.get_closest_marker(marker)]
        if any(map(item.get_closest_marker, ENGINES)):
            item.add_marker("soak")
        if needs and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(900))  # The first test pays for downloads.
        for need in needs:
            if reason := need():
                item.add_marker(pytest.mark.skip(reason=reason))


def require(reason: str | None) -> None:
    if reason:
        pytest.skip(reason)


@pytest.fixture(scope="session")
def lab() -> Iterator[Lab]:
    require(Lab.missing())
    with Lab() as running:
        yield running


@pytest.fixture
def make_lab() -> Iterator[Callable[..., Lab]]:
    """Start labs with `Lab`'s options, for this test alone."""
    require(Lab.missing())
    with ExitStack() as labs:
        yield lambda **options: labs.enter_context(Lab(**options))


@pytest.fixture(scope="session")
def argo(lab: Lab) -> Argo:
    require(Argo.missing())
    return Argo(lab)


@pytest.fixture(scope="session")
def flyte(lab: Lab) -> Flyte:
    require(Flyte.missing())
    return Flyte(lab)


@pytest.fixture(scope="session")
def flyte2(lab: Lab) -> Flyte2:
    require(Flyte2.missing())
    return Flyte2(lab)
