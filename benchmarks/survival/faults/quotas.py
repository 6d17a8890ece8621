"""Quotas that are full, cut or too small."""

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchmarks.survival.engines import Phase
from benchmarks.survival.faults.fault import Fault, Play, when_over
from benchmarks.survival.shapes import SLOT, Shape, Step
from tests.lab.api import Json

if TYPE_CHECKING:
    from benchmarks.survival.side import Side


def _set_quota(side: "Side", slots: float) -> None:
    def set_it() -> None:
        if not side.lab.api.get("limitranges", "free", side.namespace):
            free = {"type": "Container", "defaultRequest": {"cpu": "0"}}  # for Argo's containers
            side.space.make("LimitRange", "free", spec={"limits": [free]})
        side.space.set_quota({"requests.cpu": f"{slots * SLOT:g}m"})

    side.call(set_it)


@dataclass(frozen=True)
class QuotaFull(Fault):
    """Somebody else's pod holds the whole quota: for that long, or until the run ends."""

    slots: int = 2
    seconds: float = 40

    name = "quota-full"

    @property
    def delay(self) -> float:
        return 120 if math.isinf(self.seconds) else self.seconds + 80

    def arm(self, side: "Side") -> Play:
        # It is bound to no node, so that it holds quota and costs nothing else.
        holder = {"cpu": f"{self.slots * SLOT}m", "spec": {"nodeSelector": {"pool": "none"}}}
        side.space.foreign("holder", image=side.lab.busybox, **holder)
        _set_quota(side, self.slots)
        # A busy quota controller may not know the holder yet. It counts again if the limit changes.
        while side.space.used()["requests.cpu"] == "0":
            _set_quota(side, self.slots + 1)
            _set_quota(side, self.slots)

        def play() -> bool:
            side.wait(lambda: False, self.seconds)
            kept_out = not side.own_pods()
            side.call(lambda: side.lab.api.delete("pods", "holder", side.namespace, grace=0))
            return kept_out

        return play


@dataclass(frozen=True)
class Cramped(Fault):
    """The quota has room for so many pods, from start to end."""

    slots: int
    # `pods` counts them. With `minimum`, a LimitRange has each container ask for some CPU.
    variant: str = ""

    delay = 120

    @property
    def name(self) -> str:
        return "-".join(filter(None, [f"room-for-{self.slots}", self.variant]))

    def arm(self, side: "Side") -> Play:
        if self.variant == "minimum":
            least = {"type": "Container", "min": {"cpu": "1m"}}
            side.space.make("LimitRange", "free", spec={"limits": [least]})
        if self.variant == "pods":
            side.space.set_quota({"pods": str(self.slots)})
        else:
            _set_quota(side, self.slots)
        # The runs are launched one by one, and the first must not be over before the last begins.
        copies = side.row.shape.copies
        side.bodies.hooks.append(lambda body: side.wait(lambda: len(side.runs) == copies))

        def was_felt() -> bool:
            """It was full, or kept a task out: a create that is made twice is charged twice."""
            most = side.space.log.most_live(lambda pod: "", is_done=_stands_in)
            started = {(body.run, body.key) for body in side.bodies.all()}
            return most == self.slots or len(started) < copies * len(side.row.shape.bodies())

        return when_over(side, was_felt)


class Shared(Cramped):
    """The same, for several runs. Each must get turns for as long as the others do."""

    def complaints(self, side: "Side") -> Iterator[str]:
        runs = [body.run for body in side.bodies.all()]
        until_one_ends = runs[: min(len(runs) - runs[::-1].index(run) for run in runs)]
        for run in sorted(set(runs)):
            if (turns := until_one_ends.count(run)) < runs.count(run) / 4:
                yield f"run {run} had only {turns} turns by the time that another had had all"


def _stands_in(pod: Json) -> bool:
    return bool(pod["spec"].get("schedulingGates"))


@dataclass(frozen=True)
class QuotaPaused(Fault):
    """The quota has room for 2 pods. While the first are at work, it is cut for 30 s."""

    down_to: float = 0

    delay = 120

    @property
    def name(self) -> str:
        return "quota-lowered" if self.down_to else "quota-paused"

    def arm(self, side: "Side") -> Play:
        _set_quota(side, 2)
        cut = threading.Event()
        side.bodies.hooks.append(lambda body: side.wait(cut.is_set))

        def play() -> bool:
            if not side.wait(side.bodies.all):
                return False
            time.sleep(12)  # for the engine to have asked for the pods that must wait
            _set_quota(side, self.down_to)
            cut.set()
            time.sleep(30)
            work_remained = len({x.key for x in side.bodies.all()}) < len(side.row.shape.bodies())
            _set_quota(side, 2)
            return work_remained

        return play


class QuotaTooSmall(Fault):
    """The whole quota is less than one pod's request."""

    name, delay = "quota-too-small", 0
    ends, says = Phase.FAILED, "is above the limit"

    def arm(self, side: "Side") -> Play:
        _set_quota(side, 0.5)
        return when_over(side, lambda: not side.own_pods())


class LargerRival(Fault):
    """Once the run is at work, another asks for a pod that fits only when the first has ended."""

    name, delay = "larger-rival", 120

    def arm(self, side: "Side") -> Play:
        _set_quota(side, 4.5)
        rival = side.prepare("rival", Shape("rival", (Step("large"),), slots_per_pod=4))

        def play() -> bool:
            if side.wait(side.bodies.all):
                side.launch("rival", rival)
            side.over.wait()
            order = [body.run for body in side.bodies.all()]
            return "rival" in side.runs and "rival" not in order[:2]

        return play
