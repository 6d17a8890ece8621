# mypy: disable-error-code="import-untyped"
"""What a `@dynamic` or an eager task can run, read from its source. None of its code is run."""

import ast
import inspect
import sys
import sysconfig
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import resolve_name
from types import FunctionType, MethodType, ModuleType
from typing import Any

import flytekit
from flytekit import LaunchPlan
from flytekit.core import legacy_map_task
from flytekit.core.array_node import ArrayNode
from flytekit.core.base_task import Task
from flytekit.core.node_creation import create_node
from flytekit.core.reference_entity import ReferenceEntity
from flytekit.core.workflow import WorkflowBase
from flytekit.remote.remote_callable import RemoteEntity

from bide_flyte.tasks.map import map_task

_ENTITIES = (Task, WorkflowBase, LaunchPlan, ReferenceEntity, RemoteEntity, ArrayNode)
_MAPPERS = (map_task, flytekit.map_task, legacy_map_task.map_task)
_MAKERS = (flytekit.task, flytekit.dynamic, flytekit.workflow, flytekit.reference_task)
_LOOKUPS = {
    *("getattr", "globals", "eval", "exec", "__import__", "import_module"),
    *("get_or_create", "fetch_task", "fetch_workflow", "fetch_launch_plan"),
}
_OURS = {"flytekit", "bide", "bide_flyte"}
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# Bounds the search through a large table of data, or a large library.
_MOST_VALUES = 100_000
_UNKNOWN = object()


@dataclass(frozen=True)
class Mention:
    """A task, workflow or launch plan that the source names, and how it is called there."""

    entity: Any
    line: int | None = None
    """In the file of the task's own function. None for what a helper or a hint names."""
    mapper: Any = None
    """The `map_task` that it is given to."""
    retries: int = 0
    """Those that `with_overrides` gives it."""


@dataclass
class Body:
    """What a function names, and each reason why it may run more than that."""

    mentions: list[Mention] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def read_body(task: Any) -> Body:
    """Follow the names in a task's function, through helpers, tables and the user's classes."""
    search = _Search(inspect.unwrap(task.task_function))
    body = search.run()
    for hint in task.node_dependency_hints or ():
        if not any(each.entity is hint for each in body.mentions):
            body.mentions.append(Mention(hint))
    if not body.mentions and not body.doubts:
        body.doubts.append("it names no task")
    return body


class _Search:
    """A search for the entities that a function names, and the functions that it calls."""

    def __init__(self, function: Any) -> None:
        self._function, self._body = function, Body()
        self._package = str(function.__module__).partition(".")[0]
        self._pending = deque([Mention(function)])
        self._seen: set[object] = set()

    def run(self) -> Body:
        while self._pending:
            if len(self._seen) > _MOST_VALUES:
                self._body.doubts.append("it refers to more than can be searched")
                break
            self._follow(self._pending.popleft())
        return self._body

    def _follow(self, found: Mention) -> None:
        value = found.entity
        is_code = _is(value, FunctionType, type)
        key = id(value) if is_code else (id(value), found.line, found.mapper, found.retries)
        if key in self._seen:
            return
        self._seen.add(key)
        if _is(value, *_ENTITIES):
            self._body.mentions.append(found)
        elif _is(value, FunctionType) and (value is self._function or self._is_users(value)):
            self._read(value)
        self._pending += (
            Mention(part, found.line, found.mapper, found.retries)
            for part in self._parts(value)
            if not _is(part, str, bytes, int, float)
        )

    def _parts(self, value: Any) -> list[Any]:
        """What a value holds, found without calling any of its methods."""
        if _is(value, dict):
            return list(dict.values(value))
        for kind in (list, tuple, set, frozenset):
            if _is(value, kind):
                return list(kind.__iter__(value))
        if _is(value, partial):
            return [value.func, value.args, value.keywords]
        if _is(value, MethodType, staticmethod, classmethod):
            return [value.__func__]
        if _is(value, property):
            return [value.fget]
        if _is(value, *_ENTITIES, ModuleType) or value is self._function:
            return []
        if _is(value, type):
            return [*vars(value).values(), *value.__bases__] if self._is_users(value) else []
        if self._is_users(type(value)) or type(value).__name__ == "SimpleNamespace":
            with suppress(AttributeError):
                return [type(value), object.__getattribute__(value, "__dict__")]
            return [type(value)]
        return list(filter(None, [inspect.getattr_static(value, "__wrapped__", None)]))

    def _is_users(self, code: Any) -> bool:
        """Whether a function or a class is the project's, or a library's that defines tasks."""
        name = str(code.__module__)
        if (package := name.partition(".")[0]) in _OURS or package in sys.stdlib_module_names:
            return False
        values = getattr(sys.modules.get(name), "__dict__", {})
        return (
            package == self._package
            or not str(values.get("__file__")).startswith(_INSTALLED)
            or any(_is(each, *_ENTITIES) for each in values.values())
        )

    def _read(self, function: Any) -> None:
        try:
            lines, first = inspect.getsourcelines(function.__code__)
            text = "".join(lines)
            # An `if` holds a method whose string has a line at the margin, as dedent could not.
            indented = text[:1].isspace()
            tree = ast.parse(f"if 1:\n{text}" if indented else text)
        except (OSError, SyntaxError):
            if function.__code__.co_filename != "<string>" or function is self._function:
                self._body.doubts.append(f"the source of {function.__name__} cannot be read")
            return  # a dataclass's methods are made from a string
        source = _Source(function, tree)
        for node, value in source.values():
            line = first + node.lineno - 1 - indented if function is self._function else None
            self._pending.append(Mention(value, line, *source.call_of(node, value)))
        self._pending.append(Mention(function.__defaults__))
        self._pending.append(Mention(function.__kwdefaults__))
        self._body.doubts += source.doubts
        if source.untraced_maps:
            self._body.doubts.append("it maps over something that only the run will tell")


