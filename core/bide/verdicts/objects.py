"""The fields of Kubernetes objects that bide reads.

Decoding skips every other field, which is where the speed comes from. The structs hold no
cycles, so they stay out of the garbage collector's sight.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from operator import attrgetter
from typing import overload

from msgspec import DecodeError, Struct

# What decoding can raise for text that a tenant wrote, as in an annotation.
UNREADABLE = (DecodeError, RecursionError, UnicodeError)
# How the keys begin of the taints that Kubernetes sets for a node's condition, or its cordon.
CONDITION_TAINT = "node.kubernetes.io/"
_NAME = attrgetter("name")


@overload
def epoch(moment: datetime) -> float: ...
@overload
def epoch(moment: datetime | None) -> float | None: ...
def epoch(moment: datetime | None) -> float | None:
    """Seconds since the epoch. A time without a zone is UTC, as everywhere in Kubernetes."""
    if moment is None:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def latest(moments: Iterable[datetime | None]) -> float | None:
    """The last of these times in seconds since the epoch, or None if none is given."""
    given = [*filter(None, moments)]
    try:
        return epoch(max(given)) if given else None
    except TypeError:  # a time without a zone cannot be compared with one that has a zone
        return max(epoch(each) for each in given)


def timestamp(moment: float) -> str:
    """Seconds since the epoch, as Kubernetes writes a time."""
    return _timestamp(int(moment))


@lru_cache(64)  # a fan-out's pods reach their deadlines in the same few seconds
def _timestamp(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat().replace("+00:00", "Z")


class Fields(Struct, rename="camel", frozen=True, gc=False, omit_defaults=True):
    """Base of every struct that mirrors a Kubernetes object."""


class OwnerReference(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ManagedFields(Fields, frozen=True):
    manager: str = ""
    subresource: str = ""
    time: datetime | None = None


class Metadata(Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    managed_fields: tuple[ManagedFields, ...] = ()

    @property
    def owner(self) -> OwnerReference | None:
        """The controller, or else the only owner."""
        owners = self.owner_references
        for owner in owners:
            if owner.controller:
                return owner
        return owners[0] if len(owners) == 1 else None


def last_written(metadata: Metadata, subresource: str = "") -> float | None:
    """When the object, or this subresource of it, was last changed."""
    return latest(each.time for each in metadata.managed_fields if each.subresource == subresource)


class Named(Fields, frozen=True):
    name: str = ""


class Resources(Fields, frozen=True):
    requests: dict[str, str | int | float] | None = None
    limits: dict[str, str | int | float] | None = None


class Present(Fields, frozen=True):
    """A field of which only the presence matters."""


class Container(Fields, frozen=True):
    name: str = ""
    image: str = ""
    restart_policy: str = ""
    resources: Resources = Resources()
    restart_policy_rules: tuple[Present, ...] = ()


class ImageVolumeSource(Fields, frozen=True):
    reference: str = ""


class Volume(Fields, frozen=True):
    persistent_volume_claim: Present | None = None
    ephemeral: Present | None = None
    image: ImageVolumeSource | None = None

    @property
    def is_claim(self) -> bool:
        return self.persistent_volume_claim is not None or self.ephemeral is not None


class PodAffinityTerm(Fields, frozen=True):
    namespaces: tuple[str, ...] = ()
    namespace_selector: Present | None = None


class WeightedPodAffinityTerm(Fields, frozen=True):
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Fields, frozen=True):
    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[WeightedPodAffinityTerm, ...] = ()


class NodeRequirement(Fields, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] | None = None


class NodeSelectorTerm(Fields, frozen=True):
    match_expressions: tuple[NodeRequirement, ...] | None = None
    match_fields: tuple[NodeRequirement, ...] | None = None


class NodeSelector(Fields, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class NodeAffinity(Fields, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class Affinity(Fields, frozen=True):
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()
    node_affinity: NodeAffinity | None = None


class Toleration(Fields, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class PodSpec(Fields, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    node_name: str = ""
    scheduler_name: str = ""
    service_account_name: str = ""
    restart_policy: str = ""
    active_deadline_seconds: int | None = None
    image_pull_secrets: tuple[Named, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str | int | float] | None = None
    priority_class_name: str = ""
    affinity: Affinity | None = None
    node_selector: dict[str, str] | None = None
    # A server's cache leaves out those of Kubernetes' own taints, which every pod has.
    tolerations: tuple[Toleration, ...] = ()
    termination_grace_period_seconds: int | None = 30


class Waiting(Fields, frozen=True):
    reason: str = ""
    message: str = ""

    @property
    def is_routine(self) -> bool:
        """Whether the container only waits for its turn, or for the kubelet to finish."""
        return self.reason in (
            "ContainerCreating",
            "PodInitializing",
            "",
            "RestartingAllContainers",
        )


class Running(Fields, frozen=True):
    started_at: datetime | None = None


class Terminated(Fields, frozen=True):
    """How a container ended. The application can write `message`, so it decides nothing."""

    exit_code: int = 0
    reason: str = ""
    message: str = ""
    finished_at: datetime | None = None
    started_at: datetime | None = None


class ContainerState(Fields, frozen=True):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(Fields, frozen=True):
    name: str = ""
    image: str = ""
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    restart_count: int = 0
    started: bool | None = None

    @property
    def has_started(self) -> bool:
        """Whether the container runs, or ever did."""
        state = self.state
        return bool(state.running or state.terminated or self.last_state.terminated or self.started)


class Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class PodStatus(Fields, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Fields, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def statuses(self) -> tuple[ContainerStatus, ...]:
        """Every container's status, in the order in which the kubelet starts them."""
        return self.status.init_container_statuses + self.status.container_statuses

    @property
    def container_names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The init containers' names, and the regular ones'. A paste may have only statuses."""
        inits = self.spec.init_containers or self.status.init_container_statuses
        regular = self.spec.containers or self.status.container_statuses
        return tuple(map(_NAME, inits)), tuple(map(_NAME, regular))

    @property
    def has_bad_exit(self) -> bool:
        """Whether any container has ended with a code other than 0."""
        for status in self.status.init_container_statuses + self.status.container_statuses:
            if (ended := status.state.terminated) and ended.exit_code:
                return True
        return False

    def waiting(self) -> Iterator[tuple[ContainerStatus, Waiting]]:
        for status in self.statuses:
            if status.state.waiting:
                yield status, status.state.waiting

    def condition(self, kind: str) -> Condition | None:
        for condition in self.status.conditions:
            if condition.type == kind:
                return condition
        return None

    def container(self, name: str) -> Container:
        """The named container's spec, or an empty one."""
        for container in self.spec.containers + self.spec.init_containers:
            if container.name == name:
                return container
        return Container(name)

    def is_sidecar(self, name: str) -> bool:
        """Whether this is an init container that runs beside the others."""
        for container in self.spec.init_containers:
            if container.name == name:
                return container.restart_policy == "Always"
        return False


