"""Make each fan-out count as 1.

Argo has two limits. A template's `parallelism` counts its direct children, so a loop escapes it
by moving into a wrapper. `spec.parallelism` counts pods at any depth and nothing escapes it, so
it is handed down to the templates, and then raised to what they can run between them.

A wrapper stays once it is made. Limits are taken back and worked out afresh at each hardening.
"""

from bide.verdicts.parallelism import Graph, Starvation, account
from bide_argo._catalog import Catalog
from bide_argo._graph import PodGraphs, children
from bide_argo._manifest import (
    RECORD_ANNOTATION,
    Data,
    LeftAlone,
    Manifest,
    Topic,
    calls,
    is_composite,
    is_loop,
    put,
    record,
    refuses,
    set_record,
    unannotate,
)
from bide_argo._wrapper import ROLE, Loop


def restore_limits(manifest: Manifest) -> None:
    """Take back each limit that bide wrote. One that has been edited since is the user's."""
    for holder, noted in ((manifest.spec, manifest.data), *((t, t) for t in manifest.templates)):
        written = record(noted)
        if "parallelism" not in written:
            continue
        if holder.get("parallelism") == written["parallelism"]:
            if isinstance(written.get("was"), int):
                holder["parallelism"] = written["was"]
            else:
                del holder["parallelism"]
                if "role" in written:
                    set_record(noted, role=written["role"])
        if "role" not in written:
            unannotate(noted, "metadata", RECORD_ANNOTATION)


def harden_fan_outs(manifest: Manifest, catalog: Catalog) -> None:
    composites = [template for template in manifest.templates if is_composite(template)]
    budget = _positive(catalog.root(manifest).get("parallelism"))
    if manifest.spec.get("workflowTemplateRef") and manifest.spec.get("parallelism"):
        text = "its parallelism wins over the ceiling in its template; move it there and harden"
        manifest.note("", Topic.LEFT_ALONE, text)
    try:
        for template in composites:
            account(children(template))
    except ValueError as error:
        manifest.note("", Topic.LEFT_ALONE, f"its loops cannot be counted: {error}")
        return
    plan = _Plan(manifest, catalog, budget)
    for template in composites:
        plan.wrap_loops(template)
    if budget is None or not plan.share_budget(budget):
        plan.state_ceiling(composites)


