"""Which loops starve their siblings, and which steps an eviction would kill.

Each fix is known to work, because it is first tried: the workflows are hardened in a copy. What
hardening leaves alone, it has told the author about. That is a note, and so a hardened workflow
has no findings here.
"""

from collections.abc import Iterator
from dataclasses import replace

from bide.adapter import Policy, read_stored
from bide.adapter.check import EVICTION, INVALID, Budget, Place, Plan, Step, starving
from bide.adapter.parallelism import Graph, account
from bide_argo.check.protection import HARDEN, HARDEN_OR_OPT_OUT
from bide_argo.check.walk import StepOf, TemplateRun, Walk
from bide_argo.hardening.policy import is_versioned, policy_of, stored_policy
from bide_argo.hardening.resources import changes_objects, risk_of_repeating
from bide_argo.hardening.rewrite import rewrite
from bide_argo.hardening.strategy import opts_out, retry_policy
from bide_argo.hardening.wrapper import ROLE
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.graph import PodGraphs, children, count_items
from bide_argo.workflows.manifest import (
    Data,
    Manifest,
    Topic,
    calls,
    fresh,
    is_composite,
    record,
)

_BY_HAND = "Move the loop into a template with a parallelism of its own, below the workflow's."
_MOVE_THE_LIMIT = (
    "Move the parallelism to the steps or dag template that holds the loop, or to the workflow's "
    "spec. To limit this template wherever it runs, give it a semaphore."
)
_STILL_STARVES = "; this loop can still starve"
_GAPS = {
    "OnFailure": "retryPolicy OnFailure does not cover a pod that is deleted",
    "OnError": "retryPolicy OnError does not cover a pod that its node evicts",
    "OnTransientError": "retryPolicy OnTransientError does not cover it",
}


class Risks:
    """The finder of starving loops and unretried evictions, in the workflows of one check."""

    def __init__(self, catalog: Catalog, defaults: Data, step: StepOf) -> None:
        self._catalog, self._defaults, self._step = catalog, defaults, step
        self._twins = {m: Manifest(fresh(m.data), m.origin) for m in catalog.manifests}
        rewrite(list(self._twins.values()), Policy(), defaults)
        self._hardened = Catalog(list(self._twins.values()), defaults)

    def add(self, plan: Plan, whole: Step, walk: Walk, runs: list[TemplateRun]) -> None:
        _report_policy(plan, whole, walk.spec)
        self._add_misplaced_limits(plan, walk, runs)
        for run in runs:
            if run.runs_a_pod:
                self._add_eviction(plan, run, walk.spec)
        for run in runs:
            if "role" in record(run.written) and "retryStrategy" in run.written:
                problem = "`argo retry` can hang on this wrapper, which an earlier release wrote"
                plan.note(run.step, f"{problem}. {HARDEN}, which repairs it")
        try:
            budgets = list(_budgets(self._catalog, walk, runs, self._step))
            for budget in budgets:
                account(budget.graph, budget.limit)
                starving(budget)
        except ValueError as error:
            plan.find(INVALID, whole, _in_words(str(error), runs), "Correct its steps or tasks.")
            return
        if any(map(starving, budgets)):
            stuck = self._still_starving(walk.manifest)
            holders = {run.label: run.holder for run in runs}
            harden = self._harden_advice(walk)
            known = stored_policy(walk.spec) is not None or walk.manifest.refuses
            budgets = [
                replace(
                    budget,
                    steps={
                        k: self._advised(s, holders, known)
                        if s.name in stuck
                        else replace(s, fix=harden)
                        for k, s in budget.steps.items()
                    },
                )
                for budget in budgets
            ]
        plan.budgets = budgets

    def _add_misplaced_limits(self, plan: Plan, walk: Walk, runs: list[TemplateRun]) -> None:
        """Argo validates each of a workflow's templates, whether or not anything calls it."""
        written = [
            (self._step(walk.manifest, t, t["name"], False), t) for t in walk.manifest.templates
        ]
        for step, template in (*written, *((run.step, run.written) for run in runs)):
            if template.get("parallelism") is not None and not is_composite(template):
                message = "it has a parallelism but no steps or dag, so Argo rejects the workflow"
                plan.find(INVALID, step, message, _MOVE_THE_LIMIT)

    def _still_starving(self, manifest: Manifest) -> set[str]:
        def nowhere(holder: Manifest, data: Data, name: str, is_call: bool) -> Step:
            return Step(name, Place(""))

        walk = Walk(self._hardened, self._twins[manifest], self._defaults, nowhere)
        budgets = _budgets(self._hardened, walk, walk.runs({}, None), nowhere)
        return {
            each.steps[key].name for each in budgets for key in starving(each) if key in each.steps
        }

    def _harden_advice(self, walk: Walk) -> str:
        """That hardening mends a loop, and what it then does to the workflow's cap on pods."""
        fix = f"{HARDEN}, which makes the loop count as 1"
        old = walk.spec.get("parallelism")
        new = self._hardened.root(self._twins[walk.manifest]).get("parallelism")
        if not new or new == old:
            return f"{fix}."
        if not old:
            return f"{fix} and sets spec.parallelism to {new}."
        return (
            f"{fix} and raises spec.parallelism to {new}. With `--ceiling {old}` the loop gives up "
            "slots instead."
        )

    def _advised(self, step: Step, holders: dict[str, Manifest], known: bool) -> Step:
        holder = holders.get(step.name.rpartition(".")[0])
        reason = holder and self._left_alone(holder, step.name, loop=True)
        why = f"Hardening leaves it alone: {reason}. " if reason else ""
        return replace(step, fix=why + _BY_HAND, accepted=known)

    def _add_eviction(self, plan: Plan, run: TemplateRun, spec: Data) -> None:
        strategy = run.template.get("retryStrategy", spec.get("retryStrategy"))
        expression = str((strategy or {}).get("expression") or "").strip()
        is_resource = changes_objects(run.written)
        if strategy is None:
            gap = "it has no retryStrategy"
        elif opts_out(strategy):
            gap = "it opts out of retries"
        elif retry_policy(strategy) != "Always":
            gap = _GAPS.get(retry_policy(strategy), "its retryPolicy is not Always")
        elif not expression or "pod deleted" in expression:
            return
        else:
            if not is_resource and not expression.startswith("/* bide "):
                plan.note(run.step, "its own retry expression decides if it survives an eviction")
                return
            gap = "its retry expression does not cover one"
        message = f"an eviction would kill this step: {gap}"
        if is_resource:
            plan.note(run.step, f"{message}; {risk_of_repeating(run.written['resource'])}")
        elif run.holder.refuses or not policy_of(spec, run.written).resubmits:
            plan.note(run.step, f"{message}, as its workflow asks")
        elif reason := self._left_alone(run.holder, run.label, loop=False):
            plan.note(run.step, f"{message}; hardening leaves it alone: {reason}")
        else:
            plan.find(EVICTION, run.step, message, HARDEN_OR_OPT_OUT)

    def _left_alone(self, holder: Manifest, label: str, *, loop: bool) -> str | None:
        for note in self._twins[holder].notes:
            if (note.topic, note.template, _STILL_STARVES in note.text) == (
                Topic.LEFT_ALONE,
                label,
                loop,
            ):
                return note.text.partition(_STILL_STARVES)[0]
        return None


