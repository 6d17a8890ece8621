# mypy: disable-error-code="import-untyped", allow-subclassing-any
"""`map_task`: Flyte's own array node, with a policy on every item, at a cost of 1."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial
from typing import Any

import flytekit
from flytekit import PythonFunctionTask, TaskMetadata
from flytekit.configuration import SerializationSettings
from flytekit.core.array_node_map_task import ArrayNodeMapTask
from flytekit.core.base_task import PythonTask, Task
from flytekit.core.promise import create_and_link_node
from flytekit.core.python_function_task import PythonInstanceTask

from bide.adapter import POLICY_ANNOTATION
from bide_flyte.tasks.cost import concurrency_costing_one
from bide_flyte.tasks.fan_out import FanOut
from bide_flyte.tasks.guard import policy_of, with_policy
from bide_flyte.tasks.isolation import call_isolated, is_compiling
from bide_flyte.tasks.items import lost_arguments, lost_options
from bide_flyte.tasks.task import BideTask

_FURTHER_ARGUMENTS = {
    name
    for kind in (ArrayNodeMapTask, PythonTask, Task)
    for name in inspect.signature(kind.__init__).parameters
} - {"self", "name", "interface", "task_config", "task_type", "task_type_version"}  # the map's own


def map_task(
    target: Any,
    concurrency: int | None = None,
    min_successes: int | None = None,
    min_success_ratio: float = 1.0,
    run_all_sub_nodes: bool = False,
    *,
    isolate: bool = False,
    connector: bool = False,
    **kwargs: Any,
) -> Any:
    """`flytekit.map_task`, for `Bide` tasks and native ones, costing 1 against `max_parallelism`.

    The items are native pods, with the task's policy for the Watcher. Flyte before 1.16.5 charges
    for each of them unless `isolate` puts the map in a launch plan of its own. A warning names
    each option and argument that the items do not get.

    With `connector`, each item of a `Bide` task runs through the connector, and so gets the whole
    policy. Such a map is always in a launch plan of its own, and takes 1,000 items at most.
    """
    for name, count in (("concurrency", concurrency), ("min_successes", min_successes)):
        if count is not None and (type(count) is not int or count < 0):
            raise ValueError(f"{name}: {count!r} is not a whole number of 0 or more")
    for name, switch in (("isolate", isolate), ("connector", connector)):
        if not isinstance(switch, bool):
            raise ValueError(f"{name}: {switch!r} is neither True nor False")
    for name in sorted(kwargs.keys() - _FURTHER_ARGUMENTS):  # flytekit would ignore it in silence
        close = get_close_matches(name, [*inspect.signature(map_task).parameters], n=1)
        advice = (
            f"did you mean {close[0]}?" if close else "give it to the task, or to with_overrides"
        )
        raise TypeError(f"map_task has no argument {name!r}; {advice}")
    task: Any = target.func if isinstance(target, partial) else target
    options = {
        "concurrency": concurrency_costing_one(concurrency),
        "min_successes": min_successes,
        "min_success_ratio": min_success_ratio,
        "run_all_sub_nodes": run_all_sub_nodes,
        **kwargs,
    }
    if connector:
        _check_for_connector(task, options)
        return _ConnectorMap(target, **options | {"concurrency": concurrency})
    if not isinstance(task, PythonFunctionTask | PythonInstanceTask):
        return _over_registered(target, options, isolate)
    array = (_IsolatedMap if isolate else _Map)(target, **options)
    if lost := [*lost_options(task, kwargs.get("metadata")), *lost_arguments(options)]:
        message = f"the items of map_task({task.name}) do not get {'; '.join(lost)}"
        advice = ". With connector=True they get the whole policy" * isinstance(task, BideTask)
        warnings.warn(message + advice, stacklevel=2)
    return array


def _check_for_connector(task: Any, options: dict[str, Any]) -> None:
    if not isinstance(task, BideTask):
        raise TypeError(
            f"map_task(connector=True) needs a task with task_config=Bide(), and "
            f"{getattr(task, 'name', task)} is none"
        )
    usual = {"min_successes": None, "min_success_ratio": 1.0, "run_all_sub_nodes": False}
    for name, value in options.items():
        if name in usual and value != usual[name]:
            raise TypeError(f"with connector=True every item must succeed, so leave out {name}")
        if name not in usual and name != "concurrency":
            raise TypeError(f"with connector=True, give {name} to the task and not to its map")


def _over_registered(target: Any, options: dict[str, Any], isolate: bool) -> Any:
    """flytekit's own map, over a launch plan or a reference. It runs locally, and not on Flyte.

    Flyte's compiler checks a map's lists against the types of what it maps over. flytekit registers
    a copy of a task that takes lists, and cannot do so for what is registered by itself.
    """
    array = flytekit.map_task(target, **options)
    warnings.warn(
        f"Flyte 1.16.8 rejects a map over {array.name} with MismatchingBindings, as it is not a "
        "Python task. Map over a @task, or call it in a loop inside a @dynamic, with a launch plan "
        "listed in that task's node_dependency_hints.",
        stacklevel=3,
    )
    if not isolate:
        return array

    def isolated(*args: Any, **inputs: Any) -> Any:
        if not is_compiling(array.name):
            return array(*args, **inputs)
        fresh = flytekit.map_task(target, **options)
        return call_isolated(fresh, lambda own: fresh(**own), args, inputs)

    return isolated


class _Map(ArrayNodeMapTask):
    """A map, which describes a `Bide` task as native since Flyte cannot map connector tasks."""

    def __init__(self, target: Any, **options: Any) -> None:
        if options["min_successes"] and options["min_success_ratio"] == 1:
            options["min_success_ratio"] = None  # given both, Flyte keeps only the ratio
        super().__init__(target, **options)

    @property
    def task_type(self) -> str:
        return "python-task" if isinstance(self._run_task, BideTask) else self._run_task.task_type

    @property
    def metadata(self) -> TaskMetadata:
        """`metadata=` replaces all of the task's, and would take the policy with it."""
        own, task = self._metadata, self._run_task
        stored = policy_of(task.metadata)
        if isinstance(task, BideTask):
            stored = task.policy.over(stored)
        elif POLICY_ANNOTATION not in (task.metadata.annotations or {}):
            return own
        if own is not task.metadata:
            stored = policy_of(own).over(stored)
        described = with_policy(own, stored)
        described.generates_deck = own.generates_deck or self.enable_deck  # set on a copy otherwise
        return described

    @contextmanager
    def prepare_target(self) -> Iterator[None]:
        self._native.set_command_fn(self.get_command)
        try:
            yield
        finally:
            self._native.reset_command_fn()

    def get_custom(self, settings: SerializationSettings) -> Any:
        return self._native.get_custom(settings) or {}

    def get_config(self, settings: SerializationSettings) -> Any:
        return self._native.get_config(settings)

    def get_container(self, settings: SerializationSettings) -> Any:
        with self.prepare_target():
            return self._native.get_container(settings)

    def get_k8s_pod(self, settings: SerializationSettings) -> Any:
        with self.prepare_target():
            return self._native.get_k8s_pod(settings)

    @property
    def _native(self) -> Any:
        task = self._run_task
        return super(BideTask, task) if isinstance(task, BideTask) else task


class _IsolatedMap(_Map):
    """A map in a launch plan. Each call makes a new one, as each may have its own overrides."""

    def __init__(self, target: Any, **options: Any) -> None:
        super().__init__(target, **options)
        self._make = partial(_Map, target, **options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_compiling(self.name):
            return super().__call__(*args, **kwargs)
        fresh = self._fresh()
        inputs = {**(self._partial.keywords if self._partial else {}), **kwargs}

        def link(own: dict[str, Any]) -> Any:
            context = flytekit.FlyteContextManager.current_context()
            return create_and_link_node(context, entity=fresh, **own)

        return call_isolated(fresh, link, args, {**inputs, **self._bound_inputs_values})

    def _fresh(self) -> Any:
        fresh = self._make()
        fresh._metadata = self._metadata
        return fresh


class _ConnectorMap(_IsolatedMap):
    """A map whose launch plan holds a `FanOut`. Locally, it runs as any map does."""

    def _fresh(self) -> Any:
        item: Any = self._run_task
        # flytekit would give a task that is made during a compilation the workflow's resolver.
        contexts = flytekit.FlyteContextManager
        with contexts.with_context(contexts.current_context().with_compilation_state(None)):
            return FanOut(item, self.bound_inputs, self.concurrency)
