"""The server: what all the controllers of one `bide serve` share."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import Any, TypeVar

import pluggy

from bide.control.leader import (
    CLUSTER_LEASE,
    PARTS_ANNOTATION,
    UNREACHED_ANNOTATION,
    WATCHER_LEASE,
    Leader,
)
from bide.control.lease import LeaseLock, new_identity
from bide.control.namespaces import Namespaces
from bide.control.nodes import NodeWatch
from bide.control.ratelimit import RateLimit
from bide.control.reaper import Reaper
from bide.kube import Client
from bide.kube.cache import Cache
from bide.telemetry.meter import PASSED_OVER, Meters
from bide.verdicts.diagnosis import excerpt
from bide.verdicts.policy import SitePolicy
from bide.verdicts.spot import KNOWN_SPOT, Spot

log = logging.getLogger(__name__)

T = TypeVar("T")

# Lets a fan-out of 100 fail with two retries inside a minute.
ACTIONS_PER_MINUTE = 300
# The most lines that the log gives in a minute to one namespace's objects that are passed over.
_NOTICES_A_MINUTE = 6
# Each call that is under way has a connection of its own, which takes about 400 KiB.
_BACKGROUND_CALLS = 32


@dataclass
class Server:
    """One server's connection, cache, settings and namespaces.

    `served` has each namespace with its mode and policy. With `all_namespaces`, `namespaces` names
    those that are now labelled and to which `observe` applies as it stands.
    """

    client: Client
    plugins: pluggy.PluginManager
    namespaces: tuple[str, ...]
    site: SitePolicy = field(default_factory=SitePolicy)
    # Write Events, and change nothing else.
    observe: bool = False
    # Pods ended or replaced in any minute, in each namespace.
    actions_per_minute: int = ACTIONS_PER_MINUTE
    # Delete a pod that YuniKorn preempted and failed to delete. Only an Event says that it did.
    finish_preemptions: bool = field(default=False, kw_only=True)
    # Force the delete of a pod that is Terminating on a dead node. It may still be running there.
    force_deletes: bool = field(default=False, kw_only=True)
    # Serve the labelled namespaces, with one leader for all, who is elected in `home`.
    all_namespaces: bool = field(default=False, kw_only=True)
    home: str = field(default="", kw_only=True)
    # Whether the Mutator runs, and so gives the engines' pods their remedies.
    mutates: bool = field(default=False, kw_only=True)
    # Where other replicas reach this one's admission server, if it has one.
    gate_address: str = ""
    reaper: Reaper = field(init=False)
    meters: Meters = field(init=False)
    cache: Cache = field(init=False)
    nodes: NodeWatch = field(init=False)
    served: Namespaces = field(init=False)
    # For the writes that can wait, which are Events and clocks. A namespace asks for few at once.
    background_turns: asyncio.Semaphore = field(init=False)
    # The parts whose permissions are missing, and have been reported as such.
    lacking: set[str] = field(init=False, default_factory=set)
    # The annotations that its leaders keep on their Leases, where `bide why` reads them.
    lease_notes: dict[str, str] = field(init=False)
    _shared: dict[object, Any] = field(init=False, default_factory=dict)
    _notices: dict[str, RateLimit] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.lease_notes = {UNREACHED_ANNOTATION: ""}
        if self.all_namespaces:
            self.lease_notes[PARTS_ANNOTATION] = WATCHER_LEASE
        self.reaper = Reaper(self.client)
        self.background_turns = asyncio.Semaphore(_BACKGROUND_CALLS)
        self.meters = Meters(self.client.clock)
        self.cache = Cache(self.client, self.passed_over, whole_cluster=self.all_namespaces)
        self.nodes = NodeWatch(self.client)
        self.served = Namespaces(self)

    @cached_property
    def cluster_leader(self) -> Leader:
        """This replica's claim to lead in all namespaces."""
        identity = new_identity() + (f"@{self.gate_address}" if self.gate_address else "")
        lock = LeaseLock(self.client, self.home or self.client.namespace, CLUSTER_LEASE, identity)
        lock.annotations = self.lease_notes
        return Leader(lock)

    @cached_property
    def spot(self) -> Spot:
        """All the ways in which spot nodes are marked: the clouds', the site's and the engines'."""
        return reduce(or_, self.plugins.hook.bide_spot(), KNOWN_SPOT | self.site.spot)

    def shared(self, make: Callable[..., T], *arguments: str) -> T:
        """The server's one `make(server, *arguments)`, made when it is first asked for."""
        key = (make, *arguments)
        if key not in self._shared:
            self._shared[key] = make(self, *arguments)
        return self._shared[key]  # type: ignore[no-any-return]

    def passed_over(self, namespace: str, sentence: str, error: Exception | None = None) -> None:
        """Report an object that cannot be read, kept or judged."""
        self.meters.of("cache", namespace).problems[PASSED_OVER] += 1
        notices = self._notices.setdefault(namespace, RateLimit(_NOTICES_A_MINUTE))
        if notices.take(self.client.clock.monotonic()):
            log.warning("in namespace %s, %s", namespace, excerpt(sentence), exc_info=error)
