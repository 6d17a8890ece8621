"""One namespace's attempt records: read from a watch, written by compare-and-swap."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from bide.kube import ApiError, Client, core_path
from bide.kube.decoding import decode
from bide.kube.kinds import ConfigMap
from bide.kube.view import Source
from bide.runner.attempt import RunnerError
from bide.runner.record import RECORD_KIND, RECORD_LABEL, Record, State, read_record

RECORDS = Source("v1", "configmaps", ConfigMap, {"labelSelector": f"{RECORD_LABEL}={RECORD_KIND}"})

_decode = msgspec.json.Decoder(ConfigMap).decode


class RecordStore:
    """One namespace's records. Give `on_change` to a watch of `RECORDS`.

    `records` never goes back in time: it has the newer of the watch's copy and our own.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        on_change: Callable[[str], None],
        report: Callable[[str], None],
    ) -> None:
        self._report = report
        self.records: dict[str, Record] = {}
        self._client = client
        self._namespace = namespace
        self._notify = on_change
        self._listeners: dict[str, set[asyncio.Event]] = {}
        self._quiet_until = 0.0
        self._clock = client.clock

    def heed(self, error: ApiError) -> None:
        """A `Retry-After` is for all of our calls, and not only for the one that met it."""
        self._quiet_until = max(self._quiet_until, self._clock.monotonic() + error.retry_after)

    async def quiet(self) -> None:
        """Return once the API server welcomes calls again."""
        while (left := self._quiet_until - self._clock.monotonic()) > 0:
            await self._clock.sleep(left)

    async def read(self, name: str) -> Record | None:
        """Ask the API server itself."""
        try:
            return self._take(await self._client.get(self._path(name)))
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def create(self, body: dict[str, Any]) -> Record:
        record = self._take(await self._client.create(self._path(), body))
        assert record
        return record

    async def write(self, record: Record, state: State) -> Record | None:
        """Store the state. None if the record has changed or gone since it was read."""
        meta = record.metadata
        state = msgspec.structs.replace(state, revision=record.state.revision + 1)
        data: dict[str, str | None] = {"state": msgspec.json.encode(state).decode()}
        if state.phase.finished:
            data["manifest"] = None
        body = {"metadata": {"resourceVersion": meta.resource_version}, "data": data}
        try:
            return self._take(await self._client.patch(self._path(meta.name), body))
        except ApiError as error:
            if error.code not in (404, 409):
                raise
        newer = await self.read(meta.name)
        if newer is None or newer.metadata.uid != meta.uid:
            self._drop(meta.name, meta.uid)
        return None

    async def delete(self, record: Record) -> None:
        meta = record.metadata
        try:
            await self._client.delete(self._path(meta.name), {"preconditions": {"uid": meta.uid}})
        except ApiError as error:
            if error.code not in (404, 409):
                raise
        self._drop(meta.name, meta.uid)

    @contextlib.contextmanager
    def listen(self, name: str) -> Iterator[asyncio.Event]:
        """An Event that is set whenever the record changes."""
        changed, listeners = asyncio.Event(), self._listeners.setdefault(name, set())
        listeners.add(changed)
        try:
            yield changed
        finally:
            listeners.remove(changed)
            if not listeners:
                del self._listeners[name]

    def wake_listeners(self) -> None:
        for name in self._listeners:
            self._announce(name)

    def _path(self, name: str = "") -> str:
        return core_path("configmaps", self._namespace, name)

    def _take(self, reply: bytes) -> Record | None:
        """Only the watch adds a record, as only the watch will say when it has gone."""
        record = read_record(decode(_decode, reply))
        known = record and self.records.get(record.metadata.name)
        if record and known and known.metadata.uid == record.metadata.uid:
            self._keep(record)
        return record

    def on_change(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        try:
            record = read_record(new) if new else None
        except RunnerError as error:
            self._report(f"the {error}, so it is left alone")
            record = None
        if record:
            self._keep(record)
        elif stored := new or old:
            self._drop(stored.metadata.name, stored.metadata.uid)

    def _keep(self, record: Record) -> None:
        meta, known = record.metadata, self.records.get(record.metadata.name)
        if known and known.metadata.uid == meta.uid:
            same = known.metadata.resource_version == meta.resource_version
            if same or known.state.revision > record.state.revision:
                return
        self.records[meta.name] = record
        self._announce(meta.name)

    def _drop(self, name: str, uid: str) -> None:
        if (known := self.records.get(name)) and known.metadata.uid == uid:
            del self.records[name]
        self._announce(name)

    def _announce(self, name: str) -> None:
        self._notify(name)
        for changed in self._listeners.get(name, ()):
            changed.set()
