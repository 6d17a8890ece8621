"""How much more memory a container could have, under its namespace's quotas and LimitRanges."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from bide.capacity.charge import Charge, LimitRange, ResourceQuota, amounts_of, charge_of
from bide.verdicts.losses import Memory, Shortage
from bide.verdicts.objects import Container, PodSpec, Resources
from bide.verdicts.quantity import spell_bytes

_REQUEST, _LIMIT = "requests.memory", "limits.memory"
# More than any pod has, so that a container of this size decides its pod's peak.
_HUGE = 2**56
_MIB = 2**20

# The request or the limit, the most bytes that it may have, and what says so.
_Bound = tuple[str, int, str]


def shortage_of(
    spec: PodSpec, name: str, quotas: Iterable[ResourceQuota], limit_ranges: Iterable[LimitRange]
) -> Shortage:
    """The shortage of a stored pod's container, with twice its memory or what could ever fit."""
    own = next((x for x in spec.containers + spec.init_containers if x.name == name), Container())
    had = Memory(_bytes(own.resources.requests), _bytes(own.resources.limits))
    if not had.size:
        return Shortage(name, had, had, "it has no memory request or limit to double")
    if spec.resources and (_bytes(spec.resources.requests) or _bytes(spec.resources.limits)):
        return Shortage(name, had, had, "its pod sets the memory of all containers together")
    limit_ranges = list(limit_ranges)
    most = {_REQUEST: (2 * had.request, ""), _LIMIT: (2 * had.limit, "")}
    for field, amount, why in _bounds(_with_huge(spec, name), quotas, limit_ranges):
        most[field] = min(most[field], (amount // _MIB * _MIB, why))
    request, limit = most[_REQUEST], most[_LIMIT]
    if had.request == had.limit:  # the pod keeps its class of service
        limit = min(request, limit)
    for each in limit_ranges:
        for rule in each.spec.limits or ():
            if had.request and (ratio := amounts_of(rule.max_limit_request_ratio).get("memory")):
                within = max(request[0], had.request) * ratio // 1000
                limit = min(limit, (within, request[1]))
    larger = max(had.limit, limit[0])
    could_have = Memory(max(had.request, min(request[0], larger or request[0])), larger)
    return Shortage(name, had, could_have, (limit if had.limit else request)[1])


def _bounds(
    huge: Charge, quotas: Iterable[ResourceQuota], limit_ranges: Iterable[LimitRange]
) -> Iterator[_Bound]:
    amounts = dict(huge.amounts)
    beside = {field: amounts[field] // 1000 - _HUGE for field in (_REQUEST, _LIMIT)}
    for quota in quotas:
        hard = amounts_of(quota.spec.hard)
        for resource in huge.against(quota).keys() & {"memory", _REQUEST, _LIMIT}:
            if most := hard.get(resource, 0) // 1000:  # a limit of 0 is a pause
                field = _LIMIT if resource == _LIMIT else _REQUEST
                why = f"quota {quota.metadata.name} allows {spell_bytes(most)} of {resource}"
                yield field, most - beside[field], why
    for each in limit_ranges:
        for rule in each.spec.limits or ():
            if rule.type in ("Container", "Pod") and (most := _bytes(rule.max)):
                whom = rule.type.lower()
                why = f"LimitRange {each.metadata.name} allows a {whom} {spell_bytes(most)}"
                for field, others in beside.items():
                    yield field, most - others * (rule.type == "Pod"), why


def _with_huge(spec: PodSpec, name: str) -> Charge:
    huge = Resources({"memory": _HUGE}, {"memory": _HUGE})
    regular, inits = (
        tuple(replace(x, resources=huge) if x.name == name else x for x in containers)
        for containers in (spec.containers, spec.init_containers)
    )
    return charge_of(replace(spec, containers=regular, init_containers=inits))


def _bytes(quantities: dict[str, str | int | float] | None) -> int:
    return min(amounts_of(quantities).get("memory", 0) // 1000, _HUGE)
