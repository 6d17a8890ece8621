"""What a FlyteWorkflow says of its pods that have not started.

A pod is found in the status by its name, which propeller makes from the node's place and attempt.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

import msgspec

from bide.adapter import (
    Attempt,
    DurationError,
    Fields,
    Metadata,
    Pod,
    RunKind,
    Standing,
    epoch,
    parse_duration,
)
from bide_flyte.pods import ENGINE
from bide_flyte.why.nodes import (
    NodePhase,
    NodeSpec,
    NodeStatus,
    WorkflowSpec,
    WorkflowStatus,
    pod_name,
    unique_id,
)

_ENDED = (3, 5, 6)  # a workflow's phases: succeeded, failed and aborted
_OVER = (
    NodePhase.FAILING,
    NodePhase.FAILED,
    NodePhase.TIMING_OUT,
    NodePhase.TIMED_OUT,
    NodePhase.SUCCEEDED,
)
# Stands between a dynamic node and the nodes that it makes, but not in their names.
_DYNAMIC = "dynamic-node"
# The status can claim any number of attempts and branches, and each name costs a hash.
_EARLIER_ATTEMPTS = 20
_DEEPEST_BRANCH = 20

_RUN_ENDED = Standing(given_up="its execution has ended")
_ATTEMPT_ENDED = Standing(given_up="Flyte has given up this attempt")


class _FlyteWorkflow(Fields, frozen=True):
    """An execution. It has no `spec` where the backend offloads that to storage."""

    metadata: Metadata
    spec: WorkflowSpec | None = None
    sub_workflows: dict[str, WorkflowSpec] | None = None
    status: WorkflowStatus = WorkflowStatus()


@dataclass(frozen=True)
class _Located:
    """A node or a map's item. `node` is None where its definition is not in the object."""

    unique: str
    node: NodeSpec | None
    status: NodeStatus
    # Whether it has ended, or a node above it has.
    over: bool


def _made(pod: Pod) -> bool:
    return "execution-id" in pod.metadata.labels and "node-id" in pod.metadata.labels


def _read(body: bytes, pods: Sequence[tuple[Pod, Standing]]) -> list[Standing]:
    workflow = msgspec.json.decode(body, type=_FlyteWorkflow)
    if workflow.status.phase in _ENDED or workflow.metadata.deletion_timestamp:
        return [_RUN_ENDED] * len(pods)
    names = {pod.metadata.name for pod, _ in pods}
    # A map's item has its index in this label.
    labels = {pod.metadata.labels.get("node-id", "").removeprefix("n") for pod, _ in pods}
    walk = _Walk(workflow, sorted(int(label) for label in labels if label.isdecimal()))
    found = {
        name: standing
        for place in walk.places()
        for name, standing in _attempts(workflow.metadata.name, place)
        if name in names
    }
    return [found.get(pod.metadata.name) or _absent(last) for pod, last in pods]


def _absent(last: Standing) -> Standing:
    """Propeller stores a node after it has made its pod, and drops those beneath one that ends."""
    return _ATTEMPT_ENDED if last.attempt or last.given_up else Standing()


class _Walk:
    """A walk through an execution's nodes. Of each map, it takes only the items at `indexes`."""

    def __init__(self, workflow: _FlyteWorkflow, indexes: Sequence[int]) -> None:
        self._workflow, self._indexes = workflow, indexes

    def places(self) -> Iterator[_Located]:
        top = _Located("", None, NodeStatus(), over=False)
        return self._beneath(top, self._workflow.spec, self._workflow.status.node_status or {})

    def _beneath(
        self, parent: _Located, graph: WorkflowSpec | None, statuses: Mapping[str, NodeStatus]
    ) -> Iterator[_Located]:
        if _DYNAMIC in statuses:
            graph, statuses = None, statuses[_DYNAMIC].sub_node_status or {}
        for key, status in statuses.items():
            place = parent
            for each in _lineage(key, statuses):
                place = _inner(place, each, _node_in(graph, each), statuses[each])
            if status.items:
                yield from self._items(place)
            elif status.sub_node_status:
                yield from self._beneath(place, self._graph(place), status.sub_node_status)
            yield place

    def _graph(self, place: _Located) -> WorkflowSpec | None:
        """The sub-workflow that a node runs."""
        inner = place.node.workflow if place.node else None
        return (self._workflow.sub_workflows or {}).get(inner.sub_workflow_ref) if inner else None

    def _items(self, place: _Located) -> Iterator[_Located]:
        items, array = place.status.items, place.node.array if place.node else None
        assert items
        for index in self._indexes:
            if index >= items.phases.count:
                return
            began, delay = place.status.attempt_started_at, items.delays.at(index)
            status = NodeStatus(
                attempt_started_at=began + timedelta(seconds=delay) if began and delay else None,
                phase=items.phases.at(index),
                attempts=items.attempts.at(index),
                system_failures=items.system_failures.at(index),
            )
            yield _inner(place, f"n{index}", array.item if array else None, status)


def _lineage(key: str, statuses: Mapping[str, NodeStatus]) -> list[str]:
    """The branches that lead to a node, outermost first, and then the node."""
    keys = [key]
    while (branch := statuses[keys[0]].parent_node) in statuses and len(keys) <= _DEEPEST_BRANCH:
        keys.insert(0, branch or "")
    return keys


def _inner(parent: _Located, key: str, node: NodeSpec | None, status: NodeStatus) -> _Located:
    unique = unique_id(parent.unique, parent.status.attempts, key)
    return _Located(unique, node, status, parent.over or status.phase in _OVER)


def _node_in(graph: WorkflowSpec | None, key: str) -> NodeSpec | None:
    if graph and graph.on_failure and graph.on_failure.id == key:
        return graph.on_failure
    return (graph.nodes or {}).get(key) if graph else None


def _attempts(execution: str, place: _Located) -> Iterator[tuple[str, Standing]]:
    """The name and standing of each pod that the node has had."""
    status, node = place.status, place.node
    for number in range(max(0, status.attempts - _EARLIER_ATTEMPTS), status.attempts):
        yield pod_name(execution, place.unique, number), _ATTEMPT_ENDED
    name = pod_name(execution, place.unique, status.attempts)
    if place.over or status.phase == NodePhase.RETRYABLE_FAILURE:
        yield name, _ATTEMPT_ENDED
        return
    allowed = None if node is None else node.retry.min_attempts if node.retry else 1
    attempt = Attempt(status.attempts, status.system_failures, allowed)
    deadline = _timeout(node, status) if node else None
    yield name, Standing(attempt=attempt, deadline=deadline, asked=epoch(status.attempt_started_at))


def _timeout(node: NodeSpec, status: NodeStatus) -> float | None:
    """When the node's `timeout` ends this attempt. Waiting counts against it."""
    limits = (
        (epoch(status.attempt_started_at), _seconds(node.execution_deadline)),
        (epoch(status.queued_at), _seconds(node.active_deadline)),
    )
    return min((start + limit for start, limit in limits if start and limit), default=None)


def _seconds(duration: str | None) -> float:
    try:
        return parse_duration(duration or 0).total_seconds()
    except DurationError:
        return 0.0


KIND = RunKind(
    engine=ENGINE,
    api_version="flyte.lyft.com/v1alpha1",
    plural="flyteworkflows",
    live="termination-status!=terminated",
    made=_made,
    read=_read,
    counts_attempts=True,
    without="no Flyte pod is replaced, and those that Flyte has given up are not removed",
)
