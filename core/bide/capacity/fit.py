"""Whether a node could hold a pod once its other pods had ended, worked out as the scheduler does.

A wrong "no" shortens a pod's wait, so whatever is in doubt counts for the pod.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from bide.capacity.charge import Amounts, amounts_of, charge_of
from bide.verdicts.diagnosis import NodeFacts, excerpt
from bide.verdicts.objects import (
    CONDITION_TAINT,
    Affinity,
    Container,
    Node,
    NodeRequirement,
    NodeSelectorTerm,
    PodSpec,
    Taint,
    Toleration,
)
from bide.verdicts.quantity import QuantityError, format_quantity

HOSTNAME = "kubernetes.io/hostname"
NO_FACTS, _FITS = NodeFacts(), NodeFacts(could_fit=True)

# The taints of a node that is starting, unwell, cordoned or on its way out. They are lifted, or a
# like node takes its place.
_PASSING = re.compile(
    rf"^({re.escape(CONDITION_TAINT)}|node\.cloudprovider\.kubernetes\.io/|readiness\.k8s\.io/"
    r"|karpenter\.sh/|aws-node-termination-handler/|node\.cluster\.x-k8s\.io/)"
    r"|ClusterAutoscaler$|-taint\.cluster-autoscaler\.kubernetes\.io/"
    r"|not-?ready|uninitiali[sz]ed|start-?up|impending-node-termination",
    re.IGNORECASE,
)
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,19}")
# A tenant writes the pod. One whose terms, times the nodes, come to more than this gets no answer.
_MOST_STEPS = 200_000
_MOST_NAMED = 3
_MIB = 2**20 * 1000

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(PodSpec).decode


class Pool(Struct, frozen=True, gc=False, cache_hash=True):
    """All that decides what a node can hold, but for its names. Like nodes have equal pools."""

    labels: tuple[tuple[str, str], ...]
    # Only those that keep pods off, and last.
    taints: tuple[Taint, ...]
    # In thousandths. It is empty until the kubelet has reported.
    room: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, node: Node) -> "Pool":
        labels = sorted(label for label in node.metadata.labels.items() if label[0] != HOSTNAME)
        barring = (t for t in node.spec.taints if t.effect in ("NoSchedule", "NoExecute"))
        taints = tuple(taint for taint in barring if not _PASSING.search(taint.key))
        try:
            room, whole = amounts_of(node.status.allocatable), amounts_of(node.status.capacity)
        except QuantityError:
            room = whole = {}
        for name in room.keys() & whole.keys():
            if _is_device(name):  # those that are unhealthy may recover
                room[name] = max(room[name], whole[name])
        return cls(tuple(map(_alike, labels)), taints, tuple(map(_alike, sorted(room.items()))))


@lru_cache(4096)
def _alike(pair: tuple[str, Any]) -> tuple[str, Any]:
    """One copy of a label or an amount for all the pools that have it."""
    return pair


class Candidate(NamedTuple):
    """A pool, or for a pod that names nodes, one node of it."""

    pool: Pool
    name: str = ""
    hostname: str | None = None


def shape_of(spec: PodSpec) -> bytes:
    """All of a pod that decides where it fits, packed. The pods of a fan-out have one shape."""

    def sized(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple([Container("", "", c.restart_policy, c.resources) for c in containers])

    return _encode(
        PodSpec(
            sized(spec.containers),
            sized(spec.init_containers),
            scheduler_name=spec.scheduler_name,
            volumes=tuple([volume for volume in spec.volumes if volume.is_claim][:1]),
            resources=spec.resources,
            overhead=spec.overhead,
            affinity=spec.affinity,
            node_selector=spec.node_selector,
            tolerations=spec.tolerations,
        )
    )


def fit(shape: bytes, pools: Mapping[Pool, Mapping[str, str | None]]) -> NodeFacts:
    """Whether a pod of this shape could fit. `pools` has each node's name and host name."""
    spec = _decode(shape)
    try:
        amounts = charge_of(spec).amounts
    except QuantityError:
        return NO_FACTS
    asked = {n.removeprefix("requests."): x for n, x in amounts if n.startswith("requests.")}
    asked["pods"] = 1000
    terms = _terms(spec)
    candidates = list(_candidates(spec, terms, pools))
    if len(candidates) * _steps(spec, terms, asked) > _MOST_STEPS:
        return NO_FACTS
    selected = {each.pool: None for each in candidates if _is_selected(spec, terms, each)}
    usable = [dict(pool.room) for pool in selected if not _untolerated(spec, pool)]
    if any(all(room.get(name, 0) >= amount for name, amount in asked.items()) for room in usable):
        return NO_FACTS if _depends_on_more(spec) else _FITS
    if any(_may_have_more(spec, room, asked) for room in usable):
        return NO_FACTS
    if usable:
        why = _too_small(asked, usable)
    elif selected:
        why = _tainted(spec, selected)
    else:
        why = _unmatched(spec, terms) if pools else "the cluster has no node"
    return NodeFacts(could_fit=False, misfit=excerpt(why, 400))


def _terms(spec: PodSpec) -> tuple[NodeSelectorTerm, ...]:
    """The required node affinity, of which one term must hold if there is any."""
    affinity = spec.affinity and spec.affinity.node_affinity
    required = affinity and affinity.required_during_scheduling_ignored_during_execution
    return (required.node_selector_terms or ()) if required else ()


