"""A FlyteWorkflow, as far as `bide why` reads it, and how propeller names things."""

import base64
from datetime import datetime
from enum import IntEnum
from typing import Any

from msgspec import Struct, field

from bide.adapter import Fields, fnv32
from bide.adapter.why import Stored

_FLYTE_BASE32 = str.maketrans("234567", "123456", "=")
_LONGEST_NODE_ID, _LONGEST_POD_NAME = 20, 50


class NodePhase(IntEnum):
    """The phase of a node."""

    NOT_STARTED = 0
    QUEUED = 1
    RUNNING = 2
    FAILING = 3
    SUCCEEDING = 4
    SUCCEEDED = 5
    FAILED = 6
    SKIPPED = 7
    RETRYABLE_FAILURE = 8
    TIMING_OUT = 9
    TIMED_OUT = 10
    DYNAMIC_RUNNING = 11
    RECOVERED = 12


class FlyteWorkflow(Stored, frozen=True):
    """An execution. Its parts are checked later, so that a bad one spoils no list."""

    spec: Any = None
    status: Any = None
    sub_workflows: Any = None
    execution_config: Any = None
    tasks: Any = None


class Error(Fields, frozen=True):
    """The error that ended a node or an execution."""

    code: str = ""
    message: str = ""


class BitArray(Struct, frozen=True):
    """An array of `count` numbers, each of `item` bits.

    Blocks fill from their low end, and numbers from their high.
    """

    blocks: list[int] | None = field(name="BitSet", default=None)
    item: int = 0
    count: int = 0

    def numbers(self) -> list[int]:
        bits = "".join(f"{block:032b}"[::-1] for block in self.blocks or ())
        size = self.item
        return [
            int(bits[n * size : (n + 1) * size].ljust(size or 1, "0"), 2) for n in range(self.count)
        ]

    def at(self, index: int) -> int:
        """One of the numbers, at a cost that does not grow with their count."""
        number, blocks = 0, self.blocks or ()
        for bit in range(index * self.item, index * self.item + min(self.item, 64)):
            block = blocks[bit // 32] if bit // 32 < len(blocks) else 0
            number = number << 1 | block >> bit % 32 & 1
        return number


class Items(Struct, frozen=True):
    """The state of each item of a map."""

    phases: BitArray = field(name="subphase", default=BitArray())
    # Seconds from the start of the map to that of each item's present attempt.
    delays: BitArray = field(name="subtimestamps", default=BitArray())
    task_phases: BitArray = field(name="subtphase", default=BitArray())
    attempts: BitArray = field(name="subattempts", default=BitArray())
    system_failures: BitArray = field(name="subsysfailures", default=BitArray())


class TaskStatus(Fields, frozen=True):
    """The state that a task's plugin keeps."""

    phase: int = 0
    p_state: bytes = b""

    @property
    def refusal(self) -> str:
        """The plugin's state is in Go's own binary format, where a string is stored as it is."""
        return (
            self.p_state.partition(b"caused by: ")[2].partition(b"\0")[0].decode(errors="replace")
        )


class NodeStatus(Fields, frozen=True):
    """A node's state. At its end, propeller clears its sub-nodes and all times but the last."""

    phase: int = 0
    message: str = ""
    attempts: int = 0
    system_failures: int = 0
    # The branch of which it is a case. The two are stored side by side.
    parent_node: str | None = None
    cached: bool = False
    queued_at: datetime | None = None
    stopped_at: datetime | None = None
    attempt_started_at: datetime | None = field(name="laStartedAt", default=None)
    error: Error | None = None
    task: TaskStatus | None = field(name="TaskNodeStatus", default=None)
    items: Items | None = field(name="arrayNodeStatus", default=None)
    sub_node_status: "dict[str, NodeStatus] | None" = None


class WorkflowStatus(Fields, frozen=True):
    """An execution's state."""

    phase: int = 0
    message: str = ""
    started_at: datetime | None = None
    stopped_at: datetime | None = None
    error: Error | None = None
    node_status: dict[str, NodeStatus] | None = None


class _Array(Struct, frozen=True):
    """The definition of a map."""

    parallelism: int | None = field(name="Parallelism", default=None)
    item: "NodeSpec | None" = field(name="SubNodeSpec", default=None)


class _Inner(Fields, frozen=True):
    """A node's reference to a sub-workflow."""

    sub_workflow_ref: str = ""


class _Retry(Fields, frozen=True):
    """A node's retry strategy."""

    min_attempts: int | None = None


class NodeSpec(Fields, frozen=True):
    """The definition of a node."""

    id: str = ""
    name: str = ""
    kind: str = ""
    task: str = ""
    pod_template: Any = None
    array: _Array | None = None
    workflow: _Inner | None = None
    branch: Any = None
    retry: _Retry | None = None
    execution_deadline: str | None = None
    active_deadline: str | None = None


class _Edges(Fields, frozen=True):
    """The order among a workflow's nodes."""

    upstream: dict[str, list[str]] | None = None


class WorkflowSpec(Fields, frozen=True):
    """The definition of a workflow or a sub-workflow."""

    nodes: dict[str, NodeSpec] | None = None
    edges: _Edges = _Edges()
    on_failure: NodeSpec | None = None


def unique_id(parent: str, attempt: int, node: str) -> str:
    """A node's ID within its execution. `parent` is "" at the top."""
    return _fitted(f"{parent}-{attempt}-{node}" if parent else node, _LONGEST_NODE_ID)


def pod_name(execution: str, node: str, attempt: int) -> str:
    return _fitted(f"{execution}-{node}-{attempt}", _LONGEST_POD_NAME)


def _fitted(name: str, longest: int) -> str:
    """A name that is too long becomes its 32-bit FNV-1a hash."""
    if len(name) <= longest:
        return name
    return "f" + base64.b32encode(fnv32(name).to_bytes(4)).decode().lower().translate(_FLYTE_BASE32)
