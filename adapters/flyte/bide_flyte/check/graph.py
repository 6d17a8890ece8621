# mypy: disable-error-code="import-untyped"
"""One Flyte workflow as a plan: its nodes against `max_parallelism`, and its tasks' pods."""

import inspect
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from flytekit import LaunchPlan, PythonFunctionTask
from flytekit.core.array_node import ArrayNode
from flytekit.core.array_node_map_task import ArrayNodeMapTask
from flytekit.core.base_task import PythonTask
from flytekit.core.condition import BranchNode
from flytekit.core.gate import Gate
from flytekit.core.legacy_map_task import MapPythonTask
from flytekit.core.node import Node as FlyteNode
from flytekit.core.reference_entity import ReferenceEntity
from flytekit.core.workflow import WorkflowBase
from flytekit.models.core.workflow import NodeMetadata
from flytekit.models.literals import RetryStrategy
from flytekit.remote.remote_callable import RemoteEntity

from bide.adapter.check import EVICTION, Budget, Note, Place, Plan, State, Step
from bide.adapter.parallelism import Charge, Graph, Node
from bide_flyte.check.dynamic import read_body
from bide_flyte.check.lines import call_lines
from bide_flyte.check.tasks import Launch, Tasks, TaskUse
from bide_flyte.config import SettingError
from bide_flyte.tasks.cost import array_node
from bide_flyte.tasks.fan_out import FanOut

_MAPS = (ArrayNodeMapTask, MapPythonTask, ArrayNode)
_BEHAVIOUR = "propeller.array-node-config.default-parallelism-behavior"
_MODES = PythonFunctionTask.ExecutionBehavior