def _requirements(term: NodeSelectorTerm) -> tuple[NodeRequirement, ...]:
    return (*(term.match_expressions or ()), *(term.match_fields or ()))


def _steps(spec: PodSpec, terms: tuple[NodeSelectorTerm, ...], asked: Amounts) -> int:
    rules = sum(1 + len(rule.values or ()) // 20 for term in terms for rule in _requirements(term))
    return len(terms) + rules + len(spec.node_selector or ()) + len(spec.tolerations) + len(asked)


def _candidates(
    spec: PodSpec,
    terms: tuple[NodeSelectorTerm, ...],
    pools: Mapping[Pool, Mapping[str, str | None]],
) -> Iterator[Candidate]:
    keys = {*(spec.node_selector or ()), *(r.key for term in terms for r in _requirements(term))}
    for pool, members in pools.items():
        if keys.isdisjoint((HOSTNAME, "metadata.name")):
            yield Candidate(pool)
        else:
            yield from (Candidate(pool, *names) for names in members.items())


def _is_selected(spec: PodSpec, terms: tuple[NodeSelectorTerm, ...], node: Candidate) -> bool:
    if not (spec.node_selector or terms):
        return True
    labels: dict[str, str | None] = {**dict(node.pool.labels), HOSTNAME: node.hostname}
    if any(labels.get(key) != value for key, value in (spec.node_selector or {}).items()):
        return False
    return not terms or any(
        _requirements(term)  # an empty term matches no node
        and all(_holds(rule, labels.get(rule.key)) for rule in term.match_expressions or ())
        and all(_holds(rule, node.name) for rule in term.match_fields or ())
        for term in terms
    )


def _holds(rule: NodeRequirement, value: str | None) -> bool:
    operator, values = rule.operator, rule.values or ()
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    if operator in ("Gt", "Lt"):
        if not (value and values and all(map(_WHOLE_NUMBER.fullmatch, (value, values[0])))):
            return False
        return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])
    return True


def _untolerated(spec: PodSpec, pool: Pool) -> list[Taint]:
    return [t for t in pool.taints if not any(_tolerates(each, t) for each in spec.tolerations)]


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    return toleration.operator not in ("", "Equal") or toleration.value == taint.value


def _is_device(resource: str) -> bool:
    return "/" in resource


def _depends_on_more(spec: PodSpec) -> bool:
    """Whether a volume or another pod may tie the pod to some nodes, which no Node tells."""
    beside = (spec.affinity or Affinity()).pod_affinity
    return bool(spec.volumes or beside.required_during_scheduling_ignored_during_execution)


def _may_have_more(spec: PodSpec, room: Amounts, asked: Amounts) -> bool:
    """Whether all that the node lacks may yet be reported, or be counted somewhere else.

    A device plugin that restarts leaves a count of 0, and other schedulers keep their own books.
    """
    keeps_books = spec.scheduler_name not in ("", "default-scheduler")
    return not room or all(
        _is_device(name) and room.get(name, 0 if keeps_books else None) == 0
        for name, amount in asked.items()
        if room.get(name, 0) < amount
    )


def _too_small(asked: Amounts, rooms: list[Amounts]) -> str:
    for name, amount in asked.items():
        if (most := max(room.get(name, 0) for room in rooms)) < amount:
            has = f"the largest node that it may use has {_spelled(name, most, roughly=True)}"
            none = "no node that it may use has any"
            return f"it asks for {_spelled(name, amount)} {name}, and {has if most else none}"
    short = [name for name in asked if any(room.get(name, 0) < asked[name] for room in rooms)]
    amounts = " and ".join(f"{_spelled(name, asked[name])} {name}" for name in short)
    return f"it asks for {amounts}, and no node that it may use has all of that"


def _spelled(resource: str, thousandths: int, *, roughly: bool = False) -> str:
    in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    if in_bytes and roughly and thousandths > _MIB:
        thousandths -= thousandths % _MIB
    amount = Fraction(thousandths, 1000)
    is_count = not in_bytes and amount < 10**6 and amount % 1 == 0
    return str(amount) if is_count else format_quantity(amount, binary=in_bytes)


def _tainted(spec: PodSpec, pools: Collection[Pool]) -> str:
    taints = {taint for pool in pools for taint in _untolerated(spec, pool)}
    named = sorted(f"{t.key}={t.value}".rstrip("=") + f":{t.effect}" for t in taints)
    listed = ", ".join(named[:_MOST_NAMED]) + (" and more" if named[_MOST_NAMED:] else "")
    return f"each node that it selects has a taint that it does not tolerate ({listed})"


def _unmatched(spec: PodSpec, terms: tuple[NodeSelectorTerm, ...]) -> str:
    def said(rule: NodeRequirement) -> str:
        return f"{rule.key} {rule.operator} {','.join(rule.values or ())}".rstrip()

    labels = ", ".join(f"{key}={value}" for key, value in (spec.node_selector or {}).items())
    either = " or ".join(" and ".join(map(said, _requirements(term))) for term in terms)
    parts = [f"its node selector ({labels})"] * bool(labels)
    parts += [f"its node affinity ({either})"] * bool(terms)
    return f"no node matches {' and '.join(parts)}"
