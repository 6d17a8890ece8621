"""Whose each of a pod's containers is: the user's, the engine's, or injected by the platform.

Only the user's containers hold work, and only their faults are the user's.
"""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache

from msgspec import Struct

from bide.verdicts.objects import Pod

# What admission webhooks add to other people's pods, by owner. A site can name more.
INJECTED = {
    "Istio": ("istio-init", "istio-validation", "istio-proxy", "enable-core-dump"),
    "Linkerd": ("linkerd-init", "linkerd-proxy", "linkerd-network-validator", "linkerd-debug"),
    "Consul": ("consul-connect-inject-init*", "consul-dataplane*", "envoy-sidecar"),
    "Kuma": ("kuma-init", "kuma-sidecar", "kuma-validation"),
    "App Mesh": ("proxyinit",),
    "Open Service Mesh": ("osm-init",),
    "Dapr": ("daprd",),
    "Vault": ("vault-agent", "vault-agent-init", "copy-vault-env"),
    "Cloud Storage FUSE": ("gke-gcsfuse-*",),
    "Cloud SQL": ("csql-*",),
    "Azure Workload Identity": ("azwi-proxy", "azwi-proxy-init"),
    "Azure Key Vault": ("copy-azurekeyvault-env",),
    "OpenTelemetry": ("otc-container", "opentelemetry-auto-instrumentation*"),
    "Datadog": ("datadog-init-*", "datadog-lib-*", "datadog-agent-injected"),
    "Dynatrace": ("install-oneagent", "dynatrace-operator"),
    "New Relic": ("newrelic-instrumentation*",),
    "Jaeger": ("jaeger-agent",),
}
_SITES = "the platform"
# The init container in which the Mutator has a pod make its pull.
PULL_CONTAINER = "bide-pull"


class Roles(Struct, frozen=True, gc=False):
    """The roles of one pod's containers. Any that is not named here is the user's."""

    # The user's containers that do the task's work, as against their init containers and sidecars.
    main: tuple[str, ...] = ()
    # The engine's name as its adapter gives it, and its own containers.
    engine: str = ""
    engines: tuple[str, ...] = ()
    # The injected containers, each with its owner.
    injected: tuple[tuple[str, str], ...] = ()
    # A sentence on where the resources of the engine's containers are set.
    sizing: str = ""

    @property
    def helpers(self) -> tuple[str, ...]:
        """The containers that are not the user's."""
        return (*self.engines, *dict(self.injected))

    def is_users(self, name: str) -> bool:
        return name not in self.engines and not (self.injected and name in dict(self.injected))

    def whose(self, name: str) -> str:
        """A sentence on whose a helper is, or "" for a container of the user's."""
        if name == PULL_CONTAINER and name in self.engines:
            return f"Container {name} is bide's, and has the task's own image and environment."
        if name in self.engines:
            return f"Container {name} is {self.engine.capitalize()}'s own, and not the task's."
        owner = dict(self.injected).get(name)
        return f"Container {name} was injected by {owner}, and is not the task's." if owner else ""


def roles_of(
    pod: Pod,
    *,
    engine: str = "",
    main: Iterable[str] = (),
    engines: Iterable[str] = (),
    injected: tuple[str, ...] = (),
    sizing: str = "",
) -> Roles:
    """The pod's roles, from what its engine says of it and the patterns that a site adds."""
    inits, regular = pod.container_names
    return _roles(regular, inits, engine, tuple(main), tuple(engines), injected, sizing)


def injector_of(name: str, patterns: tuple[str, ...] = ()) -> str:
    """Who injects containers of this name, or "" if nobody is known to."""
    owners = _matchers(patterns)
    return next((owner for owner, matcher in owners if matcher.match(name)), "")


@lru_cache(256)  # one value for all the pods of a fan-out, and not one each
def _roles(
    regular: tuple[str, ...],
    inits: tuple[str, ...],
    engine: str,
    main: tuple[str, ...],
    engines: tuple[str, ...],
    patterns: tuple[str, ...],
    sizing: str,
) -> Roles:
    others = [name for name in inits + regular if name not in engines]
    injected = {name: owner for name in others if (owner := injector_of(name, patterns))}
    main = main or tuple(name for name in regular if name not in engines)
    # Whatever a task's only containers are called, they are the user's.
    main = tuple(name for name in main if name not in injected) or main
    owned = tuple((name, owner) for name, owner in injected.items() if name not in main)
    return Roles(main, engine, engines, owned, sizing)


@lru_cache(16)
def _matchers(patterns: tuple[str, ...]) -> tuple[tuple[str, re.Pattern[str]], ...]:
    table = INJECTED | ({_SITES: patterns} if patterns else {})
    return tuple(
        (owner, re.compile("|".join(map(translate, names)))) for owner, names in table.items()
    )
