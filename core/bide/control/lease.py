"""Leader election: one replica at a time does one job in one namespace.

No two clocks are compared. The holder stops acting `_TRUSTED` seconds after it last began a
renewal that succeeded. Another takes over once the Lease has stood unchanged for `_DURATION`
seconds of its own clock, which is longer.
"""

import asyncio
import contextlib
import logging
import os
import secrets
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from bide.kube import ApiError, Client, ClusterError
from bide.verdicts.objects import Fields, Metadata

log = logging.getLogger(__name__)

_DURATION = 14
_TRUSTED = 10.0
_RENEW_EVERY = 2.0
_TRY_EVERY = 1.0


class _Spec(Fields, frozen=True):
    holder_identity: str = ""


class _Lease(Fields, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()


class Lease:
    """Keep `run` running, and check `held` right before each write.

    `on_acquired` is called whenever `held` turns true, as work may have been passed over since.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        on_acquired: Callable[[], None] = lambda: None,
    ) -> None:
        self.identity = f"{_process_table()}{os.getpid()}_{secrets.token_hex(4)}"
        # Set once the first try is over, whoever won.
        self.contested = asyncio.Event()
        self._client = client
        self._name, self._title = name, f"{namespace}/{name}"
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._on_acquired = on_acquired
        self._trusted_until = 0.0
        self._ours: _Lease | None = None  # as we last wrote it
        self._seen_version, self._seen_at = "", 0.0

    @property
    def held(self) -> bool:
        return time.monotonic() < self._trusted_until

    async def run(self) -> None:
        """Contend until cancelled, and then hand the Lease on at once."""
        try:
            while True:
                await asyncio.sleep(await self._contend())
        finally:
            self._trusted_until = 0.0
            if self._ours:
                with contextlib.suppress(ApiError, TimeoutError):
                    await asyncio.wait_for(self._write(self._ours, holder=""), 2)

    async def _contend(self) -> float:
        """Try once, and return the seconds until the next try."""
        ours, self._ours = self._ours, None
        try:
            async with asyncio.timeout(_TRUSTED):  # a later answer would be of no use
                lease = ours or await self._read()
                began = time.monotonic()
                if lease is None or self._may_take(lease):
                    self._ours = await self._write(lease, self.identity)
                else:
                    self._trusted_until = 0.0
        except TimeoutError:
            return 0.0
        except ApiError as error:
            if error.code == 403 and not self.contested.is_set():
                raise ClusterError(f"cannot use Lease {self._title}: {error}") from error
            if error.code == 404 and not self.contested.is_set():
                log.warning("cannot use Lease %s yet: %s", self._title, error)
            if error.code in (404, 409):
                self.contested.set()
            return error.retry_after + _TRY_EVERY / 2
        self.contested.set()
        if not self._ours:
            return _TRY_EVERY
        was_held, self._trusted_until = self.held, began + _TRUSTED
        if not was_held:
            log.info("leading, by Lease %s", self._title)
            self._on_acquired()
        return _RENEW_EVERY

    async def _read(self) -> _Lease | None:
        try:
            body = await self._client.get(f"{self._collection}/{self._name}")
        except ApiError as error:
            if error.code == 404:
                return None
            raise
        return msgspec.json.decode(body, type=_Lease)

    def _may_take(self, lease: _Lease) -> bool:
        holder, now = lease.spec.holder_identity, time.monotonic()
        if lease.metadata.resource_version != self._seen_version:
            self._seen_version, self._seen_at = lease.metadata.resource_version, now
        return holder in ("", self.identity) or now - self._seen_at > _DURATION or _has_died(holder)

    async def _write(self, over: _Lease | None, holder: str) -> _Lease:
        now = datetime.fromtimestamp(self._client.clock.now(), UTC)
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": _DURATION,
            "renewTime": now.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if over is None:
            body = {"metadata": {"name": self._name}, "spec": spec}
            reply = await self._client.create(self._collection, body)
        else:
            body = {"metadata": {"resourceVersion": over.metadata.resource_version}, "spec": spec}
            reply = await self._client.patch(f"{self._collection}/{self._name}", body)
        return msgspec.json.decode(reply, type=_Lease)


def _process_table() -> str:
    """Names the processes that this one can see: one boot of one kernel, and one PID namespace."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f"{socket.gethostname()}_{boot}.{Path('/proc/self/ns/pid').stat().st_ino}_"
    except OSError:  # not Linux, so no holder will be taken for a neighbour
        return f"{socket.gethostname()}_{secrets.token_hex(4)}_"


def _has_died(holder: str) -> bool:
    """Whether the holder ran beside us and is gone, so that a restart need not wait for it."""
    table = _process_table()
    pid = holder.removeprefix(table).partition("_")[0]
    if not holder.startswith(table) or not pid.isdecimal():
        return False
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True
