"""The import of the user's Python files, done as their engines' own tools would do it."""

import importlib
import importlib.util
import os
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Self

from bide.errors import BideError


class Importer:
    """The importer of modules, which keeps one project at a time on `sys.path`.

    Two projects may have modules of the same name.
    """

    def __init__(self) -> None:
        self._root: Path | None = None
        self._path = list(sys.path)
        self._before = set(sys.modules)
        self._spared_bytecode = sys.dont_write_bytecode

    def __enter__(self) -> Self:
        sys.dont_write_bytecode = True  # pre-commit fails a hook that changes the project's files
        return self

    def __exit__(self, *_: object) -> None:
        self._leave()
        sys.dont_write_bytecode = self._spared_bytecode

    def load(self, file: Path) -> ModuleType:
        path = file.resolve()
        root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
        if root != self._root:
            self._leave()
            self._root = root
            sys.path[:] = [str(root), *self._path, str(Path.cwd())]
            importlib.invalidate_caches()
        parts = [
            part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"
        ]
        arguments, sys.argv = sys.argv, [str(file)]
        try:
            return _import(parts, path)
        except (Exception, SystemExit) as error:
            raise BideError(f"{failure(error, file)}, while it was being imported") from error
        finally:
            sys.argv = arguments

    def _leave(self) -> None:
        for name in sys.modules.keys() - self._before if self._root else ():
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
            home = f"{self._root}{os.sep}{name.partition('.')[0].lstrip('_')}"
            if file.startswith((f"{home}{os.sep}", f"{home}.")):
                del sys.modules[name]
        sys.path[:] = self._path


def failure(error: BaseException, file: Path) -> str:
    """An error in the user's code on one line, with its place in their file."""
    path = str(file.resolve())
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    if isinstance(error, SyntaxError) and error.filename == path:
        return f"{file}:{error.lineno or 1}: SyntaxError: {error.msg}"
    return f"{file}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"


def _import(parts: list[str], path: Path) -> ModuleType:
    name = ".".join(parts)
    if len(parts) > 1 or path.stem == "__init__":
        module = importlib.import_module(name)
        if Path(module.__file__ or "").resolve() != path:
            raise ImportError(f"the name {name} is taken by {module.__file__}")
        return module
    if (loaded := sys.modules.get(name)) and getattr(loaded, "__file__", None) == str(path):
        return loaded
    if loaded or name in sys.stdlib_module_names:
        name = f"_{name}"
        while name in sys.modules or name in sys.stdlib_module_names:
            name = f"_{name}"
    spec = importlib.util.spec_from_file_location(
        name, path, loader=SourceFileLoader(name, str(path))
    )
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
