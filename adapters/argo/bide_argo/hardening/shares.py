"""How many items each loop may run at once, so that all that runs beside it has room. Pure.

The nodes of a graph fall into phases, which run one after another. Within a phase the slots are
shared as water finds its level: each node that holds a loop gets up to the same number, and the
other nodes get up to that number between them. A loop over loops splits its share between its
own width and theirs, as evenly as it can, because either list may turn out to be the long one.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from graphlib import TopologicalSorter

from bide.adapter.parallelism import Graph, Node, account

LoopKey = tuple[str, str]
"""The names of a graph and of a loop in it."""


@dataclass(frozen=True)
class Share:
    """What a loop that would starve others is left with."""

    width: int
    siblings: tuple[str, ...]


def is_fan_out(node: Node) -> bool:
    return node.items is None or node.items > 1


def phases(graph: Graph) -> list[list[Node]]:
    """The nodes in groups, such that no node ever runs beside one of another group.

    Raises ValueError as `account` does.
    """
    by_name = {node.name: node for node in graph.nodes}
    account(replace(graph, nodes=[replace(node, body=1) for node in graph.nodes]))  # is it sound?
    order = list(TopologicalSorter({n.name: n.after for n in graph.nodes}).static_order())
    earlier: dict[str, int] = {}
    starts: list[int] = []
    for index, name in enumerate(order):
        before = 0
        for parent in by_name[name].after:
            before |= earlier[parent]
        earlier[name] = before | 1 << index
        first_beside = (~before & (before + 1)).bit_length() - 1
        if first_beside == index:
            starts.append(index)
        del starts[bisect_right(starts, first_beside) :]
    ends = [*starts[1:], len(order)] if order else []
    return [[by_name[name] for name in order[a:b]] for a, b in zip(starts, ends, strict=True)]


def most_pods(graphs: Iterable[Graph]) -> int | None:
    """The most pods that any of these runs at once, or None if that has no bound."""

    @cache
    def count(body: Graph | int) -> int | None:
        if not isinstance(body, Graph):
            return body
        if None in (pods := {node.name: count(node.body) for node in body.nodes}).values():
            return None
        parts = (_on_its_own(phase, pods, body.limit) for phase in phases(body))
        return _largest([account(part).ceiling for part in parts])

    return _largest(list(map(count, graphs)))


def _largest(numbers: list[int | None]) -> int | None:
    return None if None in numbers else max(filter(None, numbers), default=0)


def _on_its_own(nodes: list[Node], pods: Mapping[str, int | None], limit: int | None) -> Graph:
    """Some nodes as a graph, in which each item runs the given pods, or none."""
    names = {node.name for node in nodes}
    cut_out = [
        replace(n, after=tuple(filter(names.__contains__, n.after)), body=pods.get(n.name) or 0)
        for n in nodes
    ]
    return Graph(cut_out, limit=limit)


class Shares:
    """The loops that must narrow, at any depth, for `roots` to run in `slots` with none starved.

    A graph with no limit is taken to have `usual`. Only the loops that are `free` may narrow.
    """

    def __init__(
        self,
        roots: Iterable[Graph],
        slots: int,
        usual: int,
        free: Callable[[LoopKey], bool] = lambda key: True,
    ) -> None:
        self.loops: dict[LoopKey, Share] = {}
        self.is_short = False
        """Whether something must wait even with every loop at one item."""
        self._usual, self._free = usual, free
        self._phases, self._pods = cache(phases), cache(self._count_pods)
        self._holds_loop = cache(self._find_loop)
        self._is_contested = cache(self._find_contest)
        self._fitted: dict[tuple[Graph, bool], int] = {}
        for root in roots:
            self._fit(root, slots, ())

    def _fit(self, graph: Graph, slots: int, outside: tuple[str, ...]) -> None:
        if self._fitted.get((graph, bool(outside)), math.inf) <= slots:
            return
        self._fitted[graph, bool(outside)] = slots
        for phase in self._phases(graph):
            yielding = [node for node in phase if self._can_yield(graph, node)]
            if not yielding or graph.limit == 1:
                levels = [(node, slots, outside) for node in yielding]
            else:
                level = self._level(graph, phase, yielding, slots)
                names = [node.name for node in phase]
                levels = [
                    (node, level, (*(name for name in names if name != node.name), *outside))
                    for node in yielding
                ]
            for node, level, siblings in levels:
                self._fit_node(graph, node, level, siblings)

    def _level(self, graph: Graph, phase: list[Node], yielding: list[Node], slots: int) -> int:
        """The most slots that each yielding node of a phase can have."""
        wants = {node.name: self._wants(graph, node, False) for node in phase}
        names = {node.name for node in yielding}
        others = _peak(phase, {name: n for name, n in wants.items() if name not in names})

        def asked(level: int) -> int:
            capped = {name: min(wants[name], level) for name in names}
            return min(_peak(phase, wants | capped), _peak(phase, capped) + min(others, level))

        level = bisect_right(range(1, slots + 1), slots, key=asked)
        self.is_short |= not level
        return max(level, 1)

    def _fit_node(self, graph: Graph, node: Node, slots: int, siblings: tuple[str, ...]) -> None:
        body, width = node.body, self._width(graph, node)
        if not siblings and not self._is_contested(body):
            return
        if is_fan_out(node) and self._free((graph.name, node.name)):
            most, least = self._pods(body, False), self._pods(body, True)
            even = min(math.isqrt(slots), slots // least)
            narrowed = max(1, min(width, max(slots // most, even)))
            self.is_short |= least > slots
            if narrowed < min(node.items or math.inf, graph.limit or math.inf):
                self._record((graph.name, node.name), Share(narrowed, siblings))
            width = narrowed
        if isinstance(body, Graph):
            self._fit(body, max(1, slots // width), siblings)

    def _record(self, key: LoopKey, share: Share) -> None:
        if key not in self.loops or share.width < self.loops[key].width:
            self.loops[key] = share

    def _width(self, graph: Graph, node: Node) -> int:
        limit = graph.limit or self._usual
        return limit if node.items is None else max(1, min(node.items, limit))

    def _wants(self, graph: Graph, node: Node, narrowest: bool) -> int:
        narrows = narrowest and self._free((graph.name, node.name))
        return (1 if narrows else self._width(graph, node)) * self._pods(node.body, narrowest)

    def _count_pods(self, body: Graph | int, narrowest: bool) -> int:
        if not isinstance(body, Graph):
            return 1
        wants = {node.name: self._wants(body, node, narrowest) for node in body.nodes}
        limit = body.limit or (None if self._holds_loop(body) else self._usual)
        return max((_peak(phase, wants, limit) for phase in self._phases(body)), default=1)

    def _can_yield(self, graph: Graph, node: Node) -> bool:
        is_free = is_fan_out(node) and self._free((graph.name, node.name))
        return is_free or self._holds_loop(node.body)

    def _find_loop(self, body: Graph | int) -> bool:
        return isinstance(body, Graph) and any(self._can_yield(body, n) for n in body.nodes)

    def _find_contest(self, body: Graph | int) -> bool:
        """Whether a loop has a sibling anywhere inside."""
        return isinstance(body, Graph) and any(
            (len(phase) > 1 and body.limit != 1) or self._is_contested(node.body)
            for phase in self._phases(body)
            for node in phase
            if self._can_yield(body, node)
        )


def _peak(nodes: list[Node], weights: dict[str, int], limit: int | None = None) -> int:
    """The most weight that runs at once, in `limit` nodes at most. A node not named has none."""
    single = [replace(node, items=1) for node in nodes]
    return account(_on_its_own(single, weights, limit)).ceiling or 0
