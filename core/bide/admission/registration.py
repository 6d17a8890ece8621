"""The webhook configurations that make the API server call each route, and their probes."""

import base64
import contextlib
import hashlib
import random
import socket
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from bide.admission.certificate import Certificate, password
from bide.admission.routes import MUTATOR, TIMEOUT_SECONDS, Route
from bide.control.leader import CLUSTER_LEASE
from bide.control.server import Server
from bide.kube import ApiError, api_path
from bide.kube.kinds import LEASES
from bide.verdicts.labels import MODE_LABEL, NAME_LABEL, OBSERVE, PROTECT
from bide.verdicts.objects import Status

GROUP = "admissionregistration.k8s.io"
VALIDATING, MUTATING = "validatingwebhookconfigurations", "mutatingwebhookconfigurations"
PROBE_PATH = "/probe"
LOOPBACK = "127.0.0.1"
# The answer to a probe. Any replica may get the call, so the proof must come back with the reply.
REACHED = Status(409, "Conflict", "the API server reaches bide")

_HOST_LABEL, _PROBE_LABEL = "bide/gate-host", "bide/probe"
_LEASES = ("coordination.k8s.io", "leases")


class Registration:
    """One part's configuration. Replicas behind a `service` share it. On loopback it is our own."""

    def __init__(
        self, server: Server, routes: Sequence[Route], port: int, service: tuple[str, str] | None
    ) -> None:
        self._server, self._client, self._port, self._service = server, server.client, port, service
        self._routes, self.part = routes, routes[0].part
        self._host = _digest(socket.gethostname())
        self.name = f"{service[1]}.{service[0]}" if service else f"bide-gate-{self._host}-{port}"
        self._collection = f"/apis/{GROUP}/v1/{MUTATING if self.part == MUTATOR else VALIDATING}"
        self._path = f"{self._collection}/{self.name}"
        self._probes = {_PROBE_LABEL: _digest(self._path)}
        home = service[0] if service else server.home or self._client.namespace
        self._probed = (home,) if service or server.all_namespaces else server.namespaces

    async def ensure(self, certificate: Certificate) -> None:
        """Create the registration, or mend it. The server stores nothing if nothing changes."""
        probe = self._webhook("probe", PROBE_PATH, _LEASES, "v1", certificate)
        probe["objectSelector"] = {"matchLabels": self._probes}
        probe["namespaceSelector"] = _one_of(NAME_LABEL, self._probed)
        webhooks = [self._webhook_of(each, certificate) for each in self._routes if each.creates]
        webhooks.append(probe)
        metadata: dict[str, Any] = {"name": self.name}
        if not self._service:
            metadata["labels"] = {_HOST_LABEL: self._host}
        try:
            await self._client.patch(self._path, {"webhooks": webhooks})
        except ApiError as error:
            if error.code != 404:
                raise
            try:
                body = {"metadata": metadata, "webhooks": webhooks}
                await self._client.create(self._collection, body)
            except ApiError as error:
                if error.code != 409:
                    raise

    async def probe(self) -> bool | None:
        """Whether the API server passes a dry run on to bide. None if the dry run itself fails."""
        # Under `-A` the account may create no other Lease in its own namespace.
        name = CLUSTER_LEASE if self._server.all_namespaces else "bide-probe"
        path = api_path(*LEASES, random.choice(self._probed))  # a named namespace may be gone
        try:
            body = {"metadata": {"name": name, "labels": self._probes}}
            await self._client.create(path, body, {"dryRun": "All"})
        except ApiError as error:
            if REACHED.message in str(error):
                return True
            return False if error.status.reason == "AlreadyExists" else None
        return False

    async def remove(self) -> None:
        await self._client.delete(self._path)

    async def remove_abandoned(self) -> None:
        """Remove what servers on this machine left when they were killed: their ports are free."""
        query = {"labelSelector": f"{_HOST_LABEL}={self._host}"}
        for item in msgspec.json.decode(await self._client.get(self._collection, query))["items"]:
            name = item["metadata"]["name"]
            with contextlib.suppress(OSError, ValueError, OverflowError, ApiError):
                socket.create_server((LOOPBACK, int(name.rpartition("-")[2]))).close()
                await self._client.delete(f"{self._collection}/{name}")

    def _webhook_of(self, route: Route, certificate: Certificate) -> Mapping[str, Any]:
        assert route.creates
        mutates = self.part == MUTATOR
        name = f"{route.path.rpartition('/')[2]}.{self.part}" if mutates else self.part
        path = f"{route.path}/{password(certificate)}" if mutates else route.path
        webhook = self._webhook(name, path, route.creates, route.version, certificate)
        webhook["namespaceSelector"] = _one_of(NAME_LABEL, self._server.namespaces)
        if self._server.all_namespaces:
            modes = (PROTECT,) if mutates else (OBSERVE, PROTECT)
            webhook["namespaceSelector"] = _one_of(MODE_LABEL, modes)
        webhook["timeoutSeconds"] = route.timeout
        if route.label:
            has_label = {"key": route.label, "operator": "Exists"}
            webhook["objectSelector"] = {"matchExpressions": [has_label]}
        if mutates:  # a later webhook may change what bide has copied
            webhook["reinvocationPolicy"] = "IfNeeded"
        return webhook

    def _webhook(
        self, name: str, path: str, creates: tuple[str, str], version: str, certificate: Certificate
    ) -> dict[str, Any]:
        target: dict[str, Any] = {"url": f"https://{LOOPBACK}:{self._port}{path}"}
        if self._service:
            service = {"namespace": self._service[0], "name": self._service[1]}
            target = {"service": {**service, "port": self._port, "path": path}}
        rule = {"apiGroups": [creates[0]], "apiVersions": [version], "resources": [creates[1]]}
        return {
            "name": f"{name}.bide.internal",
            "clientConfig": {**target, "caBundle": base64.b64encode(certificate.pem).decode()},
            "rules": [{**rule, "operations": ["CREATE"]}],
            "failurePolicy": "Ignore",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "admissionReviewVersions": ["v1"],
        }


def _one_of(label: str, values: Sequence[str]) -> Mapping[str, Any]:
    return {"matchExpressions": [{"key": label, "operator": "In", "values": values}]}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
