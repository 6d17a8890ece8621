"""The ValidatingWebhookConfiguration that makes the API server call each route."""

import base64
import contextlib
import hashlib
import random
import socket
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from bide.admission.routes import Route
from bide.control.server import Server
from bide.kube import ApiError, api_path
from bide.kube.kinds import LEASES
from bide.verdicts.labels import MODE_LABEL, OBSERVE, PROTECT

PROBE_PATH = "/probe"
LOOPBACK = "127.0.0.1"

_COLLECTION = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
_HOST_LABEL, _PROBE_LABEL = "bide/gate-host", "bide/gate-probe"
# The longest that a Gate which hangs can hold up a create.
_TIMEOUT_SECONDS = 2


class Registration:
    """The configuration. Replicas behind a `service` share one. On loopback it is our own."""

    def __init__(self, server: Server, port: int, service: tuple[str, str] | None) -> None:
        self._server, self._client, self._port, self._service = server, server.client, port, service
        self._host = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:10]
        self.name = f"{service[1]}.{service[0]}" if service else f"bide-gate-{self._host}-{port}"
        self._path = f"{_COLLECTION}/{self.name}"

    async def ensure(self, routes: Sequence[Route], certificate: bytes) -> None:
        """Create the registration, or mend it. The server stores nothing if nothing changes."""
        key, values = "kubernetes.io/metadata.name", self._server.namespaces
        if self._server.all_namespaces:
            key, values = MODE_LABEL, (OBSERVE, PROTECT)
        served = {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}
        webhooks = [
            self._webhook(each.part, each.path, each.creates, certificate, namespaceSelector=served)
            for each in routes
            if each.creates
        ]
        metadata: dict[str, Any] = {"name": self.name}
        if not self._service:
            metadata["labels"] = {_HOST_LABEL: self._host}
            ours, leases = (
                {"matchLabels": {_PROBE_LABEL: self.name}},
                ("coordination.k8s.io", "leases"),
            )
            webhooks.append(
                self._webhook("probe", PROBE_PATH, leases, certificate, objectSelector=ours)
            )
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
        server = self._server  # any one of the named namespaces may be gone
        home = server.home or self._client.namespace
        path = api_path(
            *LEASES, home if server.all_namespaces else random.choice(server.namespaces)
        )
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
        self, part: str, path: str, creates: tuple[str, str], certificate: bytes, **selector: object
    ) -> Mapping[str, Any]:
        target: dict[str, Any] = {"url": f"https://{LOOPBACK}:{self._port}{path}"}
        if self._service:
            service = {"namespace": self._service[0], "name": self._service[1]}
            target = {"service": {**service, "port": self._port, "path": path}}
        rule = {"apiGroups": [creates[0]], "apiVersions": ["v1"], "resources": [creates[1]]}
        return {
            "name": f"{part}.bide.internal",
            "clientConfig": {**target, "caBundle": base64.b64encode(certificate).decode()},
            "rules": [{**rule, "operations": ["CREATE"]}],
            **selector,
            "failurePolicy": "Ignore",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": _TIMEOUT_SECONDS,
            "admissionReviewVersions": ["v1"],
        }
