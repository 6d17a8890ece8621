"""A cluster's Nodes, in little room, and what they say of a pod."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from bide.capacity.fit import HOSTNAME, NO_FACTS, Pool, fit, shape_of
from bide.verdicts import causes
from bide.verdicts.diagnosis import NodeFacts, Observation
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Node, Pod, epoch

# The shape of a pod that has no node. Or the name of a pod's node, and since when the pod has been
# Terminating beyond its grace period, if it has.
Question = bytes | tuple[str, float | None]

_LARGEST_SHAPE = 8 * 2**10
_MOST_SHAPES = 1024
_NODES_TRIED = re.compile(r"0/([0-9]{1,9}) nodes are available")


def question_of(pod: Pod, now: float) -> Question | None:
    """What the Nodes could tell of this pod. Of a healthy one, nothing."""
    if node := pod.spec.node_name:
        if (deleted := pod.metadata.deletion_timestamp) and (due := epoch(deleted)) <= now:
            return node, due
        # When a node falls silent, the control plane marks its pods as not ready.
        ready = pod.condition("Ready") if pod.status.phase == "Running" else None
        return (node, None) if ready and ready.status != "True" else None
    scheduled = pod.condition("PodScheduled")
    if not scheduled or scheduled.status != "False" or pod.spec.scheduling_gates or pod.finished:
        return None
    return shape if len(shape := shape_of(pod.spec)) <= _LARGEST_SHAPE else None


def marked_facts(pod: Pod) -> NodeFacts:
    """For a reader who may not see the Nodes: the fit that the server's verdict implies."""
    mark = None if pod.spec.node_name else read_mark(pod)
    fits = {causes.CLUSTER_BUSY.name: True, causes.NO_NODE_FITS.name: False}
    return NodeFacts(could_fit=fits.get(mark.cause)) if mark else NO_FACTS


class _Entry(Struct, frozen=True, gc=False):
    pool: Pool
    hostname: str | None
    silent_since: float | None


class Nodes:
    """All of a cluster's Nodes. Like nodes share a pool, and a fit is tried once for each pool."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self._entries: dict[str, _Entry] = {}
        self._pools: dict[Pool, dict[str, str | None]] = {}
        self._fits: dict[bytes, NodeFacts] = {}
        for node in nodes:
            self.put(node)

    def names(self) -> set[str]:
        return set(self._entries)

    def put(self, node: Node) -> bool:
        """Take note of the node. Returns whether that may change an answer."""
        name, hostname = node.metadata.name, node.metadata.labels.get(HOSTNAME)
        pool = Pool.of(node)
        if members := self._pools.get(pool):
            pool = self._entries[next(iter(members))].pool  # one copy for all
        entry = _Entry(pool, name if hostname == name else hostname, node.silent_since)
        if self._entries.get(name) == entry:
            return False
        self.remove(name)
        self._entries[name] = entry
        self._pools.setdefault(pool, {})[name] = entry.hostname
        return True

    def remove(self, name: str) -> None:
        self._fits.clear()
        if entry := self._entries.pop(name, None):
            del self._pools[entry.pool][name]
            if not self._pools[entry.pool]:
                del self._pools[entry.pool]

    def facts(self, pod: Pod, now: float) -> NodeFacts:
        question = question_of(pod, now)
        return NO_FACTS if question is None else self.answer(question)

    def answer(self, question: Question) -> NodeFacts:
        if isinstance(question, tuple):
            name, due = question
            if entry := self._entries.get(name):
                return NodeFacts(dead_since=entry.silent_since, is_alive=not entry.silent_since)
            # The node may have only just joined, unless the pod has had time to end on it. Nothing
            # says when a Node went, and the pod's own time is the same for every reader.
            return NodeFacts(dead_since=due)
        if question not in self._fits:
            if len(self._fits) >= _MOST_SHAPES:
                self._fits.clear()
            self._fits[question] = fit(question, self._pools)
        return self._fits[question]


class GivenNodes:
    """The Nodes that `bide explain` has. Unless they `are_all`, there may be others."""

    def __init__(self, nodes: Iterable[Node], now: float, *, are_all: bool = False) -> None:
        self._nodes, self._now, self._are_all = Nodes(nodes), now, are_all
        self._names = self._nodes.names()

    def inform(self, seen: Observation) -> Observation:
        """The observation with what these Nodes say, or else with what a server has found."""
        if not (pod := seen.pod) or not (question := question_of(pod, self._now)):
            return seen
        facts = self._nodes.answer(question)
        is_sure = self._are_all or facts.could_fit or self._are_enough(pod)
        return replace(seen, nodes=facts if is_sure else marked_facts(pod))

    def _are_enough(self, pod: Pod) -> bool:
        """Whether they include the pod's own, or are as many as the scheduler has tried."""
        if pod.spec.node_name:
            return pod.spec.node_name in self._names
        scheduled = pod.condition("PodScheduled")
        tried = _NODES_TRIED.match(scheduled.message) if scheduled else None
        return tried is not None and 0 < int(tried[1]) <= len(self._names)
