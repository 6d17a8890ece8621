# mypy: disable-error-code="import-untyped", allow-subclassing-any
"""The pods that Flyte would create, in all that admission or a quota can see."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from flytekit.configuration import (
    FastSerializationSettings,
    Image,
    ImageConfig,
    SerializationSettings,
)
from flytekit.core.utils import _serialize_pod_spec
from flytekit.models.task import Resources

from bide.adapter import parse_quantity
from bide.adapter.check import UNKNOWN, Manifest, Need, PlannedPod, Step
from bide_flyte.check.backend import CheckedConfig

_K8S = "plugins.k8s"
_NAMES = {
    Resources.ResourceName.CPU: "cpu",
    Resources.ResourceName.MEMORY: "memory",
    Resources.ResourceName.GPU: "gpu",
    Resources.ResourceName.EPHEMERAL_STORAGE: "ephemeral-storage",
}
_SETTINGS = {
    "cpu": "cpu",
    "memory": "memory",
    "gpu": "gpu",
    "ephemeral-storage": "ephemeralStorage",
}
_ADMIN_DEFAULTS = {"cpu": "2", "memory": "200Mi"}
_ADMIN_LIMITS = {"cpu": "2", "memory": "1Gi", "gpu": "1"}
_GUESSED = "That is Flyte's own default; --flyte-config gives the task_resources of your backend."
_NO_CONFIG = "The backend was taken to have Flyte's defaults; --flyte-config gives yours."


class _AnyImage(ImageConfig):
    """An image builder that claims to have every image, so that flytekit builds none."""

    def find_image(self, name: str) -> Image:
        return _IMAGE


_IMAGE = Image(name="default", fqn=UNKNOWN, tag=UNKNOWN)
# With fast registration, flytekit leaves the user's ImageSpecs as they are.
_SERIALIZATION = SerializationSettings(
    _AnyImage(default_image=_IMAGE, images=[_IMAGE]),
    fast_serialization_settings=FastSerializationSettings(enabled=True),
)


@dataclass(frozen=True)
class _Draft:
    """A task's pod as it is registered, and the resources that its node overrides."""

    metadata: Manifest
    spec: Manifest
    primary: str
    overrides: Manifest
    is_container: bool


