"""What Flyte charges an array node against `max_parallelism`, in the core's terms."""

from bide.adapter.parallelism import Charge, Graph, Node, account

# Stands for "no limit". Propeller allocates a slice of this length in every round, so it must
# not be the largest number there is.
ALL_AT_ONCE = 32_768


def array_node(
    name: str,
    concurrency: int | None,
    *,
    items: int | None = None,
    isolated: bool = False,
    before_1_16_5: bool = False,
) -> Node:
    """A map, as the least generous `default-parallelism-behavior` charges it.

    With no `concurrency` of its own, it draws on the workflow's budget. Before 1.16.5 its items
    do so in any case. A launch plan costs 1, whatever it holds.
    """
    once = isolated or (concurrency and not before_1_16_5)
    charge = Charge.ONCE if once else Charge.PER_ITEM
    return Node(name=name, items=items, limit=concurrency or None, charge=charge)


def concurrency_costing_one(wanted: int | None) -> int | None:
    """`wanted`, or else the nearest thing to it at which the map costs 1."""
    cost = account(Graph([array_node("map", wanted)])).costs["map"]
    return wanted if cost == 1 else ALL_AT_ONCE
