"""Outages of the control plane, and of bide itself."""

import math
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchmarks.survival.bodies import Fate
from benchmarks.survival.faults.fault import Fault, Play, a_pod_said, under_way
from bide_argo.pods import ENGINE

if TYPE_CHECKING:
    from benchmarks.survival.side import Side

# What Argo's executor cannot write while the API server is down.
_UNREPORTED = "/workflowtaskresults"


@dataclass(frozen=True)
class ApiDown(Fault):
    """The API server is killed for 45 s. Bodies go on until it is back, or end as it goes."""

    as_bodies_end: bool = False

    delay = 120

    @property
    def name(self) -> str:
        return "api-outage-at-end" if self.as_bodies_end else "api-outage"

    def arm(self, side: "Side") -> Play:
        outage = side.outage
        assert outage
        side.bodies.hooks.append(
            lambda body: side.wait(lambda: outage.began if self.as_bodies_end else outage.ended)
        )

        def play() -> bool:
            side.wait(side.bodies.all) if self.as_bodies_end else under_way(side)
            outage.go_through()
            side.down.append((outage.began, outage.ended))
            side.over.wait()
            for body in side.bodies.all():
                if body.fate is Fate.SUCCEEDED and a_pod_said(side, _UNREPORTED, body.pod):
                    body.fate = Fate.UNREPORTED
            return all(end > outage.began for end in side.launches[0].ended.values())

        return play


@dataclass(frozen=True)
class BideDown(Fault):
    """bide's server is killed, or frozen, for 30 s. Bodies go on until it is."""

    frozen: bool = False
    # Whether it waits for a body to start, by when a parent has asked for all its children.
    after_a_body: bool = False

    @property
    def name(self) -> str:
        return "bide-frozen" if self.frozen else "bide-killed"

    def arm(self, side: "Side") -> Play:
        struck = threading.Event()
        side.bodies.hooks.append(lambda body: side.wait(struck.is_set))

        def play() -> bool:
            side.wait(side.bodies.all) if self.after_a_body else under_way(side)
            time.sleep(5)
            in_mid_run, began, server = not side.launches[0].ended, time.time(), side.server
            if server:
                server.freeze() if self.frozen else server.kill()
            struck.set()
            if server:
                time.sleep(30)
                server.thaw() if self.frozen else server.start()
                side.down.append((began, time.time()))
            return in_mid_run or not server

        return play


@dataclass(frozen=True)
class MutatorDown(Fault):
    """bide's pod is killed, or frozen, from just before the workflow is launched."""

    frozen: bool = False

    @property
    def name(self) -> str:
        return "mutator-frozen" if self.frozen else "mutator-killed"

    def arm(self, side: "Side") -> Play:
        def strike() -> None:
            if server := side.server:
                server.freeze() if self.frozen else server.kill()
                side.down.append((time.time(), math.inf))

        def play() -> bool:
            side.wait(side.own_pods)
            first = side.own_pods()[:1]
            if side.row.engine == ENGINE:
                first = side.lab.api.list("workflows", side.namespace)
            side.over.wait()
            if side.server and self.frozen:
                side.server.thaw()
            return bool(first) and "bide/mutated" not in first[0]["metadata"].get("annotations", {})

        side.before_launch.append(strike)
        return play
