"""The types of the fields that bide reads in a workflow, and the check of a workflow against them.

A shape is a type, a list of one shape, or a mapping of field names to shapes. `*` is any name.
"""

from typing import Any

from bide_argo.workflows.manifest import Data, HardenError

_METADATA: Data = {"annotations": {}, "labels": {}}
_VALUES = {"parameters": [{"valueFrom": {"configMapKeyRef": {}}}], "artifacts": [{}]}
_NAMED: list[Data] = [{"name": str}]
_CONTAINER = {"name": str, "volumeMounts": _NAMED, "resources": {}, "securityContext": {}}
_POD_SPEC: Data = {"volumes": _NAMED, "hostAliases": list, "podSpecPatch": str, "executor": {}}
_CONTAINERS: Data = {
    "container": _CONTAINER,
    "script": _CONTAINER,
    "containerSet": {"containers": [_CONTAINER], "volumeMounts": _NAMED},
    "data": {},
    "initContainers": [_CONTAINER],
    "sidecars": [_CONTAINER],
}
# Hardening builds no pod, so it passes these on whatever they hold.
_ONLY_FOR_PODS = {*_POD_SPEC, *_CONTAINERS, "volumeClaimTemplates", "configMapKeyRef", "namespace"}
_STRATEGY = {"backoff": {}, "retryPolicy": str}
_HOOK = {"template": str, "templateRef": {}, "arguments": _VALUES}
_TEMPLATE: Data = {
    **_POD_SPEC,
    **_CONTAINERS,
    "metadata": _METADATA,
    "inputs": _VALUES,
    "outputs": _VALUES,
    "retryStrategy": _STRATEGY,
    "parallelism": int,
    "resource": {"flags": list},
}
_CALL = {
    **_HOOK,
    "inline": _TEMPLATE,
    "withItems": list,
    "withSequence": {},
    "dependencies": list,
    "continueOn": {},
    "hooks": {"*": _HOOK},
    "onExit": str,
}
_TEMPLATE.update(steps=[[_CALL]], dag={"tasks": [_CALL]})
SPEC = {
    **_POD_SPEC,
    "templates": [_TEMPLATE],
    "templateDefaults": _TEMPLATE,
    "arguments": _VALUES,
    "volumeClaimTemplates": [{"metadata": {}}],
    "retryStrategy": _STRATEGY,
    "podMetadata": _METADATA,
    "parallelism": int,
    "workflowTemplateRef": {},
    "hooks": {"*": _HOOK},
    "entrypoint": str,
    "onExit": str,
}
WORKFLOW = {"metadata": {**_METADATA, "namespace": str}, "spec": {**SPEC, "workflowSpec": SPEC}}
CONTROLLER = {
    "executor": _CONTAINER,
    "mainContainer": _CONTAINER,
    "workflowDefaults": {"spec": SPEC},
    "workflowRestrictions": {},
    "initlessPod": {},
    "artifactRepository": {},
}
_WORDS = {dict: "a mapping", list: "a list", str: "a string", int: "a whole number"}


class ShapeError(HardenError):
    """A field of the wrong type. `key` is the nearest key, which may know its line."""

    def __init__(self, message: str, key: str) -> None:
        super().__init__(message)
        self.key = key


def check_shape(
    value: Any, shape: Any, path: str = "", key: str = "", *, pods: bool = False
) -> None:
    """Raise ShapeError at the first field of a wrong type. `pods` adds those that make a pod."""
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if not isinstance(value, kind):
        raise ShapeError(f"{path.lstrip('.')} must be {_WORDS[kind]}", key)
    if kind is int and abs(value) > 2**53:
        raise ShapeError(f"{path.lstrip('.')} is too large a number", key)
    if isinstance(shape, list):
        for index, item in enumerate(value):
            if item is None and isinstance(shape[0], list):
                continue
            check_shape(item, shape[0], f"{path}[{index}]", key, pods=pods)
            if (shape[0] is _TEMPLATE or shape[0] is _CALL) and not isinstance(
                item.get("name"), str
            ):
                message = f"{path.lstrip('.')}[{index}].name must be a string"
                raise ShapeError(message, next(iter(item), key))
    elif isinstance(shape, dict) and shape:
        for name, item in value.items():
            inner = shape.get(name, shape.get("*"))
            is_read = pods or "*" in shape or name not in _ONLY_FOR_PODS
            if item is not None and inner is not None and is_read:
                check_shape(item, inner, f"{path}.{name}", name, pods=pods)
