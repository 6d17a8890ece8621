"""Which replica puts one namespace's pods in order.

The Runner's leader does, if it has a Gate, so that both use one queue. Otherwise the Gates elect
one of their own. A holder's identity ends in `@` and the address of its Gate.
"""

import asyncio
import time

from bide.control.lease import Lease
from bide.control.quotas import RUNNER_LEASE
from bide.control.server import Server
from bide.kube import Informer
from bide.verdicts.objects import Fields, Metadata

_GATE_LEASE = "bide-gate"


class _Spec(Fields, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0


class _Lease(Fields, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()


class Leaders:
    def __init__(self, server: Server, namespace: str) -> None:
        self._lease = Lease(server.client, namespace, _GATE_LEASE)
        self._lease.identity += f"@{server.gate_address}"
        # By Lease: its holder's address, and when that lapses unless it is renewed.
        self._holders: dict[str, tuple[str, float]] = {}
        path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._informer = Informer(server.client, path, _Lease, on_change=self._on_change)
        self._own = server.gate_address

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run())
            tasks.create_task(self._lease.run())

    async def settled(self) -> None:
        await self._lease.contested.wait()
        await self._informer.current.wait()

    @property
    def held(self) -> bool:
        """Whether this replica is the one that orders."""
        return self.orderer() == self._own

    def orderer(self) -> str | None:
        """The address of the Gate that orders, which may be our own. None if no Gate does."""
        if address := self._holder(RUNNER_LEASE):
            return address
        return self._own if self._lease.held else self._holder(_GATE_LEASE)

    def _holder(self, name: str) -> str | None:
        address, lapses = self._holders.get(name, ("", 0.0))
        return address if address and time.monotonic() < lapses else None

    def _on_change(self, old: _Lease | None, new: _Lease | None) -> None:
        if new and new.metadata.name in (RUNNER_LEASE, _GATE_LEASE):
            address = new.spec.holder_identity.partition("@")[2]
            lapses = time.monotonic() + new.spec.lease_duration_seconds
            self._holders[new.metadata.name] = (address, lapses)
