"""The ceiling on a workflow's pods: what it was, how far it may grow, and what it becomes.

`spec.parallelism` is the only limit that Argo never exceeds. A template's own is not asked when a
step is retried, so `argo retry` starts all of its failed steps together. That is why the ceiling
is written there even for a workflow whose limits were all on its templates.
"""

from bide.adapter.parallelism import Graph, account
from bide_argo.hardening.shares import most_pods
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.graph import PodGraphs, children
from bide_argo.workflows.manifest import (
    Data,
    Manifest,
    Topic,
    calls,
    is_loop,
    put,
    record,
    section,
    set_record,
)

_GROWTH = 2


def remembered_ceiling(manifest: Manifest) -> int | None:
    """The ceiling that was asked for last time, unless `spec.parallelism` has been edited since."""
    written = record(manifest.data)
    is_as_written = written.get("parallelism") == manifest.spec.get("parallelism")
    return positive(written.get("ceiling")) if is_as_written else None


def positive(limit: object) -> int | None:
    return limit if isinstance(limit, int) and limit > 0 else None


class Ceiling:
    """The limit on the pods of one workflow. Raises ValueError if they cannot be counted."""

    def __init__(
        self,
        manifest: Manifest,
        catalog: Catalog,
        starts: list[tuple[Manifest, Data]],
        asked: int | None,
    ) -> None:
        self.manifest, self._catalog, self._starts = manifest, catalog, starts
        self._asked = None if manifest.refuses else asked
        self.budget = positive(catalog.root(manifest).get("parallelism"))
        """Its `spec.parallelism`, its own or inherited."""
        roots, graphs = self.graphs()
        self.templates = [template for _, template in graphs.sources.values()]
        """The steps and DAGs that it runs."""
        self._is_capped = any(map(_binds, self.templates))
        self.old = self.budget
        """The most pods that its limits allowed, if that is known."""
        if self.budget or self._is_capped or self._asked:
            counted = most_pods(roots)
            hooks = section(manifest.spec, "hooks").keys() - {"exit"}
            if not self.budget and self._is_capped and graphs.is_exact and not hooks:
                self.old = counted
        growth = 1 if manifest.refuses or self.old == 1 else _GROWTH
        self.allowed = self._asked or (self.old and self.old * growth)
        """The most pods that may now run."""

    @property
    def growth(self) -> float:
        """By how much a template's own limit may grow. It may not where no ceiling bounds it."""
        return self.allowed / self.old if self.allowed and self.old else 1

    @property
    def usual(self) -> int | None:
        """The most items that a loop with no limit of its own could run, and still may."""
        return min(filter(None, (self.budget, self.allowed)), default=None)

    def graphs(self) -> tuple[list[Graph], PodGraphs]:
        """The entrypoint, the handlers, and whatever else could be chosen as an entrypoint."""
        graphs = PodGraphs(self._catalog)
        bodies = [graphs.of(*start) for start in self._starts]
        return [body for body in bodies if isinstance(body, Graph)], graphs

    def write(self, *, may_grow: bool) -> None:
        """Set `spec.parallelism` to what the templates can now run, as far as is allowed."""
        manifest = self.manifest
        if manifest.refuses or not manifest.spec:
            return
        if not self.allowed:
            if self._is_capped:
                text = (
                    "its pods cannot be counted, so no limit is raised; Argo lets a retry exceed "
                    "the parallelism of a template, so give a ceiling to bound that"
                )
                manifest.note("", Topic.FAN_OUT, text)
            return
        if self.budget and not may_grow:
            ceiling = min(self.budget, self.allowed)
        elif self.old:
            wanted = most_pods(self.graphs()[0]) or self.allowed
            ceiling = min(self.allowed, max(wanted, self.budget or 1))
        else:
            ceiling = self.allowed
        if ceiling != self.budget or self._asked:
            asked = {"ceiling": self._asked} if self._asked else {}
            was = manifest.spec.get("parallelism")
            set_record(manifest.data, parallelism=ceiling, was=was, **asked)
            put(manifest.spec, "parallelism", ceiling, after="entrypoint")
        has_loops = any(is_loop(call) for each in self.templates for call in calls(each))
        if ceiling != self.budget or self._asked or has_loops:
            text = f"at most {ceiling} pods run at once; {self._before(ceiling)}"
            manifest.note("", Topic.FAN_OUT, text)

    def _before(self, ceiling: int) -> str:
        if self.budget:
            return f"spec.parallelism {'stays' if ceiling == self.budget else 'was'} {self.budget}"
        allowed = f", and its templates allowed {self.old}" if self.old else ""
        return f"it had no spec.parallelism{allowed}"


def _binds(template: Data) -> bool:
    """Whether a template's own limit ever holds anything back."""
    if not (limit := positive(template.get("parallelism"))):
        return False
    demand = account(children(template)).demand
    return demand is None or demand > limit