class _Source:
    """One function's syntax tree, with the values that its names have before it runs."""

    def __init__(self, function: Any, tree: ast.AST) -> None:
        self.doubts: list[str] = []
        code = function.__code__
        defined = (
            n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)
        )
        own = next((each.body for each in defined if each.name == code.co_name), [tree])
        self._nodes = [node for statement in own for node in ast.walk(statement)]
        self._parents = {child: n for n in self._nodes for child in ast.iter_child_nodes(n)}
        local = {*code.co_varnames, *code.co_cellvars}
        self._names = {k: v for k, v in function.__globals__.items() if k not in local}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not set yet
                self._names[name] = cell.cell_contents
        for node in self._nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._import(node, function.__globals__.get("__package__"))
        self.untraced_maps = {
            node
            for node in self._nodes
            if isinstance(node, ast.Call) and _is_among(self._value(node.func), _MAPPERS)
        }

    def values(self) -> list[tuple[ast.expr, Any]]:
        """Each name, with as many of its attributes as can be looked up, and its value."""
        found: list[tuple[ast.expr, Any]] = []
        for node in self._nodes:
            if not isinstance(node, ast.Name | ast.Attribute) or type(node.ctx) is not ast.Load:
                continue
            value, parent = self._value(node), self._parents.get(node)
            is_called = isinstance(parent, ast.Call) and parent.func is node
            word = node.id if isinstance(node, ast.Name) else node.attr
            if is_called and word in _LOOKUPS:
                self.doubts.append(f"it calls {word}, whose result only the run will tell")
            if _is_among(value, _MAKERS) or (
                is_called and _is(value, type) and issubclass(value, _ENTITIES)
            ):
                self.doubts.append(f"it makes tasks of its own with {word}")
            is_prefix = isinstance(parent, ast.Attribute) and (
                _is(value, *_ENTITIES) or _is(self._value(parent), *_ENTITIES)
            )
            if value is not _UNKNOWN and not is_prefix:
                found.append((node, value))
        return found

    def call_of(self, node: ast.AST, value: Any) -> tuple[Any, int]:
        """The `map_task` and the retries in `map_task(partial(NODE))(...).with_overrides(...)`."""
        mapper, retries = None, 0
        while parent := self._parents.get(node):
            if isinstance(parent, ast.Call) and parent.func is node:
                if isinstance(node, ast.Attribute) and node.attr == "with_overrides":
                    retries = self._retries(parent) or retries
            elif isinstance(parent, ast.Call) and parent.args[:1] == [node]:
                if _is_among(called := self._value(parent.func), _MAPPERS):
                    mapper = called
                    if not _is(value, FunctionType, type):
                        self.untraced_maps.discard(parent)
                    if any(each.arg == "metadata" for each in parent.keywords):
                        self.doubts.append("it gives a map metadata that only the run will tell")
                elif not _is_among(called, (partial, create_node)):
                    break
            elif not isinstance(parent, ast.Attribute | ast.Subscript):
                break
            node = parent
        return mapper, retries

    def _retries(self, call: ast.Call) -> int:
        for keyword in call.keywords:
            if keyword.arg == "retries":
                if type(value := self._value(keyword.value)) is int:
                    return value
                self.doubts.append("it sets retries that only the run will tell")
                return 1
        return 0

    def _value(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self._names.get(node.id, _UNKNOWN)
        if isinstance(node, ast.Attribute):
            holder = self._value(node.value)
            if holder is not _UNKNOWN and not _is(holder, *_ENTITIES):
                return _attribute(holder, node.attr)
        return _UNKNOWN

    def _import(self, node: ast.Import | ast.ImportFrom, package: str | None) -> None:
        """To import is to run, so only the modules that are loaded already are looked into."""
        for alias in node.names:
            if isinstance(node, ast.Import):
                module, name = alias.name, alias.asname or alias.name.partition(".")[0]
                value = sys.modules.get(module if alias.asname else name, _UNKNOWN)
                value = value if module in sys.modules else _UNKNOWN
            else:
                module, name = "." * node.level + (node.module or ""), alias.asname or alias.name
                with suppress(ImportError):
                    module = resolve_name(module, package)
                value = _attribute(sys.modules.get(module), alias.name)
            self._names[name] = value
            if value is _UNKNOWN and module.partition(".")[0] not in sys.stdlib_module_names:
                self.doubts.append(f"it imports from {module} only when it runs")


def _attribute(holder: Any, name: str) -> Any:
    if holder is sys.modules["bide_flyte"]:  # it loads its names when they are asked for
        return getattr(holder, name, _UNKNOWN)
    return inspect.getattr_static(holder, name, _UNKNOWN)


def _is_among(value: Any, others: tuple[Any, ...]) -> bool:
    return any(value is each for each in others)


def _is(value: Any, *kinds: type) -> bool:
    """`isinstance`, which would ask a lazy object for its `__class__` and so run its code."""
    return issubclass(type(value), kinds)
