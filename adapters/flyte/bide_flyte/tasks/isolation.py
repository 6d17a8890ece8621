# mypy: disable-error-code="import-untyped", allow-subclassing-any
"""A map in a launch plan of its own, which costs its parent 1 on every version of Flyte."""

import hashlib
from collections.abc import Callable
from typing import Any

from flytekit import FlyteContextManager, LaunchPlan, Workflow
from flytekit.core.context_manager import ExecutionState
from flytekit.core.interface import transform_inputs_to_parameters
from flytekit.core.node import Node
from flytekit.core.promise import create_and_link_node
from flytekit.models.literals import LiteralMap

from bide.adapter import BideError
from bide_flyte.tasks.fan_out import FanOut

_DYNAMIC = (
    ExecutionState.Mode.DYNAMIC_TASK_EXECUTION,
    ExecutionState.Mode.LOCAL_DYNAMIC_TASK_EXECUTION,
)


def is_compiling(map_name: str) -> bool:
    """Whether a call adds a node to a workflow. Refuses where no launch plan can be made."""
    context = FlyteContextManager.current_context()
    if context.execution_state and context.execution_state.mode in _DYNAMIC:
        raise BideError(
            f"{map_name}: map_task(isolate=True) cannot be used inside @dynamic, and nor can "
            "connector=True, because the map's launch plan would have to be registered before the "
            "run. Call the map from the @workflow, or leave out isolate: from Flyte 1.16.5 a map "
            "costs 1 without it."
        )
    return context.compilation_state is not None and context.compilation_state.mode == 1


def call_isolated(
    array: Any, link: Callable[[dict[str, Any]], Any], args: tuple[Any, ...], inputs: dict[str, Any]
) -> Any:
    """Add a node that launches `array` to the workflow that is being compiled.

    `link(inputs)` adds the node of `array` itself to the workflow at hand.
    """
    context: Any = FlyteContextManager.current_context()
    interface = getattr(array, "python_interface", None)
    if interface is None:
        raise BideError(
            f"{array.name}: isolate=True needs Python types, which a fetched launch plan lacks. "
            "Declare it with @reference_launch_plan."
        )
    positional = dict(zip(interface.inputs, args, strict=False))
    if len(args) > len(positional) or positional.keys() & inputs.keys():
        raise TypeError(f"{array.name} takes one value for each of {', '.join(interface.inputs)}")

    # A sub-workflow would inherit this, but a launch plan does not.
    defaults = getattr(context.compilation_state.task_resolver, "workflow_metadata_defaults", None)
    inner = _Wrapper(array.name, interruptible=bool(defaults and defaults.interruptible))
    own = {name: inner.add_workflow_input(name, kind) for name, kind in interface.inputs.items()}
    with FlyteContextManager.with_context(context.with_compilation_state(inner.compilation_state)):
        result = link(own)
    inner._unbound_inputs.clear()
    with FlyteContextManager.with_context(context.with_compilation_state(None)):
        for name, kind in interface.outputs.items():
            inner.add_workflow_output(
                name, result[0] if isinstance(result, tuple) else result, kind
            )

    parameters = transform_inputs_to_parameters(context, inner.python_interface)
    plan = _Plan(array.name, inner, parameters, LiteralMap({}))
    outputs = create_and_link_node(context, plan, interface, **positional, **inputs)
    context.compilation_state.nodes[-1].__class__ = _ForwardingNode
    return outputs


class _Wrapper(Workflow):
    """The workflow around a map, named by what it holds so that only equal maps share a name."""

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr(self.workflow_metadata_defaults.interruptible).encode())
        for node in self.compilation_state.nodes:
            array = node.flyte_entity
            metadata = getattr(array, "sub_node_metadata", node.metadata)
            models = (metadata, node._resources)
            messages = [model.to_flyte_idl() for model in models if model]
            for message in filter(None, [*messages, node._extended_resources]):
                digest.update(message.SerializeToString(deterministic=True))
            template = node._pod_template.version_hash() if node._pod_template else None
            limits = (array.concurrency, array.min_successes, array.min_success_ratio)
            rest = (node._container_image, template, limits, array.run_all_sub_nodes)
            digest.update(repr(rest).encode())
        return f"{self._name}-isolated-{digest.hexdigest()[:10]}"


class _Plan(LaunchPlan):
    """The launch plan of a `_Wrapper`, which shares its name."""

    @property
    def name(self) -> str:
        return str(self.workflow.name)


class _ForwardingNode(Node):
    """A launch plan's node that passes its overrides to the map, as Flyte would ignore them."""

    def with_overrides(
        self,
        node_name: str | None = None,
        aliases: dict[str, str] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Node:
        [inner] = self.flyte_entity.workflow.nodes
        if isinstance(inner.flyte_entity, FanOut) and (args or kwargs.keys() - {"name"}):
            raise BideError(
                "with connector=True, with_overrides cannot reach a map's items. Give those "
                f"settings to the task {inner.flyte_entity.item.name} itself."
            )
        inner.with_overrides(None, None, *args, **kwargs)
        super().with_overrides(node_name, aliases, name=kwargs.get("name"))
        return self
