"""A lane is one namespace, in which one scene's tasks are run in one way."""

import asyncio
from dataclasses import dataclass, field

import msgspec

from bide.demo.engine import Engine
from bide.demo.jobs import JOB_LABEL, Job
from bide.kube import ApiError, Client, core_path
from bide.runner import Phase, Runner
from bide.verdicts.decision import Verdict
from bide.verdicts.objects import Pod
from bide.verdicts.policy import Policy

_STATES = {Phase.RUNNING: "running", Phase.SUCCEEDED: "succeeded", Phase.FAILED: "failed"}


@dataclass
class Lane:
    namespace: str
    jobs: list[Job]
    began: float | None = None
    # Pods that were still there when the demo ended.
    left_behind: int = 0
    _owner: dict[str, str] = field(default_factory=dict)

    async def prepare(self, client: Client, cpu_quota: str | None) -> None:
        """Make the namespace, and a ConfigMap that stands for the workflow."""
        await client.create("/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        named = {"metadata": {"name": "demo"}}
        reply = await client.create(core_path("configmaps", self.namespace), named)
        uid = msgspec.json.decode(reply)["metadata"]["uid"]
        self._owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "demo", "uid": uid}
        if cpu_quota:
            quota = named | {"spec": {"hard": {"requests.cpu": cpu_quota}}}
            await client.create(core_path("resourcequotas", self.namespace), quota)
            await _until_holds(
                client, core_path("resourcequotas", self.namespace, "demo"), b'"used"'
            )
        await _until_holds(client, core_path("serviceaccounts", self.namespace, "default"), b"uid")

    async def by_engine(self, job: Job, client: Client, policy: Policy | None) -> None:
        await Engine(client, self.namespace, self._owner, policy).run(job)

    async def by_runner(self, job: Job, runner: Runner) -> None:
        await asyncio.sleep(job.comes_after)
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
            await asyncio.sleep(0.1)
            attempt = await runner.get(self.namespace, attempt.name) or attempt

    def hear(self, pod: Pod, verdict: Verdict) -> None:
        """Take a verdict from the Watcher."""
        for job in self.jobs:
            if job.name == pod.metadata.labels.get(JOB_LABEL) and not job.ended_at:
                job.verdict = verdict

    async def count_pods(self, client: Client) -> int:
        return len(
            msgspec.json.decode(await client.get(core_path("pods", self.namespace)))["items"]
        )


async def _until_holds(client: Client, path: str, text: bytes) -> None:
    while True:
        try:
            if text in await client.get(path):
                return
        except ApiError as error:
            if error.code != 404:
                raise
        await asyncio.sleep(0.1)
