# mypy: disable-error-code="import-untyped"
"""One Flyte workflow as a plan: its nodes against `max_parallelism`, and its tasks' pods."""

import inspect
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flytekit import LaunchPlan, PythonFunctionTask
from flytekit.core.array_node import ArrayNode
from flytekit.core.array_node_map_task import ArrayNodeMapTask
from flytekit.core.base_task import PythonTask
from flytekit.core.condition import BranchNode
from flytekit.core.gate import Gate
from flytekit.core.legacy_map_task import MapPythonTask
from flytekit.core.reference_entity import ReferenceEntity
from flytekit.core.workflow import WorkflowBase

from bide.check.plan import Budget, Plan, Step
from bide.check.report import BACKEND, EVICTION, INVALID, Place
from bide.errors import BideError
from bide.verdicts import causes
from bide.verdicts.parallelism import Charge, Graph, Node
from bide.verdicts.policy import POLICY_ANNOTATION
from bide_flyte._contract import TASK_TYPE
from bide_flyte._cost import array_node
from bide_flyte._guard import policy_of
from bide_flyte.backend import SettingError
from bide_flyte.check_backend import Settings
from bide_flyte.check_lines import call_lines
from bide_flyte.check_pods import Pods

_ONE_POD = {"python-task", "container", "raw-container", "sidecar", "container_array", TASK_TYPE}
_MAPS = (ArrayNodeMapTask, MapPythonTask, ArrayNode)
_BEHAVIOUR = "propeller.array-node-config.default-parallelism-behavior"


@dataclass(frozen=True)
class Launch:
    """How a workflow is started, and on what."""

    settings: Settings
    version: tuple[int, ...] | None
    max_parallelism: int | None
    account: str


