"""Plays the scenes, with the real Watcher, Runner and Reaper."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from functools import partial
from typing import Any

from bide.demo.engine import Adapter
from bide.demo.jobs import SPEED
from bide.demo.scenes import Scene, Stagehand
from bide.kube import Client
from bide.plugins import load_plugins
from bide.runner import Runner
from bide.runtime.server import Server
from bide.runtime.watcher import Watcher
from bide.sandbox import Sandbox
from bide.verdicts.policy import OPTIONS, Policy, SitePolicy

_CLEAN_UP = 20.0


async def play(sandbox: Sandbox, scenes: list[Scene]) -> None:
    waits = {name: option.default for name, option in OPTIONS.items()}
    policy = Policy.from_mapping({k: v / SPEED for k, v in waits.items() if not isinstance(v, int)})
    async with Client.connect(sandbox.kubeconfig) as client, asyncio.TaskGroup() as tasks:
        await asyncio.gather(
            *(lane.prepare(client, s.cpu_quota) for s in scenes for lane in s.lanes)
        )
        served = tuple(scene.with_bide.namespace for scene in scenes if scene.by_runner)
        server = Server(client, load_plugins(Adapter()), served, SitePolicy(policy))
        runner = Runner.of(server)
        guarded = [scene.with_bide for scene in scenes if not scene.by_runner]
        parts: list[Runner | Watcher] = [runner]
        parts += [Watcher(server, lane.namespace, lane.hear) for lane in guarded]
        loops = [tasks.create_task(part.run()) for part in parts]
        await asyncio.gather(*(part.ready.wait() for part in parts))

        def start(scene: Scene, group: asyncio.TaskGroup) -> None:
            bare, helped = scene.lanes
            bare.began = helped.began = time.time()
            for job, twin in zip(bare.jobs, helped.jobs, strict=True):
                group.create_task(bare.by_engine(job, client, None))
                work: Coroutine[Any, Any, None] = (
                    helped.by_runner(twin, runner)
                    if scene.by_runner
                    else helped.by_engine(twin, client, policy)
                )
                group.create_task(work)

        for alone in (False, True):
            async with asyncio.TaskGroup() as group:
                for scene in (scene for scene in scenes if scene.alone == alone):
                    hand = Stagehand(sandbox, client, scene, partial(start, scene, group))
                    group.create_task(scene.fault(hand))
        await _count_leftovers(client, scenes)
        for loop in loops:
            loop.cancel()
        await server.reaper.close()


async def _count_leftovers(client: Client, scenes: list[Scene]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CLEAN_UP):
            for scene in scenes:
                while await scene.with_bide.count_pods(client):
                    await asyncio.sleep(0.2)
    for lane in (lane for scene in scenes for lane in scene.lanes):
        lane.left_behind = await lane.count_pods(client)
