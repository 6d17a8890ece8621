"""An execution as the cluster has it. The connector believes this, and never a caller."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from bide.adapter import UNREADABLE, BideError, Fields, Metadata
from bide.adapter.serve import ApiError, Client, api_path, persist

KIND = "flyteworkflow"
_GROUP = "flyte.lyft.com/v1alpha1"
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_ENDED = (3, 5, 6)  # Succeeded, Failed, Aborted. After Failing, an `on_failure` task may yet start.
_FAILING = 4
# A node's phases: Failing, Failed, RetryableFailure, TimingOut and TimedOut.
_NODE_GIVEN_UP = (3, 6, 8, 9, 10)
_DYNAMIC_NODES = "dynamic-node"
# An API server that has just started may not yet know our role, or Flyte's resource. Such an
# answer is believed only after this many more, which take about 15 s.
_DOUBTS = 12


class Refusal(BideError):
    """A task that the connector will not run. Its message goes to Flyte's console."""


class _Id(Struct):
    """The identifier of a task or an execution."""

    project: str = ""
    domain: str = ""
    name: str = ""


class _NodeStatus(Fields, frozen=True):
    """A node's phase and attempt, and the nodes beneath it."""

    phase: int = 0
    attempts: int = 0
    sub_node_status: "dict[str, _NodeStatus | None] | None" = None

    @property
    def children(self) -> "dict[str, _NodeStatus | None]":
        nodes = self.sub_node_status or {}
        dynamic = nodes.get(_DYNAMIC_NODES)
        return dynamic.children if dynamic else nodes


class _Status(Fields, frozen=True):
    """An execution's phase, and its nodes' statuses."""

    phase: int = 0
    data_dir: str = ""
    node_status: dict[str, _NodeStatus | None] | None = None


class _RunAs(Struct):
    """The identity that an execution runs as."""

    k8s_service_account: str = ""


class _Security(Struct):
    """An execution's security context."""

    run_as: _RunAs | None = None


class _Task(Fields, frozen=True):
    """A registered task, with its pod template if it has one."""

    id: _Id | None = None
    k8s_pod: dict[str, Any] | None = msgspec.field(name="k8sPod", default=None)


class _Node(Fields, frozen=True):
    """A node's task, and the pod template that overrides the task's."""

    task: str = ""
    pod_template: dict[str, Any] | None = None


class _Graph(Struct):
    """The nodes of a workflow or a sub-workflow."""

    nodes: dict[str, _Node] | None = None


class Execution(Fields, frozen=True):
    """A FlyteWorkflow. It lacks tasks that a dynamic node makes, or all if Flyte offloads them."""

    kind: str
    metadata: Metadata
    execution_id: _Id | None = None
    service_account_name: str = ""
    security_context: _Security | None = None
    status: _Status | None = None
    spec: _Graph | None = None
    sub_workflows: dict[str, _Graph] | None = None
    tasks: dict[str, _Task] | None = None

    @property
    def is_live(self) -> bool:
        ended = self.status is not None and self.status.phase in _ENDED
        return not ended and not self.metadata.deletion_timestamp

    def is_giving_up(self, output_prefix: str) -> bool:
        """Whether Flyte has resolved to stop the attempt with this prefix, and a Delete is due.

        The prefix is `DATA_DIR/NODE/data/ATTEMPT`, and then `/NODE/ATTEMPT` for each level below.
        """
        if not (status := self.status):
            return False
        if status.phase == _FAILING:
            return True
        if not status.data_dir or not output_prefix.startswith(f"{status.data_dir}/"):
            return False
        path = output_prefix.removeprefix(f"{status.data_dir}/").replace("/data/", "/", 1)
        steps, nodes = path.split("/"), status.node_status or {}
        for name, attempt in zip(steps[::2], steps[1::2], strict=False):
            if not (node := nodes.get(name)):
                break
            retried = attempt.isdecimal() and len(attempt) < 10 and node.attempts > int(attempt)
            if retried or node.phase in _NODE_GIVEN_UP:
                return True
            nodes = node.children
        return False

    @property
    def reference(self) -> dict[str, str]:
        meta = self.metadata
        return {"apiVersion": _GROUP, "kind": self.kind, "name": meta.name, "uid": meta.uid}

    @property
    def service_account(self) -> str:
        run_as = self.security_context.run_as if self.security_context else None
        return (run_as and run_as.k8s_service_account) or self.service_account_name or "default"

    def service_accounts(self, task: str, node: str) -> set[str]:
        """The execution's own, and those that the task's registered pod templates name."""
        pods = [each.k8s_pod for each in self._named(task).values()]
        specs = [pod.get("podSpec") or pod.get("pod_spec") for pod in pods if pod]
        specs += [pod.get("pod_spec") for pod in self.overrides(task, node)]
        named = {spec.get("serviceAccountName") for spec in specs if spec}
        return {self.service_account, *filter(None, named)}

    def overrides(self, task: str, node: str) -> Iterator[dict[str, Any]]:
        """The pod templates that `with_overrides` gave the task at nodes with this id."""
        ids = self._named(task)
        for graph in filter(None, [self.spec, *(self.sub_workflows or {}).values()]):
            found = (graph.nodes or {}).get(node)
            if found and found.task in ids and found.pod_template:
                yield found.pod_template

    def _named(self, name: str) -> dict[str, _Task]:
        tasks = (self.tasks or {}).items()
        return {key: task for key, task in tasks if task.id and task.id.name == name}


async def read_execution(client: Client, namespace: str, name: str) -> Execution | None:
    """None if there is none. Waits through an outage of the API server, until it is cancelled."""
    if not _NAME.fullmatch(name):
        return None
    doubts = 0

    def can_clear(error: ApiError) -> bool:
        nonlocal doubts
        doubts += not error.can_clear
        return not _is_absent(error) and doubts <= _DOUBTS

    try:
        path = api_path(_GROUP, f"{KIND}s", namespace, name)
        body = await persist(lambda: client.get(path), can_clear=can_clear)
        return msgspec.json.decode(body, type=Execution)
    except UNREADABLE as error:
        raise Refusal(f"execution {namespace}/{name} cannot be read: {error}") from None
    except ApiError as error:
        if _is_absent(error):
            return None
        raise Refusal(f"the connector cannot check the execution: {error}") from None


def _is_absent(error: ApiError) -> bool:
    """Whether the object is missing. A 404 for a resource that is not served names no kind."""
    return error.code == 404 and bool(error.status.details and error.status.details.kind)
