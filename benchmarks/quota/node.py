"""The sandbox's simulated kubelet, as a second node of the lab: FOLDER."""

import asyncio
import sys
from pathlib import Path

from bide.sandbox.settings import SandboxSettings
from bide.sandbox.simulator import _main


class OneNode(SandboxSettings, frozen=True):
    @property
    def node_names(self):
        return ["simulated"]


asyncio.run(_main(Path(sys.argv[1]), OneNode(1, "1000", "10Ti", 5000, simulate=True, speed=1)))
