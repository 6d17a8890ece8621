"""What is measured, each in a process of its own: `subjects NAME KUBECONFIG SIZE` prints JSON."""

import asyncio
import contextlib
import gc
import json
import resource
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.watcher.replay import BURST_SECONDS
from bide.control.server import Server
from bide.kube import Client
from bide.plugins import load_plugins
from bide.verdicts.decision import Verdict
from bide.verdicts.objects import Pod
from bide.watcher.watcher import Watcher

Figures = dict[str, Any]


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


@contextlib.asynccontextmanager
async def watching(
    kubeconfig: str, namespace: str, heard: Callable[[Pod, Verdict], None]
) -> AsyncIterator[Client]:
    """The real Watcher with both adapters. It observes: it writes Events, and nothing to pods."""
    async with Client.connect(kubeconfig) as client:
        server = Server(client, load_plugins(), (namespace,), observe=True)
        gc.freeze()  # as `bide serve` does
        running = asyncio.create_task(Watcher(server.served[namespace], heard).run())
        yield client
        running.cancel()
        await asyncio.wait([running])


async def until(holds: Callable[[], object]) -> None:
    async with asyncio.timeout(900):
        while not holds():
            await asyncio.sleep(0.05)


async def bide_stream(kubeconfig: str, count: int) -> Figures:
    judged: set[str] = set()
    async with watching(
        kubeconfig, f"stream-{count}-bide", lambda pod, _: judged.add(pod.metadata.resource_version)
    ):
        await until(lambda: judged)  # leaves out the start, as for the client
        before, began = len(judged), time.process_time()
        await until(lambda: str(count + 1) in judged)
        return {"per_second": (len(judged) - before) / (time.process_time() - began)}


async def client_stream(kubeconfig: str, count: int) -> Figures:
    from kubernetes import client, config, watch

    config.load_kube_config(kubeconfig)
    events = watch.Watch().stream(client.CoreV1Api().list_namespaced_pod, f"stream-{count}-client")
    next(events)  # leaves out the loading of its models
    began = time.process_time()
    phases = [event["object"].status.phase for event in islice(events, count - 1)]
    return {"per_second": len(phases) / (time.process_time() - began)}


async def bide_burst(kubeconfig: str, rate: int) -> Figures:
    delays: dict[str, float] = {}

    def heard(pod: Pod, verdict: Verdict) -> None:
        delays.setdefault(pod.metadata.uid, time.time() - float(pod.metadata.resource_version))

    async with watching(kubeconfig, f"burst-{rate}-bide", heard):
        await until(lambda: len(delays) == rate * BURST_SECONDS)
    return {"p99": sorted(delays.values())[len(delays) * 99 // 100]}


async def client_burst(kubeconfig: str, rate: int) -> Figures:
    """It cannot keep up, so only the burst's first second is read."""
    from kubernetes import client, config, watch

    config.load_kube_config(kubeconfig)
    events = watch.Watch().stream(client.CoreV1Api().list_namespaced_pod, f"burst-{rate}-client")
    delays = [
        time.time() - float(e["object"].metadata.resource_version) for e in islice(events, rate)
    ]
    return {"p99": sorted(delays)[len(delays) * 99 // 100]}


async def bide_hold(kubeconfig: str, size: int) -> Figures:
    highest = -1

    def heard(pod: Pod, verdict: Verdict) -> None:
        nonlocal highest
        highest = max(highest, int(pod.metadata.uid[-12:]))

    began = time.process_time()
    async with watching(kubeconfig, f"hold-{size}", heard) as client:
        await until(lambda: highest >= size - 2)  # the last has finished, and is not judged
        figures: Figures = {"seconds": time.process_time() - began, "mib": [resident_mib()]}
        for turn in range(2, 7):
            await client.get("/churn")
            await until(lambda turn=turn: highest >= turn * size - 2)  # type: ignore[misc]
            figures["mib"].append(resident_mib())
        await asyncio.sleep(60)  # lets the backlog of Events drain
        began = time.process_time()
        await asyncio.sleep(30)
        return figures | {"idle": (time.process_time() - began) / 30}


async def client_hold(kubeconfig: str, size: int) -> Figures:
    from kubernetes import client, config

    config.load_kube_config(kubeconfig)
    api, pods, token = client.CoreV1Api(), [], ""
    while len(pods) < size:
        page = api.list_namespaced_pod(f"hold-{size}", limit=500, _continue=token)
        pods += page.items
        token = page.metadata.var_continue
    return {"mib": resident_mib()}


if __name__ == "__main__":
    subject: Callable[[str, int], Awaitable[Figures]] = globals()[sys.argv[1]]
    print(json.dumps(asyncio.run(subject(sys.argv[2], int(sys.argv[3])))))  # type: ignore[arg-type]
