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
    section,
    set_record,
    unannotate,
)
from bide_argo._wrapper import ROLE, Loop

# Nested loops multiply, and three levels under a limit of 50 would make 125,000 pods. The user's
# limit also guards their cluster, so it grows by this factor at most, or to a modest number.
_MOST_GROWTH, _MODEST = 20, 200


def restore_limits(manifest: Manifest) -> None:
    """Take back each limit that bide wrote. One that has been edited since is the user's."""
    for holder, noted in ((manifest.spec, manifest.data), *((t, t) for t in manifest.templates)):
        written = record(noted)
        if "parallelism" not in written or ("role" in written and manifest.refuses):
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
    looped = [template for template in composites if any(map(is_loop, calls(template)))]
    if not (budget or any(template.get("parallelism") for template in composites)):
        return
    if not looped and not catalog.needs[manifest] and not _has_inline(composites):
        return
    plan = _Plan(manifest, catalog, budget)
    try:
        for template in composites:
            plan.wrap_loops(template)
        if budget is None or not plan.share_budget(budget):
            plan.state_ceiling(has_loops=bool(looped))
    except ValueError as error:  # a cycle, say, which Argo rejects too
        manifest.note("", Topic.LEFT_ALONE, f"its loops cannot be counted: {error}")


def _has_inline(composites: list[Data]) -> bool:
    return any(call.get("inline") for template in composites for call in calls(template))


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
            self._wrap_starving(template, limits[0])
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

    def _wrap_starving(self, template: Data, limit: int) -> None:
        by_name = {call["name"]: call for call in calls(template)}
        starving = account(children(template), limit).starving
        reasons = {}
        for starvation in starving:
            try:
                if refuses(template):
                    raise LeftAlone("its template refuses hardening")
                Loop(self.manifest, template, by_name[starvation.fan_out], self.catalog).move_out()
            except LeftAlone as reason:
                reasons[starvation] = str(reason)
        if 0 < len(reasons) < len(starving):  # one move can clear the way for another
            self._wrap_starving(template, limit)
            return
        for starvation, why in reasons.items():
            self.stuck.add((str(id(template)), starvation.fan_out))
            self._still_starves(template, starvation, why)

    def share_budget(self, budget: int) -> bool:
        """Hand `spec.parallelism` down and raise it, if that frees any sibling."""
        graphs, starving = self._starving(budget)
        if budget == 1:
            if starving:
                text = "parallelism 1 asks for one pod at a time, so its loops share nothing"
                self.manifest.note("", Topic.LEFT_ALONE, text)
            return False
        if any(graphs.sources[graph][0] is not self.manifest for graph, _ in starving):
            self._limit_libraries(graphs)
            graphs, starving = self._starving(budget)
        freed = False
        for key, starvation in starving.items():
            holder, template = graphs.sources[starvation.graph]
            is_call = any(call["name"] == starvation.fan_out for call in calls(template))
            if key in self.stuck or not is_call:
                continue
            if template.get("parallelism") or self._is_ours(holder, template):
                freed = True
            elif holder is self.manifest:
                reason = "its template is inline, refuses hardening or has a default parallelism"
                self._still_starves(template, starvation, reason)
            else:
                reason = f"it is in {holder.kind} {holder.name}; give it a parallelism there"
                self._still_starves(template, starvation, reason)
        if not freed:
            return False

        for template in self.manifest.templates:
            if self._is_ours(self.manifest, template):
                self._limit(template, budget, "as spec.parallelism had it")
        wanted = self._ceiling(self._roots(PodGraphs(self.catalog, budget))) or budget
        ceiling = min(wanted, max(_MOST_GROWTH * budget, _MODEST))
        if ceiling <= budget:
            return False
        set_record(
            self.manifest.data, parallelism=ceiling, was=self.manifest.spec.get("parallelism")
        )
        put(self.manifest.spec, "parallelism", ceiling, after="entrypoint")
        text = f"the ceiling on pods is now {ceiling}: spec.parallelism was {budget}"
        if wanted > ceiling:
            text += (
                f"; its nested loops could ask for {wanted}, and at the ceiling they can starve "
                "others again, unless you lower the parallelism of their templates"
            )
        self.manifest.note("", Topic.FAN_OUT, text)
        return True

    def _starving(self, budget: int) -> tuple[PodGraphs, dict[tuple[str, str], Starvation]]:
        graphs = PodGraphs(self.catalog)
        found = (each for root in self._roots(graphs) for each in account(root, budget).starving)
        return graphs, {(each.graph, each.fan_out): each for each in found}

    def _limit(self, template: Data, limit: int, why: str) -> None:
        if template.get("parallelism"):
            return
        demand = account(children(template)).demand
        if demand is None or demand > limit:
            put(template, "parallelism", limit, after="name")
            set_record(template, **record(template), parallelism=limit)
            text = f"runs {limit} steps or items at a time, {why}"
            self.manifest.note(template["name"], Topic.FAN_OUT, text)

    def _limit_libraries(self, graphs: PodGraphs) -> None:
        """Hand the callers' limits down to templates in other files, if that slows no caller."""
        plans = []
        for holder, template in graphs.sources.values():
            budgets = [
                _positive(use.root.get("parallelism"))
                for use in self.catalog.uses(template)
                if use.runner is not holder or use.root.get("parallelism")
            ]
            if holder is self.manifest or holder.refuses or not budgets or None in budgets:
                continue
            plan = _Plan(holder, self.catalog, max(filter(None, budgets)))
            if plan._is_ours(holder, template):
                plan.wrap_loops(template)
                self.stuck |= plan.stuck
                plans.append((plan, template))
        for plan, template in plans:
            plan._limit(template, plan.budget or 1, "the most that its known callers allowed")

    def state_ceiling(self, *, has_loops: bool) -> None:
        """Say how many pods can run, where `spec.parallelism` is as it was."""
        if self.budget:
            if has_loops:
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
        if holder is not self.manifest or not is_composite(template) or refuses(template):
            return False
        if section(self.catalog.root(holder), "templateDefaults").get("parallelism"):
            return False
        return any(each is template for each in holder.templates)

    def _still_starves(self, template: Data, starvation: Starvation, reason: str) -> None:
        label = f"{template.get('name', 'inline')}.{starvation.fan_out}"
        text = f"{reason}; this loop can still starve {', '.join(starvation.siblings)}"
        self.manifest.note(label, Topic.LEFT_ALONE, text)


def _positive(limit: object) -> int | None:
    return limit if isinstance(limit, int) and limit > 0 else None
