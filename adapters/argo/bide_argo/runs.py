"""What a Workflow says of its pods that have not started."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from bide.adapter import Fields, Pod, RunKind, Standing, epoch
from bide_argo.pods import ENGINE

_GROUP = "workflows.argoproj.io"
_NODE_ID = f"{_GROUP}/node-id"
_BADLY = ("Failed", "Error")


class _NodeStatus(Fields, frozen=True):
    """The part of a node that says when its step began, and whether it has ended."""

    phase: str = ""
    started_at: datetime | None = None


class _WorkflowSpec(Fields, frozen=True):
    """The part of a Workflow's spec that sets its deadline."""

    active_deadline_seconds: int | None = None


class _WorkflowStatus(Fields, frozen=True):
    """The part of a Workflow's status that says what has ended."""

    phase: str = ""
    started_at: datetime | None = None
    # Absent once Argo has compressed or offloaded them.
    nodes: dict[str, _NodeStatus] | None = None
    stored_workflow_template_spec: _WorkflowSpec | None = None


class _Workflow(Fields, frozen=True):
    """A Workflow, as far as the fate of its waiting pods depends on it."""

    spec: _WorkflowSpec = _WorkflowSpec()
    status: _WorkflowStatus = _WorkflowStatus()

    @property
    def deadline(self) -> float | None:
        seconds = (self.status.stored_workflow_template_spec or self.spec).active_deadline_seconds
        started = epoch(self.status.started_at)
        return None if seconds is None or started is None else started + seconds


def _made(pod: Pod) -> bool:
    """A pod that a resource template made can have the same owner, and may outlive the run."""
    return _NODE_ID in pod.metadata.annotations


def _read(body: bytes, pods: Sequence[tuple[Pod, Standing]]) -> list[Standing]:
    workflow = msgspec.json.decode(body, type=_Workflow)
    return [_standing(workflow, pod) for pod, _ in pods]


def _standing(workflow: _Workflow, pod: Pod) -> Standing:
    """`argo retry` takes a failed step out of the status before its new pod is made."""
    status, meta = workflow.status, pod.metadata
    if status.phase in ("Succeeded", *_BADLY):
        return Standing(given_up="its workflow has ended")
    node = (status.nodes or {}).get(meta.annotations.get(_NODE_ID, ""))
    if node and node.phase in _BADLY:
        return Standing(given_up="Argo has failed its step")
    is_exit_handler = f"{_GROUP}/on-exit" in meta.labels
    asked = epoch(node.started_at) if node else None
    return Standing(deadline=None if is_exit_handler else workflow.deadline, asked=asked)


KIND = RunKind(
    engine=ENGINE,
    api_version="argoproj.io/v1alpha1",
    plural="workflows",
    live=f"{_GROUP}/completed!=true",
    made=_made,
    read=_read,
    without="the waiting pods of an Argo workflow that has ended are not removed",
)
