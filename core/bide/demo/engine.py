"""A stand-in for a workflow engine, and its adapter.

It has the habits of the real ones. It asks a full quota again about every 10 s. It gives up on a
pull after 3 minutes. It creates a pod again if it vanishes before it has run. Anything else that
goes wrong fails the task, which has no retries. It deletes a finished pod with one try.
"""

import asyncio
import contextlib
import random
import time
from dataclasses import dataclass

import msgspec

from bide.demo.jobs import JOB_LABEL, SPEED, Job
from bide.kube import ApiError, Client, core_path
from bide.plugins import diagnose, hookimpl
from bide.verdicts.decision import History, decide
from bide.verdicts.diagnosis import Action, Observation
from bide.verdicts.mark import Mark
from bide.verdicts.objects import Pod, epoch
from bide.verdicts.policy import Policy
from bide.verdicts.steering import Replacement, Step, Task, show_message, stop_by_deadline

_ENGINE = "demo"
_QUOTA_POLL = 10 / SPEED
_PULL_PATIENCE = 180 / SPEED
_LOOK_EVERY = 0.4


class Adapter:
    @hookimpl
    def bide_recognise(self, pod: Pod) -> Task | None:
        name = pod.metadata.labels.get(JOB_LABEL)
        return Task(_ENGINE, name, main=("main",)) if name else None

    @hookimpl
    def bide_end(self, pod: Pod, mark: Mark) -> Step | None:
        if pod.finished:
            return show_message(pod, mark.verdict.message)
        return None if pod.spec.active_deadline_seconds else stop_by_deadline()

    @hookimpl
    def bide_replace(self, pod: Pod) -> Replacement:
        return Replacement(_born(pod) + _PULL_PATIENCE * 0.6, grace_seconds=0)


@dataclass
class Engine:
    """With a `policy` it is hardened: it asks bide whose fault a failed pod was."""

    client: Client
    namespace: str
    owner: dict[str, str]
    policy: Policy | None = None

    async def run(self, job: Job) -> None:
        path, resubmits = core_path("pods", self.namespace, job.name), 0
        await asyncio.sleep(job.comes_after)
        while await self._create(job):
            if not (pod := await self._follow(job, path)):
                continue
            if self.policy and pod.status.phase != "Succeeded":
                history = History(spent={"resubmits": resubmits})
                job.verdict = decide(diagnose(Observation(pod)), self.policy, history, time.time())
                if job.verdict.action is Action.RESUBMIT:
                    resubmits += 1
                    job.move_to("waiting")
                    continue
            with contextlib.suppress(ApiError):
                await self.client.delete(path)
            job.move_to("succeeded" if pod.status.phase == "Succeeded" else "failed")
            return
        job.move_to("failed")

    async def _create(self, job: Job) -> bool:
        manifest = job.manifest()
        manifest["metadata"]["ownerReferences"] = [self.owner]
        while True:
            try:
                await self.client.create(core_path("pods", self.namespace), manifest)
            except ApiError as error:
                if "exceeded quota" not in str(error) and error.code != 409:
                    job.note = "the create got no reply" if error.code == 0 else str(error)
                    return False
                job.note = "exceeded quota"
                await asyncio.sleep(_QUOTA_POLL * random.uniform(0.5, 1.5))
            else:
                return True

    async def _follow(self, job: Job, path: str) -> Pod | None:
        """The pod once the engine is done with it. None if it vanished before it ran."""
        last = None
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            try:
                last = pod = msgspec.json.decode(await self.client.get(path), type=Pod)
            except ApiError as error:
                if error.code != 404:
                    continue
                job.note = "pod deleted"
                return last if job.state == "running" else None
            job.note = next((waiting.reason for _, waiting in pod.waiting()), pod.status.reason)
            if pod.metadata.deletion_timestamp:
                job.note = "pod deleted"
            if pod.finished:
                return pod
            if pod.status.phase == "Running":
                job.move_to("running")
            elif job.note == "ImagePullBackOff" and time.time() > _born(pod) + _PULL_PATIENCE:
                return pod


def _born(pod: Pod) -> float:
    return epoch(pod.metadata.creation_timestamp) or 0.0
