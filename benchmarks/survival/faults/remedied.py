"""The faults that the same pod would meet again: a bad node, spot, too little memory, a hang."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchmarks.survival.bodies import Body, Fate
from benchmarks.survival.engines import Phase
from benchmarks.survival.faults.endings import count, evict
from benchmarks.survival.faults.fault import Fault, Play, a_pod_said, when_over
from benchmarks.survival.shapes import KARPENTERS_SPOT, SITES_SPOT, SPOT
from tests.lab.api import Json

if TYPE_CHECKING:
    from benchmarks.survival.side import Side

_BAD_NODE = "rejecting"
_ASKED = "64Mi"
# Kubernetes' default, and the time that a busy engine takes to see that a pod has ended.
_GRACE_PERIOD, _LAG = 30, 45


def _in_order(side: "Side") -> list[Json]:
    return sorted(side.own_pods(), key=lambda pod: pod["metadata"]["creationTimestamp"])


def _why_lacks(side: "Side", words: str) -> Iterator[str]:
    if side.why and words not in str(side.why.reports[-1][1]["runs"]):
        yield f"bide why does not say {words!r}"


def _ask_for_spot(side: "Side", node: str = "") -> None:
    side.extras.on_spot, side.extras.node = True, node
    side.extras.tolerations = side.lab.add_node(SPOT, KARPENTERS_SPOT | SITES_SPOT)


def _task_of(pod: Json) -> str:
    """The same for each of a task's pods. Argo numbers them in brackets, and the others last."""
    meta = pod["metadata"]
    name = meta.get("annotations", {}).get("workflows.argoproj.io/node-name", meta["name"])
    return re.sub(r"(\(\d+\)|-\d+)$", "", name)


class BadNode(Fault):
    """The tasks may run on two nodes, and the kubelet of one rejects every pod."""

    name, delay = "bad-node", 180

    def arm(self, side: "Side") -> Play:
        side.extras.tolerations = side.lab.add_node(_BAD_NODE, rejects=True)
        return when_over(side, lambda: a_pod_said(side, "Pod was rejected"))

    def complaints(self, side: "Side") -> Iterator[str]:
        there = (pod for pod in side.own_pods() if pod["spec"].get("nodeName") == _BAD_NODE)
        for task, pods in Counter(map(_task_of, there)).items():
            if pods > 1:
                yield f"{task} went to the bad node {pods} times"
        yield from _why_lacks(side, f"prefers other nodes than {_BAD_NODE}")


class SpotLost(Fault):
    """The tasks ask for spot nodes, and every pod on the spot node is evicted."""

    name, delay = "spot-lost", 240

    def arm(self, side: "Side") -> Play:
        _ask_for_spot(side)

        def strike(body: Body) -> None:
            if side.lab.api.get("pods", body.pod, side.namespace)["spec"]["nodeName"] == SPOT:
                evict(side, body)

        side.bodies.hooks.append(strike)
        return when_over(side, lambda: count(side, Fate.EVICTED))

    def complaints(self, side: "Side") -> Iterator[str]:
        allowed = side.row.policy.get("spot_losses", 3)
        if side.with_bide and (lost := count(side, Fate.EVICTED)) != allowed:
            yield f"it lost {lost} pods on spot, and not {allowed}"


class NoSpotNode(Fault):
    """The tasks ask for spot nodes, and the only node that suits them otherwise is on demand."""

    name, delay = "no-spot-node", 0

    def arm(self, side: "Side") -> Play:
        _ask_for_spot(side, side.lab.node)
        return when_over(side, lambda: a_pod_said(side, "Unschedulable"))


class NoOnDemandNode(Fault):
    """The tasks ask for spot nodes, and the only node that suits them otherwise is one."""

    name, delay = "no-on-demand-node", 60

    def arm(self, side: "Side") -> Play:
        _ask_for_spot(side, SPOT)
        return when_over(side, side.own_pods)

    def complaints(self, side: "Side") -> Iterator[str]:
        if side.with_bide and not a_pod_said(side, "Unschedulable"):
            yield "no pod waited for an on-demand node"


@dataclass(frozen=True)
class Hungry(Fault):
    """`work` asks for 64Mi, and needs 200Mi. `sizes` are those that its pods must have in turn."""

    sizes: tuple[str, ...] = (_ASKED, "128Mi", "256Mi")
    # The namespace's quota of memory, if it has one.
    quota: str = ""
    # What the run must fail with.
    says: str = ""

    delay = 120

    @property
    def name(self) -> str:
        return "needs-200Mi" + ("-above-quota" if self.quota else "-above-max" if self.says else "")

    @property
    def ends(self) -> Phase:
        return Phase.FAILED if self.says else Phase.SUCCEEDED

    def arm(self, side: "Side") -> Play:
        # The runtime hears of an OOM apart from the exit, and must have done so before that.
        side.extras.before = (
            "dd if=/dev/zero of=/dev/null bs=200M count=1 || { sleep 3; exit 137; }"
        )
        side.extras.memory = _ASKED
        if self.quota:
            free = {"type": "Container", "defaultRequest": {"memory": "0"}}  # for Argo's containers
            side.space.make("LimitRange", "free", spec={"limits": [free]})
            side.space.set_quota({"requests.memory": self.quota})
        return when_over(side, lambda: a_pod_said(side, "OOMKilled"))

    def complaints(self, side: "Side") -> Iterator[str]:
        works = (pod["spec"]["containers"][-1] for pod in _in_order(side))
        sizes = tuple(each["resources"]["limits"]["memory"] for each in works)
        if sizes != self.sizes:
            yield f"its pods had {', '.join(sizes)}, and not {', '.join(self.sizes)}"
        if not self.says:
            yield from _why_lacks(side, f"needed {self.sizes[-1]}, asked for {_ASKED}")


@dataclass(frozen=True)
class Hang(Fault):
    """`work` sleeps for ever and ignores SIGTERM, so that it can end only with exit code 137."""

    # How often it must start.
    times: int = 1

    name = "hangs"
    ends, says = Phase.FAILED, "with run_timeout=1m"

    @property
    def delay(self) -> float:
        return 100 * (self.times - 1)

    def arm(self, side: "Side") -> Play:
        side.extras.after = 'trap "" TERM; sleep 100000'
        side.bodies.hooks.append(lambda body: setattr(body, "fate", Fate.BUG))
        return when_over(side, side.bodies.all)

    def complaints(self, side: "Side") -> Iterator[str]:
        bodies, ended = side.bodies.all(), max(side.launches[0].ended.values(), default=0.0)
        if len(bodies) != self.times:
            yield f"it started {len(bodies)} times, and not {self.times}"
        elif not 55 < (ran := ended - bodies[-1].began) < 60 + _GRACE_PERIOD + _LAG:
            yield f"it ended {ran:.0f} s after its body began"
