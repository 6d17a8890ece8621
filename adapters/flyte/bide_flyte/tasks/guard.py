# mypy: disable-error-code="import-untyped"
"""`@guarded`: a policy for a task whose pod Flyte itself runs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, Unpack, overload

from flytekit import TaskMetadata
from flytekit.core.base_task import Task
from flytekit.core.reference_entity import ReferenceEntity

from bide.adapter import POLICY_ANNOTATION, Policy, PolicyError, PolicyOptions

T = TypeVar("T")


@overload
def guarded(
    policy: Policy | None = None, /, **options: Unpack[PolicyOptions]
) -> Callable[[T], T]: ...
@overload
def guarded(task: T, /) -> T: ...
def guarded(first: Any = None, /, **options: Unpack[PolicyOptions]) -> Any:
    """Give a native task its policy. Write it above `@task`; the task keeps its `task_config`.

    The policy travels as an annotation of the pod, where the Watcher of `bide serve` reads it.
    """
    if callable(first):
        return guarded(None, **options)(first)
    policy = policy_from(first, options)

    def guard(task: T) -> T:
        if isinstance(task, ReferenceEntity):
            raise TypeError("@guarded cannot change a reference: guard the task at its source")
        if not isinstance(task, Task):
            name = getattr(task, "name", None) or getattr(task, "__name__", repr(task))
            raise TypeError(f"@guarded takes a Flyte task, and {name} is none: put it above @task")
        task._metadata = with_policy(task.metadata, policy.over(policy_of(task.metadata)))
        return task

    return guard


def policy_from(base: object, options: PolicyOptions) -> Policy:
    """The policy that a shared `Policy` and further keywords give."""
    if base is not None and not isinstance(base, Policy):
        raise PolicyError(f"{base!r} is not a Policy; name each option, as in pull_grace='30m'")
    return Policy(**options).over(base or Policy())


def policy_of(metadata: TaskMetadata) -> Policy:
    """The policy in a task's annotations. Its author wrote it, so any fault in it is refused."""
    stored = (metadata.annotations or {}).get(POLICY_ANNOTATION)
    return Policy() if stored is None else Policy.from_json(stored)


def with_policy(metadata: TaskMetadata, policy: Policy) -> TaskMetadata:
    """A copy, as several tasks may share the metadata or its annotations."""
    annotations = {**(metadata.annotations or {}), POLICY_ANNOTATION: policy.to_json()}
    return replace(metadata, annotations=annotations)
