"""The engine's own commands, given in mid-run."""

import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchmarks.survival.engines import Phase
from benchmarks.survival.faults.fault import Fault, Play, under_way
from benchmarks.survival.shapes import WORK

if TYPE_CHECKING:
    from benchmarks.survival.side import Side


class Suspended(Fault):
    """`argo suspend` during the first step, and `argo resume` 35 s later."""

    name = "suspend-resume"

    def arm(self, side: "Side") -> Play:
        suspended = threading.Event()
        side.bodies.hooks.append(lambda body: side.wait(suspended.is_set))

        def play() -> bool:
            if not side.wait(side.bodies.all):
                return False
            side.runs["a"].command("suspend")
            suspended.set()
            time.sleep(35)
            held = len(side.bodies.all()) < len(side.row.shape.bodies())
            side.runs["a"].command("resume")
            return held

        return play


@dataclass(frozen=True)
class Stopped(Fault):
    """`argo stop`, or Flyte's abort, while the run's bodies are at work or its pods wait."""

    verb: str

    ends = Phase.STOPPED

    @property
    def name(self) -> str:
        return self.verb

    def arm(self, side: "Side") -> Play:
        side.bodies.hooks.append(lambda body: body.step == WORK and side.over.wait())

        def play() -> bool:
            under_way(side)
            time.sleep(15)
            in_mid_run = not side.launches[0].ended
            side.runs["a"].command(self.verb)
            return in_mid_run

        return play
