"""The failures, and how each is brought about."""

import asyncio
import socket
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from bide.demo.jobs import SPEED, Job
from bide.demo.lanes import Lane
from bide.kube import Client, core_path
from bide.sandbox import Sandbox

_THROTTLED = "registry.example.com/demo/popular:1"
_MISTYPED = "registry.example.com/demo/app:lastest"
_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


@dataclass
class Stagehand:
    """What a scene's fault can use. `start` sets both lanes' tasks going."""

    sandbox: Sandbox
    client: Client
    scene: "Scene"
    start: Callable[[], None]


@dataclass
class Scene:
    name: str
    title: str
    jobs: Callable[[], list[Job]]
    fault: Callable[[Stagehand], Coroutine[Any, Any, None]]
    # With bide, the Runner makes the pods. Otherwise the engine does, and the Watcher guards them.
    by_runner: bool = False
    cpu_quota: str | None = None
    # It would disturb the others, so it plays after them.
    alone: bool = False
    without: Lane = field(init=False)
    with_bide: Lane = field(init=False)

    def __post_init__(self) -> None:
        self.without = Lane(f"{self.name}-without", self.jobs())
        self.with_bide = Lane(f"{self.name}-with", self.jobs())

    @property
    def lanes(self) -> tuple[Lane, Lane]:
        return self.without, self.with_bide


async def _throttle(hand: Stagehand) -> None:
    await asyncio.to_thread(hand.sandbox.registry.throttle, _THROTTLED, 240 / SPEED)
    hand.start()


async def _mistype(hand: Stagehand) -> None:
    await asyncio.to_thread(hand.sandbox.registry.missing, _MISTYPED)
    hand.start()


async def _evict(hand: Stagehand) -> None:
    async def drain(lane: Lane, job: Job) -> None:
        while not job.started_at:
            await asyncio.sleep(0.1)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": job.name}}
        await hand.client.create(
            core_path("pods", lane.namespace, job.name) + "/eviction", eviction
        )

    hand.start()
    await asyncio.gather(*(drain(lane, job) for lane in hand.scene.lanes for job in lane.jobs[:2]))


async def _just_start(hand: Stagehand) -> None:
    hand.start()


async def _fail_deletes(hand: Stagehand) -> None:
    """A webhook that must approve each delete, and is down: the API server answers 500."""
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        names = [lane.namespace for lane in hand.scene.lanes]
        here = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": names}
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        webhook = {
            "name": "down.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{closed_port.getsockname()[1]}"},
            "rules": [pods | {"operations": ["DELETE"]}],
            "namespaceSelector": {"matchExpressions": [here]},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        await hand.client.create(_WEBHOOKS, {"metadata": {"name": "down"}, "webhooks": [webhook]})
        hand.start()
        while not all(job.ended_at for lane in hand.scene.lanes for job in lane.jobs):
            await asyncio.sleep(0.2)
        await asyncio.sleep(3)
        await hand.client.delete(f"{_WEBHOOKS}/down")


async def _cut_api(hand: Stagehand) -> None:
    await asyncio.to_thread(hand.sandbox.stop_api_server)
    hand.start()
    await asyncio.sleep(30 / SPEED)
    await asyncio.to_thread(hand.sandbox.start_api_server)


def _alike(count: int, name: str = "item", **fields: Any) -> Callable[[], list[Job]]:
    return lambda: [Job(f"{name}-{number}", **fields) for number in range(count)]


def _crowd() -> list[Job]:
    small = [Job(f"small-{n}", seconds=2 + n % 4 * 0.7, cpu="250m") for n in range(20)]
    return [*small, Job("large", cpu="1", comes_after=1)]


def scenes() -> list[Scene]:
    return [
        Scene(
            "throttle", "Registry answers 429 for 4 min", _alike(12, image=_THROTTLED), _throttle
        ),
        Scene("typo", "Mistyped image", _alike(3, image=_MISTYPED), _mistype),
        Scene("eviction", "Two running pods are evicted", _alike(4, seconds=5), _evict),
        Scene("quota", "Full quota, one large task", _crowd, _just_start, True, cpu_quota="1"),
        Scene("deletes", "Deletes fail for a while", _alike(4), _fail_deletes, True),
        Scene("outage", "API server is down at submission", _alike(4), _cut_api, True, alone=True),
    ]


def elapsed(lane: Lane) -> float:
    """Seconds from the lane's start to its last task's end, or to now."""
    ends = [job.ended_at or time.time() for job in lane.jobs]
    return max(ends) - lane.began if lane.began else 0.0
