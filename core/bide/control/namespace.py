"""One served namespace, as the controllers that work in it see it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from bide.control.leader import Deputy, Leader
from bide.control.lease import LeaseLock, new_identity
from bide.kube.decoding import HasMetadata
from bide.kube.view import Source, View
from bide.plugins import judge_of

if TYPE_CHECKING:
    from bide.control.server import Server

T = TypeVar("T")
K = TypeVar("K", bound=HasMetadata)


class Namespace:
    """A namespace in one mode and with one policy. When either changes, a new one takes over."""

    def __init__(
        self, server: "Server", name: str, *, observe: bool = False, policy: str | None = None
    ) -> None:
        self.server, self.name = server, name
        self.observe = observe or server.observe
        self.site = server.site.beneath(policy)
        self.judge = judge_of(server.plugins, self.site)
        for part in ("cache", "server"):
            server.meters.of(part, name)
        self._shared: dict[object, Any] = {}

    def __str__(self) -> str:
        return self.name

    def view(self, source: Source[K]) -> View[K]:
        return self.server.cache.view(source, self.name)

    def leader(self, lease: str) -> Leader:
        """A new claim to the job that this Lease stands for here."""
        server = self.server
        if server.all_namespaces:
            return Deputy(server.client, server.cluster_leader, self.name, lease)
        address = f"@{server.gate_address}" if server.gate_address else ""
        lock = LeaseLock(server.client, self.name, lease, new_identity() + address)
        lock.annotations = server.lease_notes
        return Leader(lock)

    def shared(self, make: Callable[["Namespace"], T]) -> T:
        """The namespace's one `make(namespace)`, made when it is first asked for."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]  # type: ignore[no-any-return]
