"""The retries for faults that are not the user's, added to each template that runs a pod."""

from dataclasses import replace

from bide.adapter import SitePolicy, format_duration
from bide_argo.hardening.policy import NO_SITE, policy_of
from bide_argo.hardening.protection import hardened_strategy, is_spared, pod_templates
from bide_argo.hardening.resources import changes_objects, trace_job, untrace_job, waits_for_a_job
from bide_argo.hardening.strategy import (
    NO_RETRIES,
    Original,
    has_users_clause,
    is_hardened,
    original,
)
from bide_argo.hardening.wrapper import gives_retries
from bide_argo.workflows.catalog import Catalog
from bide_argo.workflows.graph import later_than
from bide_argo.workflows.manifest import (
    Data,
    LeftAlone,
    Manifest,
    Topic,
    is_composite,
    put,
    record,
    refuses,
    section,
)

_LARGE = 150 << 10  # of expressions in one object, which has its templates to hold as well


def harden_retries(
    manifest: Manifest, catalog: Catalog, injected: tuple[str, ...] = (), site: SitePolicy = NO_SITE
) -> None:
    """`injected` replaces the names of a site's own containers that the templates were given.

    The Mutator gives its `site`, which lies beneath the workflow's policy and caps it. Only then is
    an OOM retried, as nothing else would make the next pod larger.
    """
    overrides = False
    for label, template in list(pod_templates(manifest)):
        untrace_job(template)
        try:
            _mind_job(manifest, label, template)
            was = original(template.get("retryStrategy"))
            was = replace(was, injected=injected or was.injected)
            if was.own is not None:
                template["retryStrategy"] = was.own
            else:
                template.pop("retryStrategy", None)
            if not manifest.refuses:
                _harden(manifest, catalog, label, template, was, site)
                overrides |= was.own is None and "retryStrategy" in template
        except LeftAlone as reason:
            manifest.note(label, Topic.LEFT_ALONE, str(reason))
    for template in manifest.templates:
        if "role" in record(template) and is_composite(template):
            _clear_wrapper(manifest, catalog, template)
    _mind_size(manifest)
    if overrides and manifest.is_library:
        manifest.note(
            "",
            Topic.RETRIES,
            "its templates now have retry strategies of their own, which win over the "
            "spec.retryStrategy of any caller that is not among the inputs",
        )


def _mind_size(manifest: Manifest) -> None:
    strategies = (section(each, "retryStrategy") for _, each in pod_templates(manifest))
    size = sum(len(each["expression"]) for each in strategies if is_hardened(each))
    if size > _LARGE:
        text = (
            f"its retry expressions take {size >> 10} KiB; `kubectl apply` refuses an object above "
            "256 KiB unless it has --server-side, and Argo a running workflow above 1 MiB"
        )
        manifest.note("", Topic.RETRIES, text)


def _clear_wrapper(manifest: Manifest, catalog: Catalog, wrapper: Data) -> None:
    """Take the Retry node from above a wrapper that the user has edited, or else warn of it."""
    inherits = any(gives_retries(use.root) for use in catalog.uses(wrapper))
    callers = (use for use in catalog.uses(wrapper) if use.parent.get("dag"))
    if wrapper.get("dag") and any(
        later_than(use.parent, use.call.get("name", "")) for use in callers
    ):
        text = (
            "this wrapper of bide's has been edited, so it stays, and `argo retry` can hang as "
            "tasks depend on it; take your edits out and harden again"
        )
        manifest.note(wrapper["name"], Topic.LEFT_ALONE, text)
    if wrapper.get("retryStrategy") == NO_RETRIES and not inherits:
        del wrapper["retryStrategy"]
    elif inherits or wrapper.get("retryStrategy") is not None:
        text = (
            "this wrapper of bide's has been edited, so it stays, and `argo retry` can hang on "
            "its retryStrategy; put that on the templates that run pods"
        )
        manifest.note(wrapper["name"], Topic.LEFT_ALONE, text)


def _mind_job(manifest: Manifest, label: str, template: Data) -> None:
    """This runs nothing twice, so it holds for a handler or an opt-out too."""
    if not waits_for_a_job(section(template, "resource")) or manifest.refuses or refuses(template):
        return
    # Argo validates an inline template in its parent's scope, where {{pod.name}} is unknown.
    if label == template.get("name") and trace_job(template):
        text = "only with `bide serve` does that wait show its reason, and end at quota_wait"
    else:
        text = "bide cannot mark that Job as this step's, so nothing bounds the wait"
    manifest.note(label, Topic.QUOTA, f"if its Job's pods are refused, it waits; {text}")


def _harden(
    manifest: Manifest,
    catalog: Catalog,
    label: str,
    template: Data,
    was: Original,
    site: SitePolicy,
) -> None:
    uses, policy = catalog.uses(template), policy_of(manifest.spec, template, site)
    grows = site is not NO_SITE
    strategy = hardened_strategy(template, catalog, uses, was, policy, grows=grows)
    put(template, "retryStrategy", strategy, after="name")

    as_steps = [use for use in uses if not is_spared(template, use)]
    if len(as_steps) < len(uses):
        text = "where it runs in an exit handler or a hook, it gets no retries from bide"
        manifest.note(label, Topic.RETRIES, text)
    quota, yours = changes_objects(template), ""
    if has_users_clause(strategy):
        fault = "a refusal" if quota else "a platform fault"
        yours = f"; Argo has one counter, so {fault} can use up one of your own retries"
    if quota:
        wait = format_duration(policy.quota_wait)
        text = f"a create that quota refuses is tried again for {wait}{yours}"
        manifest.note(label, Topic.QUOTA, text)
    else:
        callers = [use for use in as_steps if "name" in use.call and "name" in use.parent]
        steps = sorted({f"{use.parent['name']}.{use.call['name']}" for use in callers})
        who = f" (as {', '.join(steps)})" if steps else ""
        text = f"can now run twice or more{who}: up to {policy.resubmits} free retries{yours}"
        manifest.note(label, Topic.RETRIES, text)
    if policy.max_memory and not (grows or quota):
        shared = ", and a pod that it grows can use up one of your own retries" * bool(yours)
        text = f"only `bide serve --mutate` gives it more memory{shared}"
        manifest.note(label, Topic.RETRIES, text)
    if longest := section(strategy, "backoff").get("maxDuration"):
        text = f"its maxDuration ends bide's retries too, {longest} after the first attempt starts"
        manifest.note(label, Topic.QUOTA if quota else Topic.RETRIES, text)
