"""What a pod is charged against a ResourceQuota, worked out as the API server does.

Amounts are whole thousandths, which is what the server rounds every resource up to.
"""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import Struct, field
from msgspec.structs import replace

from bide.verdicts.objects import (
    Affinity,
    Container,
    Fields,
    Metadata,
    PodSpec,
    Resources,
    last_written,
)
from bide.verdicts.quantity import parse_quantity
from bide.verdicts.quota import QuotaRefusal

Quantities = dict[str, str | int | float]
Amounts = dict[str, int]

_COMPUTE = ("cpu", "memory")
_BUILT_IN = (*_COMPUTE, "ephemeral-storage")


class ChargedSpec(Fields, frozen=True):
    """Only the fields of a pod's spec that decide its charge, to read what a person wrote."""

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities | None = None
    active_deadline_seconds: int | None = None
    priority_class_name: str = ""
    restart_policy: str = ""
    affinity: Affinity | None = None


class ChargedPod(Fields, frozen=True):
    metadata: Metadata = Metadata()
    spec: ChargedSpec = ChargedSpec()


class _Limit(Fields, frozen=True):
    type: str = ""
    default: Quantities | None = None
    default_request: Quantities | None = None
    min: Quantities | None = None
    max: Quantities | None = None
    max_limit_request_ratio: Quantities | None = None


class _LimitRangeSpec(Fields, frozen=True):
    limits: tuple[_Limit, ...] | None = None


class LimitRange(Fields, frozen=True):
    """As the server stores it, with the defaults of its own defaults filled in."""

    metadata: Metadata = Metadata()
    spec: _LimitRangeSpec = _LimitRangeSpec()


class _Scope(Fields, frozen=True):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(Fields, frozen=True):
    match_expressions: tuple[_Scope, ...] = ()


class _QuotaSpec(Fields, frozen=True):
    hard: Quantities = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _QuotaStatus(Fields, frozen=True):
    hard: Quantities = field(default_factory=dict)
    used: Quantities = field(default_factory=dict)


class ResourceQuota(Fields, frozen=True):
    """The server enforces `status.hard`, which follows `spec.hard` a moment later."""

    metadata: Metadata = Metadata()
    spec: _QuotaSpec = _QuotaSpec()
    status: _QuotaStatus = _QuotaStatus()

    @property
    def edited(self) -> float:
        """When anything but its status was last written, by the cluster's clock."""
        return last_written(self.metadata) or 0.0


