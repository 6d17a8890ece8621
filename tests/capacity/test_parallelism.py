import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bide.capacity.parallelism import Charge, Graph, Node, Starvation, account


def chain_beside(fan_out: Node) -> Graph:
    return Graph([fan_out, Node(name="first"), Node(name="second", after=("first",))], "main")


def test_a_map_costs_one_and_starves_nobody():
    books = account(chain_beside(Node(name="map", items=9, limit=3)), 3)
    assert books.costs == {"map": 1, "first": 1, "second": 1}
    assert (books.demand, books.ceiling, books.starving) == (2, 4, ())


@pytest.mark.parametrize("charge", [Charge.PER_ITEM, Charge.PER_POD])
def test_a_map_that_pays_for_each_item_starves_the_chain(charge):
    books = account(chain_beside(Node(name="map", items=9, charge=charge)), 3)
    assert books.costs["map"] == 9
    assert books.ceiling == 3
    assert books.starving == (Starvation("main", "map", ("first", "second")),)


@pytest.mark.parametrize(("items", "starves"), [(2, False), (3, True), (None, True)])
def test_a_map_starves_only_when_it_leaves_no_room(items, starves):
    graph = chain_beside(Node(name="map", items=items, charge=Charge.PER_ITEM))
    assert bool(account(graph, 3).starving) is starves


def test_nothing_starves_without_a_budget():
    books = account(chain_beside(Node(name="map", items=None, charge=Charge.PER_ITEM)))
    assert (books.demand, books.ceiling, books.starving) == (None, None, ())


def test_nodes_before_and_after_a_map_are_not_its_siblings():
    nodes = [
        Node(name="split"),
        Node(name="map", after=("split",), items=None, charge=Charge.PER_ITEM),
        Node(name="join", after=("map",)),
        Node(name="report", after=("join",)),
        Node(name="approval", body=0),
    ]
    assert account(Graph(nodes), 3).starving == ()


def test_a_nested_map_starves_nodes_of_the_enclosing_graph():
    inner = Graph([Node(name="map", items=None, charge=Charge.PER_POD)], "inner")
    graph = chain_beside(Node(name="sub", body=inner, charge=Charge.PER_POD))
    assert account(graph, 3).starving == (Starvation("inner", "map", ("first", "second")),)


def test_nested_limits_multiply():
    inner = Graph([Node(name="map", items=None, charge=Charge.PER_ITEM)], limit=5)
    assert account(chain_beside(Node(name="outer", items=9, limit=3, body=inner)), 3).ceiling == 16


def test_the_budget_admits_only_the_heaviest_maps():
    maps = [Node(name=f"m{n}", items=n) for n in (2, 30, 4, 20)]
    assert account(Graph(maps), 2).ceiling == 50


def test_a_graph_shared_at_every_level_is_measured_once():
    graph = Graph([Node(name="map", items=2, charge=Charge.PER_POD)])
    for _ in range(40):
        graph = Graph([Node(name=name, body=graph, charge=Charge.PER_POD) for name in "ab"])
    books = account(graph, 3)
    assert (books.demand, books.ceiling) == (2**41, 3)


@pytest.mark.parametrize(
    ("nodes", "budget", "complaint"),
    [
        ([Node(name="a")], 0, "at least 1"),
        ([Node(name="a", limit=0)], 1, "limit of 0"),
        ([Node(name="a"), Node(name="a")], 1, "two nodes"),
        ([Node(name="a", after=("b",))], 1, "no node 'b'"),
        ([Node(name="a", after=("b",)), Node(name="b", after=("a",))], 1, "cycle"),
    ],
)
def test_a_bad_graph_is_refused(nodes, budget, complaint):
    with pytest.raises(ValueError, match=complaint):
        account(Graph(nodes), budget)


@st.composite
def graphs(draw):
    return [
        Node(
            name=str(index),
            after=tuple(str(i) for i in range(index) if draw(st.booleans())),
            items=draw(st.integers(0, 3)),
            body=draw(st.integers(1, 3)),
            charge=draw(st.sampled_from([Charge.ONCE, Charge.PER_ITEM])),
        )
        for index in range(draw(st.integers(1, 5)))
    ]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(graphs(), st.integers(1, 4))
def test_no_schedule_passes_the_ceiling(nodes, budget):
    ancestors = {}
    for node in nodes:
        ancestors[node.name] = set(node.after).union(*(ancestors[name] for name in node.after))
    peak = 0
    for counts in itertools.product(*(range(node.items + 1) for node in nodes)):
        running = [(node, count) for node, count in zip(nodes, counts, strict=True) if count]
        names = {node.name for node, _ in running}
        slots = sum(1 if node.charge is Charge.ONCE else count for node, count in running)
        if slots <= budget and not any(ancestors[name] & names for name in names):
            peak = max(peak, sum(node.body * count for node, count in running))
    assert peak <= account(Graph(nodes), budget).ceiling <= sum(n.items * n.body for n in nodes)
