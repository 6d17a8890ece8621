"""Evictions, and bugs in the user's own code."""

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchmarks.survival.bodies import Body, Fate, script
from benchmarks.survival.engines import Phase
from benchmarks.survival.faults.fault import Fault, Play, a_pod_said, when_over
from benchmarks.survival.shapes import WORK
from bide_argo.pods import BLIND_AFTER_OUTAGE, ENGINE
from tests.lab.api import Json
from tests.lab.servers import http

if TYPE_CHECKING:
    from benchmarks.survival.side import Side


def _earlier(side: "Side", body: Body, fate: Fate) -> int:
    same = (x for x in side.bodies.all() if (x.run, x.key) == (body.run, body.key))
    return sum(each.fate is fate for each in same)


def _is_first_item(body: Body, step: str) -> bool:
    """Whether this is the one body that a fault of that step strikes, in every shape."""
    indexes = {part.rpartition("-")[2] for part in body.key.split(".")}
    return body.run == "a" and body.step == step and indexes == {"0"}


def _evict_in_sight(side: "Side", pod: str) -> None:
    """Evict a pod, and keep it until Argo has seen how it ended, as a slow kubelet would."""

    def set_finalizers(*names: str) -> None:
        patch = {"metadata": {"finalizers": list(names)}}
        side.call(lambda: side.lab.api.patch("pods", pod, side.namespace, patch))

    set_finalizers("example.com/hold")
    side.call(lambda: side.lab.api.evict(pod, side.namespace))
    side.wait(lambda: side.space.log.first(lambda x: _is_completed(x, pod)))
    set_finalizers()


def _is_completed(pod: Json, name: str) -> bool:
    meta = pod["metadata"]
    return meta["name"] == name and meta["labels"].get("workflows.argoproj.io/completed") == "true"


def _argo_sees_running(side: "Side", pod: str) -> bool:
    time.sleep(1)
    workflows = side.call(lambda: side.lab.api.list("workflows", side.namespace))
    nodes = (node for x in workflows for node in x.get("status", {}).get("nodes", {}).items())
    number = pod.rpartition("-")[2]  # a pod's name and its node's id end alike
    running = (key for key, node in nodes if (node["type"], node["phase"]) == ("Pod", "Running"))
    return any(key == pod or key.endswith(f"-{number}") for key in running)


def evict(side: "Side", body: Body) -> None:
    if side.row.engine == ENGINE and (outage := side.outage):
        side.wait(lambda: outage.ended and time.time() > outage.ended + BLIND_AFTER_OUTAGE)
    # A pod that Argo still takes for Pending, it would create again by itself.
    is_seen = side.row.engine != ENGINE or side.wait(lambda: _argo_sees_running(side, body.pod))
    if is_seen and not side.over.wait(5):
        body.fate = Fate.EVICTED
        side.call(lambda: side.lab.api.evict(body.pod, side.namespace))
        side.over.wait()


def count(side: "Side", fate: Fate) -> int:
    return sum(body.fate is fate for body in side.bodies.all())


@dataclass(frozen=True)
class Evicted(Fault):
    """The first item of `work` is evicted while it runs, that many times."""

    times: float = 1

    @property
    def name(self) -> str:
        return {1: "evicted", math.inf: "evicted-always"}.get(self.times, f"evicted-{self.times}x")

    @property
    def delay(self) -> float:
        return 0 if self.times == math.inf else 60 * self.times

    def arm(self, side: "Side") -> Play:
        def strike(body: Body) -> None:
            if _is_first_item(body, WORK) and _earlier(side, body, Fate.EVICTED) < self.times:
                evict(side, body)

        side.bodies.hooks.append(strike)
        return when_over(side, lambda: count(side, Fate.EVICTED))


class EvictedWithLogs(Fault):
    """`work` is evicted, and has `FallbackToLogsOnError`, so its log ends up in Argo's message."""

    name = "evicted-with-logs"

    def arm(self, side: "Side") -> Play:
        side.extras.last_words = "epoch 1"

        def strike(body: Body) -> None:
            if _is_first_item(body, WORK) and not count(side, Fate.EVICTED):
                body.fate = Fate.EVICTED
                _evict_in_sight(side, body.pod)

        side.bodies.hooks.append(strike)
        return when_over(side, lambda: a_pod_said(side, side.extras.last_words))


class EvictedInInit(Fault):
    """The first pod of `work` is evicted while an init container of the user's runs."""

    name = "evicted-in-init"

    def arm(self, side: "Side") -> Play:
        evicted: list[str] = []

        def fetch(path: str) -> tuple[int, dict[str, str]]:
            if not evicted:
                evicted.append(path.removeprefix("/"))
                _evict_in_sight(side, evicted[0])
            return 200, {}

        url = f"http://{side.lab.host}:{side.lab.listen(http(fetch)).port}"
        side.extras.init_scripts["fetch"] = script(url)
        return when_over(side, lambda: evicted and a_pod_said(side, "'Failed'", evicted[0]))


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
        return when_over(side, lambda: count(side, Fate.BUG))
