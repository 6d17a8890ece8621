"""Argo's steps and DAGs as the core's engine-neutral graphs."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from bide.adapter.parallelism import Charge, Graph, Node
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.manifest import (
    DEEPEST_CALLS,
    Data,
    HardenError,
    Manifest,
    calls,
    is_composite,
    is_loop,
    parse_json,
    section,
)

_TASK = re.compile(r"([a-zA-Z0-9][-a-zA-Z0-9]*)(?:\.[A-Z][a-zA-Z]+)?")
_HOOKS = ("hooks", "onExit")


def dependencies(task: Data) -> list[str]:
    names = _TASK.findall(str(task.get("depends") or ""))
    return [*names, *map(str, task.get("dependencies") or ())]


def predecessors(template: Data) -> dict[str, tuple[str, ...]]:
    """For each step or task, the ones that it directly waits for."""
    if not template.get("steps"):
        return {task["name"]: tuple(dependencies(task)) for task in calls(template)}
    found: dict[str, tuple[str, ...]] = {}
    before: tuple[str, ...] = ()
    for group in filter(None, template["steps"]):
        found |= {step["name"]: before for step in group}
        before = tuple(step["name"] for step in group)
    return found


def earlier_than(template: Data, name: str) -> set[str]:
    return _reached(predecessors(template), name)


def later_than(template: Data, name: str) -> set[str]:
    followers = defaultdict(list)
    for each, before in predecessors(template).items():
        for awaited in before:
            followers[awaited].append(each)
    return _reached(followers, name)


def _reached(edges: Mapping[str, Sequence[str]], name: str) -> set[str]:
    found: set[str] = set()
    pending = [name]
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending.extend(new)
    return found


def count_items(call: Data) -> int | None:
    """How many times a call runs its template, or None if only the run will tell."""
    if not is_loop(call):
        return 1
    try:
        if call.get("withItems") or call.get("withParam"):
            return len(call.get("withItems") or parse_json(call["withParam"]))
        sequence = call["withSequence"]
        if sequence.get("end") is not None:
            count = abs(int(sequence["end"]) - int(sequence.get("start") or 0)) + 1
        else:
            count = abs(int(sequence["count"]))
    except (ValueError, TypeError, KeyError, OverflowError):
        return None
    return count if count < 2**63 else None


def children(template: Data) -> Graph:
    """A template as its own `parallelism` sees it: each step, task or item takes one slot."""
    after = predecessors(template)
    nodes = [
        Node(name=c["name"], after=after[c["name"]], items=count_items(c), charge=Charge.PER_ITEM)
        for c in calls(template)
    ]
    return Graph(nodes, template.get("name", ""))


class CallsTooDeep(HardenError):
    """The error for templates that call each other more deeply than `DEEPEST_CALLS`."""


class PodGraphs:
    """Templates as `spec.parallelism` sees them: each pod takes a slot, at any depth.

    A template that is unknown, or is called from within itself, counts as one pod. So does one
    that runs no pod, because Argo starts nothing at all while the workflow is at its limit.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.is_exact = True
        """False once a graph may run more pods than it shows."""
        self._bodies: dict[int, Graph | int] = {}
        self._heights: dict[Graph | int, int] = {1: 0}
        self.sources: dict[str, tuple[Manifest, Data]] = {}
        """The template behind each graph's name."""

    def of(self, manifest: Manifest, template: Data, depth: int = 0) -> Graph | int:
        """The graph of a template that `depth` others call, one within the next."""
        if id(template) not in self._bodies:
            self._bodies[id(template)] = 1
            if is_composite(template) and depth <= DEEPEST_CALLS:
                self._bodies[id(template)] = graph = self._build(manifest, template, depth + 1)
                below = max((self._heights[node.body] for node in graph.nodes), default=0)
                self._heights[graph] = 1 + below
        body = self._bodies[id(template)]
        if depth + self._heights[body] > DEEPEST_CALLS:
            place = f"{manifest.kind} {manifest.name}: template {template.get('name', 'inline')}"
            problem = f"templates call each other over {DEEPEST_CALLS} deep"
            raise CallsTooDeep(": ".join(filter(None, (manifest.origin, place, problem))))
        return body

    def _build(self, manifest: Manifest, template: Data, depth: int) -> Graph:
        after = predecessors(template)
        nodes = []
        for call in calls(template):
            name, items = call["name"], count_items(call)
            found = self._catalog.resolve(manifest, call)
            body = self.of(*found, depth) if found else 1
            recurs = found and is_composite(found[1]) and not isinstance(body, Graph)
            if not found or recurs or found[1].get("daemon") or any(map(call.get, _HOOKS)):
                self.is_exact = False
            nodes.append(
                Node(name=name, after=after[name], items=items, body=body, charge=Charge.PER_POD)
            )
            if found and found[1].get("daemon"):  # it runs on beside all that follows
                nodes.append(Node(name=f"{name} (daemon)", items=items, charge=Charge.PER_POD))
            elif section(call, "hooks").keys() - {"exit"}:
                nodes.append(Node(name=f"{name} (hook)", after=after[name], charge=Charge.PER_POD))
        key = str(id(template))
        self.sources[key] = manifest, template
        return Graph(nodes, key, max(template.get("parallelism") or 0, 0) or None)
