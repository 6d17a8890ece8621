# mypy: disable-error-code="import-untyped"
"""One use of a Flyte task in a plan: its pod, what it needs of the backend, and its protection."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bide.adapter import (
    IGNORE_ANNOTATION,
    POLICY_ANNOTATION,
    BideError,
    Pod,
    Policy,
    causes,
    is_ignored,
    read_stored,
)
from bide.adapter.check import BACKEND, EVICTION, INVALID, Manifest, Plan, State, Step
from bide_flyte.check.backend import CheckedConfig
from bide_flyte.check.pods import PodBuilder
from bide_flyte.check.protection import NativeTask
from bide_flyte.config import SettingError
from bide_flyte.contract import TASK_TYPE
from bide_flyte.tasks.items import lost_options
from bide_flyte.tasks.map import map_task

_ONE_POD = {"python-task", "container", "raw-container", "sidecar", "container_array", TASK_TYPE}


@dataclass(frozen=True)
class Launch:
    """How a workflow is started, and on what."""

    settings: CheckedConfig
    version: tuple[int, ...] | None
    max_parallelism: int | None
    account: str
    metadata: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The execution's `labels` and `annotations`, which win over those of a task."""
    is_dynamic: bool = False
    """Whether a `@dynamic` makes these nodes. The Watcher cannot count their attempts."""

    def is_before(self, *version: int) -> bool:
        return self.version is not None and self.version < version


@dataclass(frozen=True)
class TaskUse:
    """A task, and the node that runs it."""

    task: Any
    node: Any
    call: Step
    """The node, as its workflow names it."""
    step: Step
    """The task, where it is defined."""
    maps: tuple[Step, ...]
    mapper: Any = None
    """The `map_task` that a `@dynamic` will give it to."""

    @property
    def written(self) -> Any:
        """The task without any map around it."""
        return getattr(self.task, "_run_task", self.task)

    @property
    def is_mapped(self) -> bool:
        return self.mapper is not None or self.written is not self.task


