"""Hera's objects as manifests, and the lines of Python that made them."""

import ast
import linecache
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from bide.adapter import POLICY_ANNOTATION
from bide.adapter.check import Place
from bide.adapter.commands import check_data
from bide_argo.workflows.manifest import KINDS, Data, Manifest, fresh, section, workflows_in

_TALKS_TO_THE_SERVER = ("create", "create_as_workflow", "update", "wait", "lint", "get")


@contextmanager
def submitting_nothing(submitted: list[object]) -> Iterator[None]:
    """A module that ends in `w.create()` only adds the workflow to `submitted`."""
    from hera import workflows

    def keep(workflow: Any, *_: object, **__: object) -> object:
        submitted.append(workflow)
        return workflow

    async def keep_later(workflow: Any, *_: object, **__: object) -> object:
        return keep(workflow)

    stand_ins: dict[str, Callable[..., object]] = dict.fromkeys(_TALKS_TO_THE_SERVER, keep)
    stand_ins |= {f"async_{name}": keep_later for name in _TALKS_TO_THE_SERVER}
    real = [
        (kind, name, vars(kind)[name])
        for kind in (getattr(workflows, each) for each in KINDS)
        for name in stand_ins.keys() & vars(kind).keys()
    ]
    try:
        for kind, name, _ in real:
            setattr(kind, name, stand_ins[name])
        yield
    finally:
        for kind, name, method in real:
            setattr(kind, name, method)


def manifests_of(objects: Sequence[object]) -> list[Data]:
    """A workflow that has a hardened copy among the objects is only that copy's draft."""
    found: list[Manifest] = []
    for each in {id(each): each for each in objects}.values():
        if type(each) is dict and isinstance(each.get("kind"), str):
            if each["kind"] in KINDS or each["kind"].endswith("List"):
                check_data(each)
            found += (Manifest(fresh(data)) for data in workflows_in(each))
        elif any(
            kind.__module__ == "hera.workflows.workflow" and kind.__name__ == "Workflow"
            for kind in type(each).__mro__
        ):
            found.append(Manifest(_built(each)))
    hardened = [
        each
        for each in found
        if POLICY_ANNOTATION in section(each.spec, "podMetadata", "annotations")
    ]
    names = {(each.kind, each.name) for each in hardened}
    return [each.data for each in found if each in hardened or (each.kind, each.name) not in names]


def _built(workflow: Any) -> Data:
    from bide_argo.workflows.hera import through_data

    built: list[Data] = []

    def keep(data: Data) -> Data:
        check_data(data)
        built.append(fresh(msgspec.to_builtins(data)))
        return data

    through_data(workflow, keep)
    return built[0]


class SourceLines:
    """The lines of a Python file at which a workflow's templates and steps are written.

    Hera keeps no places, so a name is looked for in the source, from its workflow downwards.
    """

    def __init__(self, place: Place, manifest: Manifest) -> None:
        self._file, self._manifest = place.file, manifest
        self._lines: dict[tuple[str, str], list[int]] = {}
        with suppress(SyntaxError, ValueError):
            linecache.checkcache(place.file)
            for node in ast.walk(ast.parse("".join(linecache.getlines(place.file)))):
                for key in _names(node):
                    self._lines.setdefault(key, []).append(node.lineno)  # type: ignore[attr-defined]
        self._start = min(self._lines.get(("workflow", manifest.name), [place.line]))

    def locate(self, data: Data, is_call: bool) -> Place:
        if data is not self._manifest.data:
            for role in ("step", "call", "template") if is_call else ("template", "def", "step"):
                if lines := sorted(self._lines.get((role, str(data.get("name"))), ())):
                    return Place(
                        self._file, next((n for n in lines if n >= self._start), lines[-1])
                    )
        return Place(self._file, self._start)


def _names(node: ast.AST) -> Iterator[tuple[str, str]]:
    if isinstance(node, ast.FunctionDef):
        yield "def", node.name.replace("_", "-")
    elif isinstance(node, ast.Call):
        called = ast.unparse(node.func).rpartition(".")[2]
        yield "call", called.replace("_", "-")
        is_template = called == "script" or (
            called[:1].isupper() and called not in ("Step", "Task")
        )
        role = "workflow" if "Workflow" in called else "template" if is_template else "step"
        if called.endswith(("Parameter", "Artifact", "Env", "Volume")):
            return
        for keyword in node.keywords:
            if keyword.arg in ("name", "generate_name") and isinstance(keyword.value, ast.Constant):
                yield role, str(keyword.value.value)
