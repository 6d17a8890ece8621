"""The roles that grant the parts their permissions, and bind them to bide's account."""

from collections.abc import Iterator, Sequence
from typing import Any

from bide.deploy.terms import Part, Permission

Json = dict[str, Any]

NAME = "bide"
RBAC = "rbac.authorization.k8s.io"


def labels(home: str) -> dict[str, str]:
    """The instance tells apart the objects of two installations, as `--prune` must."""
    return {"app.kubernetes.io/name": NAME, "app.kubernetes.io/instance": home}


def manifest(version: str, kind: str, name: str, namespace: str, home: str, **fields: Any) -> Json:
    where = {"namespace": namespace} if namespace else {}
    metadata = {"name": name, **where, "labels": labels(home)}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def roles(parts: Sequence[Part], served: tuple[str, ...], home: str) -> Iterator[Json]:
    """An object of the whole cluster has `home` in its name, to keep installations apart."""
    account = {"kind": "ServiceAccount", "name": NAME, "namespace": home}
    for part in parts:
        rules: dict[str, list[Json]] = {}
        for permission in part.permissions:
            for place in permission.places(served):
                rules.setdefault(place, []).append(_rule(permission))
        for place, own in rules.items():
            kind = "Role" if place else "ClusterRole"
            name = f"{NAME}-{part.name}" + ("" if place else f".{home}")
            reference = {"apiGroup": RBAC, "kind": kind, "name": name}
            yield manifest(f"{RBAC}/v1", kind, name, place, home, rules=own)
            binding = {"roleRef": reference, "subjects": [account]}
            yield manifest(f"{RBAC}/v1", f"{kind}Binding", name, place, home, **binding)


def _rule(permission: Permission) -> Json:
    names = {"resourceNames": [permission.name]} if permission.name else {}
    return {
        "apiGroups": [permission.group],
        "resources": [permission.plural],
        **names,
        "verbs": list(permission.verbs),
    }
