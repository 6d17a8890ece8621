"""Calls to the API server, as raw bytes.

Callers decode the bytes into structs of the few fields that they read. No call is repeated here, as
only the caller knows whether that is safe.
"""

import json
import math
import os
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Literal, Self
from urllib.parse import quote, urlencode

import aiohttp
import msgspec

from bide.errors import BideError
from bide.kube.clock import ClusterClock
from bide.kube.credentials import CredentialsError, CredentialStore
from bide.verdicts.objects import UNREADABLE, Status, StatusDetails

Query = Mapping[str, str | int]

JSON = "application/json"
# The `accept` of a call whose reply need not be JSON.
ANYTHING = "*/*"

_CALL_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_CONTENT_TYPES = {
    "json": "application/json-patch+json",
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_START_UP = 20.0
_LONGEST_NAME = 253
_POD_LOG = re.compile(r"/api/v1/namespaces/[^/]+/pods/[^/]+/log")


class ClusterError(BideError):
    """The cluster cannot be used at all: no usable kubeconfig, or a missing permission."""


class ApiError(BideError):
    """A call that failed.

    With `status.code` 0 the call may have worked: no reply came, or one that is not the API
    server's, such as a proxy's redirect or its maintenance page.
    """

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


class ReplyTooLargeError(BideError):
    """A reply that was given up, as it is longer than the caller would hold."""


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

    _session: aiohttp.ClientSession

    def __init__(
        self, kubeconfig: str | None, context: str | None, *, clock: ClusterClock | None = None
    ) -> None:
        self.namespace = "default"
        self.clock = clock or ClusterClock()
        self._credentials = CredentialStore(kubeconfig, context, self.clock)
        self._starting_until = 0.0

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
        try:
            await client._credentials.load()
        except CredentialsError as error:
            raise ClusterError(str(error)) from error
        client.namespace = client._credentials.current.namespace
        pool = aiohttp.TCPConnector(limit=0)  # a watch must never wait for a free slot
        async with aiohttp.ClientSession(connector=pool, read_bufsize=2**21) as client._session:
            try:
                yield client
            finally:
                await client._credentials.close()

    async def get(
        self,
        path: str,
        query: Query | None = None,
        *,
        accept: str = JSON,
        most_bytes: float = math.inf,
    ) -> bytes:
        """Read an object or a list. A pod's log is text, whatever `accept` says."""
        if _POD_LOG.fullmatch(path):
            accept = ANYTHING
        return await self._call("GET", path, query, accept=accept, most_bytes=most_bytes)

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
            wants_json = accept.startswith(JSON)
            # Some proxies drop a stream's content type, so only a web page's counts against it.
            if wants_json and (reply.status != 200 or reply.content_type == "text/html"):
                raise _not_json(reply)
            yield b""
            partial, chunk = bytearray(), await reply.content.readany()
            if wants_json and chunk.lstrip()[:1] not in (b"{", b""):
                raise _not_json(reply)
            while chunk:
                if end := chunk.rfind(b"\n") + 1:
                    first = chunk.find(b"\n") + 1
                    partial += chunk[:first]
                    yield memoryview(partial)
                    partial = bytearray()
                    yield memoryview(chunk)[first:end]  # most of the bytes, and not copied
                partial += chunk[end:]
                chunk = await reply.content.readany()

    async def _call(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: object = None,
        content_type: str = JSON,
        accept: str = JSON,
        most_bytes: float = math.inf,
    ) -> bytes:
        opened = self._open(method, path, query, body, content_type, _CALL_TIMEOUT, accept)
        async with opened as reply:
            content = await _body_of(reply, most_bytes)
        # Only the ends are looked at, as parsing a list twice would double its cost.
        is_object = content[:64].lstrip()[:1] == b"{" and content[-64:].rstrip()[-1:] == b"}"
        if accept.startswith(JSON) and not is_object:
            raise _not_json(reply)
        return content

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: object,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
        accept: str,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = await self._credentials.fresh()
        headers = {"Accept": accept, "Content-Type": content_type, "User-Agent": "bide"}
        try:
            asked = time.time()
            async with self._session.request(
                method,
                credentials.server + path + (f"?{urlencode(query)}" if query else ""),
                data=None if body is None else json.dumps(body),
                headers=[*headers.items(), *credentials.headers],
                timeout=timeout,
                allow_redirects=False,
                ssl=credentials.tls,  # a new certificate has a new context, and new connections
                server_hostname=credentials.tls_server_name,
                proxy=credentials.proxy,
            ) as reply:
                self.clock.correct(reply.headers.get("Date", ""), asked, time.time())
                if reply.status >= 400:
                    status = _refusal(reply, await reply.read())
                    if status.code == 401:
                        await self._credentials.replace(credentials)
                    raise ApiError(self._in_context(status))
                if reply.status >= 300:
                    target = reply.headers.get("Location", "").partition("?")[0][:200]
                    raise _foreign(reply, f"a redirect to {target!r}, which bide does not follow")
                yield reply
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.ClientConnectorError):
                self._starting_until = time.monotonic() + _START_UP
            cause = str(error) or "timed out"
            message = f"no reply from the API server at {credentials.server}: {cause}"
            raise ApiError(Status(reason="NoReply", message=message)) from error

    def _in_context(self, status: Status) -> Status:
        """The refusal, with what this client knows of its cause."""
        if status.code == 401 and (problem := self._credentials.problem):
            return msgspec.structs.replace(status, message=f"{status.message}, and bide {problem}")
        # A server that has just started denies every account, until it has read the roles.
        denied = status.code == 403 and '" cannot ' in status.message
        if denied and time.monotonic() < self._starting_until:
            message = f"the API server is starting, so try again later: {status.message}"
            return Status(503, "ServiceUnavailable", message)
        return status


async def _body_of(reply: aiohttp.ClientResponse, most_bytes: float) -> bytes:
    chunks, size = [], 0
    async for chunk in reply.content.iter_any():
        if (size := size + len(chunk)) > most_bytes:
            raise ReplyTooLargeError(f"the reply is above {most_bytes:,} bytes")
        chunks.append(chunk)
    return b"".join(chunks)


def _foreign(reply: aiohttp.ClientResponse, what: str) -> ApiError:
    message = f"no reply from the API server at {reply.url.origin()}, but {what}"
    return ApiError(Status(reason="NoReply", message=message))


def _not_json(reply: aiohttp.ClientResponse) -> ApiError:
    return _foreign(reply, f"a {reply.status} that is not JSON ({reply.content_type[:80]})")


def _refusal(reply: aiohttp.ClientResponse, body: bytes) -> Status:
    try:
        status = msgspec.json.decode(body, type=Status)
    except UNREADABLE:  # the fairness filter and proxies answer in plain text
        status = Status(message=body.decode(errors="replace").strip())
    details = status.details or StatusDetails()
    if (pause := reply.headers.get("Retry-After", "")).isdecimal():
        details = msgspec.structs.replace(details, retry_after_seconds=int(pause))
    return msgspec.structs.replace(status, code=reply.status, details=details)
