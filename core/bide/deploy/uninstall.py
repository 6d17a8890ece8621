"""The removal of an installation's objects, which are found by their labels."""

from collections.abc import AsyncIterator, Sequence

from bide.admission.registration import GROUP, MUTATING, VALIDATING
from bide.control.leader import CLUSTER_LEASE
from bide.deploy.manifests import GATE_SERVICE
from bide.deploy.roles import NAME, RBAC, labels
from bide.kube import ApiError, Client, api_path
from bide.kube.informer import pages
from bide.kube.kinds import LEASES, PartialObject

_AT_HOME = (
    ("apps/v1", "deployments"),
    ("policy/v1", "poddisruptionbudgets"),
    ("networking.k8s.io/v1", "networkpolicies"),
    *(("v1", plural) for plural in ("services", "configmaps", "secrets", "serviceaccounts")),
)
_IN_EACH_NAMESPACE = ((f"{RBAC}/v1", "rolebindings"), (f"{RBAC}/v1", "roles"))
# The admission policy goes after the roles that it confines.
_IN_THE_CLUSTER = (
    (f"{GROUP}/v1", VALIDATING),
    (f"{RBAC}/v1", "clusterrolebindings"),
    (f"{RBAC}/v1", "clusterroles"),
    (f"{GROUP}/v1", "validatingadmissionpolicybindings"),
    (f"{GROUP}/v1", "validatingadmissionpolicies"),
    ("v1", "namespaces"),
)


async def switch_off_the_mutator(client: Client, home: str) -> bool:
    """Delete its configuration, which bide's account cannot make again. False if there is none."""
    return await _delete(client, api_path(f"{GROUP}/v1", MUTATING, None, f"{GATE_SERVICE}.{home}"))


async def remove_objects(
    client: Client, home: str, namespaces: Sequence[str | None]
) -> AsyncIterator[str]:
    """Delete all that `bide manifests` printed, and name each. None is the whole cluster."""
    with_roles = [None] if None in namespaces else list(dict.fromkeys([*namespaces, home]))
    places: list[tuple[tuple[str, str], str | None]] = [(kind, home) for kind in _AT_HOME]
    places += [(kind, each) for kind in _IN_EACH_NAMESPACE for each in with_roles]
    places += [(kind, None) for kind in _IN_THE_CLUSTER]
    ours = {"labelSelector": ",".join(map("=".join, labels(home).items()))}
    for kind, namespace in places:
        listing = pages(client, api_path(*kind, namespace), PartialObject, ours, metadata_only=True)
        for meta in [each.metadata async for page, _ in listing for each in page]:
            path = api_path(*kind, meta.namespace, meta.name)
            # Anybody can copy the labels, but `bide manifests` gives every name this start.
            if meta.name.startswith(NAME) and await _delete(client, path):
                yield f"{kind[1]}/{meta.name}" + (f" in {meta.namespace}" if meta.namespace else "")
    await _delete(client, api_path(*LEASES, home, CLUSTER_LEASE))


async def _delete(client: Client, path: str) -> bool:
    try:
        await client.delete(path, {"propagationPolicy": "Background"})
    except ApiError as error:
        if error.code == 404:
            return False
        raise
    return True
