# mypy: disable-error-code="import-untyped"
"""Whether a task whose pod Flyte itself runs is protected, and what would protect its kind."""

from dataclasses import dataclass
from typing import Any

from flytekit import PythonFunctionTask

from bide.adapter import IGNORE_ANNOTATION
from bide.adapter.check import State

_IGNORE = f'annotations={{"{IGNORE_ANNOTATION}": "true"}}'


@dataclass(frozen=True)
class NativeTask:
    """One use of a task that runs as Flyte's own pod, as the items of every map do."""

    task: Any
    """As its author wrote it, without any map around it."""
    is_mapped: bool
    is_ignored: bool
    attempts: int
    has_own_metadata: bool = False
    """Whether its map was given `metadata=`, which replaces the task's."""
    has_connector: bool = True
    """Whether the backend, as far as it is known, can run `Bide` tasks."""

    @property
    def state(self) -> State:
        """The Watcher treats every native pod alike, so it is retries that tell them apart."""
        if self.is_ignored:
            return State.OPTED_OUT
        return State.PROTECTED if self.attempts > 1 else State.UNPROTECTED

    @property
    def reason(self) -> str:
        if self.state is not State.UNPROTECTED:
            return f"it has {IGNORE_ANNOTATION}" if self.is_ignored else ""
        if self.is_mapped:
            return (
                "its items are Flyte's own pods and have no retries, so an eviction would kill one"
            )
        return "it is Flyte's own pod and has no retries, so an eviction would kill it"

    @property
    def fix(self) -> str:
        """Only what this kind of task accepts."""
        if self.state is not State.UNPROTECTED:
            return ""
        bide = ", or give it task_config=Bide()" if self._can_take_bide() else ""
        return (
            f"Give {self._setting('retries=1')}{bide}. To opt out, give {self._setting(_IGNORE)}."
        )

    def _setting(self, keyword: str) -> str:
        """Only `@task` and `@dynamic` take these as keywords: other tasks drop them in silence."""
        if self.has_own_metadata:
            return f"the map metadata=TaskMetadata({keyword})"
        if isinstance(self.task, PythonFunctionTask) and not self._is_eager():
            return f"it {keyword}"
        return f"it metadata=TaskMetadata({keyword})"

    def _is_eager(self) -> bool:
        return bool(self.task.execution_mode == PythonFunctionTask.ExecutionBehavior.EAGER)

    def _can_take_bide(self) -> bool:
        return (
            self.has_connector
            and not self.is_mapped
            and isinstance(self.task, PythonFunctionTask)
            and self.task.task_config is None
            and not self._is_eager()
        )