class Tasks:
    """The part of a planner that adds each task's pod and findings to the plan."""

    def __init__(self, plan: Plan, launch: Launch) -> None:
        self._plan, self._launch, self._settings = plan, launch, launch.settings
        self._pods = PodBuilder(launch.settings)

    def add(self, use: TaskUse) -> None:
        task, step = use.task, use.step
        if task.task_type not in _ONE_POD:
            self._add_plugins(use)
            return
        try:
            pod = self._pods.plan(task, use.node, step, use.maps, self._launch.account)
            too_large = "; ".join(self._pods.above_the_platform(task))
        except SettingError:
            raise
        except BideError as error:
            problem, _, fix = str(error).partition(". ")
            fix = fix or "Correct the task's settings."
            self._plan.find(INVALID, use.call, problem, fix)
            self._plan.rate(use.call, State.UNPROTECTED, problem, fix)
            return
        self._plan.pods.append(pod)
        if too_large:
            fix = "Ask for less, or have task_resources.limits raised."
            self._plan.find(
                causes.SPEC_REFUSED.name, step, f"Flyte will not register it: {too_large}", fix
            )
        if task.task_type == "raw-container":
            self._plan.note(step, "its pod was tried without Flyte's co-pilot containers")
        metadata = self._on_the_pod(pod.manifest["metadata"])
        if problem := read_stored(metadata["annotations"].get(POLICY_ANNOTATION)).problem:
            # The task's author wrote this, and no later release of bide.
            self._plan.find(INVALID, use.call, problem, "Correct it, or let @guarded write it.")
        if task.task_type == TASK_TYPE and not use.is_mapped:
            self._add_connected(use)
        elif task.task_type == TASK_TYPE and use.mapper is not map_task:
            reason = "flytekit's map_task cannot run a Bide task"
            self._plan.rate(use.call, State.UNPROTECTED, reason, "Use bide_flyte.map_task.")
        else:
            self._add_native(use, metadata)

    def _add_plugins(self, use: TaskUse) -> None:
        """A task that an operator or a service runs. At most, the Watcher reports on its pods."""
        reason, own = f"Flyte's {use.task.task_type} plugin runs it", use.task.metadata
        self._plan.note(use.step, f"not checked: {reason}")
        if _is_ignored(self._on_the_pod({"labels": own.labels, "annotations": own.annotations})):
            self._plan.rate(use.call, State.OPTED_OUT, f"it has {IGNORE_ANNOTATION}")
        else:
            self._plan.rate(
                use.call, State.NOT_CHECKED, f"{reason}, and bide steers none of its pods"
            )

    def _add_connected(self, use: TaskUse) -> None:
        if self._settings.given:
            self._plan.findings += self._settings.for_connector()
        if self._launch.is_before(1, 16, 7):
            message = "Flyte before 1.16.7 does not give a connector the finished pod"
            fix = "Upgrade Flyte, or use @guarded and retries=1 in place of Bide."
            self._plan.find(BACKEND, use.step, message, fix)
            self._plan.rate(use.call, State.UNPROTECTED, message, fix)
        elif unrouted := self._settings.given and next(self._settings.for_routing(), None):
            reason = f"{unrouted.step}: {unrouted.message}"
            self._plan.rate(use.call, State.UNPROTECTED, reason, unrouted.fix)
        else:
            self._plan.rate(use.call, State.PROTECTED)

    def _add_native(self, use: TaskUse, metadata: Manifest) -> None:
        stored = metadata["annotations"].get(POLICY_ANNOTATION)
        native = NativeTask(
            use.written,
            use.is_mapped,
            is_ignored=_is_ignored(metadata),
            attempts=self._attempts(use),
            has_own_metadata=getattr(use.task, "_metadata", None) is not use.written.metadata,
            has_connector=self._has_connector(),
        )
        self._plan.rate(use.call, native.state, native.reason, native.fix)
        if stored is not None and not native.is_ignored and self._settings.given:
            policy = read_stored(stored).policy
            self._plan.findings += self._settings.for_native(
                policy, native.attempts, is_replaced=not self._launch.is_dynamic
            )
        if use.is_mapped and (lost := "; ".join(lost_options(use.written, use.task.metadata))):
            self._plan.note(use.call, f"its items do not get {lost}")
        if native.attempts == 1:
            self._add_eviction(use.step, native, is_guarded=stored is not None)
            self._add_remedies(use.step, native, read_stored(stored).policy)

    def _add_remedies(self, step: Step, native: NativeTask, policy: Policy) -> None:
        """A remedy changes a task's next pod, and with no retries Flyte makes none."""
        if policy.max_memory and not native.is_ignored:
            message = (
                "max_memory does nothing here: each larger pod spends a retry, and it has none"
            )
            self._plan.find(causes.OUT_OF_MEMORY.name, step, message, native.fix)

    def _add_eviction(self, step: Step, native: NativeTask, *, is_guarded: bool) -> None:
        """Flyte pays for a pod that is deleted, but charges the user when its node evicts it."""
        which = (
            "any eviction"
            if self._settings.backend.ignore_retry_cause
            else "an eviction under node pressure"
        )
        message = (
            f"{which} would kill this task: Flyte charges that to its retries, as it does most "
            "rejections by a node and an OOM, and it has none"
        )
        if native.is_ignored:
            self._plan.note(step, f"{message}; it opts out with {IGNORE_ANNOTATION}")
        elif is_guarded:
            self._plan.note(step, f"{message}; the Watcher replaces no pod that has started")
        else:
            self._plan.find(EVICTION, step, message, native.fix)

    def _attempts(self, use: TaskUse) -> int:
        """As in Flyte's compiler, retries of 0 are retries that are not set."""
        for metadata in filter(
            None, (getattr(use.task, "sub_node_metadata", None), use.node.metadata)
        ):
            if retries := getattr(metadata.retries, "retries", 0):
                return int(retries) + 1
        if use.task.metadata.retries:
            return int(use.task.metadata.retries) + 1
        return max(1, self._settings.backend.default_attempts)

    def _has_connector(self) -> bool:
        is_unrouted = self._settings.given and any(self._settings.for_connector())
        return not (is_unrouted or self._launch.is_before(1, 16, 7))

    def _on_the_pod(self, own: Manifest) -> Manifest:
        return {
            field: {
                str(key): str(value)
                for source in (own, self._launch.metadata)
                for key, value in (source.get(field) or {}).items()
            }
            for field in ("labels", "annotations")
        }


def _is_ignored(metadata: Manifest) -> bool:
    return is_ignored(msgspec.convert({"metadata": metadata}, Pod))
