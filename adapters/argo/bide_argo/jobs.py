"""The controller in `bide serve` that minds Jobs whose pods are refused.

The executor of a resource template polls its Job for ever, and sees nothing wrong: the refusal is
only in the Job's Events. This controller repeats it on the step's pod, and ends the wait when
`quota_wait` runs out. It knows a step's Job by the field manager that `harden` names after the pod.

Only a Job that has never had a pod is ended, so no work is lost. Every write is guarded, and the
same from any replica, so it needs no leader.
"""

import asyncio
from datetime import datetime
from functools import partial

import msgspec
from msgspec.structs import replace

from bide.adapter import (
    UNREADABLE,
    VERDICT_ANNOTATION,
    Action,
    Clocks,
    Event,
    Fields,
    History,
    Kind,
    Mark,
    Metadata,
    Observation,
    Outlook,
    Pod,
    Status,
    Transition,
    Verdict,
    causes,
    epoch,
    excerpt,
    is_ignored,
)
from bide.adapter.serve import (
    ApiError,
    Controller,
    Namespace,
    Server,
    Source,
    Step,
    api_path,
    core_path,
)
from bide_argo import pods
from bide_argo.hardening.resources import MANAGER_PREFIX

# How soon to look again at a Job that has had a pod, or is suspended.
_LOOK_AGAIN = 60.0
_CALLS_AT_ONCE = 4
_REFUSALS = Source(
    "v1",
    "events",
    Event,
    {"fieldSelector": "reason=FailedCreate,involvedObject.kind=Job"},
    slim=lambda event: replace(event, message=excerpt(event.message, 2048)),
    largest=32_768,
)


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


async def run_in_each_namespace(server: Server) -> None:
    await server.served.run_in_each("argo-jobs", JobController)


class JobController(Controller):
    """The controller of one namespace's Jobs that have been refused a pod. Its keys are UIDs."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace, "argo-jobs")
        self.watch(_REFUSALS, self._on_refusal)
        # By the Job's UID: its last refusal, and the kind and topic of what has been told of it.
        self._last: dict[str, tuple[Event, set[tuple[Kind, str]]]] = {}
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)

    def reconcile(self, key: str) -> Step | None:
        return partial(self._look_at, key, self._last[key][0]) if key in self._last else None

    def tell(self, key: str, transition: Transition, pod: Pod | None = None) -> None:
        """Record the transition, once for each Job, kind and topic."""
        told = self._last[key][1] if key in self._last else set()
        if (transition.kind, transition.topic) not in told:
            told.add((transition.kind, transition.topic))
            super().tell(key, transition, pod)

    def _on_refusal(self, old: Event | None, new: Event | None) -> None:
        if new:
            last, told = self._last.get(key := new.involved_object.uid, (new, set()))
            self._last[key] = max(new, last, key=lambda event: event.last_seen), told
            self.work.add(key)
        if old and (known := self._last.get(key := old.involved_object.uid)):
            moved = not new or new.involved_object.uid != key
            if moved and known[0].metadata.uid == old.metadata.uid:
                del self._last[key]
                self.forget(key)

    async def _look_at(self, key: str, event: Event) -> None:
        try:
            async with self._turns:
                await self._mind(key, event)
        except UNREADABLE as error:
            text = f"Job {event.involved_object.name} or its step's pod cannot be read: {error}"
            self.namespace.server.passed_over(self.namespace.name, text)
        except ApiError as error:
            if error.code != 404:
                raise

    async def _mind(self, key: str, event: Event) -> None:
        """Judge the Job that was refused a pod, and end it if its wait is over."""
        namespace = self.namespace
        path = api_path("batch/v1", "jobs", namespace.name, event.involved_object.name or ".")
        job = msgspec.json.decode(await self.client.get(path), type=_Job)
        if job.metadata.uid != key or not job.step_pod:
            return
        if not job.awaits_first_pod:
            self.work.add_after(key, _LOOK_AGAIN)
            return
        pod_path = core_path("pods", namespace.name, job.step_pod)
        pod = msgspec.json.decode(await self.client.get(pod_path), type=Pod)
        if pod.finished or is_ignored(pod) or not pods.recognise(pod):
            return

        now = self.clock.now()
        verdict = self._judge(job, event, pod, now)
        if verdict.action is Action.WAIT and verdict.deadline:
            until = Outlook().sentence(verdict.deadline, namespace.observe)
            self.tell(key, Transition.to(verdict, until), pod)
            self.work.add_at(key, verdict.deadline)
        elif namespace.observe:
            left = "bide only observes, and leaves the Job alone."
            self.tell(key, Transition.to(verdict, left), pod)
        elif self.admit(key):
            # Without its Job the executor fails, and the Watcher then shows the mark's message.
            guards = {"uid": job.metadata.uid, "resourceVersion": job.metadata.resource_version}
            options = {"preconditions": guards, "propagationPolicy": "Background"}
            await self.client.delete(path, options)
            self.tell(key, Transition.to(verdict, "The Job is deleted."), pod)
            mark = Mark.of(pod, verdict, Clocks(), ended_at=now).to_json()
            metadata = {"uid": pod.metadata.uid, "annotations": {VERDICT_ANNOTATION: mark}}
            await self.client.patch(pod_path, {"metadata": metadata})

    def _judge(self, job: _Job, event: Event, pod: Pod, now: float) -> Verdict:
        judge = self.namespace.judge
        refusal = Status(message=event.message.removeprefix("Error creating: "))
        found, problems = judge.diagnose(Observation(refusal=refusal))
        for problem in problems:
            self.tell(job.metadata.uid, problem, pod)
        # The Job controller asks again by itself, so any refusal can still clear.
        cause = replace(causes.QUOTA_FULL, name=found.cause.name)
        evidence = f"Job {job.metadata.name} cannot create its pods: {found.evidence}"
        since = epoch(job.status.start_time or job.metadata.creation_timestamp) or now
        found = replace(found, cause=cause, evidence=evidence)
        return judge.weigh(found, History(since), now, pod).verdict
