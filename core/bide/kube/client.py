"""Calls to the API server, as raw bytes.

Credentials and transport come from the `kubernetes` package. Its models are left out: callers
decode the bytes into structs of the few fields that they read. No call is repeated here, as only
the caller knows whether that is safe.
"""

import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
import yaml
from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration
from kubernetes.aio.client.rest import RESTClientObject

from bide.errors import BideError
from bide.kube.clock import ClusterClock
from bide.verdicts.objects import Status, StatusDetails

Query = Mapping[str, str | int]

JSON = "application/json"

_CALL_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_CONTENT_TYPES = {
    "json": "application/json-patch+json",
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_START_UP = 20.0
_LONGEST_NAME = 253
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ClusterError(BideError):
    """The cluster cannot be used at all: no usable kubeconfig, or a missing permission."""


class ApiError(BideError):
    """A call that failed. With `status.code` 0 no reply came, and the call may have worked."""

    def __init__(self, status: Status) -> None:
        super().__init__(status.message or f"the API server answered {status.code}")
        self.status = status

    @property
    def code(self) -> int:
        return self.status.code

    @property
    def retry_after(self) -> int:
        """The seconds that the server asked us to stay away, or 0."""
        return self.status.details.retry_after_seconds if self.status.details else 0

    @property
    def can_clear(self) -> bool:
        """Whether the same call may work later with nothing changed."""
        return self.code in (0, 401, 408, 429) or self.code >= 500


def api_path(api_version: str, resource: str, namespace: str | None, name: str = "") -> str:
    """The path of a collection or an object. Without a namespace, it is that of all namespaces.

    Every path that holds a name is made here. A tenant can write any text where a name belongs, so
    one that Kubernetes allows no object, and that could lead elsewhere, raises the server's 404.
    """
    for part in (namespace or "", name):
        if part in (".", "..") or "/" in part or "%" in part or len(part) > _LONGEST_NAME:
            message = f"no object can have the name {part[:80]!r}"
            raise ApiError(Status(404, "NotFound", message, StatusDetails(resource)))
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    scope = f"namespaces/{quote(namespace)}/" if namespace else ""
    return f"{root}/{scope}{resource}" + (f"/{quote(name)}" if name else "")


def core_path(resource: str, namespace: str | None, name: str = "") -> str:
    """The `api_path` of a core/v1 collection or object."""
    return api_path("v1", resource, namespace, name)


class Client:
    """One connection pool to one cluster.

    `namespace` is the context's default. `clock` tells the cluster's time, from the first reply on.
    """

    def __init__(
        self, kubeconfig: str | None, context: str | None, *, clock: ClusterClock | None = None
    ) -> None:
        self._kubeconfig = kubeconfig
        self._context = context
        self._settings = Configuration()
        self._settings.connection_pool_maxsize = 0  # a watch must never wait for a free slot
        # Otherwise each call reads the environment and ~/.netrc again, in two threads.
        self._settings.client_session_kwargs = {"trust_env": False}
        self._rest: Any = None
        self._starting_until = 0.0
        self.namespace = "default"
        self.clock = clock or ClusterClock()

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        *,
        clock: ClusterClock | None = None,
    ) -> AsyncIterator[Self]:
        """Use the given kubeconfig, `KUBECONFIG`, the pod's own account, or `~/.kube/config`."""
        path = os.fspath(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
        client = cls(path, context, clock=clock)
        await client._load_credentials()
        try:
            yield client
        finally:
            await client._rest.close()

    async def _load_credentials(self) -> None:
        source = self._kubeconfig or "~/.kube/config"
        try:
            if not self._kubeconfig and not self._context and _POD_NAMESPACE.exists():
                source = "the pod's service account"
                config.load_incluster_config(self._settings)
                self.namespace = _POD_NAMESPACE.read_text().strip()
            elif not any(Path(file).expanduser().exists() for file in source.split(os.pathsep)):
                raise FileNotFoundError("there is no such file. Set KUBECONFIG, or --kubeconfig.")
            else:
                loader = await config.load_kube_config(
                    source, self._context, self._settings, persist_config=False
                )
                self.namespace = loader.current_context["context"].get("namespace", "default")
            server = urlsplit(self._settings.host)
            if not self._settings.proxy and not proxy_bypass(server.netloc):
                self._settings.proxy = getproxies().get(server.scheme)
            self._rest = self._rest or RESTClientObject(self._settings)
        except (config.ConfigException, OSError, TypeError, ValueError, yaml.YAMLError) as error:
            raise ClusterError(f"cannot load credentials from {source}: {error}") from error

    async def get(self, path: str, query: Query | None = None, *, accept: str = JSON) -> bytes:
        async with self._open("GET", path, query, None, JSON, _CALL_TIMEOUT, accept) as reply:
            return await reply.read()

    async def create(self, path: str, body: object, query: Query | None = None) -> bytes:
        return await self._call("POST", path, query, body)

    async def replace(self, path: str, body: object) -> bytes:
        """Write a whole object: a compare-and-swap, if it carries its `resourceVersion`."""
        return await self._call("PUT", path, None, body)

    async def patch(
        self, path: str, body: object, kind: Literal["merge", "strategic", "json"] = "merge"
    ) -> bytes:
        """Change some fields. `metadata.uid` and `.resourceVersion` in the body guard the write."""
        return await self._call("PATCH", path, None, body, _CONTENT_TYPES[kind])

    async def delete(self, path: str, options: object = None) -> bytes:
        return await self._call("DELETE", path, None, options)

    async def stream(
        self, path: str, query: Query, *, silence: float, accept: str = JSON
    ) -> AsyncGenerator[bytes | memoryview, None]:
        """Yield `b""` once connected, then runs of whole lines as they come.

        A stream that says nothing for `silence` seconds is taken to be broken.
        """
        timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=silence)
        async with self._open("GET", path, query, None, JSON, timeout, accept) as reply:
            yield b""
            partial = b""
            async for chunk in reply.content.iter_any():
                if end := chunk.rfind(b"\n") + 1:
                    first = chunk.find(b"\n") + 1
                    yield partial + chunk[:first]
                    yield memoryview(chunk)[first:end]  # most of the bytes, and not copied
                    partial = b""
                partial += chunk[end:]

    async def _call(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: object = None,
        content_type: str = JSON,
    ) -> bytes:
        async with self._open(method, path, query, body, content_type, _CALL_TIMEOUT) as reply:
            return await reply.read()

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: object,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
        accept: str = JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = self._settings.host.rstrip("/") + path + (f"?{urlencode(query)}" if query else "")
        headers = {"Accept": accept, "Content-Type": content_type, "User-Agent": "bide"}
        for auth in (await self._settings.auth_settings()).values():
            headers[auth["key"]] = auth["value"]
        try:
            asked = time.time()
            sent = await self._rest.request(method, url, headers, body, _request_timeout=timeout)
            async with sent.response as reply:
                self.clock.correct(reply.headers.get("Date", ""), asked, time.time())
                if reply.status == 401:
                    await self._load_credentials()  # a token from an exec plugin has run out
                if reply.status >= 400:
                    raise ApiError(self._in_context(_refusal(reply, await reply.read())))
                yield reply
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.ClientConnectorError):
                self._starting_until = time.monotonic() + _START_UP
            cause = str(error) or "timed out"
            message = f"no reply from the API server at {self._settings.host}: {cause}"
            raise ApiError(Status(reason="NoReply", message=message)) from error

    def _in_context(self, status: Status) -> Status:
        """A server that has just started denies every account, until it has read the roles."""
        denied = status.code == 403 and '" cannot ' in status.message
        if denied and time.monotonic() < self._starting_until:
            message = f"the API server is starting, so try again later: {status.message}"
            return Status(503, "ServiceUnavailable", message)
        return status


def _refusal(reply: aiohttp.ClientResponse, body: bytes) -> Status:
    try:
        status = msgspec.json.decode(body, type=Status)
    except msgspec.DecodeError:  # the fairness filter and proxies answer in plain text
        status = Status(message=body.decode(errors="replace").strip())
    details = status.details or StatusDetails()
    if (pause := reply.headers.get("Retry-After", "")).isdecimal():
        details = msgspec.structs.replace(details, retry_after_seconds=int(pause))
    return msgspec.structs.replace(status, code=reply.status, details=details)
