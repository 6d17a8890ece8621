"""One namespace at one moment, with the few fields that only a timeline needs."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from bide.control.quotas import RUNNER_LEASE as RUNNER_LEASE
from bide.runner.record import ConfigMap
from bide.verdicts.objects import (
    ContainerState,
    ContainerStatus,
    Event,
    Fields,
    Metadata,
    Pod,
    PodStatus,
    Terminated,
    epoch,
)
from bide.why.terms import Quota, Stored

WATCHER_LEASE, GATE_LEASE = "bide-watcher", "bide-gate"
# A leader renews its Lease every 2 s, and another takes over after 14 s.
_LEASE_LIFE = 20.0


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


class _LeaseSpec(Fields, frozen=True):
    holder_identity: str = ""
    renew_time: datetime | None = None


class Lease(Stored, frozen=True):
    spec: _LeaseSpec = _LeaseSpec()

    def is_held(self, now: float) -> bool:
        """The API server's record of the last write counts, as the holder's clock may be wrong."""
        renewed = last_written(self.metadata) or epoch(self.spec.renew_time) or 0.0
        return bool(self.spec.holder_identity) and now - renewed < _LEASE_LIFE


def last_written(metadata: Metadata, subresource: str = "") -> float | None:
    """When the object, or this subresource of it, was last changed."""
    writes = (each.time for each in metadata.managed_fields if each.subresource == subresource)
    return max(filter(None, map(epoch, writes)), default=None)


class Snapshot(Struct, frozen=True, kw_only=True):
    namespace: str
    now: float
    pods: Sequence[TimedPod] = ()
    events: Sequence[Event] = ()
    # False if they may not be read.
    has_events: bool = True
    # The Runner's records and the Watcher's ledgers.
    records: Sequence[ConfigMap] = ()
    quotas: Sequence[Quota] = ()
    # None if they may not be read.
    leases: Sequence[Lease] | None = ()
    # The engines' resources, by engine.
    runs: Mapping[str, Sequence[Stored]] = {}
    notes: Sequence[str] = ()

    @property
    def served(self) -> bool | None:
        """Whether a Watcher acts on this namespace. One that only observes holds no Lease."""
        return self.is_held(WATCHER_LEASE)

    def is_held(self, name: str) -> bool | None:
        """Whether a server leads by the Lease of this name. None if that is not known."""
        if self.leases is None:
            return None
        return any(x.metadata.name == name and x.is_held(self.now) for x in self.leases)
