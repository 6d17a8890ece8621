"""What Flyte's settings say of a task's wait: its policy, and the limits that run meanwhile."""

from collections.abc import Mapping
from typing import Any

from bide.adapter import (
    POLICY_ANNOTATION,
    DurationError,
    Pod,
    Policy,
    Verdict,
    epoch,
    format_duration,
    parse_duration,
    read_stored,
)
from bide.adapter.why import EngineLimit
from bide_flyte.backend import Backend
from bide_flyte.retries import gives_up_at
from bide_flyte.why.nodes import FlyteWorkflow, NodeSpec, NodeStatus


def policy_of(workflow: FlyteWorkflow, node: NodeSpec) -> Policy:
    """The policy that the node's pod will have. As in Flyte, one annotation replaces another."""
    task = _at(workflow.tasks, node.task)
    sources = (
        workflow.metadata.annotations,
        _at(task, "metadata", "metadata", "annotations"),
        _at(node.pod_template, "metadata", "annotations"),
        _at(task, "k8sPod", "metadata", "annotations"),
    )
    texts = (_at(source, POLICY_ANNOTATION) for source in sources)
    return read_stored(next((text for text in texts if isinstance(text, str)), None)).policy


def timeouts(node: NodeSpec, status: NodeStatus) -> list[EngineLimit]:
    """The node's `timeout`, which runs for each attempt, and its double, which runs for all."""
    limits = []
    for began, duration, reason in (
        (status.attempt_started_at, node.execution_deadline, "the timeout of {}"),
        (status.queued_at, node.active_deadline, "the limit of {} on all tries, twice the timeout"),
    ):
        try:
            span = parse_duration(duration or 0)
        except DurationError:
            continue
        if span and (start := epoch(began)):
            at = start + span.total_seconds()
            limits.append(EngineLimit(at, reason.format(format_duration(span))))
    return limits


def grace_period(pod: Pod, verdict: Verdict, since: float) -> EngineLimit | None:
    """When Flyte gives up on a container that cannot start, if the backend has its defaults."""
    at = gives_up_at(pod, verdict, since, Backend())
    reason = (
        "Flyte's grace period for a container that cannot start "
        "(taken to be the default, unless the server has --flyte-config)"
    )
    return None if at is None else EngineLimit(at, reason)


def _at(holder: object, *path: str) -> Any:
    for key in path:
        holder = holder.get(key) if isinstance(holder, Mapping) else None
    return holder
