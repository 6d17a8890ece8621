"""Reading a namespace, once or for as long as it is watched. Nothing is written."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from bide.kube import ApiError, Client, ClusterError, Informer, core_path
from bide.kube.backoff import pause_after
from bide.kube.client import Query
from bide.kube.informer import pages
from bide.runner.record import RECORD_LABEL, ConfigMap
from bide.verdicts.objects import Event
from bide.why.snapshot import Lease, Snapshot, TimedPod
from bide.why.terms import Quota, RunReader

_TRIES = 3


class _Source(NamedTuple):
    path: str
    kind: type[Any]
    query: Query
    # What the report lacks without it.
    loss: str


class Namespace:
    """Only pods must be readable. Of anything else that is not, the snapshot takes note."""

    def __init__(self, client: Client, namespace: str, readers: Iterable[RunReader]) -> None:
        self._client, self._name = client, namespace
        self._readers = tuple(readers)
        self._notes: dict[str, str] = {}
        self._informers: dict[str, Informer[Any]] = {}
        self.changed = False
        scope = f"namespaces/{quote(namespace, safe='')}"
        self._sources = {
            reader.engine: _Source(
                f"/apis/{reader.api_version}/{scope}/{reader.names[0]}",
                reader.stored,
                {},
                "steps that have no pod are left out",
            )
            for reader in self._readers
        } | {
            "pods": _Source(core_path("pods", namespace), TimedPod, {}, ""),
            "events": _Source(
                core_path("events", namespace),
                Event,
                {"fieldSelector": "involvedObject.kind=Pod"},
                "earlier waits, and trouble with volumes, are left out",
            ),
            "records": _Source(
                core_path("configmaps", namespace),
                ConfigMap,
                {"labelSelector": RECORD_LABEL},
                "bide's own records are left out",
            ),
            "quotas": _Source(
                core_path("resourcequotas", namespace), Quota, {}, "their use is left out"
            ),
            "leases": _Source(
                f"/apis/coordination.k8s.io/v1/{scope}/leases",
                Lease,
                {},
                "it is not known whether a bide server enforces the deadlines",
            ),
        }

    async def read(self) -> Snapshot:
        names = list(self._sources)
        lists = await asyncio.gather(*map(self._list, names), return_exceptions=True)
        found = {}
        for name, items in zip(names, lists, strict=True):
            if isinstance(items, BaseException):
                raise items
            if items is None:
                del self._sources[name]
            else:
                found[name] = items
        return self._snapshot(found)

    def follow(self, tasks: asyncio.TaskGroup) -> list[asyncio.Task[None]]:
        """Start to watch what `read` could list."""
        for name, (path, kind, query, _) in self._sources.items():
            self._informers[name] = Informer(
                self._client, path, kind, query=query, on_change=self._on_change
            )
        return [tasks.create_task(informer.run()) for informer in self._informers.values()]

    @property
    def is_current(self) -> bool:
        return all(informer.current.is_set() for informer in self._informers.values())

    def now(self) -> float:
        """The cluster's time."""
        return self._client.clock.now()

    def latest(self) -> Snapshot:
        self.changed = False
        return self._snapshot({k: list(v.objects.values()) for k, v in self._informers.items()})

    def _on_change(self, old: object, new: object) -> None:
        self.changed = self.changed or not isinstance(new, Lease)

    async def _list(self, name: str) -> list[Any] | None:
        path, kind, query, loss = self._sources[name]
        resource, failures = path.rpartition("/")[2], 0
        while True:
            try:
                return [x async for page, _ in pages(self._client, path, kind, query) for x in page]
            except ApiError as error:
                failures += 1
                if (error.code in (410, 429) or error.code >= 500) and failures < _TRIES:
                    await asyncio.sleep(pause_after(error, failures))
                    continue
                if not loss or error.code not in (403, 404):
                    raise ClusterError(f"cannot list {resource}: {error}") from error
                if error.code == 403:  # 404 says only that this engine is not installed
                    self._notes[name] = f"You may not list {resource}, so {loss}."
                return None

    def _snapshot(self, found: Mapping[str, Sequence[Any]]) -> Snapshot:
        return Snapshot(
            namespace=self._name,
            now=self.now(),
            pods=found["pods"],
            events=found.get("events", ()),
            has_events="events" in found,
            records=found.get("records", ()),
            quotas=found.get("quotas", ()),
            leases=found.get("leases"),
            runs={reader.engine: found.get(reader.engine, ()) for reader in self._readers},
            notes=sorted(self._notes.values()),
        )
