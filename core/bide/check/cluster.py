"""What can never start in a namespace, and how many items of a map fit in it at once."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from bide.capacity.charge import Charge, ChargedPod, amounts_of, charge_of
from bide.capacity.usage import Usage
from bide.check.budgets import limit_in
from bide.check.claims import try_claims
from bide.check.namespace import CheckedNamespace, Forbidden
from bide.check.needs import is_known, needs_of
from bide.check.plan import UNKNOWN, Budget, Manifest, Need, Plan, PlannedPod, Step
from bide.check.report import Fit, Workflow
from bide.kube import Client
from bide.plugins import diagnose
from bide.verdicts import causes
from bide.verdicts.diagnosis import Action, Observation
from bide.verdicts.objects import Status
from bide.verdicts.quantity import QuantityError
from bide.verdicts.quota import Shortfall, parse_refusal

_CODES = {
    "Secret": causes.CONFIG_MISSING,
    "ConfigMap": causes.CONFIG_MISSING,
    "PersistentVolumeClaim": causes.CLAIM_MISSING,
    "ServiceAccount": causes.REFERENCE_MISSING,
}
_POD_NAME = re.compile(r'^[Pp]ods? "bide-check-\w*" is (forbidden|invalid): ')
_LIMITED = re.compile(r"(\S+) (?:usage|max limit to request ratio) per ")


async def try_plans(
    checked: Sequence[tuple[Plan, Workflow]],
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
) -> None:
    """Add findings and notes to each plan, and the namespace and the fits to its report."""
    namespaces: dict[str, CheckedNamespace] = {}
    async with Client.connect(kubeconfig, context) as client:
        for plan, workflow in checked:
            name = namespace or plan.namespace or client.namespace
            if name not in namespaces:
                namespaces[name] = CheckedNamespace(client, name)
                await namespaces[name].open()
            trial = _Trial(plan, namespaces[name])
            for pod in plan.pods:
                await trial.try_pod(pod)
            await try_claims(plan, namespaces[name])
            plan.budgets = [await _with_limit(each, namespaces[name]) for each in plan.budgets]
            workflow.namespace, workflow.fits = name, trial.fits()


async def _with_limit(budget: Budget, namespace: CheckedNamespace) -> Budget:
    if source := budget.source:
        with suppress(Forbidden):
            return replace(budget, limit=limit_in(await namespace.setting(source.name, source.key)))
    return budget


class _Trial:
    """The dry runs of one plan's pods in one namespace."""

    def __init__(self, plan: Plan, namespace: CheckedNamespace) -> None:
        self._plan, self._namespace = plan, namespace
        # The charge of each pod that a map runs. None where it is not known.
        self._charges: dict[Step, list[Charge | None]] = {}
        self._usage = Usage()
        for quota in namespace.quotas or ():
            self._usage.set_quota(quota.metadata.name, quota)

    async def try_pod(self, pod: PlannedPod) -> None:
        charge = None
        if based := await self._on_base(pod):
            manifest = based.manifest
            for need in dict.fromkeys((*needs_of(manifest), *filter(is_known, pod.needs))):
                if not await self._is_there(pod.step, need) and need.kind == "ServiceAccount":
                    manifest = _without_account(manifest, need.name)
            charge = await self._admit(based, manifest)
        for step in pod.maps:
            self._charges.setdefault(step, []).append(charge)

    def fits(self) -> list[Fit]:
        """An item that runs several pods is taken to be as large as the largest."""
        fits, quotas, free = [], self._namespace.quotas, self._usage.free()
        for step, charges in self._charges.items():
            if quotas is None or None in charges:
                why = "you may not list quotas" if quotas is None else "its pods' size is not known"
                self._plan.note(step, f"how many items fit was not worked out: {why}")
                continue
            bounds = [
                (
                    amounts_of(quota.status.hard)[resource] // amount,
                    max(0, free[quota.metadata.name, resource]) // amount,
                    quota.metadata.name,
                    resource,
                )
                for charge in filter(None, charges)
                for quota in quotas
                for resource, amount in charge.against(quota).items()
            ]
            at_once, _, quota, resource = min(bounds, default=(None, None, None, None))
            now = min((bound[1] for bound in bounds), default=None)
            fits.append(Fit(step.name, step.place, step.items, at_once, now, quota, resource))
        return fits

    async def _on_base(self, pod: PlannedPod) -> PlannedPod | None:
        if pod.base is None:
            return pod
        name, make = pod.base
        with suppress(Forbidden):
            if template := await self._namespace.pod_template(name):
                return replace(pod, manifest=make(template))
        why = f"its PodTemplate {name} cannot be read in namespace {self._namespace.name}"
        self._plan.note(pod.step, f"not tried: {why}, and the engine may have one elsewhere")
        return None

    async def _is_there(self, step: Step, need: Need) -> bool:
        """Report it unless it is, or will be. Only the dry run can tell more if we may not look."""
        what, where = f"{need.kind} {need.name}", f"namespace {self._namespace.name}"
        is_made = any(k == need.kind and _may_be(name, need.name) for k, name in self._plan.makes)
        try:
            keys = await self._namespace.keys(need.kind, need.name)
        except Forbidden:
            self._plan.note(step, f"{what} was not looked for: you may not read it")
            return not is_made
        if is_made:
            return keys is not None
        if keys is None:
            message, fix = f"{where} has no {what}", "Create it, or correct its name."
        elif need.key and UNKNOWN not in need.key and need.key not in keys:
            message, fix = f"{what} has no key {need.key}", "Add the key, or correct its name."
        else:
            return True
        if need.soft:
            self._plan.note(step, f"{message}; the pod starts without it")
        else:
            self._plan.find(_CODES[need.kind].name, step, message, fix)
        return False

    async def _admit(self, pod: PlannedPod, manifest: Manifest) -> Charge | None:
        answer = await self._namespace.dry_run(manifest)
        if isinstance(answer, ChargedPod):
            return None if pod.guessed else charge_of(answer.spec)
        try:
            spec = msgspec.json.decode(json.dumps(manifest), type=ChargedPod).spec
            charge = charge_of(spec, self._namespace.limit_ranges or ())
        except (msgspec.DecodeError, QuantityError):
            charge = None
        # The server stops at its first objection, and of several quotas names any one. So a quota
        # that is too small is also looked for here.
        hopeless: dict[tuple[str, str], Shortfall] = {}
        if refusal := parse_refusal(answer.message):
            charge = charge and charge.corrected(refusal)
            hopeless = {(refusal.quota, s.resource): s for s in refusal.shortfalls if s.never_fits}
        else:
            self._report_refusal(pod, manifest, answer)
        if charge:
            hopeless |= {(quota, s.resource): s for quota, s in self._usage.never_fits(charge)}
        self._report_hopeless(pod, hopeless)
        return None if pod.guessed else charge

    def _report_refusal(self, pod: PlannedPod, manifest: Manifest, status: Status) -> None:
        found = diagnose(Observation(refusal=status))
        if found.cause is causes.QUOTA_FULL:
            return
        said = _POD_NAME.sub("", " ".join(status.message.split()))[:2000].rstrip(".")
        limited = {word.lstrip("[") for word in _LIMITED.findall(said)}
        unreadable = status.code == 400 and "cannot be handled as a" in said
        if UNKNOWN in said or (unreadable and UNKNOWN in json.dumps(manifest)):
            why = "its pod depends on a value that only the run will tell"
            self._plan.note(pod.step, f"not tried: {why}")
        elif limited and limited <= pod.guessed:
            self._plan.note(pod.step, f"{said}. {pod.caveat}")
        elif found.cause.outcome is not Action.FAIL or found.cause.wait:
            self._plan.note(pod.step, f"refused for a reason that may clear: {said}")
        else:
            fix = f"{found.hint} {'' if pod.guessed else pod.caveat}".strip()
            self._plan.find(found.cause.name, pod.step, f"its pod is refused: {said}", fix)

    def _report_hopeless(self, pod: PlannedPod, found: dict[tuple[str, str], Shortfall]) -> None:
        sure: dict[str, list[str]] = {}
        for (quota, resource), short in sorted(found.items()):
            if short.limit == 0:
                paused = f"quota {quota} is paused, with a limit of 0 on {resource}"
                self._plan.note(pod.step, f"{paused}; its pod waits until that is raised")
            elif resource.removeprefix("requests.").removeprefix("limits.") in pod.guessed:
                self._plan.note(pod.step, f"in quota {quota}, {short}. {pod.caveat}")
            else:
                sure.setdefault(quota, []).append(str(short))
        for quota, shorts in sure.items():
            message = f"its pod can never fit quota {quota}: {'; '.join(shorts)}"
            fix = f"Ask for less, or have quota {quota} raised."
            self._plan.find(causes.QUOTA_NEVER_FITS.name, pod.step, message, fix)


def _may_be(made: str, name: str) -> bool:
    """Whether a name that is partly unknown can turn out to be this one."""
    head, unknown, _ = made.partition(UNKNOWN)
    return (
        name.startswith(head) and name.endswith(made.rpartition(UNKNOWN)[2])
        if unknown
        else made == name
    )


def _without_account(manifest: Manifest, name: str) -> Manifest:
    """The server would stop at an account that is not there, and say nothing of the rest."""
    fields = ("serviceAccountName", "serviceAccount")
    spec = {k: v for k, v in manifest["spec"].items() if k not in fields or v != name}
    return {**manifest, "spec": spec}