class Planner:
    """The builder of one workflow's plan."""

    def __init__(self, plan: Plan, launch: Launch, opened: set[int] | None = None) -> None:
        """`opened` has the id of each dynamic task that has been looked into."""
        self._plan, self._launch, self._settings = plan, launch, launch.settings
        self._tasks = Tasks(plan, launch)
        self._opened = set() if opened is None else opened
        self._steps: dict[tuple[str, str], Step] = {}
        self._graphs: dict[object, Graph] = {}

    def add(self, workflow: Any, maps: tuple[Step, ...] = (), *, is_child: bool = False) -> None:
        """A workflow that runs as an execution of its own. A child has its parent's limit."""
        position, graph = len(self._plan.budgets), self._graph(workflow, maps)
        if all(budget.graph is not graph for budget in self._plan.budgets):
            setting = f"the max_parallelism of {graph.name}" if is_child else "max_parallelism"
            budget = Budget(setting, self._launch.max_parallelism, graph, self._steps)
            self._plan.budgets.insert(position, budget)

    def _add_child(self, launch_plan: Any, maps: tuple[Step, ...]) -> None:
        """A launch plan's labels and annotations hold only where its parent passes none down."""
        parent, tasks = self._launch, self._tasks
        metadata = {**metadata_of(launch_plan), **parent.metadata}
        self._launch = replace(parent, metadata=metadata, is_dynamic=False)
        self._tasks = Tasks(self._plan, self._launch)
        try:
            self.add(launch_plan.workflow, maps, is_child=True)
        finally:
            self._launch, self._tasks = parent, tasks

    def _graph(self, workflow: Any, maps: tuple[Step, ...]) -> Graph:
        if (key := (id(workflow), maps, repr(self._launch.metadata))) in self._graphs:
            return self._graphs[key]
        home, nodes = place_of(workflow, self._plan.place), list(workflow.nodes)
        names, title = _names(nodes), workflow.name.rpartition(".")[2]
        lines = call_lines(
            getattr(workflow, "function", None), [_written(n.flyte_entity) for n in nodes]
        )
        own = []
        for node, line in zip(nodes, lines, strict=True):
            step = Step(f"{title}.{names[id(node)]}", Place(home.file, line or home.line))
            after = tuple(names[id(each)] for each in node.upstream_nodes if id(each) in names)
            own.append(
                replace(self._node(node, names[id(node)], workflow.name, step, maps), after=after)
            )
        if handler := workflow.failure_node:
            self._node(handler, "on_failure", "", Step(f"{title}.on_failure", home), maps)
        self._graphs[key] = graph = Graph(own, workflow.name)
        return graph

    def _node(
        self,
        node: Any,
        name: str,
        graph: str,
        step: Step,
        maps: tuple[Step, ...],
        mapper: Any = None,
    ) -> Node:
        entity, result = node.flyte_entity, Node(name=name)
        outer = node
        if _is_isolated(entity):
            node = entity.workflow.nodes[0]
            entity = node.flyte_entity
        if isinstance(entity, FanOut):
            step = replace(step, items=_count_items(outer, entity))
            entity, maps = entity.item, (*maps, step) if step.is_map else maps
        if isinstance(entity, _MAPS):
            step = replace(step, items=_count_items(outer, entity), fix=self._map_fix(entity))
            if node is outer:
                result = self._map(entity, name, step.items)
            maps = (*maps, step) if step.is_map else maps
        if isinstance(entity, ArrayNode):
            entity = entity.target
            self._plan.note(step, "Flyte 1.16 rejects a map over a launch plan or a reference")
        if isinstance(entity, ReferenceEntity | RemoteEntity):
            fix = "Check the module that defines it."
            self._unseen(step, "it is a reference to something registered", fix)
        elif isinstance(entity, WorkflowBase):
            result = Node(name=name, body=self._graph(entity, maps), charge=Charge.PER_POD)
        elif isinstance(entity, LaunchPlan):
            self._add_child(entity, maps)
        elif isinstance(entity, BranchNode):
            result = Node(name=name, body=self._branches(entity, step, maps), charge=Charge.PER_POD)
        elif isinstance(entity, Gate):
            result = Node(name=name, body=0)
        elif isinstance(entity, PythonTask):
            home = place_of(getattr(entity, "_run_task", entity), step.place)
            self._task(TaskUse(entity, node, step, Step(_written(entity), home), maps, mapper))
        else:
            self._unseen(step, f"it is a {type(entity).__name__}")
        self._steps[graph, name] = step
        return result

    def _branches(self, branch: Any, step: Step, maps: tuple[Step, ...]) -> Graph:
        """Only one runs, which costs what they would cost one after another."""
        block = branch._ifelse_block
        cases = [case.then_node for case in (block.case, *(block.other or ()))]
        nodes = [node for node in (*cases, block.else_node) if node]
        names, own = _names(nodes), list[Node]()
        for node in nodes:
            inner = Step(f"{step.name}.{names[id(node)]}", step.place)
            made = self._node(node, names[id(node)], step.name, inner, maps)
            own.append(replace(made, after=tuple(each.name for each in own[-1:])))
        return Graph(own, step.name)

    def _map(self, entity: Any, name: str, items: int | None) -> Node:
        """One that costs 1 is given as one item, so that an enclosing sub-workflow pays 1 too."""
        if isinstance(entity, MapPythonTask):
            return Node(name=name)
        concurrency = entity.concurrency
        behaviour = self._settings.get(_BEHAVIOUR) or ("unlimited" if self._settings.given else "")
        is_old = self._launch.is_before(1, 16, 5)
        if not is_old and (behaviour == "unlimited" or (behaviour, concurrency) == ("hybrid", 0)):
            return Node(name=name)
        node = array_node(name, concurrency, items=items, before_1_16_5=is_old)
        return (
            Node(name=name) if node.charge is Charge.ONCE else replace(node, charge=Charge.PER_POD)
        )

    def _map_fix(self, entity: Any) -> str:
        if isinstance(entity, ArrayNode):  # bide's map_task refuses what this maps over
            old = self._launch.is_before(1, 16, 5)
            return f"Give the map a concurrency{' below the limit' if old else ''}."
        if self._launch.is_before(1, 16, 5):
            return "Use bide_flyte.map_task(..., isolate=True), or upgrade Flyte to 1.16.5."
        fix = "Use bide_flyte.map_task, or give the map a concurrency."
        if self._settings.given:
            return fix
        return (
            f"{fix} On 1.16.5 or later with default-parallelism-behavior unlimited it already "
            "costs 1, which --flyte-config would show."
        )

    def _task(self, use: TaskUse) -> None:
        self._tasks.add(use)
        mode = getattr(use.written, "execution_mode", None)
        if mode == _MODES.DYNAMIC:
            why = "only the run will tell its nodes, which share max_parallelism"
            self._plan.note(use.step, why)
        if mode in (_MODES.DYNAMIC, _MODES.EAGER) and id(use.task) not in self._opened:
            self._opened.add(id(use.task))
            self._look_inside(use.task, use.step)

    def _look_inside(self, task: Any, home: Step) -> None:
        """Rate what its source names. The run may not call that, so it makes no finding."""
        body, aside = read_body(task), Plan("", self._plan.engine, home.place)
        launch = replace(self._launch, is_dynamic=task.execution_mode == _MODES.DYNAMIC)
        planner = Planner(aside, launch, self._opened)
        for each in body.mentions:
            entity = each.entity
            if isinstance(entity, RemoteEntity):  # to ask it for more than its name may fetch it
                body.doubts.append(f"it runs {entity.name}, which is fetched from Flyte")
                continue
            place = Place(home.place.file, each.line) if each.line else place_of(entity, home.place)
            step = Step(f"{home.name}.{_written(entity)}", place)
            metadata = NodeMetadata("", retries=RetryStrategy(each.retries))
            try:
                planner._node(
                    FlyteNode("n", metadata, [], [], entity), "", "", step, (), each.mapper
                )
            except SettingError:
                raise
            except Exception as error:  # building a workflow runs the user's code
                planner._unseen(step, f"it cannot be built: {type(error).__name__}: {error}")
        self._plan.steps += aside.steps
        self._plan.notes += aside.notes
        for found in aside.findings:
            if found.code != EVICTION:  # the step's own state says that
                self._plan.notes.append(
                    Note(found.place, found.step, f"{found.message}. {found.fix}")
                )
        if doubts := dict.fromkeys(body.doubts):
            self._unseen(
                Step(f"{home.name}.*", home.place),
                f"it may run more than its source shows, as {', and '.join(doubts)}",
                "Call its tasks by name, and import them at the top of the module.",
            )

    def _unseen(self, step: Step, reason: str, fix: str = "") -> None:
        self._plan.note(step, f"not checked: {reason}")
        self._plan.rate(step, State.NOT_CHECKED, reason, fix)


