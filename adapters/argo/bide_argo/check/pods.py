"""The pods that Argo's controller would create, in all that admission or a quota can see."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from bide.adapter.check import INVALID, UNKNOWN, Need, Plan, PlannedClaim, PlannedPod, Step
from bide_argo.check.walk import MOST_VARIANTS, TemplateRun, Walk, filled
from bide_argo.hardening.splicer import YamlSource
from bide_argo.workflows.manifest import Data, HardenError, fresh, section
from bide_argo.workflows.merge import patched

_NO_CONFIG = "Argo's own containers were taken to have its defaults; --argo-config gives yours."
_NO_CALLER = "A workflow that calls this template may set more."
_EXECUTOR_IMAGE = f"quay.io/argoproj/argoexec:{UNKNOWN}"
# What the executor's containers get in a resource template, unless the controller says otherwise.
_LOCKED_DOWN = {
    "capabilities": {"drop": ["ALL"]},
    "privileged": False,
    "runAsNonRoot": True,
    "runAsUser": 8737,
    "allowPrivilegeEscalation": False,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_NOT_OF_A_CONTAINER = ("source", "dependencies", "mirrorVolumeMounts")
# A field of the pod, and its name in a template and in a workflow. The template's wins.
_INHERITED = {
    **{name: (name, name) for name in ("serviceAccountName", "schedulerName", "securityContext")},
    **{name: (name, name) for name in ("nodeSelector", "affinity", "tolerations")},
    **{name: ("", name) for name in ("imagePullSecrets", "hostNetwork", "dnsPolicy", "dnsConfig")},
    "priorityClassName": ("priorityClassName", "podPriorityClassName"),
    "resources": ("podResources", "podResources"),
    "resourceClaims": ("resourceClaims", "resourceClaims"),
}
_FROM_THE_PARENT = ("nodeSelector", "affinity", "tolerations")
_SOME_DEADLINE = 3600  # quotas ask only whether a pod has one


class _Unbuildable(Exception):
    """The error for a step that Argo would end before it has a pod. It holds why, and the fix."""


def add_pods(plan: Plan, walk: Walk, runs: list[TemplateRun], controller: Data | None) -> None:
    shared = {key: value for key, value in walk.spec.items() if key != "templates"}
    for run in runs:
        if run.written.get("http") or run.written.get("plugin"):
            plan.note(run.step, "not tried: it runs in the workflow's agent pod")
        if not run.runs_a_pod:
            continue
        template, spec = filled(run.template, run.values), filled(shared, run.values)
        for claim in spec.get("volumeClaimTemplates") or ():
            name = section(claim, "metadata").get("name")
            source = {"claimName": f"{run.values.get('workflow.name', UNKNOWN)}-{name}"}
            spec.setdefault("volumes", []).append({"name": name, "persistentVolumeClaim": source})
            plan.makes.add(("PersistentVolumeClaim", source["claimName"]))
        try:
            pod = _pod(template, spec, run, controller or {}, open_ended=walk.manifest.is_library)
        except _Unbuildable as error:
            plan.find(INVALID, run.step, *error.args)
            continue
        caveats = [_NO_CONFIG] * (controller is None) + [_NO_CALLER] * run.from_outside
        needs = tuple(_needs(template, spec))
        if pod is None:
            plan.note(run.step, "not tried: only the run will tell its podSpecPatch")
        else:
            plan.pods.append(PlannedPod(run.step, pod, run.maps, needs, caveat=" ".join(caveats)))
        _add_created(plan, section(template, "resource"), run)
    for step in walk.cut_short:
        plan.note(step, f"only its first {MOST_VARIANTS} sets of parameters were tried")


def add_claims(
    plan: Plan, walk: Walk, runs: list[TemplateRun], step_of: Callable[[Data, str, bool], Step]
) -> None:
    """The claims of `volumeClaimTemplates`, which Argo makes before it starts any step."""
    written = walk.holder_of_claims.spec.get("volumeClaimTemplates") or ()
    by_name = {str(section(each, "metadata").get("name")): each for each in written}
    claims = []
    for claim in walk.spec.get("volumeClaimTemplates") or ():
        name = str(section(claim, "metadata").get("name"))
        place = by_name.get(name, walk.holder_of_claims.data)
        step = step_of(place, f"volumeClaimTemplates.{name}", False)
        claims.append(PlannedClaim(step, filled(claim, runs[0].values if runs else {})))
    plan.claims.append(claims)


def _pod(
    template: Data, spec: Data, run: TemplateRun, controller: Data, *, open_ended: bool
) -> Data | None:
    mains = _mains(template, controller)
    inits = [_container(each) for each in template.get("initContainers") or ()]
    sidecars = [_container(each) for each in template.get("sidecars") or ()]
    pod: Data = {"restartPolicy": "Never"}
    pod["volumes"] = _volumes(template, spec, [*mains, *inits, *sidecars], open_ended)

    is_executor = template.get("resource") is not None or template.get("data") is not None
    holders = (
        section(template, "archiveLocation"),
        spec,
        section(controller, "artifactRepository"),
    )
    logs = template.get("resource") is not None and any(h.get("archiveLogs") for h in holders)
    if section(controller, "initlessPod").get("enabled"):
        fetches = section(template, "resource").get("manifestFrom")
        helpers = [_executor("supervisor", template, controller)] * bool(
            not is_executor or logs or fetches
        )
    else:
        helpers = [_executor("wait", template, controller)] * (not is_executor or logs)
        inits.insert(0, _executor("init", template, controller))
    pod |= {"initContainers": inits, "containers": [*helpers, *mains, *sidecars]}

    parent = filled({key: run.parent.get(key) for key in _FROM_THE_PARENT}, run.values)
    for field, (own, inherited) in _INHERITED.items():
        if value := template.get(own) or parent.get(field) or spec.get(inherited):
            pod[field] = value
    if aliases := [*spec.get("hostAliases", ()), *template.get("hostAliases", ())]:
        pod["hostAliases"] = aliases
    if {**spec, **template}.get("automountServiceAccountToken") is False:
        pod["automountServiceAccountToken"] = False
    deadlines = [each.get("activeDeadlineSeconds") for each in (template, spec)]
    if any(deadlines) or template.get("timeout"):
        numbers = [int(str(each)) for each in deadlines if str(each).isdecimal()]
        pod["activeDeadlineSeconds"] = min(filter(None, numbers), default=_SOME_DEADLINE)

    for text in filter(None, (spec.get("podSpecPatch"), template.get("podSpecPatch"))):
        if (patch := _mapping_in(text)) is not None:
            pod = patched(pod, patch, null_deletes=True)
        elif UNKNOWN in text:
            return None
        else:
            raise _Unbuildable("its podSpecPatch is not a mapping in YAML or JSON", "Correct it.")
    argos = {"labels": {"workflows.argoproj.io/workflow": run.values.get("workflow.name", UNKNOWN)}}
    metadata = patched(patched(argos, section(spec, "podMetadata")), section(template, "metadata"))
    return {
        "metadata": {key: section(metadata, key) for key in ("labels", "annotations")},
        "spec": pod,
    }


def _mains(template: Data, controller: Data) -> list[Data]:
    if (group := template.get("containerSet")) is not None:
        mounts = group.get("volumeMounts") or []
        mains = [
            {"name": "main", **each, "volumeMounts": [*each.get("volumeMounts", ()), *mounts]}
            for each in group.get("containers") or ()
        ]
    elif (own := template.get("container", template.get("script"))) is not None:
        mains = [{**own, "name": "main"}]
    else:
        mains = [_executor("main", template, controller)]
    return [_container(patched(section(controller, "mainContainer"), each)) for each in mains]


def _container(written: Data) -> Data:
    return {key: value for key, value in written.items() if key not in _NOT_OF_A_CONTAINER}


def _executor(name: str, template: Data, controller: Data) -> Data:
    settings = section(controller, "executor")
    container = {"name": name, "image": _EXECUTOR_IMAGE}
    fields = ("image", "resources", "securityContext", "env")
    result: Data = container | {key: settings[key] for key in fields if settings.get(key)}
    if template.get("resource") is not None and "securityContext" not in result:
        sealed = {"readOnlyRootFilesystem": True} if name == "main" else {}
        result["securityContext"] = _LOCKED_DOWN | sealed
    return result


def _volumes(template: Data, spec: Data, containers: list[Data], open_ended: bool) -> list[Data]:
    """All of the template's, and those of the workflow that a container mounts."""
    volumes = {str(each.get("name")): each for each in template.get("volumes") or ()}
    offered = {str(each.get("name")): each for each in reversed(spec.get("volumes") or ())}
    for container in containers:
        for name in (str(mount.get("name")) for mount in container.get("volumeMounts") or ()):
            if name in volumes or name in offered:
                volumes.setdefault(name, offered.get(name))
            elif open_ended or any(UNKNOWN in each for each in (name, *volumes, *offered)):
                volumes[name] = {"name": name, "emptyDir": {}}
            else:
                fix = "Add it to the volumes of the template or the workflow."
                raise _Unbuildable(f"it mounts the volume {name}, which is not defined", fix)
    return list(volumes.values())


