"""The state of each step of an Argo workflow, and the fix for each that is unprotected."""

import re
from functools import partial

from bide.adapter.check import UNKNOWN, Plan, State, Step
from bide_argo.check.walk import Site, Walk
from bide_argo.hardening.policy import policy_of
from bide_argo.hardening.protection import hardened_strategy, protection
from bide_argo.hardening.strategy import original
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.manifest import (
    HARDEN_ANNOTATION,
    POD_KINDS,
    Data,
    LeftAlone,
    Manifest,
    section,
)
from bide_argo.workflows.merge import patched

HARDEN = "Run `bide harden` on it, or pass it through `bide_argo.harden`"
HARDEN_OR_OPT_OUT = f'{HARDEN}. If it must never run twice, give it a retryStrategy with limit "0".'

_ADD_IT = "Give check the file that holds it too."
_ALLOWED = {"metadata": {"annotations": {HARDEN_ANNOTATION: "true"}}}
_CHILD = re.compile(r"""\bkind["']?:\s*["']?Workflow\b""")


def add_protection(plan: Plan, whole: Step, walk: Walk, catalog: Catalog) -> None:
    """Rate each step, task and hook that runs a pod, and name those that cannot be seen."""
    states: dict[tuple[int, bool], tuple[State, str, str]] = {}
    reference = section(walk.manifest.spec, "workflowTemplateRef")
    if reference and not catalog.library(walk.manifest, reference):
        reason = f"workflowTemplateRef {reference.get('name')} is not among the inputs"
        plan.rate(whole, State.NOT_CHECKED, reason, _ADD_IT)
        return
    if not walk.spec.get("entrypoint") and not walk.manifest.is_library:
        plan.rate(whole, State.NOT_CHECKED, "it has no entrypoint", "Set spec.entrypoint.")
    for site in walk.sites.values():
        rate = partial(plan.rate, holder=f"{site.caller.kind} {site.caller.name}".strip())
        if site.found is None:
            rate(site.step, State.NOT_CHECKED, *_unresolved(site))
            continue
        holder, template = site.found
        if any(template.get(kind) is not None for kind in POD_KINDS):
            if (key := (id(template), site.in_handler)) not in states:
                states[key] = _state(holder, template, catalog, site.in_handler)
            rate(site.step, *states[key])
        if _CHILD.search(str(section(template, "resource").get("manifest"))):
            child = Step(f"{site.step.name}.*", site.step.place)
            rate(child, State.NOT_CHECKED, "it acts on another workflow, which is not read")


def _unresolved(site: Site) -> tuple[str, str]:
    """Why a step's template was not found, and the fix."""
    if reference := section(site.target, "templateRef"):
        target = f"templateRef {reference.get('name')}/{reference.get('template')}"
    else:
        target = f"template {site.target.get('template')}"
    if UNKNOWN in target:
        return "its template is chosen at run time", ""
    return f"{target} is not among the inputs", _ADD_IT if reference else "Correct its name."


def _state(
    holder: Manifest, template: Data, catalog: Catalog, in_handler: bool
) -> tuple[State, str, str]:
    found = protection(holder, template, catalog, in_handler=in_handler)
    if (state := found.state) is not State.UNPROTECTED:
        return state, found.reason, ""
    if found.can_harden:
        return state, found.reason, HARDEN_OR_OPT_OUT
    name = f"template {template['name']}" if template.get("name") else "its inline template"
    opt_out = f'To opt out, annotate {name} with {HARDEN_ANNOTATION}: "false".'
    uses = catalog.uses(template)
    was, policy = original(template.get("retryStrategy")), policy_of(holder.spec, template)
    try:
        hardened_strategy(patched(template, _ALLOWED), catalog, uses, was, policy)
    except LeftAlone as obstacle:
        reason = f"hardening leaves it alone: {obstacle}"
        return state, reason, opt_out
    # Only its use in an exit handler or a hook stands in the way.
    allow = f'annotate {name} with {HARDEN_ANNOTATION}: "true" and run `bide harden`'
    if not all(use.in_handler for use in uses):
        opt_out = f'To opt out, give it a copy that is annotated {HARDEN_ANNOTATION}: "false".'
    reason = "it runs in an exit handler or a hook, which hardening leaves alone"
    return state, reason, f"If it may run twice, {allow}. {opt_out}"
