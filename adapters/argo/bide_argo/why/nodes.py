"""A Workflow's status, as far as `bide why` and `bide explain` read it."""

import base64
import json
import re
import zlib
from collections import defaultdict
from datetime import datetime
from typing import Any

import msgspec

from bide.adapter import UNREADABLE, Fields, epoch
from bide.adapter.why import Stored
from bide_argo.workflows.manifest import Data

_GZIP = b"\x1f\x8b"
_MOST_UNPACKED = 64 * 2**20  # Argo stores 1 MiB, which real nodes fill at about 20 to 1
_UNFINISHED = ("", "Pending", "Running")
_DEEPEST = 100  # Argo's own limit on the nesting of templates
_TASKS = ("Pod", "HTTP", "Plugin", "Suspend")
_TRY = re.compile(r"\(\d+\)")
_GROUP_INDEX = re.compile(r"\[\d+\](?=\.)")


class StoredWorkflow(Stored, frozen=True):
    """A Workflow as it is listed. `Tree` checks its parts, so that a bad one spoils no list."""

    spec: Any = None
    status: Any = None


class _TemplateRef(Fields, frozen=True):
    """A node's reference to a template in another object."""

    name: str = ""
    template: str = ""
    cluster_scope: bool = False


class _Lock(Fields, frozen=True):
    """The semaphore or mutex that a node waits for."""

    waiting: str = ""


class Timed(Fields, frozen=True):
    """The phase and the times that a workflow and a node both have."""

    phase: str = ""
    message: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def began(self) -> float | None:
        return epoch(self.started_at)

    @property
    def ended(self) -> float | None:
        return epoch(self.finished_at)

    @property
    def finished(self) -> bool:
        return self.phase not in _UNFINISHED


class NodeStatus(Timed, frozen=True):
    """One entry of `status.nodes`: a step, an attempt at one, or a group of them."""

    id: str = ""
    name: str = ""
    type: str = ""
    boundary: str = msgspec.field(name="boundaryID", default="")
    template_name: str = ""
    template_ref: _TemplateRef | None = None
    template_scope: str = ""
    host_node_name: str = ""
    synchronization_status: _Lock | None = None
    inputs: Data | None = None
    outputs: Data | None = None

    @property
    def lock(self) -> str:
        return self.synchronization_status.waiting if self.synchronization_status else ""


class WorkflowStatus(Timed, frozen=True):
    """The `status` of a Workflow."""

    nodes: dict[str, NodeStatus] | None = None
    compressed_nodes: str = ""
    offload_node_status_version: str = ""
    stored_templates: dict[str, Data] | None = None
    stored_workflow_template_spec: Data | None = None


def parameter(holder: Data | None, path: list[str]) -> str | None:
    """The value that `parameters.NAME` stands for in these arguments, inputs or outputs."""
    for each in (holder or {}).get("parameters") or ():
        if path == ["parameters", each.get("name")] and "value" in each:
            text = each["value"]
            return text if isinstance(text, str) else json.dumps(text)
    return None


class Tree:
    """A workflow's nodes, by ID and by name. `unread` says why they are missing, if they are."""

    def __init__(self, workflow: StoredWorkflow) -> None:
        self.name = workflow.metadata.name
        self._pod_names = workflow.metadata.annotations.get("workflows.argoproj.io/pod-name-format")
        self.status = status = msgspec.convert(workflow.status or {}, WorkflowStatus, strict=False)
        self.spec: Data = status.stored_workflow_template_spec or workflow.spec or {}
        self.by_id, self.unread = status.nodes or {}, ""
        if status.compressed_nodes:
            packed = base64.b64decode(status.compressed_nodes)
            if packed.startswith(_GZIP):
                self._unpack(packed)
            else:
                self.unread = "its nodes are compressed with zstd or Brotli, and not gzip"
        elif status.offload_node_status_version:
            self.unread = "its nodes are offloaded to Argo's database"
        self.by_name = {node.name: node for node in self.by_id.values()}
        self._local = {each.get("name"): each for each in self.spec.get("templates") or ()}

    def _unpack(self, packed: bytes) -> None:
        try:
            text = zlib.decompressobj(wbits=31).decompress(packed, _MOST_UNPACKED)
            self.by_id = msgspec.json.decode(text, type=dict[str, NodeStatus])
        except (zlib.error, *UNREADABLE):
            self.unread = f"its compressed nodes are damaged, or above {_MOST_UNPACKED >> 20} MiB"

    def template(self, node: NodeStatus) -> Data:
        """Empty if the workflow does not hold it."""
        if reference := node.template_ref:
            scope = "cluster" if reference.cluster_scope else "namespaced"
            key = f"{scope}/{reference.name}/{reference.template}"
        elif node.template_scope.startswith(("cluster/", "namespaced/")):
            key = f"{node.template_scope}/{node.template_name}"
        else:
            key = ""
        stored = (self.status.stored_templates or {}).get(key)
        return stored or ({} if reference else self._local.get(node.template_name)) or {}

    def tasks(self) -> dict[str, list[NodeStatus]]:
        """The tries of each task, oldest first, by its name."""
        by_task = defaultdict(list)
        for node in sorted(self.by_id.values(), key=_order):
            # Whatever its type, a node that waits for a lock has nothing beneath it yet.
            # Argo gives the type Skipped to a step that it could not even prepare.
            unprepared = node.type == "Skipped" and node.phase == "Error"
            if node.type in _TASKS or unprepared or (node.lock and not node.finished):
                by_task[self.without_tries(node.name)].append(node)
        return by_task

    def retry_of(self, node: NodeStatus) -> NodeStatus | None:
        name, bracket, number = node.name.rpartition("(")
        parent = self.by_name.get(name) if _TRY.fullmatch(bracket + number) else None
        return parent if parent and parent.type == "Retry" else None

    def without_tries(self, name: str) -> str:
        """The same name for every try of a task, however deep the retries are nested."""

        def unless_try(found: re.Match[str]) -> str:
            parent = self.by_name.get(name[: found.start()])
            return "" if parent and parent.type == "Retry" else found[0]

        return _TRY.sub(unless_try, name, count=_DEEPEST)

    def shown(self, name: str) -> str:
        within = _GROUP_INDEX.sub("", name.removeprefix(self.name)).removeprefix(".")
        return within or self.name

    def pod_of(self, node: NodeStatus) -> str:
        """Argo does not store the name of a node's pod. It ends with the hash in the node's ID."""
        if self._pod_names == "v1" or node.id == self.name:
            return node.id
        template = node.template_ref.template if node.template_ref else node.template_name
        prefix = f"{self.name}-{template}" if template else self.name
        return f"{prefix[:242]}-{node.id.rpartition('-')[2]}"


def _order(node: NodeStatus) -> tuple[float, str]:
    """By the start, and within one second by the name, where try 10 comes after try 9."""
    return node.began or 0, _TRY.sub(lambda found: found[0][1:].zfill(12), node.name)
