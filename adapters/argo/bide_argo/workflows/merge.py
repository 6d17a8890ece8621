"""Kubernetes' strategic merge, by which Argo applies defaults and `podSpecPatch`."""

from typing import Any

from bide_argo.workflows.manifest import Data

# Lists that are merged item by item, with the field that tells their items apart.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "sidecars", "env", "volumes"), "name"),
    **dict.fromkeys(("imagePullSecrets", "resourceClaims", "schedulingGates"), "name"),
    **dict.fromkeys(("parameters", "artifacts", "templates"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}


def patched(base: Data, patch: Data, *, null_deletes: bool = False) -> Data:
    """Kubernetes' strategic merge. Between typed objects, a null is only a field left out."""
    result = {} if patch.get("$patch") == "replace" else dict(base)
    for key, value in patch.items():
        if key.startswith("$"):
            continue
        old = result.get(key)
        if value is None:
            if null_deletes:
                result.pop(key, None)
        elif isinstance(value, dict) and value.get("$patch") == "delete":
            result.pop(key, None)
        elif isinstance(value, dict):
            under = old if isinstance(old, dict) else {}
            result[key] = patched(under, value, null_deletes=null_deletes)
        elif key in _MERGE_KEYS and _are_mappings(value) and _are_mappings(old):
            result[key] = _patched_list(old, value, _MERGE_KEYS[key], null_deletes)
        else:
            result[key] = value
    return result


def _patched_list(base: Any, patch: list[Data], key: str, null_deletes: bool) -> list[Data]:
    if {"$patch": "replace"} in patch:
        return [each for each in patch if "$patch" not in each]
    items = {str(each.get(key)): each for each in base}
    added = []
    for each in patch:
        name = str(each.get(key))
        if each.get("$patch") == "delete":
            items.pop(name, None)
        elif name in items:
            items[name] = patched(items[name], each, null_deletes=null_deletes)
        else:
            added.append(each)
    return [*added, *items.values()]


def _are_mappings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)
