"""What has waited in one namespace's line, written down for the Gate that orders next.

A pod above a limit fails if it is new, and waits if the limit was lowered under it. A Gate that has
just taken over cannot tell these apart by itself. So each run and size of pod that has had to wait
is noted, as a short digest, on a Lease that nobody holds.
"""

import asyncio
import contextlib
import hashlib

import msgspec

from bide.capacity.charge import Charge
from bide.kube import ApiError, Client
from bide.verdicts.objects import Fields, Metadata

_NAME, _ANNOTATION = "bide-gate-line", "bide/waited"
_MOST = 2000
_WRITE_EVERY = 2.0


class _Lease(Fields, frozen=True):
    metadata: Metadata = Metadata()

    @property
    def digests(self) -> list[str]:
        return self.metadata.annotations.get(_ANNOTATION, "").split()


class Roll:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        # By digest: whether an earlier Gate noted it. Of the others we know each pod by name.
        self._inherited: dict[str, bool] = {}
        self._unwritten: set[str] = set()
        self._stirred = asyncio.Event()

    def note(self, run: str, charge: Charge) -> None:
        if (digest := _digest(run, charge)) not in self._inherited:
            self._remember(digest, inherited=False)
            self._unwritten.add(digest)
            self._stirred.set()

    async def waited_earlier(self, run: str, charge: Charge) -> bool:
        """Whether such a pod of this run had to wait at another Gate."""
        digest = _digest(run, charge)
        if digest not in self._inherited and digest in (await self._read()).digests:
            self._remember(digest, inherited=True)
        return self._inherited.get(digest, False)

    async def run(self) -> None:
        while True:
            await self._stirred.wait()
            self._unwritten.intersection_update(self._inherited)
            with contextlib.suppress(ApiError):  # it is tried again, and the line works without it
                await self._write(written := set(self._unwritten))
                self._unwritten -= written
            if not self._unwritten:
                self._stirred.clear()
            await asyncio.sleep(_WRITE_EVERY)

    def _remember(self, digest: str, *, inherited: bool) -> None:
        self._inherited[digest] = inherited
        if len(self._inherited) > _MOST:
            del self._inherited[next(iter(self._inherited))]

    async def _read(self) -> _Lease:
        try:
            body = await self._client.get(f"{self._collection}/{_NAME}")
        except ApiError as error:
            if error.code != 404:
                raise
            return _Lease()
        return msgspec.json.decode(body, type=_Lease)

    async def _write(self, digests: set[str]) -> None:
        stored = await self._read()
        kept = [*(each for each in stored.digests if each not in digests), *digests][-_MOST:]
        metadata = {"name": _NAME, "annotations": {_ANNOTATION: " ".join(kept)}}
        if version := stored.metadata.resource_version:
            patch = {"metadata": {**metadata, "resourceVersion": version}}
            await self._client.patch(f"{self._collection}/{_NAME}", patch)
        else:
            await self._client.create(self._collection, {"metadata": metadata})


def _digest(run: str, charge: Charge) -> str:
    return hashlib.sha256(msgspec.json.encode([run, charge.amounts])).hexdigest()[:12]
