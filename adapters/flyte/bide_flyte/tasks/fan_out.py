# mypy: disable-error-code="import-untyped", allow-subclassing-any
"""A map whose items go through the connector: a dynamic task that makes a node of each item.

Flyte's array node cannot run connector tasks. The nodes are made from the inputs as Flyte stores
them, so no item is downloaded or converted, and each has the cache key of a plain call.
"""

import hashlib
import inspect
import json
from collections import OrderedDict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from flytekit import FlyteContext, Resources, TaskMetadata
from flytekit.configuration import SerializationSettings
from flytekit.core.base_task import TaskResolverMixin
from flytekit.core.type_engine import TypeEngine
from flytekit.exceptions.user import FlyteValueException
from flytekit.models.core.workflow import Node, TaskNode
from flytekit.models.dynamic_job import DynamicJobSpec
from flytekit.models.literals import (
    Binding,
    BindingData,
    BindingDataCollection,
    BindingDataMap,
    Literal,
    LiteralCollection,
    LiteralMap,
)
from flytekit.models.types import OutputReference
from flytekit.tools.module_loader import load_object_from_module
from flytekit.tools.translator import get_serializable
from flytekit.utils.asyn import loop_manager

from bide_flyte.tasks.task import BideTask

# The status of every node is kept in one FlyteWorkflow, which etcd limits to 1.5 MiB.
WIDEST = 1000


class FanOut(BideTask):
    """The dynamic task of one map. The inputs that are `bound` are the same for every item."""

    # As on flytekit's maps.
    min_successes, min_success_ratio, run_all_sub_nodes = None, 1.0, False

    def __init__(self, item: BideTask, bound: Collection[str], concurrency: int | None) -> None:
        self.item, self.bound_inputs, self.concurrency = item, sorted(bound), concurrency or None
        requests, limits = (
            replace(each or Resources(), gpu=None)
            for each in (item.resources.requests, item.resources.limits)
        )
        own = item.metadata
        # It imports the item's module, so it needs the item's image, environment and memory.
        super().__init__(
            item.task_config,
            _function(item, self.bound_inputs),
            execution_mode=self.ExecutionBehavior.DYNAMIC,
            task_resolver=resolver,
            metadata=TaskMetadata(labels=own.labels, annotations=own.annotations),
            container_image=item.container_image,
            environment=item.environment,
            secret_requests=item.security_context.secrets if item.security_context else None,
            requests=requests,
            limits=limits,
            pod_template=item.pod_template,
            pod_template_name=own.pod_template_name,
        )

    @property
    def name(self) -> str:
        digest = hashlib.sha256(self.terms.encode()).hexdigest()[:10]
        return f"{self.item.name}-fan-out-{digest}"

    @property
    def terms(self) -> str:
        """What its pod needs, beside the item's task, to make it again."""
        return json.dumps([self.concurrency, *self.bound_inputs], separators=(",", ":"))

    def dispatch_execute(self, ctx: FlyteContext, input_literal_map: Any) -> Any:
        if ctx.execution_state.is_local_execution():
            return super().dispatch_execute(ctx, input_literal_map)
        given = {name: _whole(ctx, each) for name, each in input_literal_map.literals.items()}
        fixed = [Binding(name, _binding(given.pop(name))) for name in self.bound_inputs]
        lists = [[Binding(k, _binding(x)) for x in v.collection.literals] for k, v in given.items()]
        self._check_widths({name: len(each.collection.literals) for name, each in given.items()})
        outputs = list(self.item.python_interface.outputs)
        if not any(lists):
            return LiteralMap({name: Literal(collection=LiteralCollection([])) for name in outputs})
        template = get_serializable(OrderedDict(), ctx.serialization_settings, self.item).template
        nodes = [
            self._node(index, [*inputs, *fixed], template.id)
            for index, inputs in enumerate(zip(*lists, strict=True))
        ]
        results = [Binding(name, _gathered(name, nodes)) for name in outputs]
        return DynamicJobSpec([template], nodes, len(nodes), results, [])

    def _check_widths(self, widths: dict[str, int]) -> None:
        if len(set(widths.values())) > 1:
            raise FlyteValueException(widths, "the lists of a map must be of one length")
        if (width := max(widths.values(), default=0)) > WIDEST:
            advice = "Split it, or leave out connector=True."
            problem = f"a map through bide's connector takes {WIDEST:,} items at most. {advice}"
            raise FlyteValueException(width, problem)

    def _node(self, index: int, inputs: list[Any], task_id: Any) -> Any:
        """Flyte has no limit for one dynamic task, so each item waits for an earlier one."""
        earlier = index - (self.concurrency or WIDEST)
        after = [_node_id(earlier)] if earlier >= 0 else []
        metadata = self.item.construct_node_metadata()
        return Node(_node_id(index), metadata, inputs, after, [], TaskNode(task_id))


def _node_id(index: int) -> str:
    return f"item{index}"


def _whole(ctx: FlyteContext, literal: Any) -> Any:
    """The literal itself, if Flyte has moved it to storage for its size."""
    if literal.offloaded_metadata:
        return loop_manager.run_sync(TypeEngine.unwrap_offloaded_literal, ctx, literal)
    return literal


def _binding(literal: Any) -> Any:
    if literal.collection is not None:
        items = [_binding(each) for each in literal.collection.literals]
        return BindingData(collection=BindingDataCollection(items))
    if literal.map is not None:
        entries = {key: _binding(each) for key, each in literal.map.literals.items()}
        return BindingData(map=BindingDataMap(entries))
    return BindingData(scalar=literal.scalar)


def _gathered(output: str, nodes: list[Any]) -> Any:
    promises = [BindingData(promise=OutputReference(node.id, output)) for node in nodes]
    return BindingData(collection=BindingDataCollection(promises))


def _function(item: Any, bound: Collection[str]) -> Callable[..., Any]:
    """The function from which flytekit takes the map's interface, and which it runs locally."""
    interface = item.python_interface

    def fan_out(**inputs: Any) -> Any:
        fixed = {name: inputs.pop(name) for name in bound}
        rows = zip(*inputs.values(), strict=True)
        results = [item(**dict(zip(inputs, row, strict=True)), **fixed) for row in rows]
        return results if interface.outputs else None

    listed: Any = list
    types = {k: kind if k in bound else listed[kind] for k, kind in interface.inputs.items()}
    result = next((listed[kind] for kind in interface.outputs.values()), None)
    fan_out.__annotations__ = {**types, "return": result}
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in types]
    vars(fan_out)["__signature__"] = inspect.Signature(parameters)
    return fan_out


class _Resolver(TaskResolverMixin):
    """The loader of a `FanOut` in its pod. Its arguments are the terms, and then the item's."""

    location = f"{__name__}.resolver"

    def name(self) -> str:
        return self.location

    def loader_args(self, settings: SerializationSettings, task: Any) -> list[str]:
        own = task.item.task_resolver
        return [task.terms, own.location, *own.loader_args(settings, task.item)]

    def load_task(self, loader_args: list[str]) -> Any:
        terms, location, *arguments = loader_args
        concurrency, *bound = json.loads(terms)
        item = load_object_from_module(location).load_task(loader_args=arguments)
        return FanOut(item, bound, concurrency)

    def get_all_tasks(self) -> list[Any]:
        return []


resolver = _Resolver()
