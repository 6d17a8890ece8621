"""Reading a collection without a server's cache, as the commands and the sandbox do."""

import logging
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

from bide.kube.client import Client, ClusterError, Query
from bide.kube.decoding import HasMetadata, Unreadable
from bide.kube.reflector import Reflector
from bide.kube.view import Listener, Source, View

log = logging.getLogger(__name__)

T = TypeVar("T", bound=HasMetadata)


def _warn(sentence: str) -> None:
    log.warning("%s", sentence)


async def pages(
    client: Client,
    path: str,
    kind: type[T],
    query: Query | None = None,
    *,
    metadata_only: bool = False,
    on_unreadable: Callable[[str], None] = _warn,
) -> AsyncIterator[tuple[list[T], str]]:
    """Read a collection a page at a time. Yields the items and the list's resource version."""
    reflector = Reflector(client, path, kind, query, metadata_only=metadata_only)
    async for items, version in reflector.pages():
        for item in items:
            if isinstance(item, Unreadable):
                name = f"{path.rpartition('/')[2]}/{item.metadata.name}"
                on_unreadable(f"{name} is passed over, as it cannot be read: {item.why}")
        yield [item for item in items if not isinstance(item, Unreadable)], version


class Informer(Generic[T]):
    """A live copy of one collection: `objects`, by UID, for as long as `run` runs.

    The callbacks are those of a `Listener`, and `current` is that of a `View`.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        kind: type[T],
        *,
        on_change: Callable[[T | None, T | None], None] = lambda old, new: None,
        on_recovery: Callable[[], None] = lambda: None,
        on_unreadable: Callable[[str], None] = _warn,
        query: Query | None = None,
        metadata_only: bool = False,
    ) -> None:
        source = Source("", path.rpartition("/")[2], kind)
        self.objects = View(source, lambda sentence, error: on_unreadable(sentence))
        self.current = self.objects.current
        self._path = path
        self._reflector = Reflector(client, path, kind, query, metadata_only=metadata_only)
        self._listener = Listener[T](on_change, on_recovery, self._check_refusal)

    async def run(self) -> None:
        """Follow the collection through any outage. Raises only if refused from the start."""
        with self.objects.followed_by(self._listener):
            await self._reflector.run(self.objects)

    def _check_refusal(self) -> None:
        if refusal := self.objects.refusal:
            raise ClusterError(f"cannot watch {self._path}: {refusal}") from refusal
