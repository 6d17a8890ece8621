"""The fields of a pod that a simulated kubelet reads."""

from bide.verdicts.objects import Fields, Metadata, Named


class DataReference(Fields, frozen=True):
    """A Secret or a ConfigMap, or one key in it."""

    name: str = ""
    secret_name: str = ""  # how a volume spells `name`
    key: str = ""
    optional: bool = False


class DataSource(Fields, frozen=True):
    """An entry of `envFrom` or `volumes`, or a `valueFrom`."""

    name: str = ""
    secret: DataReference | None = None
    secret_ref: DataReference | None = None
    secret_key_ref: DataReference | None = None
    config_map: DataReference | None = None
    config_map_ref: DataReference | None = None
    config_map_key_ref: DataReference | None = None

    @property
    def required(self) -> tuple[str, DataReference] | None:
        """The kind and the reference of what must exist."""
        for kind, reference in (
            ("Secret", self.secret or self.secret_ref or self.secret_key_ref),
            ("ConfigMap", self.config_map or self.config_map_ref or self.config_map_key_ref),
        ):
            if reference and not reference.optional:
                return kind, reference
        return None


class Variable(Fields, frozen=True):
    """An entry of `env`."""

    value_from: DataSource | None = None


class Mount(Named, frozen=True):
    """An entry of `volumeMounts`."""

    mount_path: str = ""
    read_only: bool = False


class ContainerSpec(Named, frozen=True):
    """A container in a pod's spec."""

    image: str = ""
    image_pull_policy: str = ""
    restart_policy: str = ""
    env: tuple[Variable, ...] = ()
    env_from: tuple[DataSource, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()
    resources: dict[str, object] | None = None


class Spec(Fields, frozen=True):
    """A pod's spec."""

    node_name: str = ""
    restart_policy: str = ""
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    init_containers: tuple[ContainerSpec, ...] = ()
    containers: tuple[ContainerSpec, ...] = ()
    volumes: tuple[DataSource, ...] = ()


class _PodStatus(Fields, frozen=True):
    """A pod's status, of which only the phase is read."""

    phase: str = ""


class PodMetadata(Metadata, frozen=True):
    """A pod's metadata, with the generation that its status echoes."""

    generation: int = 0


class BoundPod(Fields, frozen=True):
    """A pod that is bound to a node, as the API server has it."""

    metadata: PodMetadata
    spec: Spec
    status: _PodStatus

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class Data(Fields, frozen=True):
    """A Secret or a ConfigMap."""

    metadata: Metadata
    data: dict[str, str] | None = None
