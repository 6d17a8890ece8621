"""The ValidatingWebhookConfiguration that makes the API server call the Gate."""

import base64
import contextlib
import hashlib
import socket
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from bide.kube import ApiError, Client

ADMIT_PATH, PROBE_PATH = "/admit", "/probe"
LOOPBACK = "127.0.0.1"

_COLLECTION = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
_HOST_LABEL, _PROBE_LABEL = "bide/gate-host", "bide/gate-probe"
# The longest that a Gate which hangs can hold up a create.
_TIMEOUT_SECONDS = 2


class Registration:
    """With a `service`, as its namespace and name, replicas share one. Without, it is our own."""

    def __init__(
        self, client: Client, namespaces: Sequence[str], port: int, service: tuple[str, str] | None
    ) -> None:
        self._client, self._namespaces, self._port = client, namespaces, port
        self._service = service
        self._host = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:10]
        self.name = f"{service[1]}.{service[0]}" if service else f"bide-gate-{self._host}-{port}"
        self._path = f"{_COLLECTION}/{self.name}"

    async def ensure(self, certificate: bytes) -> None:
        """Create the registration, or mend it. The server stores nothing if nothing changes."""
        webhooks = [self._webhook("gate.bide.internal", ADMIT_PATH, "", "pods", certificate)]
        metadata: dict[str, Any] = {"name": self.name}
        if not self._service:
            metadata["labels"] = {_HOST_LABEL: self._host}
            probe = self._webhook(
                "probe.bide.internal", PROBE_PATH, "coordination.k8s.io", "leases", certificate
            )
            webhooks.append({**probe, "objectSelector": {"matchLabels": {_PROBE_LABEL: self.name}}})
        try:
            await self._client.patch(self._path, {"webhooks": webhooks})
        except ApiError as error:
            if error.code != 404:
                raise
            try:
                await self._client.create(_COLLECTION, {"metadata": metadata, "webhooks": webhooks})
            except ApiError as error:
                if error.code != 409:
                    raise

    async def probe(self) -> None:
        """Make a dry run that the API server passes to this Gate, once it knows and reaches it."""
        path = f"/apis/coordination.k8s.io/v1/namespaces/{self._namespaces[0]}/leases"
        metadata = {"name": self.name, "labels": {_PROBE_LABEL: self.name}}
        with contextlib.suppress(ApiError):
            await self._client.create(path, {"metadata": metadata}, {"dryRun": "All"})

    async def remove(self) -> None:
        await self._client.delete(self._path)

    async def remove_abandoned(self) -> None:
        """Remove what Gates on this machine left when they were killed: their ports are free."""
        query = {"labelSelector": f"{_HOST_LABEL}={self._host}"}
        for item in msgspec.json.decode(await self._client.get(_COLLECTION, query))["items"]:
            name = item["metadata"]["name"]
            with contextlib.suppress(OSError, ValueError, OverflowError, ApiError):
                socket.create_server((LOOPBACK, int(name.rpartition("-")[2]))).close()
                await self._client.delete(f"{_COLLECTION}/{name}")

    def _webhook(
        self, name: str, path: str, group: str, resource: str, certificate: bytes
    ) -> Mapping[str, Any]:
        target: dict[str, Any] = {"url": f"https://{LOOPBACK}:{self._port}{path}"}
        if self._service:
            service = {"namespace": self._service[0], "name": self._service[1]}
            target = {"service": {**service, "port": self._port, "path": path}}
        served = {
            "key": "kubernetes.io/metadata.name",
            "operator": "In",
            "values": self._namespaces,
        }
        rule = {"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource]}
        return {
            "name": name,
            "clientConfig": {**target, "caBundle": base64.b64encode(certificate).decode()},
            "rules": [{**rule, "operations": ["CREATE"]}],
            "namespaceSelector": {"matchExpressions": [served]},
            "failurePolicy": "Ignore",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": _TIMEOUT_SECONDS,
            "admissionReviewVersions": ["v1"],
        }