class Planner:
    def __init__(self, plan: Plan, launch: Launch) -> None:
        self._plan, self._launch, self._settings = plan, launch, launch.settings
        self._pods = Pods(launch.settings)
        self._steps: dict[tuple[str, str], Step] = {}
        self._graphs: dict[object, Graph] = {}

    def add(self, workflow: Any, maps: tuple[Step, ...] = (), *, is_child: bool = False) -> None:
        """A workflow that runs as an execution of its own. A child has its parent's limit."""
        position, graph = len(self._plan.budgets), self._graph(workflow, maps)
        if all(budget.graph is not graph for budget in self._plan.budgets):
            setting = f"the max_parallelism of {graph.name}" if is_child else "max_parallelism"
            budget = Budget(setting, self._launch.max_parallelism, graph, self._steps)
            self._plan.budgets.insert(position, budget)

    def _graph(self, workflow: Any, maps: tuple[Step, ...]) -> Graph:
        if (id(workflow), maps) in self._graphs:
            return self._graphs[id(workflow), maps]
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
        self._graphs[id(workflow), maps] = graph = Graph(own, workflow.name)
        return graph

    def _node(self, node: Any, name: str, graph: str, step: Step, maps: tuple[Step, ...]) -> Node:
        entity, result = node.flyte_entity, Node(name=name)
        outer = node
        if _is_isolated(entity):
            node = entity.workflow.nodes[0]
            entity = node.flyte_entity
        if isinstance(entity, _MAPS):
            step = replace(step, items=_count_items(outer, entity), fix=self._map_fix())
            if node is outer:
                result = self._map(entity, name, step.items)
            maps = (*maps, step) if step.is_map else maps
            entity = entity.target if isinstance(entity, ArrayNode) else entity
        if isinstance(entity, ReferenceEntity):
            self._plan.note(step, "not checked: it is a reference to something registered")
        elif isinstance(entity, WorkflowBase):
            result = Node(name=name, body=self._graph(entity, maps), charge=Charge.PER_POD)
        elif isinstance(entity, LaunchPlan):
            self.add(entity.workflow, maps, is_child=True)
        elif isinstance(entity, BranchNode):
            result = Node(name=name, body=self._branches(entity, step, maps), charge=Charge.PER_POD)
        elif isinstance(entity, Gate):
            result = Node(name=name, body=0)
        elif isinstance(entity, PythonTask):
            self._task(entity, node, step, maps)
        else:
            self._plan.note(step, f"not checked: it is a {type(entity).__name__}")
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
        is_old = self._is_before(1, 16, 5)
        if not is_old and (behaviour == "unlimited" or (behaviour, concurrency) == ("hybrid", 0)):
            return Node(name=name)
        node = array_node(name, concurrency, items=items, before_1_16_5=is_old)
        return (
            Node(name=name) if node.charge is Charge.ONCE else replace(node, charge=Charge.PER_POD)
        )

    def _map_fix(self) -> str:
        if self._is_before(1, 16, 5):
            return "Use bide_flyte.map_task(..., isolate=True), or upgrade Flyte to 1.16.5."
        fix = "Use bide_flyte.map_task, or give the map a concurrency."
        if self._settings.given:
            return fix
        return (
            f"{fix} On 1.16.5 or later with default-parallelism-behavior unlimited it already "
            "costs 1, which --flyte-config would show."
        )

    def _is_before(self, *version: int) -> bool:
        return self._launch.version is not None and self._launch.version < version

    def _task(self, task: Any, node: Any, call: Step, maps: tuple[Step, ...]) -> None:
        inner = getattr(task, "_run_task", task)
        step = Step(_written(task), place_of(inner, call.place))
        if getattr(inner, "execution_mode", None) == PythonFunctionTask.ExecutionBehavior.DYNAMIC:
            self._plan.note(step, "only the run will tell its nodes, which share max_parallelism")
        if task.task_type not in _ONE_POD:
            self._plan.note(step, f"not checked: Flyte's {task.task_type} plugin runs it")
            return
        try:
            pod = self._pods.plan(task, node, step, maps, self._launch.account)
            too_large = "; ".join(self._pods.above_the_platform(task))
            policy = policy_of(task.metadata)
        except SettingError:
            raise
        except BideError as error:
            problem, _, fix = str(error).partition(". ")
            self._plan.find(INVALID, call, problem, fix or "Correct the task's settings.")
            return
        self._plan.pods.append(pod)
        if too_large:
            fix = "Ask for less, or have task_resources.limits raised."
            self._plan.find(
                causes.SPEC_REFUSED.name, step, f"Flyte will not register it: {too_large}", fix
            )
        if task.task_type == "raw-container":
            self._plan.note(step, "its pod was tried without Flyte's co-pilot containers")
        if task.task_type == TASK_TYPE:
            self._connector_task(step)
            return
        is_guarded = POLICY_ANNOTATION in (task.metadata.annotations or {})
        if is_guarded and self._settings.given:
            self._plan.findings += self._settings.for_native(policy)
        self._eviction(task, node, step, is_guarded)

    def _connector_task(self, step: Step) -> None:
        if self._is_before(1, 16, 7):
            message = "Flyte before 1.16.7 does not give a connector the finished pod"
            self._plan.find(
                BACKEND, step, message, "Upgrade Flyte, or use @guarded in place of Bide."
            )
        if self._settings.given:
            self._plan.findings += self._settings.for_connector()

    def _eviction(self, task: Any, node: Any, step: Step, is_guarded: bool) -> None:
        """Flyte pays for a pod that is deleted, but charges the user when its node evicts it."""
        metadata = getattr(task, "sub_node_metadata", None) or node.metadata
        retries = getattr(metadata.retries, "retries", 0) or task.metadata.retries
        if retries or self._settings.get("propeller.node-config.default-max-attempts", int) > 1:
            return
        which = (
            "any eviction"
            if self._settings.ignores_retry_cause
            else "an eviction under node pressure"
        )
        message = (
            f"{which} would kill this task: Flyte charges that to its retries, and it has none"
        )
        if is_guarded:
            self._plan.note(step, f"{message}; the Watcher replaces no pod that has started")
        else:
            fix = "Give it retries=1 or more, or outside a map task_config=Bide()."
            self._plan.find(EVICTION, step, message, fix)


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
