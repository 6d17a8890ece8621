"""What the loops of one `bide serve` share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pluggy

from bide.control.reaper import Reaper
from bide.kube import Client
from bide.telemetry.meter import Meters
from bide.verdicts.policy import SitePolicy

T = TypeVar("T")

# Lets a fan-out of 100 fail with two retries inside a minute.
ACTIONS_PER_MINUTE = 300


@dataclass
class Server:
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
    # Where other replicas reach this one's Gate, if it has one.
    gate_address: str = ""
    reaper: Reaper = field(init=False)
    meters: Meters = field(init=False, default_factory=Meters)
    # The parts whose permissions are missing, and have been reported as such.
    lacking: set[str] = field(init=False, default_factory=set)
    _shared: dict[object, Any] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.reaper = Reaper(self.client)

    def shared(self, make: Callable[..., T], *arguments: str) -> T:
        """The server's one `make(server, *arguments)`, made when it is first asked for."""
        key = (make, *arguments)
        if key not in self._shared:
            self._shared[key] = make(self, *arguments)
        return self._shared[key]  # type: ignore[no-any-return]
