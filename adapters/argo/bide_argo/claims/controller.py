"""The controller in `bide serve` that ends Workflows whose volume claims a quota refuses.

It leaves one as Argo does when a claim is refused for any other reason: in the phase `Error`, with
no exit handler run, and with the claims that were made kept for `argo retry`. The spec is never
touched. Argo releases the workflow's locks once it sees the label `completed`.

Argo's message can be stale, so the quota itself must bear it out. Every write is guarded, and the
same from any replica, so it needs no leader.
"""

import asyncio
import logging
import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from bide.adapter import (
    UNREADABLE,
    Action,
    Fields,
    History,
    Kind,
    Observation,
    Outlook,
    Pod,
    Status,
    Transition,
    Verdict,
    causes,
    diagnose_refusal,
    parse_quantity,
    timestamp,
)
from bide.adapter.claims import QuotaRefusal, ResourceQuota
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
from bide_argo.claims.waiting import ClaimWait, WaitingWorkflow
from bide_argo.deploy import CLAIMS, COMPLETED_LABEL, PHASE_LABEL, WAIT_ANNOTATION, WAITING

log = logging.getLogger("bide.argo")

_VERSION = "argoproj.io/v1alpha1"
# How soon to look again for Argo, for a right that is missing, or at a quota that has changed.
_LOOK_AGAIN = 30.0
_CALLS_AT_ONCE = 4


