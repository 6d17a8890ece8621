"""A lock on a Lease, which one replica at a time can hold.

No two clocks are compared. The holder stops acting `TRUSTED` seconds after it last began a renewal
that succeeded. Another takes over once the Lease has stood unchanged for `_DURATION` seconds of its
own clock, which is longer. The first release keeps the same rules, so the two exclude each other.
"""

import asyncio
import contextlib
import os
import secrets
import socket
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from bide.kube import ApiError, Client, api_path
from bide.kube.decoding import decode
from bide.kube.kinds import LEASES, Lease
from bide.verdicts.objects import UNREADABLE, Status

TRUSTED = 10.0
_DURATION = 14

_read_lease = msgspec.json.Decoder(Lease).decode


def new_identity() -> str:
    """A name for one holder, which also tells its neighbours which process it is."""
    return f"{_process_table()}{os.getpid()}_{secrets.token_hex(4)}"


async def read_lease(client: Client, namespace: str, name: str) -> Lease | None:
    """The Lease, or None if there is none. One that cannot be read raises, as a refusal does."""
    try:
        return _lease_in(await client.get(api_path(*LEASES, namespace, name)))
    except ApiError as error:
        if error.code == 404:
            return None
        raise


def _lease_in(reply: bytes) -> Lease:
    try:
        return decode(_read_lease, reply)
    except UNREADABLE as error:
        raise ApiError(Status(422, "Invalid", f"a Lease cannot be read: {error}")) from None


class LeaseLock:
    """One replica's side of one Lease. It is taken at once from a holder that ends in `kin`.

    Safety rests on real time, so this never reads the client's clock for a length of time.
    """

    def __init__(
        self, client: Client, namespace: str, name: str, identity: str, kin: str = ""
    ) -> None:
        self.identity, self.title = identity, f"{namespace}/{name}"
        self.annotations: Mapping[str, str] = {}
        # Counts the times that it was taken from another holder, or from none.
        self.takeovers = 0
        self._client, self._namespace, self._name, self._kin = client, namespace, name, kin
        self._trusted_until = 0.0
        self._ours: Lease | None = None  # as we last wrote it
        self._seen, self._seen_at = Lease(), 0.0

    @property
    def seconds_left(self) -> float:
        """For how long we may go on acting. It is not above 0 unless we hold the lock."""
        return self._trusted_until - time.monotonic()

    @property
    def holder(self) -> str:
        """Who held it at our last try, or "" if nobody did or that has lapsed."""
        if self.seconds_left > 0:
            return self.identity
        fresh = time.monotonic() - self._seen_at <= _DURATION
        return self._seen.spec.holder_identity if fresh else ""

    async def try_to_hold(self) -> bool:
        """Take or renew the lock, if that is allowed. A try that is too slow raises as no reply."""
        ours, self._ours = self._ours, None
        try:
            async with asyncio.timeout(TRUSTED):
                lease = ours or await read_lease(self._client, self._namespace, self._name)
                began = time.monotonic()
                if lease and not self._may_take(lease):
                    self._trusted_until = 0.0
                    return False
                self._ours = await self._write(lease, self.identity)
        except TimeoutError:
            raise ApiError(Status(message=f"Lease {self.title} is slow to answer")) from None
        self.takeovers += not lease or lease.spec.holder_identity != self.identity
        self._trusted_until = began + TRUSTED
        return True

    async def release(self) -> None:
        """Stop acting, and let another take the lock at once."""
        held, self._trusted_until = self.seconds_left > 0, 0.0
        if self._ours and held:
            with contextlib.suppress(ApiError, TimeoutError):
                await asyncio.wait_for(self._write(self._ours, holder=""), 2)

    def _may_take(self, lease: Lease) -> bool:
        holder, now = lease.spec.holder_identity, time.monotonic()
        if lease.metadata.resource_version != self._seen.metadata.resource_version:
            self._seen, self._seen_at = lease, now
        is_kin = bool(self._kin) and holder.endswith(self._kin)
        has_lapsed = now - self._seen_at > _DURATION
        return holder in ("", self.identity) or is_kin or has_lapsed or _has_died(holder)

    async def _write(self, over: Lease | None, holder: str) -> Lease:
        now = datetime.fromtimestamp(self._client.clock.now(), UTC)
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": _DURATION,
            "renewTime": now.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        version = {"resourceVersion": over.metadata.resource_version} if over else {}
        metadata = {"name": self._name, "annotations": self.annotations, **version}
        write = self._client.patch if over else self._client.create
        path = api_path(*LEASES, self._namespace, self._name if over else "")
        return _lease_in(await write(path, {"metadata": metadata, "spec": spec}))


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
