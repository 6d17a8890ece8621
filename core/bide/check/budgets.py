"""What each node costs against a limit on parallelism, and which siblings it can starve."""

from collections.abc import Iterator
from dataclasses import replace

from bide.capacity.parallelism import Graph, account
from bide.check.plan import Budget, Plan
from bide.check.report import STARVES, Cost, Parallelism

_MOST_NAMED = 5


def starving(budget: Budget) -> dict[tuple[str, str], tuple[str, ...]]:
    """The siblings that each map can starve, by the keys of `budget.steps`."""
    graph = _within_limits(budget.graph, {})
    # A limit of 1 asks for one thing at a time, and one that is never reached holds nothing up.
    ceiling = account(graph).ceiling
    if budget.limit in (None, 1) or (ceiling is not None and ceiling <= (budget.limit or 0)):
        return {}
    return {
        (each.graph, each.fan_out): tuple(dict.fromkeys(each.siblings))
        for each in account(graph, budget.limit).starving
    }


def judge(budget: Budget, plan: Plan) -> Parallelism:
    """The cost of every node. Each starving map is added to the plan's findings."""
    starved, costs = starving(budget), []
    for graph in _graphs(_within_limits(budget.graph, {}), set()):
        for name, slots in account(graph).costs.items():
            if not (step := budget.steps.get((graph.name, name))):
                continue
            siblings = starved.get((graph.name, name), ())
            costs.append(Cost(step.name, step.place, slots, step.items, siblings))
            if not siblings:
                continue
            asks = "a slot for each item" if slots is None else f"{slots} slots"
            message = (
                f"this map asks for {asks}, and {budget.setting} is {budget.limit}, "
                f"so it can starve {_listed(siblings)}"
            )
            if step.accepted:
                plan.note(step, f"{message}. {step.fix}")
            else:
                plan.find(STARVES, step, message, step.fix)
    return Parallelism(budget.setting, budget.limit, tuple(costs))


def _within_limits(graph: Graph, done: dict[Graph, Graph]) -> Graph:
    """A map runs no more items at once than the graph that holds it allows."""
    if graph not in done:
        nodes = [
            replace(
                node,
                limit=min(filter(None, (node.limit, graph.limit)), default=None),
                body=_within_limits(node.body, done) if isinstance(node.body, Graph) else node.body,
            )
            for node in graph.nodes
        ]
        done[graph] = Graph(nodes, graph.name, graph.limit)
    return done[graph]


def _graphs(graph: Graph, seen: set[Graph]) -> Iterator[Graph]:
    if graph not in seen:
        seen.add(graph)
        yield graph
        for node in graph.nodes:
            if isinstance(node.body, Graph):
                yield from _graphs(node.body, seen)


def _listed(names: tuple[str, ...]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
