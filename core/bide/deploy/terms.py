"""The terms in which a part of `bide serve` says what it needs of the cluster."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bide.verdicts.labels import DNS_LABEL, NAME_LABEL

# Where the pod finds `Settings.files`.
FILES = "/etc/bide"
# In place of a namespace: the whole cluster.
CLUSTER = ""


@dataclass(frozen=True)
class Permission:
    """One rule of a role. It holds in each served namespace, unless it says otherwise.

    Under `-A` the role holds in the whole cluster, and `bide.deploy.confinement` narrows it.
    """

    # As kubectl spells it: `pods/status`, or `leases.coordination.k8s.io`.
    resource: str
    verbs: tuple[str, ...]
    why: str
    # The only object that it is for. Kubernetes cannot narrow `create` or `list` in this way.
    name: str = ""
    # The only namespace that it is for, or "" for a resource that has none.
    namespace: str | None = None
    # Not needed under `--observe`.
    acts: bool = False
    # Conditions in CEL on `object` and `oldObject`. Under `-A`, each such write must meet them all.
    only_if: tuple[str, ...] = ()
    # A condition in CEL. Under `-A`, a write that meets it needs no label on its namespace.
    anywhere_if: str = ""

    @property
    def group(self) -> str:
        return self.resource.partition(".")[2]

    @property
    def plural(self) -> str:
        return self.resource.partition(".")[0]

    def places(self, served: tuple[str, ...]) -> tuple[str, ...]:
        return served if self.namespace is None else (self.namespace,)


@dataclass(frozen=True)
class Part:
    """A part of `bide serve`, with its permissions. It gets a role of its own, `bide-NAME`."""

    name: str
    permissions: tuple[Permission, ...]
    # An API group. In a cluster without it the part has no work, so its role is not insisted on.
    only_with: str = ""
    # What is lost without its role, as a clause. If this is given, the server starts all the same.
    without: str = ""


@dataclass(frozen=True)
class Port:
    """A port that gets the Service `bide-NAME`."""

    name: str
    number: int
    # Who may connect, as the peers of a NetworkPolicy. With none, anybody may.
    callers: tuple[Mapping[str, Any], ...] = ()


@dataclass(frozen=True)
class Settings:
    """The flags, ports and files that a plugin adds to the server's pod."""

    # Flags of `bide serve`, as they would be typed.
    flags: tuple[str, ...] = ()
    ports: tuple[Port, ...] = ()
    # By name. They go in a ConfigMap, so they must hold no secret.
    files: Mapping[str, str] = field(default_factory=dict)


def namespace_name(text: str) -> str:
    """The argparse type of one namespace."""
    if not DNS_LABEL.fullmatch(name := text.strip()):
        raise argparse.ArgumentTypeError(f"{name!r} is not a namespace's name")
    return name


def namespace_names(text: str) -> list[str]:
    """The argparse type of namespaces with commas between them."""
    return [namespace_name(name) for name in text.split(",")]


def pods_of(namespace: str) -> dict[str, Any]:
    """The NetworkPolicy peer that is every pod of a namespace."""
    return {"namespaceSelector": {"matchLabels": {NAME_LABEL: namespace}}}
