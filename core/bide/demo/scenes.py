"""The failures, and how each is brought about.

Each step of a fault waits for a fact, or for the engine's time, and never for the wall's clock
alone. So a scene ends in the same way on a busy machine.
"""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from dataclasses import InitVar, dataclass, field, replace
from typing import Any

from bide.demo.engine import ARGO, FLYTE
from bide.demo.jobs import SPEED, Job
from bide.demo.lanes import Lane, Way, until
from bide.kube import ApiError, Client, core_path
from bide.sandbox import Sandbox
from bide.sandbox.calls import Calls
from bide.verdicts.policy import Policy

_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
_DOWN = "down.example.com"
_FAILED_PULL = ("ErrImagePull", "ImagePullBackOff")

_ARGO, _FLYTE = Way("Argo", ARGO), Way("Flyte", FLYTE)
_EITHER = Way("Either", FLYTE)  # for a scene in which their habits do not differ
_HARDENED = Way("Argo, hardened", replace(ARGO, losses=Policy().resubmits))
_RUNNER = Way("Runner", by_runner=True)


@dataclass
class Stagehand:
    """What a scene's fault can use. `start` sets every lane's tasks going."""

    sandbox: Sandbox
    client: Client
    lanes: list[Lane]
    start: Callable[[], None]


@dataclass
class Scene:
    """One fault, met in several `ways`. The last of them is the one with bide."""

    name: str
    title: str
    # Given a repository: each lane has its own, as a node keeps what another lane has pulled.
    jobs: InitVar[Callable[[str], list[Job]]]
    fault: Callable[[Stagehand], Coroutine[Any, Any, None]]
    ways: InitVar[list[Way]]
    cpu_quota: str | None = None
    # It would disturb the others, so it plays after them.
    alone: bool = False
    lanes: list[Lane] = field(init=False)

    def __post_init__(self, jobs: Callable[[str], list[Job]], ways: list[Way]) -> None:
        names = [f"{self.name}-{way.title.lower()}" for way in ways[:-1]] + [f"{self.name}-bide"]
        self.lanes = [
            Lane(name, way, jobs(f"registry.example.com/{name}"))
            for name, way in zip(names, ways, strict=True)
        ]

    @property
    def without(self) -> list[Lane]:
        return self.lanes[:-1]

    @property
    def with_bide(self) -> Lane:
        return self.lanes[-1]


async def _throttle(hand: Stagehand) -> None:
    """The 4 minutes run from when the last of a lane's tasks has met the 429."""
    registry, editing = hand.sandbox.registry, asyncio.Lock()

    async def meet(job: Job) -> None:
        await until(lambda: job.note in _FAILED_PULL or job.ended_at)

    async def lift(lane: Lane) -> None:
        await asyncio.gather(*map(meet, lane.jobs))
        end = lane.engine.time + 240 / SPEED
        await until(lambda: lane.engine.time >= end or all(job.ended_at for job in lane.jobs))
        async with editing:
            await asyncio.to_thread(registry.clear, lane.jobs[0].image)

    for lane in hand.lanes:
        await asyncio.to_thread(registry.throttle, lane.jobs[0].image)
    hand.start()
    await asyncio.gather(*map(lift, hand.lanes))


async def _mistype(hand: Stagehand) -> None:
    await asyncio.to_thread(hand.sandbox.registry.missing, "*:lastest")
    hand.start()


async def _evict(hand: Stagehand) -> None:
    calls = Calls(hand.client, width=4)

    async def drain(lane: Lane, job: Job) -> None:
        await until(lambda: job.started_at)
        job.doomed = False
        path = core_path("pods", lane.namespace, job.pod) + "/eviction"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": job.pod}}
        await calls.make(lambda c: c.create(path, eviction), tolerate=(404,))

    hand.start()
    await asyncio.gather(*(drain(x, job) for x in hand.lanes for job in x.jobs if job.doomed))


async def _just_start(hand: Stagehand) -> None:
    hand.start()


async def _fail_deletes(hand: Stagehand) -> None:
    """A webhook that must approve each delete, and is down: the API server answers 500."""
    calls, names = Calls(hand.client, width=1), [lane.namespace for lane in hand.lanes]
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        here = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": names}
        kinds = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods", "serviceaccounts"]}
        webhook = {
            "name": _DOWN,
            "clientConfig": {"url": f"https://127.0.0.1:{closed_port.getsockname()[1]}"},
            "rules": [kinds | {"operations": ["DELETE"]}],
            "namespaceSelector": {"matchExpressions": [here]},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        body = {"metadata": {"name": "down"}, "webhooks": [webhook]}
        await calls.make(lambda c: c.create(_WEBHOOKS, body), tolerate=(409,))
        while not await _webhook_bites(hand.client, names[0]):
            await asyncio.sleep(0.1)
        hand.start()
        await until(lambda: all(lane.left_behind for lane in hand.lanes))
        await asyncio.sleep(30 / SPEED)
        await calls.make(lambda c: c.delete(f"{_WEBHOOKS}/down"), tolerate=(404,))


async def _webhook_bites(client: Client, namespace: str) -> bool:
    """The API server takes up a new webhook a while after it has stored it."""
    try:
        await client.delete(core_path("serviceaccounts", namespace, "default"), {"dryRun": ["All"]})
    except ApiError as error:
        return _DOWN in str(error)
    return False


async def _cut_api(hand: Stagehand) -> None:
    await asyncio.to_thread(hand.sandbox.stop_api_server)
    hand.start()
    await asyncio.sleep(30 / SPEED)
    await asyncio.to_thread(hand.sandbox.start_api_server)


def _alike(count: int, tag: str = "1") -> Callable[[str], list[Job]]:
    return lambda repository: [Job(f"item-{n}", f"{repository}:{tag}") for n in range(count)]


def _half_doomed(repository: str) -> list[Job]:
    return [Job(f"item-{n}", f"{repository}:1", seconds=5, doomed=n < 2) for n in range(4)]


def _crowd(repository: str) -> list[Job]:
    image = f"{repository}:1"
    small = [Job(f"small-{n}", image, seconds=2 + n % 4 * 0.7, cpu="250m") for n in range(20)]
    return [*small, Job("large", image, cpu="1", late=True)]


def _hungry(repository: str) -> list[Job]:
    uses = ("40Mi", "100Mi", "200Mi")
    return [
        Job(f"item-{n}", f"{repository}:1", memory="64Mi", uses_memory=x)
        for n, x in enumerate(uses)
    ]


def scenes() -> list[Scene]:
    throttled = [_ARGO, _FLYTE, Way("Flyte, watched", FLYTE)]
    mistyped = [replace(_ARGO, hangs=True), _FLYTE, Way("Argo, watched", ARGO)]
    evicted, by_runner = [_ARGO, _FLYTE, _HARDENED], [_EITHER, _RUNNER]
    return [
        Scene("throttle", "Registry answers 429 for 4 min", _alike(12), _throttle, throttled),
        Scene("typo", "Mistyped image", _alike(3, "lastest"), _mistype, mistyped),
        Scene("eviction", "Two running pods are evicted", _half_doomed, _evict, evicted),
        Scene("quota", "Full quota, one large task", _crowd, _just_start, by_runner, cpu_quota="1"),
        Scene("memory", "Two tasks need more memory", _hungry, _just_start, by_runner),
        Scene("deletes", "Deletes fail for a while", _alike(4), _fail_deletes, by_runner),
        Scene(
            "outage", "API server is down at submission", _alike(4), _cut_api, by_runner, alone=True
        ),
    ]
