"""`Bide`, the `plugin_config` that gives a Flyte 2 task a policy of its own."""

from dataclasses import dataclass
from typing import Any, Unpack

from flyte.extend import AsyncFunctionTaskTemplate, TaskPluginRegistry

from bide.adapter import POLICY_ANNOTATION, Policy, PolicyOptions
from bide_flyte2.pods import POLICY_VARIABLE


class Bide:
    """A policy for Flyte 2, as in `flyte.TaskEnvironment("train", plugin_config=Bide(...))`.

    Its keywords are the options of `bide.Policy`. A wrong one raises `PolicyError`.
    """

    def __init__(self, **options: Unpack[PolicyOptions]) -> None:
        self.policy = Policy(**options)

    def __repr__(self) -> str:
        return repr(self.policy).replace("Policy", "Bide", 1)

    @property
    def env_vars(self) -> dict[str, str]:
        """The policy as `env_vars`, for an environment that has another `plugin_config`."""
        return {POLICY_VARIABLE: self.policy.to_json()}

    @property
    def annotations(self) -> dict[str, str]:
        """The policy for every task of a run, as the `annotations` of `flyte.with_runcontext`."""
        return {POLICY_ANNOTATION: self.policy.to_json()}


@dataclass(kw_only=True)
class _BideTask(AsyncFunctionTaskTemplate):  # type: ignore[misc]
    """A plain Python task with one more variable, which it gets again after each `override`."""

    plugin_config: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        own: dict[str, str] = self.env_vars or {}
        self.env_vars: dict[str, str] = own | self.plugin_config.env_vars


TaskPluginRegistry.register(Bide, _BideTask)
