"""Whether a template survives a fault of the platform, and if not, why. Nothing here writes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from bide.adapter import Policy
from bide.adapter.check import State
from bide_argo.hardening.expression import IS_A_STEP
from bide_argo.hardening.policy import policy_of
from bide_argo.hardening.resources import can_wait_for_quota, changes_objects
from bide_argo.hardening.revisits import check_argo_retry_survives
from bide_argo.hardening.strategy import (
    Original,
    is_hardened,
    opts_out,
    original,
    retry_policy,
    widen,
)
from bide_argo.workflows.catalog import Catalog, Use
from bide_argo.workflows.manifest import (
    HARDEN_ANNOTATION,
    POD_KINDS,
    Data,
    LeftAlone,
    Manifest,
    calls,
    refuses,
    section,
    switch,
)
from bide_argo.workflows.merge import patched
from bide_argo.workflows.references import references

_PLAIN_NAME = re.compile(r"[-a-z0-9]+")


@dataclass(frozen=True)
class TemplateProtection:
    """A template's state, with the reason unless it is protected."""

    state: State
    reason: str = ""
    can_harden: bool = False
    """Whether hardening would protect it."""


class OptedOut(LeftAlone):
    """The refusal to harden a template that the user wants no retries for."""


def pod_templates(manifest: Manifest) -> Iterator[tuple[str, Data]]:
    """Each template that runs a pod, with its name. An inline one is named `PARENT.STEP`."""
    pending = [(template["name"], template) for template in reversed(manifest.templates)]
    while pending:
        label, template = pending.pop()
        if any(template.get(kind) is not None for kind in POD_KINDS):
            yield label, template
        inline = [call for call in reversed(calls(template)) if call.get("inline")]
        pending.extend((f"{label}.{call['name']}", call["inline"]) for call in inline)


def protection(
    holder: Manifest, template: Data, catalog: Catalog, *, in_handler: bool = False
) -> TemplateProtection:
    """How one of `pod_templates(holder)` stands as it is written, hardened or not.

    A template is protected if Argo would retry it after an eviction, by bide's strategy or the
    user's own. A resource template that writes need only wait for quota, as no more is safe.
    With `in_handler`, only its runs in an exit handler or a hook count.
    """
    uses = [use for use in catalog.uses(template) if use.in_handler or not in_handler]
    own = template.get("retryStrategy")
    if in_handler and IS_A_STEP in (own or {}).get("expression", ""):
        own = original(own).own
    quota = changes_objects(template)
    if all(_covers(each, quota=quota) for each in _strategies(own, uses)):
        return TemplateProtection(State.PROTECTED)
    try:
        if holder.refuses:
            raise (
                LeftAlone(holder.obstacle)
                if holder.obstacle
                else OptedOut("its workflow refuses hardening")
            )
        hardened_strategy(template, catalog, uses, original(own), policy_of(holder.spec, template))
    except OptedOut as reason:
        return TemplateProtection(State.OPTED_OUT, str(reason))
    except LeftAlone as reason:
        return TemplateProtection(State.UNPROTECTED, str(reason))
    return TemplateProtection(State.UNPROTECTED, "it has not been hardened", can_harden=True)


def hardened_strategy(
    template: Data,
    catalog: Catalog,
    uses: list[Use],
    was: Original,
    policy: Policy,
    *,
    grows: bool = False,
) -> Data:
    """The strategy that would protect a template. Raises LeftAlone if there is none.

    `grows` says that the Mutator will see its pods, so that a retry can have more memory.
    """
    if refuses(template) or any(use.call.get("inline") and refuses(use.parent) for use in uses):
        raise OptedOut("it refuses hardening")
    users, *others = _strategies(was.own, uses)
    if all(each is not None and opts_out(each) for each in (users, *others)):
        raise OptedOut("it opts out of retries")
    if others:
        raise LeftAlone(
            "the workflows that run it give it different retry strategies; give it one of its own"
        )
    quota, is_shared = changes_objects(template), any(is_spared(template, use) for use in uses)
    growing = _main_containers(template) if grows and policy.max_memory else ()
    widened = partial(widen, policy=policy, quota=quota, only_steps=is_shared, growing=growing)
    if (added := widened(replace(was, own=None), None)) is None:
        raise OptedOut("its policy grants no retries")
    _check_meaning(template, uses, retried=users is not None)
    for use in uses if users is None else ():
        check_argo_retry_survives(catalog, use)
    if quota:
        can_wait_for_quota(template["resource"])
    return added if users is None else widened(was, users) or added


def is_spared(template: Data, use: Use) -> bool:
    """Whether this use of the template is a handler's, which must not be run again."""
    return use.in_handler and not switch(template, HARDEN_ANNOTATION)


def _main_containers(template: Data) -> tuple[str, ...]:
    """Argo reports the OOM of no other container. A name that has a tag in it could be any."""
    members = section(template, "containerSet").get("containers") or [{"name": "main"}]
    names = (str(each.get("name")) for each in members)
    return tuple(name for name in names if _PLAIN_NAME.fullmatch(name))


def _covers(strategy: Data | None, *, quota: bool) -> bool:
    if strategy is None or opts_out(strategy) or retry_policy(strategy) != "Always":
        return False
    expression = str(strategy.get("expression") or "")
    if quota and is_hardened(strategy):
        return True
    return not expression or "pod deleted" in expression


def _strategies(own: Data | None, uses: list[Use]) -> list[Data | None]:
    """The different strategies that Argo applies to a template in the workflows that run it."""
    found: list[Data | None] = []
    for use in uses:
        default = section(use.root, "templateDefaults").get("retryStrategy")
        if own is None and default is None:
            strategy = use.root.get("retryStrategy")
        else:
            strategy = patched(default or {}, own or {})
        if strategy not in found:
            found.append(strategy)
    return found or [own]


def _check_meaning(template: Data, uses: list[Use], *, retried: bool) -> None:
    """Raise LeftAlone if more attempts, or a Retry node above the pod, would change anything."""
    if uses and all(is_spared(template, use) for use in uses):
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
