"""The volume claims that a run would make, and that can never be made or bound."""

import difflib
import json
import re
from collections.abc import Sequence
from fractions import Fraction

import msgspec
from msgspec.structs import replace

from bide.capacity.claims import Claim, charge_of_claims
from bide.check.namespace import CheckedNamespace
from bide.check.needs import ephemeral_claims
from bide.check.plan import UNKNOWN, Plan, PlannedClaim, Step
from bide.kube.kinds import PartialObject
from bide.plugins import diagnose
from bide.verdicts import causes
from bide.verdicts.diagnosis import Action, Observation, excerpt
from bide.verdicts.quantity import parse_quantity
from bide.verdicts.quota import Shortfall, parse_refusal

_NAME = re.compile(r'^\w+ "bide-check-\w*" is (forbidden|invalid): ')
_IS_DEFAULT = tuple(f"storageclass.{x}kubernetes.io/is-default-class" for x in ("", "beta."))
_MOST_NAMED = 10

# By the names of a quota and of its resource.
_Shortfalls = dict[tuple[str, str], Shortfall]


async def try_claims(plan: Plan, namespace: CheckedNamespace) -> None:
    """Add the findings and notes on the plan's own claims, and on its pods' ephemeral volumes."""
    of_pods = [[PlannedClaim(p.step, c) for c in ephemeral_claims(p.manifest)] for p in plan.pods]
    for group in filter(None, (*plan.claims, *of_pods)):
        await _ClaimTrial(plan, namespace).try_together(group)


class _ClaimTrial:
    """The look-ups and dry runs for claims that must exist at the same time."""

    def __init__(self, plan: Plan, namespace: CheckedNamespace) -> None:
        self._plan, self._namespace = plan, namespace

    async def try_together(self, group: Sequence[PlannedClaim]) -> None:
        claims, reported = [], set[tuple[str, str]]()
        for planned in group:
            alone = await self._dry_run(planned)
            if claim := _read(planned):
                claims.append(claim := await self._with_class(planned.step, claim))
                alone = self._above_limits([claim]) | alone
            self._report(planned.step, alone, "its volume claim")
            reported |= alone.keys()
        together = {k: s for k, s in self._above_limits(claims).items() if k not in reported}
        self._report(group[-1].step, together, f"the {len(claims)} volume claims together")

    async def _dry_run(self, planned: PlannedClaim) -> _Shortfalls:
        """Report a refusal, unless it is a quota's. Of that, return what can never fit."""
        step, status = planned.step, await self._namespace.refusal_of_claim(planned.manifest)
        if status is None:
            return {}
        if refusal := parse_refusal(status.message):
            return {(refusal.quota, s.resource): s for s in refusal.shortfalls if s.never_fits}
        found = diagnose(Observation(refusal=status))
        said = _NAME.sub("", excerpt(status.message, 2000)).rstrip(".")
        if found.cause is causes.ACCESS_DENIED:
            self._plan.note(step, "its volume claim was not tried: you may not create one")
        elif UNKNOWN in said or (status.code == 400 and UNKNOWN in json.dumps(planned.manifest)):
            why = "it depends on a value that only the run will tell"
            self._plan.note(step, f"its volume claim was not tried: {why}")
        elif found.cause.outcome is not Action.FAIL or found.cause.wait:
            self._plan.note(
                step, f"its volume claim is refused for a reason that may clear: {said}"
            )
        else:
            fix = found.hint.replace("the pod", "the claim")
            self._plan.find(found.cause.name, step, f"its volume claim is refused: {said}", fix)
        return {}

    async def _with_class(self, step: Step, claim: Claim) -> Claim:
        """Report a class that is missing. Returns the claim with the default class, if need be."""
        wanted = claim.storage_class
        made = {name for kind, name in self._plan.makes if kind == "StorageClass"}
        if wanted == "" or wanted in made or claim.spec.volume_name or UNKNOWN in (wanted or ""):
            return claim
        if (classes := await self._namespace.storage_classes()) is None:
            self._plan.note(step, "its storage class was not looked for: you may not list them")
            return claim
        names = {each.metadata.name for each in classes}
        if wanted is None and len(defaults := list(filter(_is_default, classes))) == 1:
            spec = replace(claim.spec, storage_class_name=defaults[0].metadata.name)
            return replace(claim, spec=spec)
        if wanted in names or (wanted is None and defaults):
            return claim
        # A volume that was made by hand can name a class that does not exist.
        by_hand = await self._namespace.classes_of_volumes()
        if (wanted or "") in (by_hand or ()):
            return claim
        if wanted is None:
            problem = "its volume claim names no storage class, and the cluster has no default"
            self._plan.note(step, f"{problem}; it waits for a volume that is made by hand")
        else:
            self._report_class(step, wanted, sorted(names | made), may_be_by_hand=by_hand is None)
        return claim

    def _report_class(
        self, step: Step, wanted: str, names: list[str], *, may_be_by_hand: bool
    ) -> None:
        message = f"the cluster has no StorageClass {wanted}, so its volume claim is never bound"
        if may_be_by_hand:
            message += " unless a volume was made by hand for it"
        if near := difflib.get_close_matches(wanted[:253].lower(), names, n=1):
            fix = f"Did you mean {near[0]}?"
        elif names:
            more = " and others" if len(names) > _MOST_NAMED else ""
            fix = f"Use one that exists: {', '.join(names[:_MOST_NAMED])}{more}."
        else:
            fix = "Have that class created."
        self._plan.find(causes.REFERENCE_MISSING.name, step, message, fix)

    def _above_limits(self, claims: Sequence[Claim]) -> _Shortfalls:
        """The server names only one quota that refuses, and sees only one claim at a time."""
        shortfalls = {
            (quota.metadata.name, resource): Shortfall(
                resource, charge_of_claims(claims, resource), Fraction(0), parse_quantity(limit)
            )
            for quota in self._namespace.quotas or ()
            if not (quota.spec.scopes or quota.spec.scope_selector.match_expressions)
            for resource, limit in quota.spec.hard.items()
        }
        return {key: short for key, short in shortfalls.items() if short.never_fits}

    def _report(self, step: Step, found: _Shortfalls, what: str) -> None:
        for (quota, resource), short in sorted(found.items()):
            if short.paused:
                paused = f"quota {quota} is paused, with a limit of 0 on {resource}"
                self._plan.note(step, f"{paused}; its volume claim waits until that is raised")
            else:
                message = f"{what} can never fit quota {quota}: {short}"
                fix = f"Ask for less, or have quota {quota} raised."
                self._plan.find(causes.QUOTA_NEVER_FITS.name, step, message, fix)


def _read(planned: PlannedClaim) -> Claim | None:
    """None if a field has the wrong type, which the dry run reports."""
    try:
        return msgspec.json.decode(json.dumps(planned.manifest), type=Claim)
    except msgspec.DecodeError:
        return None


def _is_default(storage_class: PartialObject) -> bool:
    return "true" in map(storage_class.metadata.annotations.get, _IS_DEFAULT)