def _needs(template: Data, spec: Data) -> Iterator[Need]:
    """What the controller reads for the step, or mounts in its own containers."""
    account = section(template, "executor") or section(spec, "executor")
    yield Need("ServiceAccount", str(account.get("serviceAccountName") or ""))
    artifacts = [section(template, side).get("artifacts") for side in ("inputs", "outputs")]
    for field, selector in _selectors(
        [artifacts, template.get("archiveLocation"), template.get("data")]
    ):
        if field.endswith("Secret"):
            yield Need("Secret", str(selector["name"]), str(selector["key"]))
    locks = [each.get("synchronization") for each in (template, spec)]
    parameters = [section(template, "inputs").get("parameters"), spec.get("arguments")]
    for field, selector in _selectors([locks, parameters]):
        if field == "configMapKeyRef":
            yield Need("ConfigMap", str(selector["name"]), str(selector["key"]))


def _selectors(value: Any) -> Iterator[tuple[str, Data]]:
    """Each reference to one key of an object, unless there is a way to do without it."""
    if isinstance(value, list):
        for item in value:
            yield from _selectors(item)
    elif isinstance(value, dict) and not {"default", "value"} & value.keys():
        for field, each in value.items():
            if not isinstance(each, dict) or not {"name", "key"} <= each.keys():
                yield from _selectors(each)
            elif not (each.get("optional") or value.get("useSDKCreds") or value.get("namespace")):
                yield field, each


