"""Programs from conda-forge, installed once into a per-user cache."""

import fcntl
import hashlib
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from bide.errors import BideError

KUBERNETES = "1.34.3"
"""The version that runs unless `BIDE_KUBERNETES` names another."""


class SandboxError(BideError):
    """A failure to install, start or steer the sandbox."""


def require_extra() -> None:
    """Say what to install if the libraries of the `sandbox` extra are absent."""
    extra = {"rattler": "py-rattler", "cryptography": "cryptography", "rich": "rich"}
    if absent := [name for module, name in extra.items() if not importlib.util.find_spec(module)]:
        raise SandboxError(
            f"the sandbox needs {', '.join(absent)}: "
            "run pip install '.[sandbox]' in bide's source folder"
        )


def kubernetes_version() -> str:
    """The version of Kubernetes to run."""
    wanted = os.environ.get("BIDE_KUBERNETES", "").strip() or KUBERNETES
    if not (version := re.fullmatch(r"v?(1\.[0-9]+\.[0-9]+)", wanted)):
        raise SandboxError(
            f"BIDE_KUBERNETES must be a whole version, such as {KUBERNETES}, not {wanted!r}"
        )
    return version[1]


def install_kubernetes() -> Path:
    """Install the control plane and `kubectl`. `kubernetes-server` brings the kubelet with it."""
    version = kubernetes_version()
    return install("etcd", f"kubernetes-client=={version}", f"kubernetes-server=={version}")


def install(*specs: str) -> Path:
    """Install conda-forge packages, and return the folder that holds their programs.

    Each set of specs has a prefix of its own under `$XDG_CACHE_HOME/bide`. Once it is complete,
    no network is needed. Concurrent callers take turns, and an interrupted install is done again.
    """
    wanted = sorted(set(specs))
    if not wanted:
        raise ValueError("name at least one package")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "bide"
    key = "\n".join([sys.platform, platform.machine(), *wanted])
    prefix = cache / "programs-v1" / hashlib.sha256(key.encode()).hexdigest()[:16]
    complete = prefix / ".complete"
    try:
        if not complete.exists():
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with prefix.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    _download(wanted, prefix, cache / "downloads", lock.fileno())
                    complete.write_text(key)
    except OSError as error:
        raise SandboxError(
            f"cannot install into {cache}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you can write."
        ) from error
    return prefix / "bin"


def _download(specs: list[str], prefix: Path, downloads: Path, lock: int) -> None:
    """Run rattler in a process of its own, since its threads cannot be interrupted.

    The process shares the lock, so nobody else enters the prefix while it may still write there,
    and it exits when its standard input closes, so it does not outlive us.
    """
    require_extra()
    print(f"bide: installing {', '.join(specs)} from conda-forge, once", file=sys.stderr)
    script = Path(__file__).with_name("download.py")
    with subprocess.Popen(
        [sys.executable, "-P", script, prefix, downloads, *specs],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        pass_fds=[lock],
        start_new_session=True,
    ) as child:
        assert child.stdout
        try:
            complaint = " ".join(child.stdout.read().split())
            child.wait()
        finally:
            child.kill()
    if child.returncode:
        raise SandboxError(complaint or f"the installer ended with status {child.returncode}")
