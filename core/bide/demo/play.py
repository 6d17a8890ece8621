"""Plays the scenes, with the real Watcher, Runner and Reaper."""

import asyncio
import time

from bide.control.namespace import Namespace
from bide.control.server import Server
from bide.demo.adapter import Adapter
from bide.demo.jobs import SPEED
from bide.demo.scenes import Scene, Stagehand
from bide.kube import Client
from bide.plugins import load_plugins
from bide.runner import Runner
from bide.sandbox import Sandbox
from bide.verdicts.policy import Policy, SitePolicy
from bide.watcher.watcher import Watcher

# No scene lets another wait run out. If those were shortened too, a busy machine would.
_SITE = SitePolicy(Policy(fail_grace=Policy().fail_grace / SPEED, max_memory="1Gi"))


async def play(sandbox: Sandbox, scenes: list[Scene]) -> None:
    async with Client.connect(sandbox.kubeconfig) as client, asyncio.TaskGroup() as tasks:
        await asyncio.gather(
            *(lane.prepare(client, s.cpu_quota) for s in scenes for lane in s.lanes)
        )
        helped = {scene.with_bide.namespace: scene.with_bide for scene in scenes}
        adapter = Adapter(lambda pod: helped[pod.metadata.namespace].engine.patience_left(pod))
        served = tuple(name for name, lane in helped.items() if lane.way.by_runner)
        server = Server(client, load_plugins(adapter), served, _SITE)
        runner = Runner.of(server)
        parts: list[Runner | Watcher] = [runner]
        parts += [
            Watcher(Namespace(server, name), lane.hear)
            for name, lane in helped.items()
            if name not in served
        ]
        loops = [tasks.create_task(part.run()) for part in parts]
        await asyncio.gather(*(part.ready.wait() for part in parts))
        for alone in (False, True):
            async with asyncio.TaskGroup() as group:
                for scene in (scene for scene in scenes if scene.alone == alone):
                    group.create_task(_play_scene(scene, sandbox, client, runner))
        for loop in loops:
            loop.cancel()
        await server.reaper.close()


async def _play_scene(scene: Scene, sandbox: Sandbox, client: Client, runner: Runner) -> None:
    async with asyncio.TaskGroup() as tasks:
        runs: list[asyncio.Task[None]] = []

        def start() -> None:
            runs.extend(tasks.create_task(lane.run(runner)) for lane in scene.lanes)

        await scene.fault(Stagehand(sandbox, client, scene.lanes, start))
        lanes = list(zip(scene.lanes, runs, strict=True))
        await asyncio.wait([run for lane, run in lanes if not lane.way.hangs])
        for lane, run in lanes:
            lane.left_at = time.time()
            run.cancel()
