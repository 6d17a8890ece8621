"""Files of workflows: how they are decoded, hardened together and written back."""

import codecs
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bide.adapter import Policy
from bide.adapter.commands import InputError, read_input
from bide_argo.hardening import helm
from bide_argo.hardening.rewrite import manifests_in, rewrite
from bide_argo.hardening.splicer import YamlError, YamlSource, splice
from bide_argo.hardening.summary import StepCounts
from bide_argo.workflows.manifest import Data, HardenError, section, workflows_in
from bide_argo.workflows.shape import SPEC, ShapeError, check_shape

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class File:
    """The workflows in one file. An unreadable one raises HardenError, with its name and line.

    With `pods`, the fields from which Argo builds a pod must be readable too.
    """

    def __init__(self, name: str, content: bytes, *, pods: bool = False) -> None:
        self.name = name
        self._mark, self._encoding = next(
            (each for each in _MARKS if content.startswith(each[0])), (b"", "utf-8")
        )
        try:
            self.source = YamlSource(text := content[len(self._mark) :].decode(self._encoding))
            self.documents = self.source.documents()
            if any(workflows_in(self.documents)) and (line := helm.unquoted_action(self.source)):
                raise YamlError(line, helm.advice(name))
            self.manifests = manifests_in(self.documents, str(Path(name).absolute()), pods=pods)
        except UnicodeDecodeError as error:
            line = error.object[: error.start].count(b"\n") + 1
            raise self._error(line, f"this is not {self._encoding.upper()} text") from None
        except YamlError as error:
            line = error.line
            raise self._error(line, helm.explained(name, text, line, str(error))) from None
        except ShapeError as error:
            line = self.source.line(error.key)
            raise self._error(line, helm.explained(name, text, line, str(error))) from None
        except HardenError as error:
            raise self._error(0, str(error)) from None

    def text(self) -> str:
        """The file's text, with whatever has been done to its workflows."""
        try:
            return splice(self.source, self.documents)
        except YamlError as error:
            raise self._error(error.line, str(error)) from None

    def encode(self, text: str) -> bytes:
        """Text in the encoding that the file came in."""
        return self._mark + text.encode(self._encoding)

    def workflow_defaults(self) -> Data:
        """The spec in a controller's ConfigMap, in its `workflowDefaults`, or in those alone."""
        try:
            for found in self.documents:
                for key in ("data", "config", "workflowDefaults"):
                    if isinstance(found, dict) and key in found:
                        found = found[key]
                        if isinstance(found, str):
                            found = next(iter(YamlSource(found).documents()), None)
                if isinstance(found, dict) and "kind" not in found and section(found, "spec"):
                    check_shape(found["spec"], SPEC, "spec")
                    return section(found, "spec")
        except HardenError as error:
            raise self._error(0, f"workflowDefaults: {error}") from None
        raise self._error(0, "there are no workflowDefaults with a spec here")

    def _error(self, line: int, problem: str) -> HardenError:
        kind = helm.Unrendered if problem.startswith(helm.OPENING) else HardenError
        return kind(f"{self.name}:{line}: {problem}" if line else f"{self.name}: {problem}")


def read_file(path: Path) -> File:
    try:
        return File(str(path), read_input(path))
    except InputError as error:
        raise HardenError(f"{path}: {error}") from None


def harden_files(
    files: Sequence[File],
    policy: Policy,
    defaults: Data | None = None,
    *,
    ceiling: int | None = None,
    retries_only: bool = False,
    injected: tuple[str, ...] = (),
) -> list[StepCounts]:
    """Harden the workflows of all the files together, and count the protected steps of each."""
    manifests = [manifest for file in files for manifest in file.manifests]
    return rewrite(
        manifests, policy, defaults, ceiling=ceiling, retries_only=retries_only, injected=injected
    )


def replace_file(path: Path, content: bytes) -> None:
    """Swap a file's content in one step, so that it is always the old or the new in full."""
    path = path.resolve()
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".bide-", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(descriptor)
        shutil.copymode(path, temporary)
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            shutil.chown(temporary, path.stat().st_uid, path.stat().st_gid)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)
