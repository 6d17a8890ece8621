import pytest

from tests.sandbox.helpers import Space


@pytest.fixture
def space(sandbox):
    made = Space(sandbox)
    yield made
    made.close()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """A TMPDIR that marks the processes that the test starts, and holds their files."""
    folder = tmp_path / "a scratch folder"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder
