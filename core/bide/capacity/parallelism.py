"""What the nodes of a graph cost against a parallelism budget, and who can starve whom.

An engine hands each freed slot to the first node that asks, so a fan-out that pays for each of
its items holds the whole budget until its backlog is gone. One that pays once cannot, and the
price is that the budget stops being a cap on pods. `account` gives both sides of that trade.

Throughout, `None` as a number means "unknown or unbounded". Every figure is an upper bound: it
holds however long the nodes take.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

__all__ = ["Accounting", "Charge", "Graph", "Node", "Starvation", "account"]


class Charge(enum.Enum):
    """How a node pays the budget of the graph that holds it."""

    ONCE = "once"
    """One slot, however many items it has: a map as 1."""
    PER_ITEM = "per-item"
    """One slot for each running item, whatever runs inside the item."""
    PER_POD = "per-pod"
    """One slot for each running pod, at any depth."""


@dataclass(frozen=True, kw_only=True)
class Node:
    """A task, a sub-graph, or a fan-out over either."""

    name: str
    after: tuple[str, ...] = ()
    """The nodes of the same graph that end before this one starts."""
    items: int | None = 1
    """How many times the body runs. More than 1, or unknown, makes the node a fan-out."""
    limit: int | None = None
    """The most items that run at once."""
    body: Graph | int = 1
    """What one item runs: a graph, or that many pods (0 for an approval or a timer)."""
    charge: Charge = Charge.ONCE


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes with an order among them. Several nodes may share one graph as their body."""

    nodes: Sequence[Node]
    name: str = ""
    limit: int | None = None
    """The graph's own budget, in which a sub-graph, or an item of one, takes a single slot."""


@dataclass(frozen=True)
class Starvation:
    """A fan-out that can keep its siblings waiting."""

    graph: str
    fan_out: str
    siblings: tuple[str, ...]
    """The nodes that could run beside it, in its own graph or in one that encloses it."""


@dataclass(frozen=True)
class Accounting:
    """What a graph can take, given its budget."""

    costs: Mapping[str, int | None]
    """The slots that each top-level node asks for at once."""
    demand: int | None
    """The slots that the whole graph asks for at once. A budget this large never binds."""
    ceiling: int | None
    """The most pods that can run at once."""
    starving: tuple[Starvation, ...]


def account(graph: Graph, budget: int | None = None) -> Accounting:
    """Accounting for `graph` under `budget` slots, or under none.

    Raises ValueError for a limit below 1, a repeated or unknown name, or a cycle.
    """
    if budget is not None and budget < 1:
        raise ValueError(f"a budget is at least 1, not {budget}")
    books = _Books(_bound(budget))
    demand = books.demand(graph, range(len(graph.nodes)))
    books.find_starving(graph, (), 0)
    return Accounting(
        costs={node.name: _number(books.cost(node)) for node in graph.nodes},
        demand=_number(demand),
        ceiling=_number(books.ceiling(graph)),
        starving=tuple(books.starving.values()),
    )


def _bound(number: int | None) -> float:
    return math.inf if number is None else number


def _number(bound: float) -> int | None:
    return None if bound == math.inf else int(bound)


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0


def _width(node: Node) -> float:
    return min(_bound(node.items), _bound(node.limit))


