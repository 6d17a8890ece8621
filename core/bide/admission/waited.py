"""What has waited in one namespace's line, written down for the Gate that orders next.

A pod above a limit fails if it is new, and waits if the limit was lowered under it. A Gate that has
just taken over cannot tell these apart by itself. So each run and size of pod that has had to wait
is noted, as a short digest, on a Lease that nobody holds.
"""

import hashlib

import msgspec

from bide.capacity.charge import Charge
from bide.control.lease import read_lease
from bide.kube import ApiError, Client, api_path
from bide.kube.flag import Flag
from bide.kube.kinds import LEASES, Lease

_NAME, _ANNOTATION = "bide-gate-line", "bide/waited"
_MOST = 2000
_WRITE_EVERY = 2.0


class Waited:
    """The runs and sizes of pod that have waited in one namespace."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        # By digest: whether an earlier Gate noted it. Of the others we know each pod by name.
        self._inherited: dict[str, bool] = {}
        self._unwritten: set[str] = set()
        self._stirred = Flag()

    def note(self, run: str, charge: Charge) -> None:
        if (digest := _digest(run, charge)) not in self._inherited:
            self._remember(digest, inherited=False)
            self._unwritten.add(digest)
            self._stirred.set()

    async def at_another_gate(self, run: str, charge: Charge) -> bool:
        """Whether such a pod of this run had to wait at another Gate."""
        digest = _digest(run, charge)
        if digest not in self._inherited and digest in _digests_in(await self._read()):
            self._remember(digest, inherited=True)
        return self._inherited.get(digest, False)

    async def run(self) -> None:
        while True:
            await self._stirred.wait()
            self._unwritten.intersection_update(self._inherited)
            try:
                await self._write(written := set(self._unwritten))
                self._unwritten -= written
            except ApiError as error:  # the line works without it
                if not error.can_clear and error.code != 409:
                    self._unwritten.clear()
            if not self._unwritten:
                self._stirred.clear()
            await self._client.clock.sleep(_WRITE_EVERY)

    def _remember(self, digest: str, *, inherited: bool) -> None:
        self._inherited[digest] = inherited
        if len(self._inherited) > _MOST:
            del self._inherited[next(iter(self._inherited))]

    async def _read(self) -> Lease:
        try:
            return await read_lease(self._client, self._namespace, _NAME) or Lease()
        except ApiError as error:
            if error.can_clear:
                raise
            return Lease()  # the first release's roles do not allow it

    async def _write(self, digests: set[str]) -> None:
        stored = await self._read()
        kept = [*(each for each in _digests_in(stored) if each not in digests), *digests][-_MOST:]
        metadata = {"name": _NAME, "annotations": {_ANNOTATION: " ".join(kept)}}
        if version := stored.metadata.resource_version:
            patch = {"metadata": {**metadata, "resourceVersion": version}}
            await self._client.patch(api_path(*LEASES, self._namespace, _NAME), patch)
        else:
            await self._client.create(api_path(*LEASES, self._namespace), {"metadata": metadata})


def _digests_in(lease: Lease) -> list[str]:
    return lease.metadata.annotations.get(_ANNOTATION, "").split()


def _digest(run: str, charge: Charge) -> str:
    return hashlib.sha256(msgspec.json.encode([run, charge.amounts])).hexdigest()[:12]
