# mypy: disable-error-code="import-untyped", allow-subclassing-any
"""`Bide`, and the tasks that flytekit makes for it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Unpack

from flytekit import ContainerTask, FlyteContext, PodTemplate, PythonFunctionTask
from flytekit.configuration import SerializationSettings
from flytekit.core.array_node_map_task import ArrayNodeMapTask
from flytekit.core.legacy_map_task import MapPythonTask
from flytekit.core.pod_template import PRIMARY_CONTAINER_DEFAULT_NAME
from flytekit.core.python_function_task import AsyncPythonFunctionTask
from flytekit.core.task import TaskPlugins
from flytekit.core.utils import _serialize_pod_spec
from flytekit.deck.deck import DECK_FILE_NAME
from flytekit.extras.tasks.shell import ShellTask
from flytekit.models.interface import TypedInterface, Variable
from flytekit.models.literals import Literal, LiteralMap, Primitive, Scalar
from flytekit.models.task import K8sObjectMetadata, K8sPod
from flytekit.models.types import LiteralType, SimpleType

from bide.adapter import BideError, Policy, PolicyOptions
from bide_flyte.contract import POLICY_FIELD, RESOLVER, TASK_TYPE
from bide_flyte.tasks.guard import policy_from


@dataclass(frozen=True, init=False)
class Bide:
    """The task config that has bide's connector run the task's pod.

    Write `@task(task_config=Bide(pull_grace="30m"))`.
    It takes the options of `bide.Policy`, a `Policy`, or both. Locally the task is plain Python.
    """

    policy: Policy

    def __init__(self, policy: Policy | None = None, /, **options: Unpack[PolicyOptions]) -> None:
        object.__setattr__(self, "policy", policy_from(policy, options))


class _DeckOnly(TypedInterface):
    """An interface with an output that only Flyte sees, without which it would drop the deck."""

    def to_flyte_idl(self) -> Any:
        deck = Variable(LiteralType(SimpleType.STRING), "Where the task's deck is stored.")
        return TypedInterface(self.inputs, {"deck": deck}).to_flyte_idl()


class BideTask(PythonFunctionTask[Bide]):
    """A task with the `Bide` config.

    It always has the `k8s_pod` target, for which Flyte hands a connector the finished pod spec.
    """

    def __init__(self, task_config: Bide, task_function: Callable[..., Any], **kwargs: Any) -> None:
        super().__init__(task_config, task_function, task_type=TASK_TYPE, **kwargs)
        ordinary = self.execution_mode == self.ExecutionBehavior.DEFAULT
        if self.enable_deck and ordinary and not self.interface.outputs:
            self._interface = _DeckOnly(self.interface.inputs, {})

    def dispatch_execute(self, ctx: FlyteContext, input_literal_map: Any) -> Any:
        outputs = super().dispatch_execute(ctx, input_literal_map)
        if isinstance(self.interface, _DeckOnly) and not ctx.execution_state.is_local_execution():
            deck = f"{ctx.user_space_params.output_metadata_prefix}/{DECK_FILE_NAME}"
            return LiteralMap({"deck": Literal(Scalar(Primitive(string_value=deck)))})
        return outputs

    @property
    def policy(self) -> Policy:
        config: Any = self.task_config  # `with_overrides` may have changed it
        policy: Policy = config.policy
        return policy

    def get_custom(self, settings: SerializationSettings) -> dict[str, Any]:
        return {POLICY_FIELD: self.policy.to_json()}

    def get_container(self, settings: SerializationSettings) -> Any:
        return None

    def get_k8s_pod(self, settings: SerializationSettings) -> K8sPod:
        # Made only here, because an empty template takes a second to import Kubernetes' models.
        template = self.pod_template or PodTemplate()
        spec = _serialize_pod_spec(template, self._get_container(settings), settings)
        return K8sPod(K8sObjectMetadata(template.labels, template.annotations), spec)

    def get_config(self, settings: SerializationSettings) -> dict[str, str]:
        default = {"primary_container_name": PRIMARY_CONTAINER_DEFAULT_NAME}
        return super().get_config(settings) or default

    def get_default_command(self, settings: SerializationSettings) -> list[str]:
        command = super().get_default_command(settings)
        at = command.index("--resolver") + 1
        own_resolver, _, *arguments = command[at:]
        return [*command[:at], RESOLVER, "--", own_resolver, *arguments]

    def set_command_fn(self, get_command_fn: Any = None) -> None:
        """flytekit's maps call this while they are registered, which is the time to refuse."""
        if isinstance(getattr(get_command_fn, "__self__", None), ArrayNodeMapTask | MapPythonTask):
            raise BideError(
                f"flytekit's map_task cannot run the Bide task {self.name}, as Flyte's array node "
                "cannot run connector tasks. Write `from bide_flyte import map_task` instead: it "
                "takes the same arguments."
            )
        super().set_command_fn(get_command_fn)


class AsyncBideTask(BideTask, AsyncPythonFunctionTask[Bide]):
    """A `Bide` task whose function is an `async def`."""


class _EitherTask(AsyncPythonFunctionTask[Bide]):
    """The class that flytekit is given for `Bide`, which makes a plain or an async task.

    flytekit keeps one class for a config, and takes `async def` only if that class is async.
    """

    def __new__(cls, task_config: Bide, task_function: Callable[..., Any], **kwargs: Any) -> Any:
        kind = AsyncBideTask if inspect.iscoroutinefunction(task_function) else BideTask
        return kind(task_config, task_function, **kwargs)


class UnsuitableTask(BideError, TypeError, ValueError):
    """A kind of task that cannot take `Bide`. flytekit raises either built-in error for that."""


def _explain_refusal(kind: Any) -> None:
    """Say what to use in place of `Bide` on a kind of task that refuses it before any hook."""
    construct = kind.__init__

    @wraps(construct)
    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        if any(isinstance(each, Bide) for each in (*args, kwargs.get("task_config"))):
            name = type(self).__name__
            raise UnsuitableTask(
                f"a {name} cannot take task_config=Bide(), which is for a Python function under "
                f"@task. Write bide_flyte.guarded(...)({name}(..., "
                "metadata=TaskMetadata(retries=1))) instead: guarded takes the same options."
            )
        construct(self, *args, **kwargs)

    kind.__init__ = checked


TaskPlugins.register_pythontask_plugin(Bide, _EitherTask)
_explain_refusal(ContainerTask)
_explain_refusal(ShellTask)
