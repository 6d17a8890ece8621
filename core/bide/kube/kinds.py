"""The kinds of object that several parts read, as far as they do. Pods are in `verdicts`."""

from datetime import datetime

import msgspec

from bide.verdicts.objects import Fields, Metadata

LEASES = ("coordination.k8s.io/v1", "leases")


class PartialObject(Fields, frozen=True):
    """An object of any kind, of which only the metadata is read."""

    metadata: Metadata = Metadata()


class ConfigMap(Fields, frozen=True):
    metadata: Metadata
    data: dict[str, str] = msgspec.field(default_factory=dict)


class LeaseSpec(Fields, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class Lease(Fields, frozen=True):
    metadata: Metadata = Metadata()
    spec: LeaseSpec = LeaseSpec()
