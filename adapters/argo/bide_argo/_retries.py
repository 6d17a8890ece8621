"""Give each template that runs a pod the retries that are not the user's to pay for."""

from collections.abc import Iterator

from bide.verdicts.duration import format_duration
from bide.verdicts.policy import Policy
from bide_argo import _nesting
from bide_argo._catalog import Catalog, Use, merged
from bide_argo._manifest import (
    HARDEN_ANNOTATION,
    POD_KINDS,
    Data,
    LeftAlone,
    Manifest,
    Topic,
    calls,
    put,
    refuses,
    section,
    switch,
)
from bide_argo._references import references
from bide_argo._resources import can_wait_for_quota, trace_job, untrace_job, waits_for_a_job
from bide_argo._strategy import Original, opts_out, original, widen


def harden_retries(manifest: Manifest, catalog: Catalog, policy: Policy) -> None:
    overrides = False
    for label, template in list(_pod_templates(manifest)):
        untrace_job(template)
        try:
            _mind_job(manifest, label, template)
            was = original(template.get("retryStrategy"))
            if was.own is not None:
                template["retryStrategy"] = was.own
            else:
                template.pop("retryStrategy", None)
            if not manifest.refuses:
                _harden(manifest, catalog, label, template, was, policy)
                overrides |= was.own is None and "retryStrategy" in template
        except LeftAlone as reason:
            manifest.note(label, Topic.LEFT_ALONE, str(reason))
    if overrides and manifest.is_library:
        manifest.note(
            "",
            Topic.RETRIES,
            "its templates now have retry strategies of their own, which win over the "
            "spec.retryStrategy of any caller that is not among the inputs",
        )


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


def _pod_templates(manifest: Manifest) -> Iterator[tuple[str, Data]]:
    pending = [(template["name"], template) for template in reversed(manifest.templates)]
    while pending:
        label, template = pending.pop()
        if any(template.get(kind) is not None for kind in POD_KINDS):
            yield label, template
        inline = [call for call in reversed(calls(template)) if call.get("inline")]
        pending.extend((f"{label}.{call['name']}", call["inline"]) for call in inline)


def _harden(
    manifest: Manifest, catalog: Catalog, label: str, template: Data, was: Original, policy: Policy
) -> None:
    uses = catalog.uses(template)
    if refuses(template) or any(use.call.get("inline") and refuses(use.parent) for use in uses):
        raise LeftAlone("it refuses hardening")
    users = _in_force(was.own, uses)
    if users is not None and opts_out(users):
        raise LeftAlone("it opts out of retries")
    _check_meaning(template, uses, retried=users is not None)
    quota = template.get("resource") is not None
    if quota:
        can_wait_for_quota(template["resource"])

    if (added := widen(Original(None, was.tuning), None, policy, quota=quota)) is None:
        return
    if users is None:
        strategy, yours = added, ""
    elif wrapper := _nesting.nest(manifest, template, catalog):
        strategy, yours = added, f"; your own retries are counted apart, in template {wrapper}"
    else:
        strategy = widen(was, users, policy, quota=quota) or added
        fault = "a refusal" if quota else "a platform fault"
        yours = f"; Argo has one counter, so {fault} can use up one of your own retries"
    put(template, "retryStrategy", strategy, after="name")

    if quota:
        wait = format_duration(policy.quota_wait)
        text = f"a create that quota refuses is tried again for {wait}{yours}"
        manifest.note(label, Topic.QUOTA, text)
    else:
        callers = [use for use in uses if "name" in use.call and "name" in use.parent]
        steps = sorted({f"{use.parent['name']}.{use.call['name']}" for use in callers})
        who = f" (as {', '.join(steps)})" if steps else ""
        text = f"can now run twice or more{who}: up to {policy.resubmits} free retries{yours}"
        manifest.note(label, Topic.RETRIES, text)


def _in_force(own: Data | None, uses: list[Use]) -> Data | None:
    """The strategy that Argo applies to the template, in every workflow that runs it."""
    found: list[Data | None] = []
    for use in uses:
        default = section(use.root, "templateDefaults").get("retryStrategy")
        if own is None and default is None:
            strategy = use.root.get("retryStrategy")
        else:
            strategy = merged(default or {}, own or {})
        if strategy not in found:
            found.append(strategy)
    if len(found) > 1:
        raise LeftAlone(
            "the workflows that run it give it different retry strategies; give it one of its own"
        )
    return found[0] if found else own


def _check_meaning(template: Data, uses: list[Use], *, retried: bool) -> None:
    """Raise LeftAlone if more attempts, or a Retry node above the pod, would change anything."""
    if any(use.in_handler for use in uses) and not switch(template, HARDEN_ANNOTATION):
        raise LeftAlone(
            "it runs in an exit handler or a hook, where a retry could notify twice; "
            f'to retry it, annotate it {HARDEN_ANNOTATION}: "true"'
        )
    defaults = [section(use.root, "templateDefaults") for use in uses]
    if any(each.get("daemon") for each in (template, *defaults)):
        raise LeftAlone("it is a daemon, and a new pod would have another address")
    readers = [
        *(
            {k: v for k, v in each.items() if k != "retryStrategy"}
            for each in (template, *defaults)
        ),
        *(use.call.get("arguments") for use in uses),
        *(use.root.get("podSpecPatch") for use in uses),
    ]
    for reference in references(readers):
        if reference.path[0] in ("retries", "lastRetry"):
            raise LeftAlone(f"it reads {reference.text}, which free retries would change")
    if any(each.get("failFast") for each in (*(use.parent for use in uses), *defaults)):
        raise LeftAlone("its caller has failFast, which ends at the first failed attempt")
    if retried:
        return
    for key in ("pendingTimeout", "timeout"):
        if any(each.get(key) for each in (template, *defaults)):
            raise LeftAlone(
                f"with a retry strategy, Argo stops applying its {key} to a pending pod; "
                "give it a retryStrategy or use activeDeadlineSeconds, and bide will add to it"
            )
    for use in uses:
        if any("Pending" in str(hook) for hook in section(use.call, "hooks").values()):
            raise LeftAlone("a hook watches it for Pending, and a step that retries never is")
