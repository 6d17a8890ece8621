"""What a check asks of one namespace. It writes nothing, and asks nothing twice."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from bide.capacity.charge import ChargedPod, LimitRange, ResourceQuota
from bide.capacity.claims import Claim
from bide.check.plan import Manifest
from bide.kube import ApiError, Client, ClusterError, api_path, core_path
from bide.kube.backoff import persist
from bide.kube.decoding import HasMetadata
from bide.kube.informer import pages
from bide.kube.kinds import ConfigMap, PartialObject
from bide.plugins import diagnose
from bide.verdicts import causes
from bide.verdicts.diagnosis import Observation
from bide.verdicts.objects import Fields, Status

T = TypeVar("T")
L = TypeVar("L", bound=HasMetadata)

_PATIENCE = 3.0  # seconds
_CLEARING = (causes.API_UNAVAILABLE, causes.API_THROTTLED, causes.QUOTA_UNSETTLED)


class Forbidden(Exception):
    """The error for an object that the user may not read. That part of the check is left out."""


class _Keys(Fields, frozen=True):
    """The keys of a Secret or a ConfigMap. The values stay undecoded, and are dropped at once."""

    data: dict[str, msgspec.Raw] | None = None
    binary_data: dict[str, msgspec.Raw] | None = None


class CheckedNamespace:
    """One namespace of the cluster, with every answer that the check has had from it."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self.name = client, name
        # None if the user may not list them.
        self.quotas: list[ResourceQuota] | None = None
        self.limit_ranges: list[LimitRange] | None = None
        self._keys: dict[tuple[str, str], frozenset[str] | None] = {}
        self._answers: dict[str, ChargedPod | Status] = {}
        self._refusals: dict[str, Status | None] = {}
        self._lists: dict[str, list[Any] | None] = {}

    async def open(self) -> None:
        try:
            if await self._get("namespaces", None, self.name) is None:
                raise ClusterError(f"the cluster has no namespace {self.name}")
        except Forbidden:
            pass  # few may read a namespace itself, and the dry run will tell
        self.quotas = await self._list(core_path("resourcequotas", self.name), ResourceQuota)
        self.limit_ranges = await self._list(core_path("limitranges", self.name), LimitRange)

    async def keys(self, kind: str, name: str) -> frozenset[str] | None:
        """The keys of an object's data, or None if there is no such object."""
        if (kind, name) not in self._keys:
            body = await self._get(f"{kind.lower()}s", self.name, name)
            found = None if body is None else msgspec.json.decode(body, type=_Keys)
            self._keys[kind, name] = (
                None
                if found is None
                else frozenset({*(found.data or ()), *(found.binary_data or ())})
            )
        return self._keys[kind, name]

    async def setting(self, name: str, key: str) -> str | None:
        """One value of a ConfigMap, or None if there is none."""
        body = await self._get("configmaps", self.name, name)
        return None if body is None else msgspec.json.decode(body, type=ConfigMap).data.get(key)

    async def storage_classes(self) -> list[PartialObject] | None:
        """The cluster's classes, or None if the user may not list them."""
        path = api_path("storage.k8s.io/v1", "storageclasses", None)
        return await self._list(path, PartialObject)

    async def classes_of_volumes(self) -> set[str] | None:
        """The class that each PersistentVolume names, as a claim does. None if forbidden."""
        volumes = await self._list(core_path("persistentvolumes", None), Claim)
        return None if volumes is None else {each.storage_class or "" for each in volumes}

    async def refusal_of_claim(self, claim: Manifest) -> Status | None:
        """What a dry run of the claim is refused with, if it is."""
        given = found if isinstance(found := claim.get("metadata"), dict) else {}
        metadata = {key: given.get(key) for key in ("labels", "annotations")}
        body = {"metadata": {**metadata, "generateName": "bide-check-"}, "spec": claim.get("spec")}
        if (key := json.dumps(body)) not in self._refusals:
            path = core_path("persistentvolumeclaims", self.name)
            try:
                await _patiently(lambda: self._client.create(path, body, {"dryRun": "All"}))
                self._refusals[key] = None
            except ApiError as error:
                if error.code in (401, 404) or _can_clear(error):
                    raise ClusterError(f"cannot dry-run a claim in {self.name}: {error}") from None
                self._refusals[key] = error.status
        return self._refusals[key]

    async def pod_template(self, name: str) -> Manifest | None:
        body = await self._get("podtemplates", self.name, name)
        return None if body is None else dict(json.loads(body)["template"])

    async def dry_run(self, pod: Manifest) -> ChargedPod | Status:
        """The pod as admission leaves it, or the refusal. Nothing is stored or charged."""
        metadata = {**pod.get("metadata", {}), "generateName": "bide-check-"}
        body = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}
        if (key := json.dumps(_gist(body))) not in self._answers:
            path = api_path("v1", "pods", self.name)
            try:
                reply = await _patiently(lambda: self._client.create(path, body, {"dryRun": "All"}))
                self._answers[key] = msgspec.json.decode(reply, type=ChargedPod)
            except ApiError as error:
                cause = diagnose(Observation(refusal=error.status)).cause
                if error.code in (401, 404) or cause in (*_CLEARING, causes.ACCESS_DENIED):
                    raise ClusterError(f"cannot dry-run a pod in {self.name}: {error}") from None
                self._answers[key] = error.status
        return self._answers[key]

    async def _get(self, resource: str, namespace: str | None, name: str) -> bytes | None:
        try:
            path = api_path("v1", resource, namespace, name)
            return await _patiently(lambda: self._client.get(path))
        except ApiError as error:
            if error.code == 403:
                raise Forbidden from None
            if error.code == 404:
                return None
            raise

    async def _list(self, path: str, kind: type[L]) -> list[L] | None:
        async def read() -> list[L]:
            return [item async for page, _ in pages(self._client, path, kind) for item in page]

        if path not in self._lists:
            try:
                self._lists[path] = await _patiently(read)
            except ApiError as error:
                if error.code != 403:
                    raise
                self._lists[path] = None
        return self._lists[path]


async def _patiently(call: Callable[[], Awaitable[T]]) -> T:
    return await persist(call, patience=_PATIENCE, can_clear=_can_clear)


def _can_clear(error: ApiError) -> bool:
    return diagnose(Observation(refusal=error.status)).cause in _CLEARING


def _gist(value: object, *, is_text: bool = False) -> object:
    """A pod less the text of its commands and variables, in which the items of a map differ."""
    if isinstance(value, list):
        return [_gist(each, is_text=is_text) for each in value]
    if isinstance(value, dict):
        texts = ("value",) if is_text else ("command", "args", "env")
        return {key: _gist(each, is_text=key in texts) for key, each in value.items()}
    return "" if is_text and isinstance(value, str) else value
