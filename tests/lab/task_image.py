"""The image that Flyte tasks run in, made from this Python and its installed packages."""

import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.lab.cluster import Lab
from tests.lab.images import image_root, pack, place

PROJECT_PACKAGES = ("bide", "bide_argo", "bide_flyte")
PYTHON = f"python{sysconfig.get_python_version()}"
SITE = f"usr/lib/{PYTHON}/packages"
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


def push_task_image(lab: Lab) -> str:
    """Push busybox, a cached layer of Python and libraries, and the project's code as it is now."""
    env = {"PYTHONPATH": f"/{SITE}", "LD_LIBRARY_PATH": "/usr/lib", "LANG": "C.UTF-8"}
    with image_root() as root:
        for package in PROJECT_PACKAGES:
            source = importlib.util.find_spec(package).submodule_search_locations[0]
            shutil.copytree(source, root / SITE / package)
        copy_files(importlib.metadata.distribution("bide"), root / SITE, only="*.dist-info/*")
        byte_compile(root)
        return lab.push_image("task:1", runtime_layer(), root, env=env, workdir="/root")


def runtime_layer() -> Path:
    """The heavy layer, built again only when Python, a library or this file changes."""
    libraries = dependencies("bide[flyte]")
    versions = sorted(f"{library.name}=={library.version}" for library in libraries)
    key = hashlib.sha256(repr([sys.version, versions, Path(__file__).read_text()]).encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bide", "lab")
    layer = cache / f"task-{key.hexdigest()[:16]}.tar"
    if not layer.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with image_root() as root, tempfile.TemporaryDirectory(dir=cache) as scratch:
            build_runtime(root, libraries)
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


def build_runtime(root: Path, libraries: list[importlib.metadata.Distribution]) -> None:
    stdlib = root / "usr/lib" / PYTHON
    unused = shutil.ignore_patterns(*UNUSED_STDLIB)
    shutil.copytree(
        sysconfig.get_path("stdlib"), stdlib, ignore=unused, ignore_dangling_symlinks=True
    )
    for library in libraries:
        copy_files(library, root / SITE)
    byte_compile(root)

    python = Path(sys.executable).resolve()
    tar = Path(shutil.which("tar"))  # flytekit unpacks a task's code with GNU tar's options.
    place(python, root / "usr/bin/python")
    place(tar, root / "usr/bin/tar")
    (root / "usr/bin/python3").symlink_to("python")
    for shared in shared_libraries([python, tar, *root.rglob("*.so")]):
        if shared.name.startswith("ld-"):  # The loader is named by its full path.
            place(shared, root / shared.relative_to("/"))
        elif not shared.is_relative_to(root):
            place(shared, root / "usr/lib" / shared.name)

    for script in importlib.metadata.distribution("flytekit").entry_points:
        if script.group == "console_scripts":
            launcher = root / "usr/bin" / script.name
            call = f"import {script.module} as module\nraise SystemExit(module.{script.attr}())\n"
            launcher.write_text(f"#!/usr/bin/python\n{call}")
            launcher.chmod(0o755)


def copy_files(library: importlib.metadata.Distribution, site: Path, only: str = "*") -> None:
    for file in library.files:
        if ".." not in file.parts and file.match(only) and file.locate().is_file():
            place(file.locate(), site / file)


def byte_compile(root: Path) -> None:
    """Compile once here, or every task would. Packages ship some files that are not Python 3."""
    command = [sys.executable, "-m", "compileall", "-qq", "-j0", "-s", root, "-p", "/", root]
    subprocess.run(command, check=False, capture_output=True)


def shared_libraries(programs: list[Path]) -> set[Path]:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False)
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", listing.stdout)}
