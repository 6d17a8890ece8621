"""The lists that `bide why` reads: once, or for `--watch` from copies that are kept up to date."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from bide.kube import ApiError, Client, ClusterError, Informer, api_path
from bide.kube.backoff import persist
from bide.kube.informer import pages
from bide.verdicts.objects import UNREADABLE

T = TypeVar("T")

_PATIENCE = 3.0
_CALLS_AT_ONCE = 16
_UNREADABLE_NAMED = 5


class Resource(NamedTuple):
    """A kind of object that a report draws on."""

    api_version: str
    plural: str
    kind: type[Any]
    # What the report lacks without it.
    loss: str = ""
    labels: str = ""
    fields: str = ""


# A resource in one namespace, or with None in all.
_Key = tuple[Resource, str | None]


class Lists:
    """The lists of one report after another. A refusal is remembered, and not asked for again.

    `scope` is the namespace that was asked about, or None for all. A watch depends on the lists of
    that scope. Any other list is read afresh for as long as it cannot be watched.
    """

    def __init__(
        self, client: Client, scope: str | None, on_change: Callable[[Any, Any], None]
    ) -> None:
        self._client, self._scope, self._on_change = client, scope, on_change
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._refusals: dict[_Key, ApiError] = {}
        self._forbidden: set[str] = set()
        self._used: set[_Key] = set()
        self._watches: dict[_Key, tuple[Informer[Any], asyncio.Task[None]]] = {}
        self._unreadable: dict[str, None] = {}

    async def get(self, resource: Resource, namespace: str | None) -> Sequence[Any] | ApiError:
        """The objects, or the error with which the API server answered."""
        key = (resource, namespace)
        if key in self._refusals:
            return self._refusals[key]
        self._used.add(key)
        if key in self._watches and (informer := self._watches[key][0]).current.is_set():
            return list(informer.objects.values())
        try:
            async with self._slots:
                return await _patiently(lambda: self._list(key))
        except ApiError as error:
            self._used.discard(key)
            if error.code in (403, 404):
                self._refusals[key] = error
            return error

    async def find(self, resource: Resource, namespace: str | None, name: str) -> Any:
        """One object, or None if it is absent or may not be read. It is never watched."""
        path = api_path(resource.api_version, resource.plural, namespace, name)
        if path in self._forbidden:
            return None
        try:
            body = await _patiently(lambda: self._client.get(path))
            return msgspec.json.decode(body, type=resource.kind)
        except ApiError as error:
            if error.code not in (403, 404):
                raise ClusterError(f"cannot read {resource.plural}/{name}: {error}") from error
            if error.code == 403:
                self._forbidden.add(path)
        except UNREADABLE as error:
            self._pass_over(
                f"{resource.plural}/{name} is passed over, as it cannot be read: {error}"
            )
        return None

    def follow(self, tasks: asyncio.TaskGroup) -> None:
        """Watch the lists that were read since the last call, and no others."""
        for key in self._watches.keys() - self._used:
            self._watches.pop(key)[1].cancel()
        for key in self._used - self._watches.keys():
            path, query = _request(key)
            informer = Informer(
                self._client,
                path,
                key[0].kind,
                query=query,
                on_change=self._on_change,
                on_unreadable=self._pass_over,
            )
            self._watches[key] = informer, tasks.create_task(self._watch(informer, key[1]))
        self._used = set()

    def stop(self) -> None:
        for _, task in self._watches.values():
            task.cancel()

    @property
    def is_current(self) -> bool:
        needed = (x for (_, scope), (x, _) in self._watches.items() if scope == self._scope)
        return all(informer.current.is_set() for informer in needed)

    @property
    def notes(self) -> list[str]:
        """Sentences on the objects that were passed over."""
        said = list(self._unreadable)
        if (more := len(said) - _UNREADABLE_NAMED) > 0:
            said[_UNREADABLE_NAMED:] = [f"So it is with {more:,} more."]
        return said

    def _pass_over(self, sentence: str) -> None:
        self._unreadable[sentence] = None

    async def _list(self, key: _Key) -> list[Any]:
        path, query = _request(key)
        listing = pages(self._client, path, key[0].kind, query, on_unreadable=self._pass_over)
        return [item async for page, _ in listing for item in page]

    async def _watch(self, informer: Informer[Any], namespace: str | None) -> None:
        try:
            await informer.run()
        except ClusterError:
            if namespace == self._scope:
                raise


def _request(key: _Key) -> tuple[str, dict[str, str]]:
    resource, namespace = key
    selectors = {"labelSelector": resource.labels, "fieldSelector": resource.fields}
    query = {name: value for name, value in selectors.items() if value}
    return api_path(resource.api_version, resource.plural, namespace), query


async def _patiently(call: Callable[[], Awaitable[T]]) -> T:
    """A person is waiting, so a cluster that gives no reply at all is reported at once."""
    return await persist(
        call, patience=_PATIENCE, can_clear=lambda e: e.code in (410, 429) or e.code >= 500
    )