def _report_policy(plan: Plan, whole: Step, spec: Data) -> None:
    """Report what cannot be read in the workflow's policy.

    A later release may write what this one skips, so that is only a note. A fault in a policy
    that a person wrote is theirs to mend.
    """
    text = stored_policy(spec)
    if text is None or "{{" in text or not (problem := read_stored(text).problem):
        return
    if is_versioned(text):
        plan.note(whole, problem)
    else:
        plan.find(INVALID, whole, problem, "Correct the annotation, or remove it.")


def _budgets(
    catalog: Catalog, walk: Walk, runs: list[TemplateRun], step_of: StepOf
) -> Iterator[Budget]:
    """The workflow's limit, once for each template that it starts, and each template's own."""
    composites = {id(run.written): run for run in reversed(runs) if is_composite(run.written)}

    def steps(graph: str, run: TemplateRun) -> dict[tuple[str, str], Step]:
        return {
            (graph, call["name"]): replace(
                step_of(run.holder, call, f"{run.label}.{call['name']}", True),
                items=count_items(call),
            )
            for call in calls(run.written)
        }

    graphs = PodGraphs(catalog)
    roots = [graphs.of(run.holder, run.written) for run in runs if not run.parent]
    everywhere = {
        key: step
        for name, (_, template) in graphs.sources.items()
        if id(template) in composites
        for key, step in steps(name, composites[id(template)]).items()
    }
    for root in dict.fromkeys(roots):
        if isinstance(root, Graph):
            yield Budget("spec.parallelism", walk.spec.get("parallelism") or None, root, everywhere)
    for run in reversed(composites.values()):
        limit = run.written.get("parallelism")
        if limit and record(run.written).get("role") != ROLE:
            graph = children(run.written)
            yield Budget(f"the parallelism of {run.label}", limit, graph, steps(graph.name, run))


def _in_words(error: str, runs: list[TemplateRun]) -> str:
    for run in runs:
        for name in (str(id(run.written)), run.label):
            error = error.replace(f"graph {name!r}", f"template {run.label}")
    return error
