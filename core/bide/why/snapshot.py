"""What was read of each namespace at one moment, with the fields that only a timeline needs."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from bide.capacity.nodes import Nodes
from bide.control.leader import WATCHER_LEASE
from bide.kube.kinds import ConfigMap
from bide.verdicts.objects import (
    ContainerState,
    ContainerStatus,
    Event,
    Pod,
    PodStatus,
    Terminated,
    epoch,
)
from bide.why.servers import Servers
from bide.why.terms import Quota, Stored


class _Terminated(Terminated, frozen=True):
    started_at: datetime | None = None


class _State(ContainerState, frozen=True):
    terminated: _Terminated | None = None


class _ContainerStatus(ContainerStatus, frozen=True):
    state: _State = _State()


class _PodStatus(PodStatus, frozen=True):
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class TimedPod(Pod, frozen=True):
    """A pod that also says when each of its ended containers began."""

    status: _PodStatus = _PodStatus()


def run_time(status: ContainerStatus) -> tuple[float | None, float | None]:
    """When the container began and ended. One that never ran has no start, or one in 1970."""
    if status.state.running:
        return epoch(status.state.running.started_at), None
    if isinstance(ended := status.state.terminated, _Terminated):
        return epoch(ended.started_at) or None, epoch(ended.finished_at) or None
    return None, None


class Snapshot(Struct, frozen=True, kw_only=True):
    """One namespace at one moment."""

    namespace: str
    now: float
    pods: Sequence[TimedPod] = ()
    events: Sequence[Event] = ()
    # False if they may not be read.
    has_events: bool = True
    # The Runner's records and the Watcher's ledgers.
    records: Sequence[ConfigMap] = ()
    quotas: Sequence[Quota] = ()
    # None if they may not be read, or no pod calls for them.
    nodes: Nodes | None = None
    servers: Servers = Servers()
    # The namespace's `bide/policy`, if it has the label that makes this count.
    policy: str | None = None
    # The engines' resources, by engine.
    runs: Mapping[str, Sequence[Stored]] = {}
    notes: Sequence[str] = ()

    @property
    def served(self) -> bool | None:
        """Whether a Watcher acts on this namespace. One that only observes does not."""
        return self.is_held(WATCHER_LEASE)

    def is_held(self, name: str) -> bool | None:
        """Whether the part that leads by this Lease acts here. None if that is not known."""
        return self.servers.service(name, self.now).acts


class Survey(Struct, frozen=True):
    """One reading of the cluster: of one namespace, or of all that are labelled."""

    snapshots: Sequence[Snapshot]
    now: float
    notes: Sequence[str] = ()
    is_cluster_wide: bool = False
    # The labelled namespaces that could not be read, each with the cause.
    unread: Mapping[str, str] = {}