class PodBuilder:
    """The builder of the pod that Flyte would create for a task."""

    def __init__(self, settings: CheckedConfig) -> None:
        self._settings = settings
        self._gpu = settings.get(f"{_K8S}.gpu-resource-name") or "nvidia.com/gpu"
        self._knows_resources = bool(settings.get("task_resources", dict))
        self._defaults = self._platform("defaults", _ADMIN_DEFAULTS)
        self._limits = self._platform("limits", _ADMIN_LIMITS) if self._knows_resources else {}

    def plan(
        self, task: Any, node: Any, step: Step, maps: tuple[Step, ...], account: str
    ) -> PlannedPod:
        draft = self._draft(task, node)
        asked = [
            _merged(
                each.get("resources", {}), draft.overrides if each["name"] == draft.primary else {}
            )
            for each in draft.spec["containers"] + draft.spec.get("initContainers", [])
            if each["name"] == draft.primary or each not in draft.spec["containers"]
        ]
        unset = {name for name in _ADMIN_DEFAULTS for each in asked if not _amounts(each, name)}
        guessed = frozenset(() if self._knows_resources else unset)
        name = task.metadata.pod_template_name or self._settings.get(
            f"{_K8S}.default-pod-template-name"
        )
        build = partial(self._pod, draft, account)
        secrets = getattr(task.security_context, "secrets", None) or ()
        in_cluster = self._settings.get("webhook.secretManagerType").lower() in ("", "k8s", "1")
        return PlannedPod(
            step,
            build({}),
            maps,
            tuple(
                Need("Secret", s.group or "", s.key or "", soft=True) for s in secrets if in_cluster
            ),
            guessed,
            _GUESSED if guessed else "" if self._settings.given else _NO_CONFIG,
            (name, build) if name else None,
        )

    def above_the_platform(self, task: Any) -> Iterator[str]:
        """The amounts for which Flyte refuses to register the task."""
        for container in self._draft(task, None).spec["containers"]:
            resources = container.get("resources", {})
            for name, most in self._limits.items():
                amounts = _amounts(resources, name) if name in resources.get("requests", {}) else []
                if amounts and parse_quantity(
                    asked := max(amounts, key=parse_quantity)
                ) > parse_quantity(most):
                    yield f"{name}={asked} is above the backend's limit of {most}"

    def _platform(self, section: str, built_in: dict[str, str]) -> dict[str, str]:
        amounts = {}
        for name, setting in _SETTINGS.items():
            path = f"task_resources.{section}.{setting}"
            amount = (
                self._settings.quantity(path) if self._settings.get(path) else built_in.get(name)
            )
            if amount:
                amounts[self._gpu if name == "gpu" else name] = amount
        if section == "defaults":
            amounts.setdefault("cpu", self._settings.quantity(f"{_K8S}.default-cpus") or "1")
            amounts.setdefault("memory", self._settings.quantity(f"{_K8S}.default-memory") or "1Gi")
        return amounts

    def _draft(self, task: Any, node: Any) -> _Draft:
        own = {"labels": task.metadata.labels or {}, "annotations": task.metadata.annotations or {}}
        container, pod = task.get_container(_SERIALIZATION), task.get_k8s_pod(_SERIALIZATION)
        overrides = self._resources(getattr(node, "_resources", None))
        if template := getattr(node, "_pod_template", None):
            inner = getattr(task, "_run_task", task)._get_container(_SERIALIZATION)
            spec = _serialize_pod_spec(template, inner, _SERIALIZATION)
            primary, source = template.primary_container_name, template
        elif pod:
            spec, source = pod.pod_spec, pod.metadata
            primary = (task.get_config(_SERIALIZATION) or {}).get("primary_container_name")
        else:
            variables = [{"name": name, "value": value} for name, value in container.env.items()]
            main = {"name": "primary", "image": container.image, "env": variables}
            spec = {"containers": [main | {"resources": self._resources(container.resources)}]}
            primary, source = "primary", None
        spec = {"containers": [], **copy.deepcopy(spec)}
        for each in (*spec["containers"], *spec.get("initContainers", ())):
            each["resources"] = {
                side: {
                    self._gpu if name == "gpu" else name: amount for name, amount in amounts.items()
                }
                for side, amounts in each.get("resources", {}).items()
                if side in ("requests", "limits")
            }
        metadata = {key: {**(getattr(source, key, None) or {}), **own[key]} for key in own}
        return _Draft(metadata, spec, primary, overrides, source is None)

    def _resources(self, model: Any) -> Manifest:
        return {
            side: {
                self._gpu if _NAMES[each.name] == "gpu" else _NAMES[each.name]: each.value
                for each in getattr(model, side, None) or ()
                if each.name in _NAMES
            }
            for side in ("requests", "limits")
        }

    def _pod(self, draft: _Draft, account: str, base: Manifest) -> Manifest:
        """`base` is the template of the task's PodTemplate, if it has one."""
        get, spec = self._settings.get, copy.deepcopy(draft.spec)
        under = base.get("spec", {})
        sources = [
            {field: {"name": name, "optional": True}}
            for field, kind in (("configMapRef", "configmaps"), ("secretRef", "secrets"))
            for name in get(f"{_K8S}.default-env-from-{kind}", list)
        ]
        for field, suffix in (("containers", ""), ("initContainers", "-init")):
            models = {each["name"]: each for each in under.get(field, ())}
            for index, container in enumerate(spec.get(field, ())):
                name = container["name"]
                is_primary = name == draft.primary and not suffix
                nearest: Manifest = next(
                    filter(None, map(models.get, (name, f"primary{suffix}", f"default{suffix}"))),
                    {},
                )
                container["resources"] = self._settled(
                    draft,
                    container["resources"],
                    nearest.get("resources", {}),
                    is_primary or bool(suffix),
                )
                if sources:
                    container["envFrom"] = [*container.get("envFrom", ()), *sources]
                if is_primary and (context := get(f"{_K8S}.default-security-context", dict)):
                    container.setdefault("securityContext", context)
                model = models.get("primary" if is_primary else name, {})
                spec[field][index] = _merged(
                    _merged(models.get(f"default{suffix}", {}), model), container
                )
        defaults = {
            "restartPolicy": "Never",
            "serviceAccountName": account,
            "schedulerName": get(f"{_K8S}.scheduler-name"),
            "affinity": get(f"{_K8S}.default-affinity", dict),
            "securityContext": get(f"{_K8S}.default-pod-security-context", dict),
        }
        added = {
            "tolerations": get(f"{_K8S}.default-tolerations", list),
            "nodeSelector": get(f"{_K8S}.default-node-selector", dict),
        }
        spec = _merged(added, {**defaults, **spec})
        if get(f"{_K8S}.enable-host-networking-pod", bool):
            spec["hostNetwork"] = True
        shared = {key: value for key, value in under.items() if not key.endswith("ontainers")}
        metadata = {
            key: {
                **base.get("metadata", {}).get(key, {}),
                **self._settings.strings(f"{_K8S}.default-{key}"),
                **own,
            }
            for key, own in draft.metadata.items()
        }
        spec = {
            key: value for key, value in _merged(shared, spec).items() if value not in ("", [], {})
        }
        return {"metadata": metadata, "spec": spec}

    def _settled(self, draft: _Draft, own: Manifest, template: Manifest, fills: bool) -> Manifest:
        """Admin completes a container task's resources, and propeller then those of any pod."""
        if draft.is_container:
            own = self._in_range(own, {*self._defaults}, fills=True)
        resources = _merged(_merged(template, own), draft.overrides if fills else {})
        return self._in_range(resources, {"cpu", "memory"}, fills=fills)

    def _in_range(self, resources: Manifest, always: set[str], *, fills: bool) -> Manifest:
        requests, limits = (dict(resources.get(side, {})) for side in ("requests", "limits"))
        for name in always | ({self._gpu, "ephemeral-storage"} & {*requests, *limits}):
            request, limit = (_unless_zero(side.get(name)) for side in (requests, limits))
            if fills:
                request = request or limit or self._defaults.get(name, "")
                limit = limit or request
            most = self._limits.get(name)
            limit = _at_most(limit, most)
            requests[name], limits[name] = (
                _at_most(_at_most(request, most), limit) or "0",
                limit or "0",
            )
        return {"requests": requests, "limits": limits}


def _unless_zero(amount: Any) -> str:
    return str(amount) if amount and parse_quantity(amount) else ""


def _at_most(amount: str, most: str | None) -> str:
    return min(amount, most, key=parse_quantity) if amount and most else amount


def _amounts(resources: Manifest, name: str) -> list[str]:
    sides = (resources.get(side, {}) for side in ("requests", "limits"))
    return [amount for side in sides if (amount := _unless_zero(side.get(name)))]


def _merged(base: Manifest, over: Manifest) -> Manifest:
    """As Flyte merges: mappings key by key, lists end to end, and an empty value is no value."""
    result = dict(base)
    for key, value in over.items():
        old = result.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            result[key] = _merged(old, value)
        elif isinstance(old, list) and isinstance(value, list):
            result[key] = old + value
        elif value not in ("", None) or key not in result:
            result[key] = value
    return result