def _add_created(plan: Plan, resource: Data, run: TemplateRun) -> None:
    """What a resource template creates is no longer missing, and its Job's pod is tried too."""
    if resource.get("action") not in ("create", "apply", UNKNOWN):
        return
    try:
        documents = YamlSource(str(resource.get("manifest", ""))).documents()
    except HardenError:
        documents = []
    for made in (fresh(each) for each in documents if isinstance(each, dict)):
        metadata, kind = section(made, "metadata"), str(made.get("kind"))
        plan.makes.add((kind, str(metadata.get("name"))))
        is_job = kind == "Job" and made.get("apiVersion") == "batch/v1"
        pod = section(made, "spec", "template") if is_job else made if kind == "Pod" else {}
        is_claim = kind == "PersistentVolumeClaim"
        if not section(made if is_claim else pod, "spec"):
            continue
        step = replace(run.step, name=f"{run.step.name} (its {kind})")
        if metadata.get("namespace") not in (None, run.values["workflow.namespace"]):
            plan.note(step, f"not tried: it goes to namespace {metadata['namespace']}")
        elif is_claim:
            plan.claims.append([PlannedClaim(step, made)])
        else:
            labels = {key: section(pod, "metadata", key) for key in ("labels", "annotations")}
            plan.pods.append(PlannedPod(step, {"metadata": labels, "spec": pod["spec"]}, run.maps))


def _mapping_in(text: str) -> Data | None:
    try:
        found = next(iter(YamlSource(text).documents()), None) or {}
    except HardenError:
        return None
    return fresh(found) if isinstance(found, dict) else None
