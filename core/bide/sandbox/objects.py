"""The fields of a pod that a simulated kubelet reads."""

from bide.verdicts.objects import Fields, Metadata, Named


class Reference(Fields, frozen=True):
    """A Secret or a ConfigMap, or one key in it."""

    name: str = ""
    secret_name: str = ""  # how a volume spells `name`
    key: str = ""
    optional: bool = False


class Source(Fields, frozen=True):
    """An entry of `envFrom` or `volumes`, or a `valueFrom`."""

    name: str = ""
    secret: Reference | None = None
    secret_ref: Reference | None = None
    secret_key_ref: Reference | None = None
    config_map: Reference | None = None
    config_map_ref: Reference | None = None
    config_map_key_ref: Reference | None = None

    @property
    def required(self) -> tuple[str, Reference] | None:
        """The kind and the reference of what must exist."""
        for kind, reference in (
            ("Secret", self.secret or self.secret_ref or self.secret_key_ref),
            ("ConfigMap", self.config_map or self.config_map_ref or self.config_map_key_ref),
        ):
            if reference and not reference.optional:
                return kind, reference
        return None


class Variable(Fields, frozen=True):
    value_from: Source | None = None


class Mount(Named, frozen=True):
    mount_path: str = ""
    read_only: bool = False


class ContainerSpec(Named, frozen=True):
    image: str = ""
    image_pull_policy: str = ""
    restart_policy: str = ""
    env: tuple[Variable, ...] = ()
    env_from: tuple[Source, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()
    resources: dict[str, object] | None = None


class Spec(Fields, frozen=True):
    node_name: str = ""
    restart_policy: str = ""
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    init_containers: tuple[ContainerSpec, ...] = ()
    containers: tuple[ContainerSpec, ...] = ()
    volumes: tuple[Source, ...] = ()


class Phase(Fields, frozen=True):
    phase: str = ""


class PodMetadata(Metadata, frozen=True):
    generation: int = 0


class Pod(Fields, frozen=True):
    metadata: PodMetadata
    spec: Spec
    status: Phase

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class Data(Fields, frozen=True):
    """A Secret or a ConfigMap."""

    metadata: Metadata
    data: dict[str, str] | None = None