class Charge(Struct, frozen=True, gc=False, cache_hash=True):
    """All that a quota can see of a pod. Pods with equal charges can take each other's place."""

    # By the names that a quota uses, such as `requests.cpu`. None is zero.
    amounts: tuple[tuple[str, int], ...]
    scopes: frozenset[str] = frozenset()
    priority_class: str = ""
    # The names of CPU and memory that some container leaves unset.
    unspecified: frozenset[str] = frozenset()
    # A service's pod, which is not expected to end.
    permanent: bool = False
    # Quotas that the server has been seen to apply, whatever their scopes.
    known_quotas: frozenset[str] = frozenset()

    def against(self, quota: ResourceQuota) -> Amounts:
        """What this takes from the quota."""
        if not self._in_scope(quota):
            return {}
        return {name: amount for name, amount in self.amounts if name in quota.status.hard}

    def must_specify(self, quota: ResourceQuota) -> bool:
        """Whether the quota refuses the pod for good, for leaving out a request or a limit."""
        return self._in_scope(quota) and not self.unspecified.isdisjoint(quota.status.hard)

    def corrected(self, refusal: QuotaRefusal) -> "Charge":
        """With the server's own figures, which include what admission has added to the pod."""
        told = {short.resource: math.ceil(short.requested * 1000) for short in refusal.shortfalls}
        amounts = tuple(sorted({**dict(self.amounts), **told}.items()))
        return replace(self, amounts=amounts, known_quotas=self.known_quotas | {refusal.quota})

    def _in_scope(self, quota: ResourceQuota) -> bool:
        scopes = (*map(_Scope, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
        return quota.metadata.name in self.known_quotas or all(map(self._matches, scopes))

    def _matches(self, scope: _Scope) -> bool:
        if scope.scope_name != "PriorityClass":
            return scope.scope_name in self.scopes
        if scope.operator in ("In", "NotIn"):
            listed = bool(self.priority_class) and self.priority_class in scope.values
            return listed == (scope.operator == "In")
        return bool(self.priority_class) == (scope.operator == "Exists")


def charge_of(spec: ChargedSpec | PodSpec, limit_ranges: Iterable[LimitRange] = ()) -> Charge:
    """The charge of a pod as written, or as stored. Raises `QuantityError` for a bad amount."""
    containers = spec.init_containers + spec.containers
    limits = [amounts_of(each.resources.limits) for each in containers]
    requests = [
        {**own_limits, **amounts_of(each.resources.requests)}
        for each, own_limits in zip(containers, limits, strict=True)
    ]
    pod_requests, pod_limits = _pod_level(spec, _total(spec, requests))
    for limit_range in limit_ranges:
        for limit in reversed(limit_range.spec.limits or ()):
            if limit.type == "Container":
                limits = [{**amounts_of(limit.default), **own} for own in limits]
                requests = [{**amounts_of(limit.default_request), **own} for own in requests]

    requested = {**_total(spec, requests), **pod_requests}
    limited = {**_total(spec, limits), **pod_limits}
    for name, extra in amounts_of(spec.overhead).items():
        requested[name] = requested.get(name, 0) + extra
        if limited.get(name):
            limited[name] += extra
    amounts = {"pods": 1000, "count/pods": 1000}
    amounts.update({f"limits.{name}": limited.get(name, 0) for name in _BUILT_IN})
    for name, amount in requested.items():
        amounts[f"requests.{name}"] = amount
        if name in _BUILT_IN or name.startswith("hugepages-"):
            amounts[name] = amount

    deciding = [pod_requests, pod_limits] if spec.resources else requests + limits
    best_effort = not any(each.get(name) for each in deciding for name in _COMPUTE)
    return Charge(
        tuple(sorted(item for item in amounts.items() if item[1] > 0)),
        _scopes(spec, best_effort),
        spec.priority_class_name,
        frozenset() if pod_requests or pod_limits else _unspecified(requests, limits),
        permanent=spec.restart_policy == "Always",
    )


def amounts_of(quantities: Mapping[str, str | int | float] | None) -> Amounts:
    return {name: _thousandths(value) for name, value in quantities.items()} if quantities else {}


@lru_cache(4096)
def _thousandths(value: str | int | float) -> int:
    return math.ceil(parse_quantity(value) * 1000)


def _total(spec: ChargedSpec | PodSpec, each: list[Amounts]) -> Amounts:
    """The most that is in use at once. A sidecar runs beside all that starts after it."""
    lasting: Amounts = {}
    peak: Amounts = {}
    for index, amounts in enumerate(each):
        beside = {name: lasting.get(name, 0) + amount for name, amount in amounts.items()}
        peak.update({name: max(amount, peak.get(name, 0)) for name, amount in beside.items()})
        inits = spec.init_containers
        if index >= len(inits) or inits[index].restart_policy == "Always":
            lasting.update(beside)
    return peak


def _pod_level(spec: ChargedSpec | PodSpec, by_containers: Amounts) -> tuple[Amounts, Amounts]:
    """The pod's own requests and limits. Its requests are filled in before a LimitRange's are."""
    if not spec.resources:
        return {}, {}
    requests, limits = amounts_of(spec.resources.requests), amounts_of(spec.resources.limits)
    if limits:
        inherited = {name: by_containers[name] for name in _COMPUTE if name in by_containers}
        requests = {**limits, **inherited, **requests}
    return requests, limits


def _unspecified(requests: list[Amounts], limits: list[Amounts]) -> frozenset[str]:
    names: set[str] = set()
    for name in _COMPUTE:
        if any(name not in each for each in requests):
            names.update((name, f"requests.{name}"))
        if any(name not in each for each in limits):
            names.add(f"limits.{name}")
    return frozenset(names)


def _scopes(spec: ChargedSpec | PodSpec, best_effort: bool) -> frozenset[str]:
    scopes = {
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating",
        "BestEffort" if best_effort else "NotBestEffort",
    }
    affinity = spec.affinity or Affinity()
    for rules in (affinity.pod_affinity, affinity.pod_anti_affinity):
        preferred = rules.preferred_during_scheduling_ignored_during_execution
        required = rules.required_during_scheduling_ignored_during_execution
        for term in (*required, *(each.pod_affinity_term for each in preferred)):
            if term.namespaces or term.namespace_selector is not None:
                scopes.add("CrossNamespacePodAffinity")
    return frozenset(scopes)
