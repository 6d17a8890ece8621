"""Image names, and what containerd says when a pull fails."""

import asyncio
import hashlib
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from bide.kube import Client
from bide.sandbox import registry
from bide.sandbox.calls import Calls
from bide.sandbox.events import EventWriter, ObjectEvents
from bide.sandbox.objects import Data

_LABEL = r"[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*"
_HOST = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?")
_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REST = re.compile(
    rf"({_WORD}(?:/{_WORD})*)(?::(\w[\w.-]{{0,127}}))?"
    r"(?:@(sha256:[a-f0-9]{64}|sha384:[a-f0-9]{96}|sha512:[a-f0-9]{128}))?",
    re.ASCII,
)
_ANSWERS = {
    "throttled": "429 Too Many Requests",
    "unauthorized": "401 Unauthorized",
    "forbidden": "403 Forbidden",
}


@dataclass(frozen=True, slots=True)
class Image:
    """An image's name, in its parts."""

    host: str
    repository: str
    tag: str
    digest: str

    @classmethod
    def parse(cls, name: str) -> "Image":
        """Fill in the defaults. A `ValueError` says what the kubelet says of a bad name."""
        host, slash, rest = name.partition("/")
        if not slash or not (host == "localhost" or re.search("[.:A-Z]", host)):
            host, rest = "docker.io", name
        if host == "docker.io" and "/" not in rest:
            rest = f"library/{rest}"
        if (path := rest.partition(":")[0]) != path.lower():
            raise ValueError(
                f"invalid reference format: repository name ({path}) must be lowercase"
            )
        if not _HOST.fullmatch(host) or not (parts := _REST.fullmatch(rest)):
            raise ValueError("invalid reference format")
        if len(parts[1]) > 255:
            raise ValueError("repository name must not be more than 255 characters")
        return cls(host, parts[1], parts[2] or "latest", parts[3] or "")

    def __str__(self) -> str:
        version = f"@{self.digest}" if self.digest else f":{self.tag}"
        return f"{self.host}/{self.repository}{version}"

    @property
    def id(self) -> str:
        digest = self.digest or f"sha256:{hashlib.sha256(str(self).encode()).hexdigest()}"
        return f"{self.host}/{self.repository}@{digest}"

    def pull_error(self, fault: str) -> str:
        version = self.digest or self.tag
        wrapper = f'failed to pull and unpack image "{self}": failed to resolve reference "{self}"'
        if fault == "missing":
            return f"rpc error: code = NotFound desc = {wrapper}: {self}: not found"
        if fault == "down":
            port = re.search(r":([0-9]+)$", self.host)
            return (
                f"{wrapper}: failed to do request: "
                f'Head "https://{self.host}/v2/{self.repository}/manifests/{version}": '
                f"dial tcp 127.0.0.1:{port[1] if port else 443}: connect: connection refused"
            )
        return (
            f"{wrapper}: pulling from host {self.host} failed with status code "
            f"[manifests {version}]: {_ANSWERS[fault]}"
        )


class Faults:
    """The registry's rules, read afresh for each pull. Pulls that come together share a read."""

    def __init__(self, client: Client, events: EventWriter) -> None:
        self._calls = Calls(client, width=1)
        self._events = events
        self._reading = asyncio.Lock()
        self._read_at = -1.0
        self._version = ""
        self._rules: list[registry.Rule] = []

    async def of(self, name: str) -> str | None:
        """The fault that a pull of this image meets now."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at <= asked_at:
                self._read_at = time.monotonic()
                self._take(await self._calls.make(lambda c: c.get(registry.PATH), tolerate=(404,)))
        now = datetime.now(UTC)
        return next((rule.fault for rule in self._rules if rule.applies(name, now)), None)

    def _take(self, body: bytes | None) -> None:
        if body is None:
            self._rules = []
            return
        faults = msgspec.json.decode(body, type=Data)
        if faults.metadata.resource_version != self._version:
            self._version = faults.metadata.resource_version
            self._rules, problems = registry.read_rules(faults.data or {})
            recorder = ObjectEvents(self._events, "ConfigMap", faults.metadata, node="", speed=1)
            for problem in problems:
                recorder.warning("RuleIgnored", problem)
