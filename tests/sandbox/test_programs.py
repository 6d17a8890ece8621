"""The installer, against conda-forge."""

import signal
import socket
import subprocess
import sys

import pytest

from bide.sandbox import Sandbox, SandboxError
from bide.sandbox.programs import KUBERNETES, install, kubernetes_version
from tests.sandbox.helpers import eventually, processes_with

INSTALL = [sys.executable, "-c", "from bide.sandbox.programs import *; print(install('etcd'))"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def go_offline(monkeypatch):
    """Send downloads through a proxy that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        def go():
            for name in ("https_proxy", "HTTPS_PROXY"):
                monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
            for name in ("no_proxy", "NO_PROXY"):
                monkeypatch.delenv(name, raising=False)

        yield go


@pytest.mark.soak
def test_an_interrupted_install_is_done_once_more_and_then_works_offline(cache, go_offline):
    with subprocess.Popen(INSTALL) as interrupted:
        eventually(lambda: list(cache.glob("bide/downloads/packages/etcd*")), 200)
        interrupted.kill()
    assert interrupted.returncode == -signal.SIGKILL
    eventually(lambda: not processes_with(cache), 20)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen(INSTALL, **pipes) for _ in range(3)]
    folders, notes = zip(*(racer.communicate() for racer in racers), strict=True)
    assert "".join(notes).count("installing") == 1

    go_offline()
    programs = install("etcd", "etcd")
    assert set(folders) == {f"{programs}\n"}
    assert subprocess.check_output([programs / "etcd", "--version"]).startswith(b"etcd Version")


def test_no_network_is_a_clear_error(cache, go_offline):
    go_offline()
    with pytest.raises(SandboxError, match=r"^cannot download etcd from conda-forge: .+$"):
        install("etcd")


def test_a_package_that_the_platform_lacks_is_a_clear_error(cache):
    with pytest.raises(SandboxError, match=f"^conda-forge has no etcd==99 for {sys.platform} on "):
        install("etcd==99")


def test_a_cache_that_cannot_be_written_is_a_clear_error(cache):
    (cache / "bide").touch()
    with pytest.raises(SandboxError, match="Set XDG_CACHE_HOME"):
        install("etcd")


@pytest.mark.parametrize(
    ("typed", "version"), [("", KUBERNETES), ("1.30.3", "1.30.3"), (" v1.30.3\n", "1.30.3")]
)
def test_the_environment_chooses_the_version(monkeypatch, typed, version):
    monkeypatch.setenv("BIDE_KUBERNETES", typed)
    assert kubernetes_version() == version


@pytest.mark.parametrize("typed", ["1.30", "latest", "1.30.*", "1.30.3 etcd"])
def test_what_is_no_version_is_a_clear_error(monkeypatch, typed):
    monkeypatch.setenv("BIDE_KUBERNETES", typed)
    with pytest.raises(SandboxError, match=r"^BIDE_KUBERNETES must be a whole version"), Sandbox():
        pass
