"""The demo's tasks, and how each is doing."""

import time
from dataclasses import dataclass
from typing import Any

from bide.verdicts.decision import Verdict

# The kubelet's back-off, the engine's patience and bide's `fail_grace` run this much faster.
SPEED = 10
JOB_LABEL = "demo.bide/job"


@dataclass
class Job:
    name: str
    image: str
    seconds: float = 1.0
    cpu: str = "100m"
    # It is submitted once one of the others has started.
    late: bool = False
    # Its pod runs until it is evicted, so that the eviction cannot come too late.
    doomed: bool = False
    # Its memory limit, and how much it uses.
    memory: str = "0"
    uses_memory: str = "0"

    state: str = "waiting"  # then running, and succeeded or failed
    # The name of its present pod, if the engine makes them.
    pod: str = ""
    # What bide says of it. Without bide there is only what the engine says, in `note`.
    verdict: Verdict | None = None
    note: str = ""
    started_at: float | None = None
    ended_at: float | None = None

    def move_to(self, state: str) -> None:
        self.state = state
        if state in ("running", "succeeded"):
            self.started_at = self.started_at or time.time()
        if state in ("succeeded", "failed"):
            self.ended_at = self.ended_at or time.time()

    def manifest(self) -> dict[str, Any]:
        container = {
            "name": "main",
            "image": self.image,
            "resources": {"requests": {"cpu": self.cpu}, "limits": {"memory": self.memory}},
        }
        run_time = "forever" if self.doomed else f"{self.seconds}s"
        return {
            "metadata": {
                "name": self.name,
                "labels": {JOB_LABEL: self.name},
                "annotations": {
                    "sandbox.bide/run-time": run_time,
                    "sandbox.bide/uses-memory": self.uses_memory,
                },
            },
            "spec": {"restartPolicy": "Never", "containers": [container]},
        }
