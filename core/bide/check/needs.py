"""The Secrets, ConfigMaps, claims and account without which a pod cannot start."""

from collections.abc import Iterator
from typing import Any

from bide.check.plan import UNKNOWN, Manifest, Need

_VARIABLES = {"secretKeyRef": "Secret", "configMapKeyRef": "ConfigMap"}
_ENVIRONMENTS = {"secretRef": "Secret", "configMapRef": "ConfigMap"}
_VOLUMES = {"secret": "Secret", "configMap": "ConfigMap"}


def needs_of(pod: Manifest) -> list[Need]:
    """A field of the wrong type is passed over here, since the dry run reports it."""
    return [need for need in _needs(_mapping(pod, "spec")) if is_known(need)]


def ephemeral_claims(pod: Manifest) -> list[Manifest]:
    """The claims that Kubernetes makes for the pod's ephemeral volumes."""
    volumes = _mappings(_mapping(pod, "spec"), "volumes")
    claims = (_mapping(_mapping(each, "ephemeral"), "volumeClaimTemplate") for each in volumes)
    return list(filter(None, claims))


def is_known(need: Need) -> bool:
    return bool(need.name) and UNKNOWN not in need.name


def _needs(spec: Manifest) -> Iterator[Need]:
    if account := spec.get("serviceAccountName"):
        yield Need("ServiceAccount", str(account))
    for secret in _mappings(spec, "imagePullSecrets"):
        yield Need("Secret", str(secret.get("name") or ""), soft=True)
    mounted = set()
    for container in (*_mappings(spec, "initContainers"), *_mappings(spec, "containers")):
        mounted |= {str(mount.get("name")) for mount in _mappings(container, "volumeMounts")}
        for variable in _mappings(container, "env"):
            yield from _sources(_mapping(variable, "valueFrom"), _VARIABLES)
        for source in _mappings(container, "envFrom"):
            yield from _sources(source, _ENVIRONMENTS)
    for volume in _mappings(spec, "volumes"):
        # The scheduler wants every claim, but the kubelet sets up only what is mounted.
        if claim := _mapping(volume, "persistentVolumeClaim").get("claimName"):
            yield Need("PersistentVolumeClaim", str(claim))
        if str(volume.get("name")) in mounted:
            for source in (volume, *_mappings(_mapping(volume, "projected"), "sources")):
                yield from _sources(source, _VOLUMES)


def _sources(holder: Manifest, kinds: dict[str, str]) -> Iterator[Need]:
    for field, kind in kinds.items():
        source = _mapping(holder, field)
        if source and source.get("optional") is not True:
            name = str(source.get("name") or source.get("secretName") or "")
            for item in _mappings(source, "items") or [source]:
                yield Need(kind, name, str(item.get("key") or ""))


def _mapping(holder: Manifest, field: str) -> Manifest:
    value = holder.get(field)
    return value if isinstance(value, dict) else {}


def _mappings(holder: Manifest, field: str) -> list[Any]:
    value = holder.get(field)
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