class Taint(Fields, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Fields, frozen=True):
    taints: tuple[Taint, ...] = ()


class NodeStatus(Fields, frozen=True):
    capacity: dict[str, str | int | float] | None = None
    allocatable: dict[str, str | int | float] | None = None
    conditions: tuple[Condition, ...] = ()


class Node(Fields, frozen=True):
    metadata: Metadata = Metadata()
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def silent_since(self) -> float | None:
        """When the control plane gave up on hearing from the kubelet, if it has."""
        for condition in self.status.conditions:
            if condition.type == "Ready" and condition.status == "Unknown":
                return epoch(condition.last_transition_time)
        return None


class ObjectReference(Fields, frozen=True):
    kind: str = ""
    name: str = ""
    namespace: str = ""
    uid: str = ""
    field_path: str = ""


class EventSeries(Fields, frozen=True):
    last_observed_time: datetime | None = None


class Event(Fields, frozen=True):
    metadata: Metadata = Metadata()
    involved_object: ObjectReference = ObjectReference()
    type: str = ""
    reason: str = ""
    message: str = ""
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    event_time: datetime | None = None
    series: EventSeries | None = None

    @property
    def first_seen(self) -> float | None:
        return epoch(self.first_timestamp or self.event_time or self.metadata.creation_timestamp)

    @property
    def last_seen(self) -> float:
        repeated = self.series.last_observed_time if self.series else None
        return epoch(repeated or self.last_timestamp) or self.first_seen or 0.0

    @property
    def container(self) -> str:
        """The container that the Event is about, from `spec.containers{main}`, or ""."""
        return self.involved_object.field_path.partition("{")[2].rstrip("}")

    def is_about(self, pod: Pod) -> bool:
        """Whether this is about that very pod, and not an earlier one of the same name."""
        subject, meta = self.involved_object, pod.metadata
        if subject.kind not in ("Pod", ""):
            return False
        if subject.uid and meta.uid:
            return subject.uid == meta.uid
        namespace = subject.namespace or self.metadata.namespace
        return subject.name == meta.name and (
            namespace == meta.namespace or not (namespace and meta.namespace)
        )


class StatusDetails(Fields, frozen=True):
    kind: str = ""
    retry_after_seconds: int = 0


class Status(Fields, frozen=True):
    """A refused call. `code` is 0 when no reply came, or when a log line does not give it."""

    code: int = 0
    reason: str = ""
    message: str = ""
    details: StatusDetails | None = None
