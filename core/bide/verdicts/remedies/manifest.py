"""A remedy, as changes to a pod's manifest."""

from typing import Any

import msgspec

from bide.verdicts.losses import Memory
from bide.verdicts.objects import NodeRequirement
from bide.verdicts.quantity import parse_quantity, spell_bytes
from bide.verdicts.remedies.remedy import NO_REMEDY, REMEDY_ANNOTATION, Remedy
from bide.verdicts.spot import KNOWN_SPOT, Spot, has_label

Json = dict[str, Any]

_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_OPPOSITE = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}
# The greatest weight that one preference can have, and how often bide repeats its own at most.
_WEIGHT, _MOST_REPEATS = 100, 10


def apply(remedy: Remedy, pod: Json, spot: Spot = KNOWN_SPOT) -> None:
    """Change the manifest in place. To apply the same remedy again changes nothing more."""
    if remedy == NO_REMEDY:
        return
    spec, annotations = pod["spec"], pod["metadata"].setdefault("annotations", {})
    is_again = annotations.get(REMEDY_ANNOTATION) == remedy.to_json()
    annotations[REMEDY_ANNOTATION] = remedy.to_json()
    if remedy.avoided:
        _avoid(spec, list(remedy.avoided))
    for growth in remedy.grown:
        _grow(spec, growth.container or pod["metadata"].get("name"), growth.memory)
    if remedy.on_demand and not is_again:
        _leave_spot(spec, spot)


def _node_affinity(spec: Json) -> Json:
    found: Json = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    return found


def _avoid(spec: Json, nodes: list[str]) -> None:
    """Only a preference, so that a pod with no other node still runs."""
    ours = [
        {
            "weight": _WEIGHT,
            "preference": {"matchFields": [_negated(has_label("metadata.name", x))]},
        }
        for x in nodes
    ]
    affinity = _node_affinity(spec)
    theirs = [term for term in affinity.get(_PREFERRED, ()) if term not in ours]
    # The scheduler adds the weights up, and the pod's own preferences may be for a bad node.
    repeats = min(1 + 2 * sum(term["weight"] for term in theirs) // _WEIGHT, _MOST_REPEATS)
    affinity[_PREFERRED] = theirs + ours * repeats


def _grow(spec: Json, name: str, memory: Memory) -> None:
    """A container that asks for more by itself, as its author's retry may, keeps that."""
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        if container["name"] != name:
            continue
        for field, amount in (("requests", memory.request), ("limits", memory.limit)):
            resources = container.setdefault("resources", {})
            if amount > parse_quantity(resources.get(field, {}).get("memory", 0)):
                resources.setdefault(field, {})["memory"] = spell_bytes(amount)


def _leave_spot(spec: Json, spot: Spot) -> None:
    """Take away what selects or tolerates spot nodes, and then require a node that is none."""
    selector, tolerations = spec.get("nodeSelector", {}), spec.get("tolerations", [])
    required = _node_affinity(spec).setdefault(_REQUIRED, {})
    terms = required["nodeSelectorTerms"] = required.get("nodeSelectorTerms") or [{}]
    expressions = [term.setdefault("matchExpressions", []) for term in terms]
    named = {*selector, *(x.get("key") for each in (tolerations, *expressions) for x in each)}
    # A cloud may refuse a pod that names the labels of another, so the pod's own will do.
    labels = [label for label in spot.labels if label.key in named] or spot.labels
    wanted = [*map(_negated, labels), *map(_written, spot.on_demand)]
    for key in [key for key in selector if spot.is_selected_by(has_label(key, selector[key]))]:
        del selector[key]
    tolerations[:] = [
        x for x in tolerations if not spot.is_tolerated_by(x.get("key", ""), x.get("value", ""))
    ]
    for each in expressions:
        kept = [x for x in each if not spot.is_selected_by(msgspec.convert(x, NodeRequirement))]
        each[:] = kept + [x for x in wanted if x and x not in kept]


def _negated(requirement: NodeRequirement) -> Json:
    """The opposite requirement. It is empty for a comparison, which has none."""
    opposite = _OPPOSITE.get(requirement.operator)
    return _written(requirement) | {"operator": opposite} if opposite else {}


def _written(requirement: NodeRequirement) -> Json:
    values = {"values": list(requirement.values)} if requirement.values else {}
    return {"key": requirement.key, "operator": requirement.operator, **values}
