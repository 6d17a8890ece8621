"""A check of just those fields that the rewrites read, so that they can trust them."""

from typing import Any

from bide_argo.workflows.manifest import Data, HardenError

_METADATA: Data = {"annotations": {}, "labels": {}}
_VALUES = {"parameters": [{"valueFrom": {}}], "artifacts": [{}]}
_STRATEGY = {"backoff": {}, "retryPolicy": str}
_HOOK = {"template": str, "templateRef": {}}
_TEMPLATE: Data = {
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
    "arguments": _VALUES,
    "withItems": list,
    "withSequence": {},
    "dependencies": list,
    "continueOn": {},
    "hooks": {"*": _HOOK},
    "onExit": str,
}
_TEMPLATE.update(steps=[[_CALL]], dag={"tasks": [_CALL]})
SPEC = {
    "templates": [_TEMPLATE],
    "templateDefaults": _TEMPLATE,
    "retryStrategy": _STRATEGY,
    "podMetadata": _METADATA,
    "parallelism": int,
    "workflowTemplateRef": {},
    "hooks": {"*": _HOOK},
    "entrypoint": str,
    "onExit": str,
}
WORKFLOW = {"metadata": _METADATA, "spec": {**SPEC, "workflowSpec": SPEC}}
_WORDS = {dict: "a mapping", list: "a list", str: "a string", int: "a whole number"}


class ShapeError(HardenError):
    """A field of the wrong type. `key` is the nearest key, which may know its line."""

    def __init__(self, message: str, key: str) -> None:
        super().__init__(message)
        self.key = key


def check_shape(value: Any, shape: Any, path: str = "", key: str = "") -> None:
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if not isinstance(value, kind):
        raise ShapeError(f"{path.lstrip('.')} must be {_WORDS[kind]}", key)
    if isinstance(shape, list):
        for index, item in enumerate(value):
            if item is None and isinstance(shape[0], list):
                continue
            check_shape(item, shape[0], f"{path}[{index}]", key)
            if (shape[0] is _TEMPLATE or shape[0] is _CALL) and not isinstance(
                item.get("name"), str
            ):
                message = f"{path.lstrip('.')}[{index}].name must be a string"
                raise ShapeError(message, next(iter(item), key))
    elif isinstance(shape, dict) and shape:
        for name, item in value.items():
            if item is not None and (inner := shape.get(name, shape.get("*"))) is not None:
                check_shape(item, inner, f"{path}.{name}", name)