class _Plan:
    def __init__(self, manifest: Manifest, catalog: Catalog, budget: int | None) -> None:
        self.manifest, self.catalog, self.budget = manifest, catalog, budget
        self.stuck: set[tuple[str, str]] = set()
        self.wrapped: list[Data] = []

    def wrap_loops(self, template: Data) -> None:
        own = _positive(template.get("parallelism"))
        if not (limits := [limit for limit in (own, self.budget) if limit]):
            return
        # A limit of 1 asks for one thing at a time, which leaves nothing to share.
        if min(limits) > 1 and record(template).get("role") != ROLE:
            by_name = {call["name"]: call for call in calls(template)}
            for starvation in account(children(template), limits[0]).starving:
                self._wrap(template, by_name[starvation.fan_out], starvation)
        for call in calls(template):
            found = self.catalog.resolve(self.manifest, call)
            if not found or record(found[1]).get("role") != ROLE or found[0] is not self.manifest:
                continue
            wrapper = found[1]
            if not wrapper.get("parallelism"):
                put(wrapper, "parallelism", min(limits), after="metadata")
                set_record(wrapper, role=ROLE, parallelism=min(limits))
            text = f"counts as 1, and runs {wrapper['parallelism']} items at a time"
            label = f"{template['name']}.{call['name']}"
            self.manifest.note(label, Topic.FAN_OUT, f"{text} in template {wrapper['name']}")
            self.wrapped.append(template)

    def _wrap(self, template: Data, call: Data, starvation: Starvation) -> None:
        def resolve(call: Data) -> Data | None:
            found = self.catalog.resolve(self.manifest, call)
            return found[1] if found else None

        roots = [self.catalog.root(self.manifest), *(u.root for u in self.catalog.uses(template))]
        try:
            if refuses(template):
                raise LeftAlone("its template refuses hardening")
            Loop(template, call, roots, resolve).move_out(self.manifest)
        except LeftAlone as reason:
            self.stuck.add((str(id(template)), starvation.fan_out))
            self._still_starves(template, starvation, str(reason))

    def share_budget(self, budget: int) -> bool:
        """Hand `spec.parallelism` down and raise it, if that frees any sibling."""
        graphs = PodGraphs(self.catalog)
        roots = self._roots(graphs)
        starving = {(s.graph, s.fan_out): s for g in roots for s in account(g, budget).starving}
        if budget == 1:
            if starving:
                text = "parallelism 1 asks for one pod at a time, so its loops share nothing"
                self.manifest.note("", Topic.LEFT_ALONE, text)
            return False
        freed = False
        for key, starvation in starving.items():
            holder, template = graphs.sources[starvation.graph]
            is_call = any(call["name"] == starvation.fan_out for call in calls(template))
            if key in self.stuck or not is_call:
                continue
            if template.get("parallelism") or self._is_ours(holder, template):
                freed = True
            elif holder is self.manifest:
                reason = "its template is inline or refuses hardening, so it cannot be limited"
                self._still_starves(template, starvation, reason)
            else:
                reason = f"it is in {holder.kind} {holder.name}; give it a parallelism there"
                self._still_starves(template, starvation, reason)
        if not freed:
            return False

        for template in self.manifest.templates:
            if template.get("parallelism") or not self._is_ours(self.manifest, template):
                continue
            demand = account(children(template)).demand
            if demand is None or demand > budget:
                put(template, "parallelism", budget, after="name")
                set_record(template, **record(template), parallelism=budget)
                text = f"runs {budget} steps or items at a time, as spec.parallelism had it"
                self.manifest.note(template["name"], Topic.FAN_OUT, text)
        ceiling = self._ceiling(self._roots(PodGraphs(self.catalog, budget))) or budget
        if ceiling <= budget:
            return False
        set_record(
            self.manifest.data, parallelism=ceiling, was=self.manifest.spec.get("parallelism")
        )
        put(self.manifest.spec, "parallelism", ceiling, after="entrypoint")
        text = f"the ceiling on pods is now {ceiling}: spec.parallelism was {budget}"
        self.manifest.note("", Topic.FAN_OUT, text)
        return True

    def state_ceiling(self, composites: list[Data]) -> None:
        """Say how many pods can run, where `spec.parallelism` is as it was."""
        if self.budget:
            if any(is_loop(call) for template in composites for call in calls(template)):
                text = f"the ceiling on pods stays {self.budget}"
                self.manifest.note("", Topic.FAN_OUT, text)
            return
        graphs = PodGraphs(self.catalog)
        for template in self.wrapped:
            body = graphs.of(self.manifest, template)
            ceiling = self._ceiling([body] if isinstance(body, Graph) else [])
            text = "the ceiling on its pods is now " + str(ceiling or "set by its inner loops")
            self.manifest.note(template["name"], Topic.FAN_OUT, text)

    def _roots(self, graphs: PodGraphs) -> list[Graph]:
        """The entrypoint, the handlers, and whatever else could be chosen as an entrypoint."""
        bodies = [
            graphs.of(self.manifest, template)
            for template in self.manifest.templates
            if any(not use.parent for use in self.catalog.uses(template))
        ]
        return [body for body in bodies if isinstance(body, Graph)]

    @staticmethod
    def _ceiling(graphs: list[Graph]) -> int | None:
        ceilings = [account(graph).ceiling for graph in graphs]
        return None if None in ceilings else max(filter(None, ceilings), default=None)

    def _is_ours(self, holder: Manifest, template: Data) -> bool:
        listed = holder is self.manifest and any(each is template for each in holder.templates)
        return listed and is_composite(template) and not refuses(template)

    def _still_starves(self, template: Data, starvation: Starvation, reason: str) -> None:
        label = f"{template.get('name', 'inline')}.{starvation.fan_out}"
        text = f"{reason}; this loop can still starve {', '.join(starvation.siblings)}"
        self.manifest.note(label, Topic.LEFT_ALONE, text)


def _positive(limit: object) -> int | None:
    return limit if isinstance(limit, int) and limit > 0 else None