class _Books:
    """The working of `account`. Each graph is measured once, however many nodes share it."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.starving: dict[tuple[Graph, str], Starvation] = {}
        self._orders: dict[Graph, list[int]] = {}
        self._pods: dict[Graph, float] = {}
        self._searched: dict[Graph, float] = {}

    def cost(self, node: Node) -> float:
        if node.charge is Charge.PER_POD:
            return _times(_width(node), self._body_pods(node))
        if node.body == 0:
            return 0
        return min(_width(node), 1) if node.charge is Charge.ONCE else _width(node)

    def demand(self, graph: Graph, among: Iterable[int]) -> float:
        return self._peak(graph, {i: (self.cost(graph.nodes[i]), 1) for i in among}, math.inf)

    def ceiling(self, graph: Graph) -> float:
        if all(node.charge is Charge.PER_POD for node in graph.nodes):
            return min(self.budget, self._graph_pods(graph, math.inf))
        return self._graph_pods(graph, self.budget)

    def find_starving(self, graph: Graph, outside: tuple[str, ...], pressure: float) -> None:
        """Search `graph`, beside which the nodes `outside` ask for `pressure` slots."""
        if self.budget == math.inf or self._searched.get(graph, -1) >= pressure:
            return
        self._searched[graph] = pressure
        order = self._order(graph)
        costs = [self.cost(node) for node in graph.nodes]
        for index, node in enumerate(graph.nodes):
            if costs[index] <= 1:
                continue
            beside = [i for i, cost in enumerate(costs) if cost and not order[index] >> i & 1]
            siblings = (*(graph.nodes[i].name for i in beside), *outside)
            # Past the budget, how far past it makes no difference.
            settled = costs[index] > self.budget and not isinstance(node.body, Graph)
            rivals = self.budget if settled else pressure
            if rivals < self.budget:
                rivals += self.demand(graph, beside)
            if _width(node) > 1 and siblings and costs[index] + rivals > self.budget:
                self.starving[graph, node.name] = Starvation(graph.name, node.name, siblings)
            if node.charge is Charge.PER_POD and isinstance(node.body, Graph):
                others = _times(_width(node) - 1, self._body_pods(node))
                self.find_starving(node.body, siblings, min(rivals + others, self.budget))

    def _body_pods(self, node: Node) -> float:
        if not isinstance(node.body, Graph):
            return node.body
        if node.body not in self._pods:
            self._pods[node.body] = self._graph_pods(node.body, math.inf)
        return self._pods[node.body]

    def _graph_pods(self, graph: Graph, budget: float) -> float:
        loads = {}
        for index, node in enumerate(graph.nodes):
            pods, width = self._body_pods(node), _width(node)
            once = node.charge is Charge.ONCE
            loads[index] = (_times(width, pods), 1.0) if once else (pods, width)
        return self._peak(graph, loads, min(budget, _bound(graph.limit)))

    def _peak(self, graph: Graph, loads: Mapping[int, tuple[float, float]], slots: float) -> float:
        """The most weight that fits in `slots`, where each load is (weight a slot, slots).

        Nodes that are ordered among themselves form a chain, of which one runs at a time.
        The heaviest are taken first, so a later member adds only the slots by which it is wider.
        """
        order = self._order(graph)
        chains: list[tuple[int, float]] = []
        total = 0.0
        for index in sorted(loads, key=loads.__getitem__, reverse=True):
            weight, count = loads[index]
            beside = ~order[index]
            fitting = (n for n, (members, _) in enumerate(chains) if not members & beside)
            if (number := next(fitting, len(chains))) == len(chains):
                chains.append((0, 0))
            members, width = chains[number]
            chains[number] = (members | 1 << index, max(width, count))
            if count > width:
                taken = min(count - width, slots)
                total += _times(weight, taken)
                if slots != math.inf:
                    slots -= taken
        return total

    def _order(self, graph: Graph) -> list[int]:
        """For each node, a bit set of the nodes that never run beside it, itself included."""
        if graph not in self._orders:
            self._orders[graph] = _ordered(graph)
        return self._orders[graph]


def _ordered(graph: Graph) -> list[int]:
    position = {node.name: index for index, node in enumerate(graph.nodes)}
    if len(position) != len(graph.nodes):
        raise ValueError(f"graph {graph.name!r} has two nodes of one name")
    for limit in (graph.limit, *(node.limit for node in graph.nodes)):
        if limit is not None and limit < 1:
            raise ValueError(f"graph {graph.name!r} has a limit of {limit}; the least is 1")
    try:
        parents = {i: [position[name] for name in n.after] for i, n in enumerate(graph.nodes)}
        sequence = list(TopologicalSorter(parents).static_order())
    except KeyError as error:
        raise ValueError(f"graph {graph.name!r} has no node {error}") from None
    except CycleError:
        raise ValueError(f"graph {graph.name!r} has a cycle") from None
    earlier = [1 << index for index in range(len(position))]
    later = list(earlier)
    for index in sequence:
        for parent in parents[index]:
            earlier[index] |= earlier[parent]
    for index in reversed(sequence):
        for parent in parents[index]:
            later[parent] |= later[index]
    return [before | after for before, after in zip(earlier, later, strict=True)]
