"""A stand-in for a workflow engine, which has the habits of Argo or of Flyte.

It gives up only where the real one does with its default settings, and nowhere sooner. So it asks
a full quota again, and repeats each create and delete for as long as its error can clear.
"""

import asyncio
import itertools
import math
from dataclasses import dataclass

import msgspec

from bide.demo.jobs import SPEED, Job
from bide.kube import ApiError, Client, core_path
from bide.sandbox.calls import Calls
from bide.verdicts.losses import out_of_memory
from bide.verdicts.objects import Pod
from bide.verdicts.roles import Roles

_ROUND = 0.5


@dataclass(frozen=True)
class Habits:
    """Where the engines differ, for a task that has no retries of its own."""

    # How long a pod may fail to pull, in seconds of the engine's time.
    pull_patience: float
    # How many deleted pods a task survives.
    losses: int
    # Whether a deleted pod counts as lost though it never ran.
    counts_unstarted: bool


ARGO = Habits(math.inf, losses=0, counts_unstarted=False)
FLYTE = Habits(180 / SPEED, losses=3, counts_unstarted=True)


class _Pods(msgspec.Struct):
    items: list[Pod]


class Engine:
    """Runs the tasks of one namespace, whose pods it reads once a round.

    `time` counts the rounds, as seconds. It is never ahead of the wall's clock, and falls behind
    as the machine slows, so that what happens first in a scene does not depend on the machine.
    """

    def __init__(self, client: Client, namespace: str, owner: object, habits: Habits) -> None:
        self.time = 0.0
        self._calls = Calls(client, width=32)
        self._namespace, self._owner, self._habits = namespace, owner, habits
        self._next_round = asyncio.Future[dict[str, Pod]]()
        # As in one pass of a real engine, tasks ask for their pods in order.
        self._creating = asyncio.Lock()
        # By the UID of each pod that waits on its node: the `time` at which it will be given up.
        self._gives_up: dict[str, float] = {}

    async def make_rounds(self) -> None:
        while True:
            await asyncio.sleep(_ROUND)
            this, self._next_round = self._next_round, asyncio.Future()
            reply = await self._calls.make(lambda c: c.get(core_path("pods", self._namespace)))
            pods = msgspec.json.decode(reply or b"", type=_Pods).items
            self.time += _ROUND
            this.set_result({pod.metadata.name: pod for pod in pods})

    async def look(self) -> dict[str, Pod]:
        """The pods by name, as read after this call."""
        return await asyncio.shield(self._next_round)

    def patience_left(self, pod: Pod) -> float:
        """The seconds until it gives up on this pod's pull."""
        fresh = self.time + self._habits.pull_patience
        return self._gives_up.get(pod.metadata.uid, fresh) - self.time

    async def run(self, job: Job) -> None:
        losses = 0
        for number in itertools.count():
            job.pod = f"{job.name}-{number}"
            job.move_to("waiting")
            await self._create(job)
            if pod := await self._follow(job):
                job.move_to("succeeded" if pod.status.phase == "Succeeded" else "failed")
                await self._delete(job)
                return
            job.note = "pod deleted"
            losses += job.state == "running" or self._habits.counts_unstarted
            if losses > self._habits.losses:
                job.move_to("failed")
                return

    async def _create(self, job: Job) -> None:
        manifest, path = job.manifest(), core_path("pods", self._namespace)
        manifest["metadata"] |= {"name": job.pod, "ownerReferences": [self._owner]}
        while True:
            try:
                async with self._creating:
                    await self._calls.make(lambda c: c.create(path, manifest))
                return
            except ApiError as error:
                if error.status.reason == "AlreadyExists":  # an earlier try's reply was lost
                    return
                if "quota" not in str(error):
                    raise
            job.note = "exceeded quota"
            await self.look()

    async def _delete(self, job: Job) -> None:
        path = core_path("pods", self._namespace, job.pod)
        await self._calls.make(lambda c: c.delete(path), tolerate=(404,))

    async def _follow(self, job: Job) -> Pod | None:
        """The task's pod once the engine is done with it. None if somebody else deleted it."""
        while pod := (await self.look()).get(job.pod):
            if pod.metadata.deletion_timestamp and pod.status.phase != "Succeeded":
                break
            job.note = next((waiting.reason for _, waiting in pod.waiting()), pod.status.reason)
            if pod.finished:
                job.note = "OOMKilled" if out_of_memory(pod, Roles()) else job.note
                return pod
            if pod.status.phase == "Running":
                job.move_to("running")
            elif pod.statuses:
                self._gives_up.setdefault(pod.metadata.uid, self.time + self._habits.pull_patience)
                if job.note == "ImagePullBackOff" and self.patience_left(pod) <= 0:
                    return pod
        return None
