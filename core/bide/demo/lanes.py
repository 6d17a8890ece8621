"""A lane is one namespace, in which one scene's tasks are run in one way."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from bide.demo.engine import FLYTE, Engine, Habits
from bide.demo.jobs import JOB_LABEL, Job
from bide.kube import Client, core_path
from bide.runner import Phase, Runner
from bide.sandbox.calls import Calls
from bide.verdicts.decision import Verdict
from bide.verdicts.objects import Pod

_STATES = {Phase.RUNNING: "running", Phase.SUCCEEDED: "succeeded", Phase.FAILED: "failed"}
_GLANCE = 0.1


@dataclass(frozen=True)
class Way:
    """Who runs a lane's tasks."""

    title: str
    habits: Habits = FLYTE
    # The Runner makes the pods, and the engine only counts them.
    by_runner: bool = False
    # Its tasks never end, so the scene does not wait for them.
    hangs: bool = False


@dataclass
class Lane:
    namespace: str
    way: Way
    jobs: list[Job]
    began: float | None = None
    # When the scene stopped waiting for it.
    left_at: float | None = None
    # Pods that are still there, though all tasks have ended.
    left_behind: int = 0
    engine: Engine = field(init=False)

    @property
    def seconds(self) -> float:
        """From its start to its last task's end, or to now."""
        ends = [job.ended_at or self.left_at or time.time() for job in self.jobs]
        return max(ends) - self.began if self.began else 0.0

    async def prepare(self, client: Client, cpu_quota: str | None) -> None:
        """Make the namespace, and a ConfigMap that stands for the workflow."""
        calls, named = Calls(client, width=1), {"metadata": {"name": "demo"}}

        async def create(path: str, body: object) -> None:
            await calls.make(lambda c: c.create(path, body), tolerate=(409,))

        async def read(resource: str, name: str, holding: bytes) -> bytes:
            path = core_path(resource, self.namespace, name)
            while True:
                reply = await calls.make(lambda c: c.get(path), tolerate=(404,))
                if reply and holding in reply:
                    return reply
                await asyncio.sleep(_GLANCE)

        await create("/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        await create(core_path("configmaps", self.namespace), named)
        uid = msgspec.json.decode(await read("configmaps", "demo", b"uid"))["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "demo", "uid": uid}
        self.engine = Engine(client, self.namespace, owner, self.way.habits)
        if cpu_quota:
            quota = named | {"spec": {"hard": {"requests.cpu": cpu_quota}}}
            await create(core_path("resourcequotas", self.namespace), quota)
            await read("resourcequotas", "demo", b'"used"')
        await read("serviceaccounts", "default", b"uid")

    async def run(self, runner: Runner) -> None:
        """Run the tasks, and return when their pods have gone."""

        async def run_job(job: Job) -> None:
            await until(lambda: not job.late or any(each.started_at for each in self.jobs))
            await (self._by_runner(job, runner) if self.way.by_runner else self.engine.run(job))

        self.began = time.time()
        async with asyncio.TaskGroup() as tasks:
            rounds = tasks.create_task(self.engine.make_rounds())
            for job in self.jobs:
                tasks.create_task(run_job(job))
            await until(lambda: all(job.ended_at for job in self.jobs))
            while pods := await self.engine.look():
                self.left_behind = len(pods)
            self.left_behind = 0
            rounds.cancel()

    async def _by_runner(self, job: Job, runner: Runner) -> None:
        job.note = "waiting for the API server"
        claimant = job.name.partition("-")[0]
        attempt = await runner.submit(
            job.name, job.manifest(), namespace=self.namespace, claimant=claimant
        )
        while True:
            job.verdict = attempt.verdict
            job.move_to(_STATES.get(attempt.phase, "waiting"))
            if attempt.finished:
                return
            await asyncio.sleep(_GLANCE)
            attempt = await runner.get(self.namespace, attempt.name) or attempt

    def hear(self, pod: Pod, verdict: Verdict) -> None:
        """Take a verdict from the Watcher."""
        for job in self.jobs:
            if job.name == pod.metadata.labels.get(JOB_LABEL) and not job.ended_at:
                job.verdict = verdict


async def until(holds: Callable[[], object]) -> None:
    while not holds():
        await asyncio.sleep(_GLANCE)
