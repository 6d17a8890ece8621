"""What each node costs against a limit on parallelism, and which siblings it can starve."""

from collections.abc import Iterator
from dataclasses import replace

from bide.capacity.parallelism import Graph, account
from bide.check.plan import Budget, Plan
from bide.check.report import STARVES, Cost, Parallelism

_MOST_NAMED = 5


def limit_in(value: object) -> int | None:
    """The limit that a ConfigMap's value gives, if it is a whole number from 1."""
    text = str(value).strip()
    return int(text) or None if text.isdecimal() and len(text) < 19 else None


def starving(budget: Budget) -> dict[tuple[str, str], tuple[str, ...]]:
    """The siblings that each map can starve, by the keys of `budget.steps`."""
    graph = _within_limits(budget.graph, {})
    # A limit of 1 asks for one thing at a time, and one that is never reached holds nothing up.
    bounds = [each for each in (account(graph).ceiling, budget.cap) if each is not None]
    if budget.limit is None or budget.limit == 1 or any(x <= budget.limit for x in bounds):
        return {}
    found = {
        (each.graph, each.fan_out): tuple(dict.fromkeys(each.siblings))
        for each in account(graph, budget.limit).starving
    }
    for inner in _graphs(graph, set()) if budget.is_pool and found else ():
        for name, slots in account(inner).costs.items():
            if slots is not None and slots < budget.limit:
                found.pop((inner.name, name), None)
    return found


def judge(budget: Budget, plan: Plan) -> Parallelism:
    """The cost of every node. Each starving map is added to the plan's findings."""
    starved, costs = starving(budget), []
    if budget.is_pool and budget.limit is None:
        for key in starving(replace(budget, limit=2)).keys() & budget.steps.keys():
            unknown = f"the size of {budget.setting} is not known"
            plan.note(budget.steps[key], f"this map may starve other steps, but {unknown}")
    for graph in _graphs(_within_limits(budget.graph, {}), set()):
        for name, slots in account(graph).costs.items():
            step = budget.steps.get((graph.name, name))
            if not step or (budget.is_pool and slots == 0):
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
