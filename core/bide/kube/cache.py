"""The one cache of a server, with a view for each kind and namespace.

A view is filled only while something follows it. For named namespaces, each view has a watch of
its own, as namespaced roles allow nothing else. For the whole cluster, one watch feeds all the
views of a kind, and the objects of other namespaces are dropped as they arrive.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from msgspec.structs import force_setattr, replace

from bide.kube.backoff import persist
from bide.kube.client import ApiError, Client, api_path
from bide.kube.decoding import HasMetadata, Unreadable
from bide.kube.events import POD_EVENTS, EventView
from bide.kube.reflector import Reflector
from bide.kube.view import KIB, Source, View
from bide.verdicts.objects import CONDITION_TAINT, Pod

T = TypeVar("T", bound=HasMetadata)

_LISTS_AT_ONCE = 8


def _with_short_annotations(pod: Pod) -> Pod:
    annotations = pod.metadata.annotations.items()
    short = {key: text[: 8 * KIB if key.startswith("bide/") else 512] for key, text in annotations}
    return replace(pod, metadata=replace(pod.metadata, annotations=short))


def _drop_default_tolerations(pod: Pod) -> None:
    """Tolerations matter only until the pod has a node, and the default ones never do."""
    spec = pod.spec
    asked = () if spec.node_name else spec.tolerations
    own = asked and tuple(each for each in asked if not each.key.startswith(CONDITION_TAINT))
    force_setattr(spec, "tolerations", own)


PODS = Source(
    "v1",
    "pods",
    Pod,
    slim=_with_short_annotations,
    largest=96 * KIB,
    trim=_drop_default_tolerations,
)


class Cache:
    """`report` gets the namespace of each object that is passed over, and a sentence on why."""

    def __init__(
        self,
        client: Client,
        report: Callable[[str, str, Exception | None], None],
        *,
        whole_cluster: bool = False,
    ) -> None:
        self._client, self._report, self._whole_cluster = client, report, whole_cluster
        self._views: WeakValueDictionary[object, View[Any]] = WeakValueDictionary()
        self._feeds: dict[object, _Feed[Any]] = {}

    def view(self, source: Source[T], namespace: str) -> View[T]:
        """The one view of that collection in that namespace."""
        if (view := self._views.get((source, namespace))) is None:
            made: Any = EventView if source is POD_EVENTS else View
            view = self._views[source, namespace] = made(source, partial(self._report, namespace))
            view.on_demand = partial(self._on_demand, source, namespace)
        return view

    def _on_demand(self, source: Source[Any], namespace: str, listeners: int) -> None:
        key = source, (scope := None if self._whole_cluster else namespace)
        if listeners:
            if key not in self._feeds:
                self._feeds[key] = _Feed(self._client, source, scope)
            self._feeds[key].add(namespace, self._views[source, namespace])
        elif self._feeds[key].drop(namespace):
            del self._feeds[key]


class _Feed(Generic[T]):
    """One watch, and the `Store` that hands each of its objects to its namespace's view.

    A view that comes after the list has one made for its namespace alone. The watch's changes are
    held back meanwhile, and those that this list already shows are skipped.
    """

    def __init__(self, client: Client, source: Source[T], scope: str | None) -> None:
        self._client, self._source, self._scope = client, source, scope
        self._views: dict[str, View[T]] = {}
        self._late: dict[str, tuple[asyncio.Task[None], list[tuple[bool, T | Unreadable]]]] = {}
        self._listed_at: dict[str, int] = {}
        self._turns = asyncio.Semaphore(_LISTS_AT_ONCE)
        self._has_listed = self._is_connected = False
        self._refusal: ApiError | None = None
        self._watching = asyncio.create_task(self._reflector(scope).run(self))

    def add(self, namespace: str, view: View[T]) -> None:
        self._views[namespace] = view
        if self._refusal:
            view.disconnected(self._refusal)
        if self._has_listed:
            self._late[namespace] = asyncio.create_task(self._catch_up(namespace, view)), []

    def drop(self, namespace: str) -> bool:
        """Returns whether that was the last view, and so the end of the watch."""
        del self._views[namespace]
        self._listed_at.pop(namespace, None)
        if late := self._late.pop(namespace, None):
            late[0].cancel()
        if not self._views:
            self._watching.cancel()
        return not self._views

    def begin_listing(self) -> None:
        for task, _ in self._late.values():
            task.cancel()
        self._late.clear()
        self._listed_at.clear()
        self._has_listed = True
        for view in self._views.values():
            view.begin_listing()

    def end_listing(self) -> None:
        for view in self._up_to_date():
            view.end_listing()

    def put(self, item: T | Unreadable, gone: bool = False) -> None:
        namespace = self._scope or item.metadata.namespace
        if (view := self._views.get(namespace)) is None:
            return
        if namespace in self._late:
            self._late[namespace][1].append((gone, item))
        elif namespace in self._listed_at and _version(item) <= self._listed_at[namespace]:
            return
        elif gone:
            view.remove(item)
        else:
            view.put(item)

    def remove(self, item: T | Unreadable) -> None:
        self.put(item, gone=True)

    def connected(self, after_outage: bool) -> None:
        self._is_connected, self._refusal = True, None
        for view in self._up_to_date():
            view.connected(after_outage)

    def disconnected(self, refusal: ApiError | None) -> None:
        self._is_connected, self._refusal = False, refusal
        for view in list(self._views.values()):
            view.disconnected(refusal)

    def _up_to_date(self) -> list[View[T]]:
        return [view for namespace, view in self._views.items() if namespace not in self._late]

    async def _catch_up(self, namespace: str, view: View[T]) -> None:
        held_back = self._late[namespace][1]

        async def list_namespace() -> str:
            async with self._turns:
                held_back.clear()
                return await self._reflector(namespace).list_into(view)

        version = await persist(list_namespace, can_clear=lambda error: True)
        del self._late[namespace]
        self._listed_at[namespace] = int(version) if version.isdecimal() else 0
        for gone, item in held_back:
            self.put(item, gone)
        if self._is_connected:
            view.connected(False)

    def _reflector(self, namespace: str | None) -> Reflector[T]:
        source = self._source
        path = api_path(source.api_version, source.resource, namespace)
        return Reflector(
            self._client, path, source.kind, source.query, metadata_only=source.metadata_only
        )


def _version(item: HasMetadata) -> float:
    """Within one kind, resource versions are whole numbers that grow."""
    version = item.metadata.resource_version
    return int(version) if version.isdecimal() else float("inf")