class _Identity(Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Message(Fields, frozen=True):
    message: str = ""


class _Pending(Fields, frozen=True):
    """All that is kept of a Pending workflow."""

    metadata: _Identity
    status: _Message = _Message()


_KIND: Any = _Pending  # its metadata is only what the cache itself reads
_PENDING = Source(
    _VERSION,
    "workflows",
    _KIND,
    {"labelSelector": f"{PHASE_LABEL}=Pending"},
    slim=lambda each: replace(each, status=_Message(each.status.message[: len(WAITING)])),
)


@dataclass(slots=True)
class _Seen:
    """A workflow that waits for a claim, as this replica knows it."""

    name: str
    # The wait as this replica last worked it out. An observer stores it nowhere else.
    wait: ClaimWait | None = None
    told: set[tuple[Kind, str]] = field(default_factory=set)


async def run_in_each_namespace(server: Server) -> None:
    """In a cluster without Argo, this opens no watch. It never holds up the server's readiness."""
    while not await _has_workflows(server):
        await server.client.clock.sleep(_LOOK_AGAIN)
    (ready := asyncio.Event()).set()
    await server.served.run_in_each(CLAIMS.name, ClaimController, ready)


async def _has_workflows(server: Server) -> bool:
    with suppress(ApiError):
        return b'"workflows"' in await server.client.get(f"/apis/{_VERSION}")
    return False


class ClaimController(Controller):
    """The controller of one namespace's Workflows that wait for a claim. Its keys are UIDs."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(namespace, CLAIMS.name)
        self._pending = self.watch(_PENDING, self._on_change)
        self.recorder.about = _VERSION, "Workflow"
        self.meter.state = lambda: (True, self.sees or bool(self._pending.refusal))
        self._seen: dict[str, _Seen] = {}
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)

    @property
    def refusal(self) -> str:
        """Always "", as the server goes on without this part."""
        if (error := self._pending.refusal) and error.code == 403:
            self._say_what_is_lacking(error)
        return ""

    def reconcile(self, key: str) -> Step | None:
        seen = self._seen.get(key)
        return partial(self._look_at, key, seen) if seen and not self.is_resting(key) else None

    def tell(self, key: str, transition: Transition, pod: Pod | None = None) -> None:
        """Record the transition, once for each wait, kind and topic."""
        told = self._seen[key].told if key in self._seen else set()
        if (transition.kind, transition.topic) not in told:
            told.add((transition.kind, transition.topic))
            super().tell(key, transition, pod)

    def _on_change(self, old: _Pending | None, new: _Pending | None) -> None:
        if new and new.status.message.startswith(WAITING):
            self._seen.setdefault(new.metadata.uid, _Seen(new.metadata.name))
            self.work.add(new.metadata.uid)
        elif old and self._seen.pop(old.metadata.uid, None):
            self.forget(old.metadata.uid)

    async def _look_at(self, key: str, seen: _Seen) -> None:
        try:
            async with self._turns:
                body = await self.client.get(self._path(seen.name))
                workflow = msgspec.json.decode(body, type=WaitingWorkflow)
                if workflow.metadata.uid == key and not workflow.metadata.deletion_timestamp:
                    await self._mind(key, seen, workflow)
        except UNREADABLE as error:
            text = f"Workflow {seen.name} cannot be read: {error}"
            self.namespace.server.passed_over(self.namespace.name, text)
        except ApiError as error:
            if error.code == 403 and diagnose_refusal(error.status).cause is causes.ACCESS_DENIED:
                self._say_what_is_lacking(error)
            elif error.code != 404:
                raise
            if key in self._seen:
                self.work.add_after(key, _LOOK_AGAIN)

    async def _mind(self, key: str, seen: _Seen, workflow: WaitingWorkflow) -> None:
        """Judge a workflow that waits for a claim, and end it if its wait is over."""
        if not (refusal := workflow.refusal):
            return
        observe, stored = self.namespace.observe, workflow.stored_wait
        if workflow.hands_off:
            seen.wait = None
            if stored and not observe and not workflow.is_ignored:
                await self._patch(workflow, {"annotations": {WAIT_ANNOTATION: None}})
            return
        if not await self._still_refuses(refusal):
            self.work.add_after(key, _LOOK_AGAIN)
            return

        now, known = self.clock.now(), stored or (seen.wait if observe else None)
        since = known.since if known else max(math.floor(now), workflow.began)
        verdict, about = self._judge(workflow, since, now), Pod(workflow.metadata)
        # An Event is named by its topic, and `argo retry` can bring the same trouble again.
        topic = f"{verdict.cause} {workflow.began}"
        if verdict.action is Action.WAIT and verdict.deadline:
            wait = ClaimWait(key, since, verdict.deadline)
            # Two servers whose policies differ must not overwrite each other without end.
            if not observe and (not stored or wait not in (stored, seen.wait)):
                text = msgspec.json.encode(wait).decode()
                await self._patch(workflow, {"annotations": {WAIT_ANNOTATION: text}})
            seen.wait, until = wait, Outlook().sentence(verdict.deadline, observe)
            self.tell(key, Transition.to(verdict, until, topic), about)
            self.work.add_at(key, verdict.deadline)
        elif verdict.action is not Action.FAIL:  # a site's own rule
            return
        elif observe:
            self.tell(key, replace(Transition.on(verdict, Kind.WOULD_END), topic=topic), about)
        elif self.admit(key):
            await self._end(workflow, verdict.message, now)
            self.tell(key, replace(Transition.on(verdict, Kind.ENDED), topic=topic), about)

    def _judge(self, workflow: WaitingWorkflow, since: float, now: float) -> Verdict:
        judge = self.namespace.judge
        refusal = Status(message=workflow.status.message.removeprefix(WAITING))
        found, problems = judge.diagnose(Observation(refusal=refusal))
        judged = judge.weigh(
            workflow.diagnosis(found),
            History(since),
            now,
            policy=workflow.policy,
            problems=problems,
        )
        for problem in judged.problems:
            self.tell(workflow.metadata.uid, problem, Pod(workflow.metadata))
        return judged.verdict

    async def _still_refuses(self, refusal: QuotaRefusal) -> bool:
        """Whether the quota has the limits that Argo was told, and still too little room."""
        path = core_path("resourcequotas", self.namespace.name, refusal.quota)
        quota = msgspec.json.decode(await self.client.get(path), type=ResourceQuota)
        hard, used = quota.spec.hard, quota.status.used
        return all(
            short.resource in hard and parse_quantity(hard[short.resource]) == short.limit
            for short in refusal.shortfalls
        ) and any(
            short.requested + parse_quantity(used.get(short.resource, 0)) > short.limit
            for short in refusal.shortfalls
        )

    async def _end(self, workflow: WaitingWorkflow, message: str, now: float) -> None:
        others = [each for each in workflow.status.conditions if each.get("type") != "Completed"]
        status = {
            "phase": "Error",
            "message": message,
            "finishedAt": timestamp(max(now, workflow.began)),
            "conditions": [*others, {"type": "Completed", "status": "True"}],
        }
        if not workflow.began:  # it has never been anything but Pending
            status["startedAt"] = status["finishedAt"]
        labels = {PHASE_LABEL: "Error", COMPLETED_LABEL: "true"}
        metadata = {"labels": labels, "annotations": {WAIT_ANNOTATION: None}}
        await self._patch(workflow, metadata, status=status)

    async def _patch(self, workflow: WaitingWorkflow, metadata: Any, **fields: object) -> None:
        meta = workflow.metadata
        guards = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        await self.client.patch(self._path(meta.name), {"metadata": guards | metadata, **fields})

    def _path(self, name: str) -> str:
        return api_path(_VERSION, "workflows", self.namespace.name, name)

    def _say_what_is_lacking(self, error: ApiError) -> None:
        lacking = self.namespace.server.lacking
        if CLAIMS.name not in lacking:
            lacking.add(CLAIMS.name)
            log.warning("%s. Until that is granted, %s.", error, CLAIMS.without)