def metadata_of(options: Any) -> dict[str, dict[str, str]]:
    """The labels and annotations that a launch plan, or a workflow's default options, sets."""
    models = {field: getattr(options, field, None) for field in ("labels", "annotations")}
    return {field: model.values for field, model in models.items() if model and model.values}


def place_of(entity: Any, otherwise: Place) -> Place:
    """Where a task's or a workflow's function is defined."""
    function = getattr(entity, "task_function", None) or getattr(entity, "function", None)
    if not (code := getattr(inspect.unwrap(function) if function else None, "__code__", None)):
        return otherwise
    file = Path(code.co_filename)
    if file.resolve() == Path(otherwise.file).resolve():
        return Place(otherwise.file, code.co_firstlineno)
    near = file.is_relative_to(Path.cwd())
    return Place(os.path.relpath(file) if near else str(file), code.co_firstlineno)


def _written(entity: Any) -> str:
    """The name under which the author knows what a node runs."""
    if _is_isolated(entity):
        entity = entity.workflow.nodes[0].flyte_entity
    entity = entity.item if isinstance(entity, FanOut) else entity
    entity = (
        entity.target if isinstance(entity, ArrayNode) else getattr(entity, "_run_task", entity)
    )
    return str(entity.name).rpartition(".")[2]


def _names(nodes: list[Any]) -> dict[int, str]:
    """Nodes that run the same thing are told apart by their ids."""
    counts = Counter(_written(node.flyte_entity) for node in nodes)
    return {
        id(node): name if counts[name] == 1 else f"{name}[{node.id}]"
        for node in nodes
        if (name := _written(node.flyte_entity)) is not None
    }


def _is_isolated(entity: Any) -> bool:
    """Whether this is the launch plan that `map_task(isolate=True)` puts around a map."""
    return isinstance(entity, LaunchPlan) and "-isolated-" in entity.name


def _count_items(node: Any, array: Any) -> int | None:
    bound = array.bound_inputs
    for each in node.bindings:
        if each.var not in bound and each.binding.collection is not None:
            return len(each.binding.collection.bindings)
    return None
