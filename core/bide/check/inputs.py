"""The inputs of a check: files, folders, standard input and Python objects."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from bide.check.modules import Importer, failure
from bide.check.plan import Reader
from bide.check.report import Place
from bide.errors import BideError
from bide.limits import read_input
from bide.verdicts.documents import InputError

_STDIN = "<stdin>"
_SUFFIXES = (".yaml", ".yml", ".json")


class Inputs:
    """The reader that hands each input to the adapters, and collects the errors.

    `lenient` passes over a named file that holds no workflow, as is always done in a folder.
    """

    def __init__(self, readers: Sequence[Reader], importer: Importer, *, lenient: bool) -> None:
        self._readers, self._importer, self._lenient = readers, importer, lenient
        self._seen: set[tuple[str, str]] = set()
        self.errors: list[str] = []

    def read(self, source: object, caller: Place) -> None:
        try:
            if isinstance(source, str | os.PathLike):
                self._read_path(os.fspath(source))
            elif not sum(reader.read_objects([source], caller) for reader in self._readers):
                kind = f"{type(source).__module__}.{type(source).__name__}"
                raise BideError(f"{caller}: this {kind} is not a workflow that bide knows")
        except BideError as error:
            self.errors.append(str(error))

    def _read_path(self, source: str) -> None:
        file, colon, name = source.rpartition(":")
        if not (colon and file.lower().endswith(".py")):
            file, name = source, ""
        if file == "-" or not Path(file).is_dir():
            found = self._read_file(file, name, chosen=not self._lenient)
        else:
            found, errors = 0, len(self.errors)
            for path in _walk(Path(file)):
                try:
                    found += self._read_file(str(path), "", chosen=False)
                except BideError as error:
                    self.errors.append(str(error))
            found += len(self.errors) - errors
        # A check of nothing would pass for a check that found nothing.
        if not found and not self._lenient:
            raise BideError(f"{_STDIN if file == '-' else source}: there is no workflow in it")

    def _read_file(self, file: str, name: str, *, chosen: bool) -> int:
        python, label = file.lower().endswith(".py"), _STDIN if file == "-" else file

        def suspected(content: bytes) -> bool:
            text = content.decode(json.detect_encoding(content), errors="replace")
            if any(each.suspects(text, python=python) for each in self._readers):
                return True
            for each in self._readers:
                each.read_other(text)
            return False

        if (key := (os.path.realpath(file), name)) in self._seen:
            return 1
        try:
            content = read_input(file, only_if=None if chosen else suspected)
        except InputError as error:
            raise BideError(f"{label}: {error}") from None
        if not chosen and not content:
            return 0
        if python:
            found = self._read_module(Path(file), name)
        else:
            found = sum(reader.read_file(label, content) for reader in self._readers)
        if found:
            self._seen.add(key)
        return found

    def _read_module(self, file: Path, name: str) -> int:
        with redirect_stdout(sys.stderr):  # standard output is the report's
            with ExitStack() as stack:
                for reader in self._readers:
                    stack.enter_context(reader.importing())
                values = vars(self._importer.load(file))
            if name and name not in values:
                raise BideError(f"{file}: it defines no {name}")
            objects = [values[name]] if name else list(values.values())
            objects += [v for each in objects if type(each) in (list, tuple) for v in each]
            try:
                return sum(
                    reader.read_objects(objects, Place(str(file)), whole=not name)
                    for reader in self._readers
                )
            except BideError:
                raise
            except Exception as error:  # building a workflow runs the user's code
                raise BideError(f"{failure(error, file)}, while it was being built") from error


def _walk(folder: Path) -> Iterator[Path]:
    """Python files are left out, as to read one is to run it."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            path = Path(parent, name)
            if name.lower().endswith(_SUFFIXES) and not name.startswith(".") and path.is_file():
                yield path
