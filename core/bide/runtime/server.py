"""What the loops of one `bide serve` share."""

from dataclasses import dataclass, field

import pluggy

from bide.kube import Client
from bide.runtime.reaper import Reaper
from bide.verdicts.policy import SitePolicy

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
    reaper: Reaper = field(init=False)

    def __post_init__(self) -> None:
        self.reaper = Reaper(self.client)
