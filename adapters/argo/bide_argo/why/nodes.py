"""A Workflow's status, as far as `bide why` reads it."""

import base64
import gzip
import json
import re
from datetime import datetime
from typing import Any

import msgspec

from bide.adapter import Fields, epoch
from bide.adapter.why import Stored
from bide_argo.workflows.manifest import Data

TAG = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")

_GZIP = b"\x1f\x8b"
_UNFINISHED = ("", "Pending", "Running")


class Workflow(Stored, frozen=True):
    """Its parts are checked when it is read, so that one bad workflow spoils no list."""

    spec: Any = None
    status: Any = None


class _Reference(Fields, frozen=True):
    name: str = ""
    template: str = ""
    cluster_scope: bool = False


class _Lock(Fields, frozen=True):
    waiting: str = ""


class Timed(Fields, frozen=True):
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


class Node(Timed, frozen=True):
    id: str = ""
    name: str = ""
    type: str = ""
    boundary: str = msgspec.field(name="boundaryID", default="")
    template_name: str = ""
    template_ref: _Reference | None = None
    template_scope: str = ""
    host_node_name: str = ""
    synchronization_status: _Lock | None = None
    inputs: Data | None = None
    outputs: Data | None = None

    @property
    def lock(self) -> str:
        return self.synchronization_status.waiting if self.synchronization_status else ""


class Status(Timed, frozen=True):
    nodes: dict[str, Node] | None = None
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
    """`unread` says why the nodes are missing, if they are."""

    def __init__(self, workflow: Workflow) -> None:
        self.name = workflow.metadata.name
        self.status = status = msgspec.convert(workflow.status or {}, Status)
        self.spec: Data = status.stored_workflow_template_spec or workflow.spec or {}
        self.by_id, self.unread = status.nodes or {}, ""
        if status.compressed_nodes:
            packed = base64.b64decode(status.compressed_nodes)
            if packed.startswith(_GZIP):
                self.by_id = msgspec.json.decode(gzip.decompress(packed), type=dict[str, Node])
            else:
                self.unread = "its nodes are compressed with zstd or Brotli, and not gzip"
        elif status.offload_node_status_version:
            self.unread = "its nodes are offloaded to Argo's database"
        self.by_name = {node.name: node for node in self.by_id.values()}
        self._local = {each.get("name"): each for each in self.spec.get("templates") or ()}

    def template(self, node: Node) -> Data:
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
