"""The reader of snapshots: of one namespace, or of all that are labelled. Nothing is written."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from bide.capacity.nodes import Nodes, question_of
from bide.control.leader import CLUSTER_LEASE
from bide.kube import ApiError, Client, ClusterError
from bide.kube.kinds import LEASES, ConfigMap, Lease
from bide.runner.record import RECORD_LABEL
from bide.verdicts.labels import MODE_LABEL, OBSERVE, PROTECT
from bide.verdicts.objects import Event, Metadata, Node
from bide.verdicts.policy import POLICY_ANNOTATION
from bide.why.lists import Lists, Resource
from bide.why.servers import Servers, mode_of
from bide.why.snapshot import Snapshot, Survey, TimedPod
from bide.why.terms import Quota, RunReader, Stored

_NAMESPACES = Resource("v1", "namespaces", Stored, labels=f"{MODE_LABEL} in ({OBSERVE},{PROTECT})")
_PODS = Resource("v1", "pods", TimedPod)
_EVENTS = Resource(
    "v1",
    "events",
    Event,
    "earlier waits, and trouble with volumes, are left out",
    fields="involvedObject.kind=Pod",
)
_RECORDS = Resource(
    "v1", "configmaps", ConfigMap, "bide's own records are left out", labels=RECORD_LABEL
)
_QUOTAS = Resource("v1", "resourcequotas", Quota, "their use is left out")
_NODES = Resource("v1", "nodes", Node)
_LEASES = Resource(
    *LEASES,
    Lease,
    "it may not be known whether a bide server enforces the deadlines",
    fields="metadata.namespace!=kube-node-lease",
)
# Up to this many namespaces that seem idle are each asked for what cannot be listed in all at once.
_FEW = 20

# What was read in one namespace. A resource that was not asked for is absent.
_Found = dict[Resource, Sequence[Any] | ApiError]


class ClusterReader:
    """A reader of one namespace, or with None of all that have `bide/mode`.

    Only pods must be readable. Of anything else that is not, the snapshot takes note.
    """

    def __init__(self, client: Client, namespace: str | None, readers: Iterable[RunReader]) -> None:
        self._client, self._namespace = client, namespace
        loss = "steps that have no pod are left out"
        self._runs = {
            x.engine: Resource(x.api_version, x.names[0], x.stored, loss) for x in readers
        }
        self._work = (_PODS, _RECORDS, *self._runs.values())
        self._resources = (*self._work, _EVENTS, _QUOTAS, _LEASES)
        self._shown: set[str] = set()
        # The Nodes of the present reading, once they have been asked for.
        self._nodes: Nodes | ApiError | None = None
        self.lists = Lists(client, namespace, self._on_change)
        # Whether anything that a report shows has changed since the last `read`.
        self.changed = False

    def now(self) -> float:
        """The cluster's time."""
        return self._client.clock.now()

    async def read(self) -> Survey:
        self.changed, self._nodes = False, None
        if self._namespace is None:
            return await self._read_all()
        name = self._namespace
        found = await self._list(self._resources, name)
        if failure := _failure(found):
            raise ClusterError(failure)
        self._shown, stored = {name}, await self.lists.find(_NAMESPACES, None, name)
        snapshot = await self._snapshot(name, stored.metadata if stored else None, found, {})
        return Survey([snapshot], snapshot.now, self.lists.notes, is_cluster_wide=False)

    async def _read_all(self) -> Survey:
        listed = await self.lists.get(_NAMESPACES, None)
        if isinstance(listed, ApiError):
            raise ClusterError(f"cannot list namespaces: {listed}") from listed
        labelled = {each.metadata.name: each.metadata for each in listed}
        self._shown = set(labelled)
        found: dict[str, _Found] = {name: {} for name in sorted(labelled)}
        refused = await self._list_everywhere(found) if found else []
        await self._list_in_each(refused, found)
        snapshots, unread, leaders = [], dict[str, str](), dict[str, Lease | None]()
        for name, own in found.items():
            if failure := _failure(own):
                pods = own[_PODS]
                is_denied = isinstance(pods, ApiError) and pods.code == 403
                unread[name] = "you may not list pods" if is_denied else failure
            else:
                snapshots.append(await self._snapshot(name, labelled[name], own, leaders))
        return Survey(snapshots, self.now(), self.lists.notes, is_cluster_wide=True, unread=unread)

    async def _list_everywhere(self, found: Mapping[str, _Found]) -> list[Resource]:
        """Share out one list of each resource. Gives those that must be asked for by namespace."""
        refused = []
        for resource, items in (await self._list(self._resources, None)).items():
            if isinstance(items, ApiError) and items.code == 403:
                refused.append(resource)
                continue
            if isinstance(items, ApiError) and items.code != 404:
                raise ClusterError(f"cannot list {resource.plural}: {items}") from items
            by_namespace = defaultdict(list)
            for item in () if isinstance(items, ApiError) else items:
                by_namespace[item.metadata.namespace].append(item)
            for name, own in found.items():
                own[resource] = by_namespace.get(name, ())
        return refused

    async def _list_in_each(self, refused: Sequence[Resource], found: Mapping[str, _Found]) -> None:
        """Ask each namespace for its pods, and for the rest only those that are worth it."""

        async def fill(resources: Sequence[Resource], names: Sequence[str]) -> None:
            lists = await asyncio.gather(*(self._list(resources, name) for name in names))
            for name, more in zip(names, lists, strict=True):
                found[name].update(more)

        if _PODS in refused:
            await fill([_PODS], list(found))
        if rest := [resource for resource in refused if resource is not _PODS]:
            readable = [name for name, own in found.items() if not _failure(own)]
            busy = [name for name in readable if any(map(found[name].get, self._work))]
            await fill(rest, readable if len(readable) - len(busy) <= _FEW else busy)

    async def _list(self, resources: Sequence[Resource], namespace: str | None) -> _Found:
        lists = await asyncio.gather(*(self.lists.get(each, namespace) for each in resources))
        for resource, items in zip(resources, lists, strict=True):
            if isinstance(items, ApiError) and items.code in (0, 401):  # no namespace's own fault
                raise ClusterError(f"cannot list {resource.plural}: {items}") from items
        return dict(zip(resources, lists, strict=True))

    async def _snapshot(
        self, name: str, namespace: Metadata | None, found: _Found, leaders: dict[str, Lease | None]
    ) -> Snapshot:
        """`leaders` holds the `bide-leader` Leases that this reading has asked for so far."""
        read = {each: items for each, items in found.items() if not isinstance(items, ApiError)}
        notes = [
            f"You may not list {resource.plural}, so {resource.loss}."
            for resource, error in found.items()
            if isinstance(error, ApiError) and error.code == 403  # 404: no such engine is installed
        ]
        if unasked := [each.plural for each in self._work if each not in found]:
            notes.append(
                f"No pod was found, and you may not list {' or '.join(unasked)} in all namespaces "
                "at once, so any task that waits with no pod is left out. Use -n to see those."
            )
        servers = Servers(leases=read.get(_LEASES), mode=mode_of(namespace) if namespace else None)
        for home in set(servers.homes) - leaders.keys():
            leaders[home] = await self.lists.find(_LEASES, home, CLUSTER_LEASE)
        seen = {home: lease for home in servers.homes if (lease := leaders[home])}
        servers = msgspec.structs.replace(servers, leaders=seen)
        return Snapshot(
            namespace=name,
            now=self.now(),
            pods=read[_PODS],
            events=read.get(_EVENTS, ()),
            has_events=_EVENTS in read,
            records=read.get(_RECORDS, ()),
            quotas=read.get(_QUOTAS, ()),
            nodes=await self._nodes_for(read[_PODS]),
            servers=servers,
            policy=namespace.annotations.get(POLICY_ANNOTATION)
            if namespace and servers.mode
            else None,
            runs={engine: read.get(resource, ()) for engine, resource in self._runs.items()},
            notes=[*servers.unreached(self.now()), *sorted(notes)],
        )

    async def _nodes_for(self, pods: Sequence[TimedPod]) -> Nodes | None:
        """Few users may list Nodes, so a refusal gets no note. The server's marks stand in."""
        now = self.now()
        if self._nodes is None and any(question_of(pod, now) for pod in pods):
            listed = await self.lists.get(_NODES, None)
            self._nodes = listed if isinstance(listed, ApiError) else Nodes(listed)
        return self._nodes if isinstance(self._nodes, Nodes) else None

    def _on_change(self, old: Any, new: Any) -> None:
        namespace = (new or old).metadata.namespace  # a Namespace itself has none
        if not isinstance(new, Lease | Node) and (namespace in self._shown or not namespace):
            self.changed = True


def _failure(found: _Found) -> str:
    """Why no report can be made of this namespace, or "" if one can."""
    for resource, error in found.items():
        if isinstance(error, ApiError) and (not resource.loss or error.code not in (403, 404)):
            return f"cannot list {resource.plural}: {error}"
    return ""
