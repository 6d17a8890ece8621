"""One namespace at one moment, with the few fields that only a timeline needs."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from bide.runner._record import ConfigMap
from bide.verdicts.objects import (
    ContainerState,
    ContainerStatus,
    Event,
    Fields,
    Pod,
    PodStatus,
    Terminated,
    epoch,
)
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


class _LeaseSpec(Fields, frozen=True):
    holder_identity: str = ""
    renew_time: datetime | None = None


class Lease(Stored, frozen=True):
    spec: _LeaseSpec = _LeaseSpec()

    def is_held(self, now: float) -> bool:
        """The margin is wide, as the server's clock is not ours."""
        return bool(self.spec.holder_identity) and now - (epoch(self.spec.renew_time) or 0) < 60


class Snapshot(Struct, frozen=True, kw_only=True):
    namespace: str
    now: float
    pods: Sequence[TimedPod] = ()
    events: Sequence[Event] = ()
    # The Runner's records and the Watcher's ledgers.
    records: Sequence[ConfigMap] = ()
    quotas: Sequence[Quota] = ()
    # The Watcher's lease. None if it may not be read.
    leases: Sequence[Lease] | None = ()
    # The engines' resources, by engine.
    runs: Mapping[str, Sequence[Stored]] = {}
    notes: Sequence[str] = ()

    @property
    def served(self) -> bool | None:
        """Whether a server acts on this namespace."""
        return None if self.leases is None else any(x.is_held(self.now) for x in self.leases)
