"""The rewrite that keeps each loop from starving its siblings, within the ceiling on pods.

Argo has two limits. A template's `parallelism` counts its direct children, so a loop gets a limit
of its own by moving into a wrapper. `spec.parallelism` counts pods at any depth. The slots of the
first are shared, and then those of the second, which is raised as far as the ceiling allows.

A template can serve several workflows, and its limit is then the widest that any of them needs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from bide.adapter.parallelism import Charge, Graph, account
from bide_argo.hardening.ceiling import Ceiling, positive
from bide_argo.hardening.shares import LoopKey, Shares, is_fan_out, most_pods, phases
from bide_argo.hardening.wrapper import ROLE, Loop
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.graph import CallsTooDeep, children
from bide_argo.workflows.manifest import (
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
)


def harden_fan_outs(catalog: Catalog, asked: Mapping[Manifest, int | None]) -> None:
    """Rewrite the loops and limits of every workflow, each within the ceiling asked for it."""
    plan = _Plan(catalog)
    for manifest, starts in _starts(catalog).items():
        try:
            plan.add(Ceiling(manifest, catalog, starts, asked[manifest]))
        except CallsTooDeep:
            raise
        except ValueError as error:  # a cycle, say, which Argo rejects too
            manifest.note("", Topic.LEFT_ALONE, f"its loops cannot be counted: {error}")
    plan.share_templates()
    plan.share_pods()


def _starts(catalog: Catalog) -> dict[Manifest, list[tuple[Manifest, Data]]]:
    """The templates that each workflow starts. A reference with no limit runs as its template."""
    owners = {}
    for manifest in catalog.manifests:
        reference = section(manifest.spec, "workflowTemplateRef")
        if reference and not manifest.spec.get("parallelism"):
            owners[manifest] = catalog.library(manifest, reference)
        else:
            owners[manifest] = manifest
    starts: dict[Manifest, list[tuple[Manifest, Data]]] = {
        manifest: [] for manifest, owner in owners.items() if owner is manifest
    }
    for holder in catalog.manifests:
        for template in holder.templates:
            for owner in {owners[use.runner] for use in catalog.uses(template) if not use.parent}:
                if owner in starts:
                    starts[owner].append((holder, template))
    return starts


class _Plan:
    """The sharing of slots among the loops of all the workflows that are hardened together."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._ceilings: list[Ceiling] = []
        self._runners: dict[int, list[Ceiling]] = defaultdict(list)
        """The workflows that run each template."""
        self._homes: dict[LoopKey, Data | None] = {}
        """The template whose limit is each starving loop's, or None if there can be none."""
        self._loops: dict[LoopKey, tuple[Manifest, str, Data]] = {}
        """The workflow, label and template of each loop that has such a limit."""
        self._grown: set[Ceiling] = set()

    def add(self, ceiling: Ceiling) -> None:
        self._ceilings.append(ceiling)
        for template in ceiling.templates:
            self._runners[id(template)].append(ceiling)

    def share_templates(self) -> None:
        """Share each template's own limit between its loops and its other steps."""
        for holder in self._catalog.manifests:
            for template in list(holder.templates):
                limit = positive(template.get("parallelism"))
                if limit and limit > 1 and any(map(is_loop, calls(template))):
                    try:
                        self._share_template(holder, template, limit)
                    except ValueError as error:
                        holder.note("", Topic.LEFT_ALONE, f"its loops cannot be counted: {error}")

    def _share_template(self, holder: Manifest, template: Data, limit: int) -> None:
        graph = children(template)
        starving = {each.fan_out: each.siblings for each in account(graph, limit).starving}
        runners = self._runners[id(template)]
        if not starving or (runners and all(each.usual == 1 for each in runners)):
            return
        self._give_homes(holder, template, starving)
        homes = {name: home for name in starving if (home := self._homes[_key(template, name)])}
        if not homes:
            return
        slots = int(limit * max(1, min((each.growth for each in runners), default=1)))
        usual = int(min(limit, self._widest(template)))
        shares = Shares([graph], slots, usual, lambda key: key[1] in homes).loops
        widths = {}
        for name, home in homes.items():
            share = shares.get((graph.name, name))
            widths[name] = share.width if share else usual
            _set_limit(home, widths[name])

        # A wrapper holds a slot for as long as its loop runs, so one more is left if it can be.
        nodes = [
            replace(node, limit=widths[node.name], charge=Charge.ONCE)
            if node.name in widths
            else node
            for node in graph.nodes
        ]
        new = max(limit, self._loops_at_once(holder, template) + 1)
        while (most := most_pods([Graph(nodes, limit=new)]) or 0) > slots and new > 1:
            new -= 1
        if new != limit:
            _set_limit(template, new)
        text = f"runs up to {most} steps or items at a time; its parallelism was {limit}"
        holder.note(template["name"], Topic.FAN_OUT, text)
        self._grown.update(runners)

    def share_pods(self) -> None:
        """Share each workflow's ceiling between its loops and all that runs beside them."""
        sharing = [each for each in self._ceilings if (each.usual or 1) > 1]
        for ceiling in sharing:
            if not ceiling.manifest.refuses:
                self._find_starving(ceiling)
        shares = {
            each: Shares(each.graphs()[0], each.allowed, each.usual, self._loops.__contains__)
            for each in sharing
            if each in self._grown and each.allowed and each.usual
        }
        self._narrow_loops(shares)
        for ceiling in self._ceilings:
            if ceiling in self._grown and ceiling.budget and ceiling.growth > 1:
                self._hand_down(ceiling.manifest, ceiling.budget)
        for ceiling in self._ceilings:
            ceiling.write(may_grow=ceiling in self._grown)
            if ceiling in shares and shares[ceiling].is_short:
                text = "even with every loop at one item, steps can wait for a slot"
                ceiling.manifest.note("", Topic.FAN_OUT, f"{text}; a higher ceiling avoids that")
            if ceiling.usual == 1 and any(
                is_loop(call) for each in ceiling.templates for call in calls(each)
            ):
                text = "parallelism 1 asks for one pod at a time, so its loops share nothing"
                ceiling.manifest.note("", Topic.LEFT_ALONE, text)

    def _find_starving(self, ceiling: Ceiling) -> None:
        """Give a home to each loop that starves another step under the workflow's present limit."""
        roots, graphs = ceiling.graphs()
        limit = ceiling.usual or 1
        by_graph: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
        for (name, loop), share in Shares(roots, limit, limit).loops.items():
            by_graph[name][loop] = share.siblings
        for root in roots:  # a loop that fits the limit can still fill it
            for each in account(root, limit).starving:
                if not graphs.sources[each.graph][1].get("parallelism"):
                    by_graph[each.graph][each.fan_out] = each.siblings
        for name, starving in by_graph.items():
            holder, template = graphs.sources[name]
            names = {call["name"] for call in calls(template)}
            starving = {loop: siblings for loop, siblings in starving.items() if loop in names}
            if not template.get("parallelism") and self._widest(template) == math.inf:
                why = f"it is in {holder.kind} {holder.name}; give it a parallelism there"
                for loop, siblings in starving.items():
                    _still_starves(ceiling.manifest, template, loop, siblings, why)
                continue
            self._give_homes(holder, template, starving)
            if any(self._homes[_key(template, loop)] for loop in starving):
                self._grown.add(ceiling)

    def _give_homes(
        self, holder: Manifest, template: Data, starving: Mapping[str, tuple[str, ...]]
    ) -> None:
        """Find or make a template for each loop, in which nothing else competes with it."""
        groups = phases(children(template))
        alone = {group[0].name for group in groups if len(group) == 1}
        needs_no_wrapper = len(alone) == len(calls(template)) and (
            sum(map(is_loop, calls(template))) == 1
        )
        pending = [c for c in calls(template) if c["name"] in starving]
        pending = [c for c in pending if _key(template, c["name"]) not in self._homes]
        reasons: dict[str, str] = {}
        if not self._is_ours(holder, template):
            why = "its template is inline, refuses hardening or has a default parallelism"
            reasons, alone = {call["name"]: why for call in pending}, set()
        elif needs_no_wrapper:
            reasons = {call["name"]: "" for call in pending}
        while len(reasons) < len(pending):  # one move can clear the way for another
            pending = [call for call in pending if is_loop(call)]
            reasons = self._move_out(holder, template, pending)
        for name, why in reasons.items():
            if name in alone:
                self._settle(holder, template, name, template)
            else:
                self._homes[_key(template, name)] = None
                _still_starves(holder, template, name, starving[name], why)

    def _move_out(self, holder: Manifest, template: Data, loops: Iterable[Data]) -> dict[str, str]:
        """Move loops to wrappers, and give the reason for each that cannot move."""
        reasons = {}
        for call in loops:
            try:
                wrapper = Loop(holder, template, call, self._catalog).move_out()
            except LeftAlone as reason:
                reasons[call["name"]] = str(reason)
            else:
                self._runners[id(wrapper)] = self._runners[id(template)]
                self._settle(holder, template, call["name"], wrapper)
        return reasons

    def _settle(self, holder: Manifest, parent: Data, name: str, home: Data) -> None:
        self._homes[_key(parent, name)] = self._homes[_key(home, name)] = home
        self._loops[_key(home, name)] = holder, f"{parent['name']}.{name}", home

    def _narrow_loops(self, shares: Mapping[Ceiling, Shares]) -> None:
        for key, (_, _, home) in self._loops.items():
            widths = {
                ceiling: found.loops[key].width
                for ceiling in self._runners[id(home)]
                if (found := shares.get(ceiling)) and key in found.loops
            }
            width = min(self._widest(home, widths), positive(home.get("parallelism")) or math.inf)
            if width != math.inf:
                _set_limit(home, int(width))
        for holder, label, home in self._loops.values():
            items = "1 item" if home.get("parallelism") == 1 else f"{home.get('parallelism')} items"
            text = f"counts as 1, and runs {items} at a time"
            holder.note(label, Topic.FAN_OUT, f"{text} in template {home['name']}")

    def _hand_down(self, manifest: Manifest, budget: int) -> None:
        """Keep all else to the old `spec.parallelism`, now that it will be higher."""
        for template in manifest.templates:
            if template.get("parallelism") or not self._is_ours(manifest, template):
                continue
            widest = max(budget, self._widest(template) if self._runners[id(template)] else 0)
            try:
                limit = max(widest, self._loops_at_once(manifest, template) + 1)
                demand = account(children(template)).demand
            except ValueError:  # no workflow that could be counted runs it
                continue
            if limit < (math.inf if demand is None else demand):
                _set_limit(template, int(limit))
                text = f"runs {limit} steps or items at a time, as spec.parallelism had it"
                manifest.note(template["name"], Topic.FAN_OUT, text)

    def _widest(self, template: Data, widths: Mapping[Ceiling, int] | None = None) -> float:
        """The lowest limit that takes nothing from any workflow that runs a template.

        `widths` are what some of those workflows have settled on.
        """
        own = positive(template.get("parallelism")) if widths is not None else None
        limits = [
            (widths or {}).get(each) or own or each.usual or math.inf
            for each in self._runners[id(template)]
            # A library with no limit of its own leaves that to its callers.
            if each.usual or not any(t is template for t in _library_templates(each.manifest))
        ]
        return max(limits, default=math.inf)

    def _loops_at_once(self, holder: Manifest, template: Data) -> int:
        """How many of a template's wrappers can run together."""
        wrapped = {
            call["name"]
            for call in calls(template)
            if (found := self._catalog.resolve(holder, call))
            and record(found[1]).get("role") == ROLE
        }
        nodes = [
            replace(node, body=int(node.name in wrapped and not is_fan_out(node)))
            for node in children(template).nodes
        ]
        return most_pods([Graph(nodes)]) or 0

    def _is_ours(self, holder: Manifest, template: Data) -> bool:
        if holder.refuses or not is_composite(template) or refuses(template):
            return False
        if section(self._catalog.root(holder), "templateDefaults").get("parallelism"):
            return False
        return any(each is template for each in holder.templates)


def _key(template: Data, loop: str) -> LoopKey:
    return str(id(template)), loop


def _library_templates(manifest: Manifest) -> list[Data]:
    return manifest.templates if manifest.is_library else []


def _set_limit(template: Data, limit: int) -> None:
    """Write a template's `parallelism`, with a record by which to take it back."""
    if template.get("parallelism") == limit:
        return
    written = record(template)
    if "parallelism" not in written and template.get("parallelism") is not None:
        written["was"] = template["parallelism"]
    set_record(template, **written | {"parallelism": limit})
    put(template, "parallelism", limit, after="metadata")


def _still_starves(
    manifest: Manifest, template: Data, loop: str, siblings: tuple[str, ...], reason: str
) -> None:
    text = f"{reason}; this loop can still starve {', '.join(siblings) or 'the steps inside it'}"
    manifest.note(f"{template.get('name', 'inline')}.{loop}", Topic.LEFT_ALONE, text)
