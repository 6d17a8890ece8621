"""The faults. Each is played on both sides of a row alike, and says whether it really struck."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchmarks.survival.bodies import Body, Fate
from benchmarks.survival.engines import Phase
from benchmarks.survival.shapes import SLOT, WORK, Shape, Step
from bide_argo.pods import BLIND_AFTER_OUTAGE, ENGINE
from tests.lab.api import Json

if TYPE_CHECKING:
    from benchmarks.survival.side import Side

# Runs from the launch on, in a thread of its own, and returns whether the fault struck.
Play = Callable[[], bool]

# What Argo's executor cannot write while the API server is down.
_UNREPORTED = "/workflowtaskresults"


class Fault(ABC):
    """A fault is only a description, which `arm` sets up on one side."""

    # How a run that bide protects must end, and what its engine must then show.
    ends, says = Phase.SUCCEEDED, ""
    # How much longer than a healthy run this can rightly take, in seconds.
    delay: float = 60.0

    @property
    @abstractmethod
    def name(self) -> str:
        """The fault's part of a row's name."""

    @abstractmethod
    def arm(self, side: "Side") -> Play:
        """Set the fault up, before the workflows are prepared."""


def _when_over(side: "Side", struck: Callable[[], object]) -> Play:
    return lambda: side.over.wait() and bool(struck())


def _a_pod_said(side: "Side", words: str, name: str = "") -> bool:
    def said(pod: Json) -> bool:
        return name in ("", pod["metadata"]["name"]) and words in str(pod["status"])

    return bool(side.space.log.first(said))


def _under_way(side: "Side") -> bool:
    """Wait until the run has a pod, or has had the time to ask for one."""
    return side.wait(side.own_pods, timeout=20) or not side.over.is_set()


# Pulls.


@dataclass(frozen=True)
class Throttled(Fault):
    """The registry answers 429 to the pulls of `work`: for that long, or until the run ends."""

    seconds: float

    @property
    def name(self) -> str:
        return "throttled" if self.seconds == math.inf else f"throttled-{self.seconds:g}s"

    @property
    def delay(self) -> float:  # the kubelet's back-off is as long again, up to 5 minutes
        return 0 if self.seconds == math.inf else self.seconds + min(self.seconds, 300)

    def arm(self, side: "Side") -> Play:
        registry = side.lab.throttled_registry()
        side.work_image = registry.image(side.work_image)

        def play() -> bool:
            if side.wait(lambda: registry.refused):
                side.wait(lambda: False, self.seconds)
            registry.open()
            return registry.refused > 0

        return play


class MissingImage(Fault):
    """The image of `work` has a tag that does not exist."""

    name, delay = "missing-image", 0
    ends, says = Phase.FAILED, "image-missing"

    def arm(self, side: "Side") -> Play:
        side.work_image = side.lab.missing_image()
        return _when_over(side, lambda: _a_pod_said(side, "not found"))


class MissingSidecar(MissingImage):
    """The same for a sidecar's image, beside a main container that starts."""

    name = "missing-sidecar"

    def arm(self, side: "Side") -> Play:
        side.sidecar = side.lab.missing_image()
        return _when_over(side, lambda: _a_pod_said(side, "not found"))


# Quotas.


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

    name, delay = "quota-full", 120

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
        return _when_over(side, lambda: not side.own_pods())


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


# Endings.


def _earlier(side: "Side", body: Body, fate: Fate) -> int:
    same = (x for x in side.bodies.all() if (x.run, x.key) == (body.run, body.key))
    return sum(each.fate is fate for each in same)


def _is_first_item(body: Body, step: str) -> bool:
    """Whether this is the one body that a fault of that step strikes, in every shape."""
    indexes = {part.rpartition("-")[2] for part in body.key.split(".")}
    return body.run == "a" and body.step == step and indexes == {"0"}


def _evict(side: "Side", body: Body) -> None:
    if side.row.engine == ENGINE and (outage := side.outage):
        side.wait(lambda: outage.ended and time.time() > outage.ended + BLIND_AFTER_OUTAGE)
    # Argo looks every 10 s. A pod that it still takes for Pending, it would create again by itself.
    if not side.over.wait(13):
        body.fate = Fate.EVICTED
        side.call(lambda: side.lab.api.evict(body.pod, side.namespace))
        side.over.wait()


def _count(side: "Side", fate: Fate) -> int:
    return sum(body.fate is fate for body in side.bodies.all())


@dataclass(frozen=True)
class Evicted(Fault):
    """The first item of `work` is evicted while it runs, that many times."""

    times: int = 1

    @property
    def name(self) -> str:
        return "evicted" if self.times == 1 else f"evicted-{self.times}x"

    @property
    def delay(self) -> float:
        return 60 * self.times

    def arm(self, side: "Side") -> Play:
        def strike(body: Body) -> None:
            if _is_first_item(body, WORK) and _earlier(side, body, Fate.EVICTED) < self.times:
                _evict(side, body)

        side.bodies.hooks.append(strike)
        return _when_over(side, lambda: _count(side, Fate.EVICTED))


class SpotLost(Fault):
    """Flyte's tasks are `interruptible`, and every pod that may run on a spot node is evicted."""

    name, delay = "spot-lost", 240

    def arm(self, side: "Side") -> Play:
        side.on_spot = True

        def strike(body: Body) -> None:
            spec = side.lab.api.get("pods", body.pod, side.namespace)["spec"]
            if any(each.get("key") == "spot" for each in spec["tolerations"]):
                _evict(side, body)

        side.bodies.hooks.append(strike)
        return _when_over(side, lambda: _count(side, Fate.EVICTED))


@dataclass(frozen=True)
class Bug(Fault):
    """The first item of a step fails: once, or each time until a command starts the run again."""

    once: bool = False
    # On Flyte, only `work` has an image in which flytekit can raise.
    step: str = WORK

    @property
    def name(self) -> str:
        return ("flaky" if self.once else "bug") + ("" if self.step == WORK else f"-in-{self.step}")

    @property
    def ends(self) -> Phase:
        return Phase.SUCCEEDED if self.once else Phase.FAILED

    def arm(self, side: "Side") -> Play:
        def strike(body: Body) -> None:
            mended = len(side.launches) > 1 or (self.once and _earlier(side, body, Fate.BUG))
            if _is_first_item(body, self.step) and not mended:
                body.fate = Fate.BUG

        side.bodies.hooks.append(strike)
        return _when_over(side, lambda: _count(side, Fate.BUG))


# The control plane, and bide itself.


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
            side.wait(side.bodies.all) if self.as_bodies_end else _under_way(side)
            outage.go_through()
            side.down.append((outage.began, outage.ended))
            side.over.wait()
            for body in side.bodies.all():
                if body.fate is Fate.SUCCEEDED and _a_pod_said(side, _UNREPORTED, body.pod):
                    body.fate = Fate.UNREPORTED
            return all(end > outage.began for end in side.launches[0].ended.values())

        return play


@dataclass(frozen=True)
class BideDown(Fault):
    """bide's server is killed, or frozen, for 30 s. Bodies go on until it is."""

    frozen: bool = False

    @property
    def name(self) -> str:
        return "bide-frozen" if self.frozen else "bide-killed"

    def arm(self, side: "Side") -> Play:
        struck = threading.Event()
        side.bodies.hooks.append(lambda body: side.wait(struck.is_set))

        def play() -> bool:
            _under_way(side)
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


# The engine's own commands, in mid-run.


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
            _under_way(side)
            time.sleep(15)
            in_mid_run = not side.launches[0].ended
            side.runs["a"].command(self.verb)
            return in_mid_run

        return play
