"""The semaphores that a workflow's loops take, each as a budget that its steps share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bide.adapter.check import UNKNOWN, Budget, Need, Plan, limit_in
from bide.adapter.parallelism import Charge, Graph, Node
from bide_argo.check.walk import TemplateRun, filled
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.graph import count_items, predecessors
from bide_argo.workflows.manifest import Data, Manifest, calls, is_composite, section

# The data of the ConfigMaps among the inputs, by namespace ("" for none) and name.
ConfigMaps = Mapping[tuple[str, str], Data]

_MOST_SEMAPHORES = 20
_FIX = (
    "Move the loop into a template whose parallelism is below the semaphore's size, or give the "
    "other steps a semaphore of their own. Hardening does not change a semaphore."
)


@dataclass(frozen=True, order=True)
class _Semaphore:
    """One key of a ConfigMap, or with no `name` a key in Argo's database."""

    namespace: str
    name: str
    key: str

    def __str__(self) -> str:
        return f"the semaphore {'/'.join(filter(None, (self.namespace, self.name, self.key)))}"


def add_semaphores(
    plan: Plan, catalog: Catalog, runs: Sequence[TemplateRun], config_maps: ConfigMaps
) -> None:
    """Add a budget for each semaphore that a loop takes, beside each of the workflow's own."""
    held: dict[int, set[_Semaphore]] = {}
    looped: dict[_Semaphore, TemplateRun] = {}
    for run in runs:
        own = _semaphores(run)
        # A template whose semaphore depends on its caller is not known to share any.
        held[id(run.written)] = held.get(id(run.written), own) & own
        looped |= dict.fromkeys(own if run.maps else (), run)
    roots = {str(id(run.written)): run for run in runs if not run.parent}
    wholes = [each for each in plan.budgets if each.graph.name in roots]
    for semaphore in sorted(looped)[_MOST_SEMAPHORES:]:
        why = f"only the first {_MOST_SEMAPHORES} that loops take are"
        plan.note(looped[semaphore].step, f"{semaphore} is not checked: {why}")
    for semaphore in sorted(looped)[:_MOST_SEMAPHORES]:
        holders = {template for template, own in held.items() if semaphore in own}
        graphs = _PermitGraphs(catalog, holders)
        size, source = _size(semaphore, looped[semaphore], config_maps)
        for whole in wholes:
            root = roots[whole.graph.name]
            if isinstance(graph := graphs.of(root.holder, root.written), Graph):
                steps = {k: replace(s, fix=_FIX, accepted=False) for k, s in whole.steps.items()}
                cap = None if graphs.has_composite_holder else whole.limit
                plan.budgets.append(
                    Budget(str(semaphore), size, graph, steps, source, is_pool=True, cap=cap)
                )


def _semaphores(run: TemplateRun) -> set[_Semaphore]:
    locks = filled(section(run.template, "synchronization"), run.values)
    listed = locks.get("semaphores")
    found = set()
    for each in (locks.get("semaphore"), *(listed if isinstance(listed, list) else ())):
        if isinstance(each, dict):
            source = section(each, "configMapKeyRef") or section(each, "database")
            where = str(each.get("namespace") or "")
            where = "" if where == run.values["workflow.namespace"] else where
            found.add(_Semaphore(where, str(source.get("name", "")), str(source.get("key", ""))))
    return {each for each in found if each.key and UNKNOWN not in str(each)}


def _size(
    semaphore: _Semaphore, run: TemplateRun, config_maps: ConfigMaps
) -> tuple[int | None, Need | None]:
    """Its size if the inputs give it, or else where the workflow's namespace has it."""
    here = run.values["workflow.namespace"]
    named = {where: data for (where, name), data in config_maps.items() if name == semaphore.name}
    places = [semaphore.namespace] if semaphore.namespace else [here, ""]
    if here == UNKNOWN and not semaphore.namespace and len(named) == 1:
        places += named
    if size := limit_in(next((named[x].get(semaphore.key) for x in places if x in named), None)):
        return size, None
    is_here = semaphore.name and not semaphore.namespace
    return None, Need("ConfigMap", semaphore.name, semaphore.key) if is_here else None


class _PermitGraphs:
    """Templates as one semaphore sees them: each holder takes a permit, and no other step does."""

    def __init__(self, catalog: Catalog, holders: set[int]) -> None:
        self._catalog, self._holders = catalog, holders
        self._bodies: dict[int, Graph | int] = {}
        self.has_composite_holder = False
        """Whether a permit can be held with no pod, which `spec.parallelism` does not count."""

    def of(self, manifest: Manifest, template: Data) -> Graph | int:
        if id(template) in self._holders:
            self.has_composite_holder |= is_composite(template)
            return 1
        if id(template) not in self._bodies:
            self._bodies[id(template)] = 0
            if is_composite(template):
                self._bodies[id(template)] = self._build(manifest, template)
        return self._bodies[id(template)]

    def _build(self, manifest: Manifest, template: Data) -> Graph:
        after, nodes = predecessors(template), []
        for call in calls(template):
            name, found = call["name"], self._catalog.resolve(manifest, call)
            body, items = self.of(*found) if found else 0, count_items(call)
            nodes.append(
                Node(name=name, after=after[name], items=items, body=body, charge=Charge.PER_POD)
            )
        return Graph(nodes, str(id(template)), max(template.get("parallelism") or 0, 0) or None)
