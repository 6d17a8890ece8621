"""The image that Flyte tasks run in, made from a Python and its installed packages."""

import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import certifi
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.lab.cluster import Lab
from tests.lab.images import image_root, pack, place

PROJECT_PACKAGES = ("bide", "bide_argo", "bide_flyte", "bide_flyte2")
UNUSED_STDLIB = (
    "site-packages",
    "test",
    "config-*",
    "idlelib",
    "lib2to3",
    "ensurepip",
    "*tkinter*",
    "*.opt-*",
)


@dataclass(frozen=True)
class Runtime:
    """A Python with some of its libraries. The scripts of the one that is the `sdk` are on PATH."""

    python: Path
    libraries: list[importlib.metadata.Distribution]
    sdk: str

    def ask(self, expression: str) -> str:
        script = f"import sys, sysconfig; print({expression})"
        return subprocess.check_output([self.python, "-c", script], text=True).strip()

    @cached_property
    def stdlib(self) -> str:
        """Where its standard library is in an image."""
        return f"usr/lib/python{self.ask('sysconfig.get_python_version()')}"

    @property
    def site(self) -> str:
        return f"{self.stdlib}/packages"


def push_task_image(lab: Lab) -> str:
    """The image of Flyte's tasks, and of bide's own pods."""
    return push(
        lab, "task:1", Runtime(Path(sys.executable), dependencies("bide[flyte]"), "flytekit")
    )


def push_sdk_image(lab: Lab, python: Path) -> str:
    """The image of Flyte 2's tasks, with all that this other Python has."""
    site = Runtime(python, [], "").ask("sysconfig.get_path('purelib')")
    libraries = [x for x in importlib.metadata.distributions(path=[site]) if x.name != "bide"]
    return push(lab, "sdk:1", Runtime(python, libraries, "flyte"))


def push(lab: Lab, name: str, runtime: Runtime) -> str:
    """Push busybox, a cached layer of Python and libraries, and the project's code as it is now."""
    site = runtime.site
    env = {"PYTHONPATH": f"/{site}", "LD_LIBRARY_PATH": "/usr/lib", "LANG": "C.UTF-8"}
    with image_root() as root:
        for package in PROJECT_PACKAGES:
            source = importlib.util.find_spec(package).submodule_search_locations[0]
            shutil.copytree(source, root / site / package)
        copy_files(importlib.metadata.distribution("bide"), root / site, only="*.dist-info/*")
        byte_compile(root, runtime.python)
        return lab.push_image(name, runtime_layer(runtime), root, env=env, workdir="/root")


def runtime_layer(runtime: Runtime) -> Path:
    """The heavy layer, built again only when Python, a library or this file changes."""
    versions = sorted(f"{library.name}=={library.version}" for library in runtime.libraries)
    inputs = [runtime.ask("sys.version"), versions, Path(__file__).read_text()]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bide", "lab")
    layer = cache / f"task-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}.tar"
    if not layer.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with image_root() as root, tempfile.TemporaryDirectory(dir=cache) as scratch:
            build_runtime(root, runtime)
            with Path(scratch, layer.name).open("wb") as archive:
                pack(root, archive)
            Path(archive.name).replace(layer)
    return layer


def dependencies(project: str) -> list[importlib.metadata.Distribution]:
    """Every installed distribution that a requirement needs, without the required one itself."""
    top = Requirement(project)
    seen: set[tuple[str, str]] = set()
    pending = [top]
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, importlib.metadata.requires(name) or ())
                pending += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    names = {name for name, _ in seen} - {top.name}
    return [importlib.metadata.distribution(name) for name in names]


def build_runtime(root: Path, runtime: Runtime) -> None:
    source, unused = (
        runtime.ask("sysconfig.get_path('stdlib')"),
        shutil.ignore_patterns(*UNUSED_STDLIB),
    )
    shutil.copytree(source, root / runtime.stdlib, ignore=unused, ignore_dangling_symlinks=True)
    for library in runtime.libraries:
        copy_files(library, root / runtime.site)
    byte_compile(root, runtime.python)
    # Flyte 2's SDK does not start without some authority's certificate, even with no TLS.
    place(certifi.where(), root / "etc/ssl/certs/ca-certificates.crt")

    python = runtime.python.resolve()
    tar = Path(shutil.which("tar"))  # flytekit unpacks a task's code with GNU tar's options.
    place(python, root / "usr/bin/python")
    place(tar, root / "usr/bin/tar")
    (root / "usr/bin/python3").symlink_to("python")
    for shared in shared_libraries([python, tar, *root.rglob("*.so")]):
        if shared.name.startswith("ld-"):  # The loader is named by its full path.
            place(shared, root / shared.relative_to("/"))
        elif not shared.is_relative_to(root):
            place(shared, root / "usr/lib" / shared.name)

    for script in next(x for x in runtime.libraries if x.name == runtime.sdk).entry_points:
        if script.group == "console_scripts":
            launcher = root / "usr/bin" / script.name
            call = f"import {script.module} as module\nraise SystemExit(module.{script.attr}())\n"
            launcher.write_text(f"#!/usr/bin/python\n{call}")
            launcher.chmod(0o755)


def copy_files(library: importlib.metadata.Distribution, site: Path, only: str = "*") -> None:
    for file in library.files:
        if ".." not in file.parts and file.match(only) and file.locate().is_file():
            place(file.locate(), site / file)


def byte_compile(root: Path, python: Path) -> None:
    """Compile once here, or every task would. Packages ship some files that are not Python 3."""
    command = [python, "-m", "compileall", "-qq", "-j0", "-s", root, "-p", "/", root]
    subprocess.run(command, check=False, capture_output=True)


def shared_libraries(programs: list[Path]) -> set[Path]:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False)
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", listing.stdout)}
