"""The part of `bide serve` that minds Jobs whose pods are refused.

The executor of a resource template polls its Job for ever, and sees nothing wrong: the refusal is
only in the Job's Events. This loop repeats it on the step's pod, and ends the wait when
`quota_wait` runs out. It knows a step's Job by the field manager that `harden` names after the pod.

Only a Job that has never had a pod is ended, so no work is lost. Every write is guarded, and the
same from any replica, so the loop needs no leader.
"""

import asyncio
import logging
from datetime import datetime

import msgspec

from bide.adapter import (
    POLICY_ANNOTATION,
    VERDICT_ANNOTATION,
    Action,
    Clocks,
    Event,
    Fields,
    History,
    Mark,
    Metadata,
    Observation,
    Outlook,
    Pod,
    Status,
    Verdict,
    causes,
    decide,
    diagnose,
    epoch,
    is_ignored,
)
from bide.adapter.serve import ApiError, Cap, Informer, Reporter, Server, core_path
from bide_argo import pods
from bide_argo.hardening.resources import MANAGER_PREFIX

log = logging.getLogger("bide.argo")

_INTERVAL = 5.0
_REFUSALS = {"fieldSelector": "reason=FailedCreate,involvedObject.kind=Job"}


class _JobSpec(Fields, frozen=True):
    suspend: bool = False


class _JobStatus(Fields, frozen=True):
    start_time: datetime | None = None
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    terminating: int = 0
    uncounted_terminated_pods: dict[str, list[str]] = msgspec.field(default_factory=dict)


class _Job(Fields, frozen=True):
    metadata: Metadata
    spec: _JobSpec = _JobSpec()
    status: _JobStatus = _JobStatus()

    @property
    def awaits_first_pod(self) -> bool:
        status = self.status
        counts = (status.active, status.succeeded, status.failed, status.terminating)
        had_pods = any(counts) or any(status.uncounted_terminated_pods.values())
        return not (had_pods or self.spec.suspend or self.metadata.deletion_timestamp)

    @property
    def step_pod(self) -> str | None:
        managers = (each.manager for each in self.metadata.managed_fields)
        ours = (each for each in managers if each.startswith(MANAGER_PREFIX))
        return next((each.removeprefix(MANAGER_PREFIX) for each in ours), None)


async def mind_jobs(server: Server) -> None:
    """Run until cancelled."""
    async with asyncio.TaskGroup() as group:
        for namespace in server.namespaces:
            minder = _Minder(server, namespace)
            group.create_task(minder.reporter.run())
            group.create_task(minder.refusals.run())
            group.create_task(minder.run())


class _Minder:
    def __init__(self, server: Server, namespace: str) -> None:
        self.reporter = Reporter(server.client, namespace)
        path = core_path("events", namespace)
        self.refusals = Informer(server.client, path, Event, query=_REFUSALS)
        self._server, self._client, self._namespace = server, server.client, namespace
        self._now = server.client.clock.now
        self._cap = Cap(server.actions_per_minute)
        # By the Job's UID: its last refusal that was looked at, and when to look regardless.
        self._looked: dict[str, tuple[str, float]] = {}
        self._complaint = ""

    async def run(self) -> None:
        while True:
            await self._look_around()
            await asyncio.sleep(_INTERVAL)

    async def _look_around(self) -> None:
        await self.refusals.current.wait()
        events = self.refusals.objects.values()
        latest = {e.involved_object.uid: e for e in sorted(events, key=lambda e: e.last_seen)}
        self._looked = {uid: each for uid, each in self._looked.items() if uid in latest}
        for uid, event in latest.items():
            version, due = self._looked.get(uid, ("", 0.0))
            if version == event.metadata.resource_version and self._now() < due:
                continue
            try:
                due = await self._look_at(event)
            except ApiError as error:
                due = float("inf") if error.code == 404 else 0.0
                self._complain(error)
            self._looked[uid] = event.metadata.resource_version, due

    async def _look_at(self, event: Event) -> float:
        """Judge the Job that was refused a pod, and say when to look again."""
        path = f"/apis/batch/v1/namespaces/{self._namespace}/jobs/{event.involved_object.name}"
        job = msgspec.json.decode(await self._client.get(path), type=_Job)
        if job.metadata.uid != event.involved_object.uid or not job.step_pod:
            return float("inf")
        if not job.awaits_first_pod:
            return self._now() + 12 * _INTERVAL
        pod_path = core_path("pods", self._namespace, job.step_pod)
        pod = msgspec.json.decode(await self._client.get(pod_path), type=Pod)
        if pod.finished or is_ignored(pod) or not pods.recognise(pod):
            return float("inf")

        now = self._now()
        verdict = self._judge(job, event, pod, now)
        if verdict.action is Action.WAIT and verdict.deadline:
            self._say(
                pod, "Wait", verdict, Outlook().sentence(verdict.deadline, self._server.observe)
            )
            return verdict.deadline
        if self._server.observe:
            self._say(pod, "Fail", verdict, "bide only observes, and leaves the Job alone.")
            return float("inf")
        if not self._cap.take(now):
            return self._cap.next_free(now)
        # Without its Job the executor fails, and the Watcher then shows the mark's message.
        guards = {"uid": job.metadata.uid, "resourceVersion": job.metadata.resource_version}
        await self._client.delete(
            path, {"preconditions": guards, "propagationPolicy": "Background"}
        )
        self._say(pod, "Fail", verdict, "The Job is deleted.")
        mark = Mark.of(pod, verdict, Clocks(), ended_at=now).to_json()
        metadata = {"uid": pod.metadata.uid, "annotations": {VERDICT_ANNOTATION: mark}}
        await self._client.patch(pod_path, {"metadata": metadata})
        return float("inf")

    def _judge(self, job: _Job, event: Event, pod: Pod, now: float) -> Verdict:
        stored = pod.metadata.annotations.get(POLICY_ANNOTATION)
        policy = self._server.site.resolve_stored(stored).policy  # the Watcher reports its faults
        refusal = Status(message=event.message.removeprefix("Error creating: "))
        found = diagnose(Observation(refusal=refusal), self._server.plugins)
        # The Job controller asks again by itself, so any refusal can still clear.
        cause = msgspec.structs.replace(causes.QUOTA_FULL, name=found.cause.name)
        evidence = f"Job {job.metadata.name} cannot create its pods: {found.evidence}"
        since = epoch(job.status.start_time or job.metadata.creation_timestamp)
        found = msgspec.structs.replace(found, cause=cause, evidence=evidence)
        return decide(found, policy, History(since), now)

    def _say(self, pod: Pod, reason: str, verdict: Verdict, more: str) -> None:
        text = f"{verdict.message} {more}"
        log.info("%s/%s %s: %s", self._namespace, pod.metadata.name, reason, text)
        self.reporter.say(pod.metadata, reason, verdict.cause, text, warning=reason != "Wait")

    def _complain(self, error: ApiError) -> None:
        if not error.can_clear and error.code != 404 and self._complaint != str(error):
            self._complaint = str(error)
            log.error("cannot mind the Jobs of %s: %s", self._namespace, error)
