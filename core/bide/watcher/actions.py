"""The Watcher's hands: ending a pod, replacing it, and storing its clocks."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from bide.control.ratelimit import Cap
from bide.control.server import Server
from bide.control.workqueue import Agenda
from bide.kube import ApiError, core_path
from bide.kube.backoff import pause_after
from bide.verdicts.decision import MESSAGE_PREFIX
from bide.verdicts.diagnosis import Action
from bide.verdicts.mark import Mark
from bide.verdicts.objects import Pod
from bide.verdicts.outlook import Outlook
from bide.verdicts.steering import Patch, Remove, Replacement, Standing, Task
from bide.watcher.cases import Case, Finding, Judge, Say, holds_no_work
from bide.watcher.ledger import Ledger
from bide.watcher.writes import write

_AFTER_REFUSAL = 30.0
# How long a pod keeps its place under the cap while its write meets conflicts.
_ADMISSION = 5.0


class Actor:
    """Each method starts at most one write, and the pod is looked at again when that is over."""

    def __init__(
        self,
        server: Server,
        judge: Judge,
        ledger: Ledger,
        agenda: Agenda,
        tasks: asyncio.TaskGroup,
        say: Say,
        may_act: Callable[[], bool],
    ) -> None:
        self._server = server
        self._now = server.client.clock.now
        self._judge = judge
        self._ledger = ledger
        self._agenda = agenda
        self._tasks = tasks
        self._say = say
        self._may_act = may_act
        self._cap = Cap(server.actions_per_minute)
        # A failed map leaves pods by the hundred, and must not use up the turns of runs that live.
        self._leftover_cap = Cap(server.actions_per_minute)
        self._cap_notice = Cap(1)
        # Actions have turns of their own, so that a flood of clocks to store never delays one.
        self._action_turns = asyncio.Semaphore(16)
        self._clock_turns = asyncio.Semaphore(4)

    def store(self, found: Finding, case: Case, outlook: Outlook, now: float) -> None:
        """Put the verdict, the clocks and the outlook on the pod."""
        pod = found.pod
        passing = pod.finished or pod.metadata.deletion_timestamp
        if self._server.observe or not found.task.owned or passing:
            return
        if not self._resting(pod, case, now):
            mark = outlook.mark(pod, found.verdict, case.clocks)
            self._start(pod, case, partial(self._write, pod, Patch({}), mark, self._clock_turns))

    def end(self, found: Finding, case: Case, now: float) -> bool:
        """End the pod, now or in its turn. Returns False if no adapter knows how."""
        pod, verdict = found.pod, found.verdict
        if self._server.observe:
            self._say(pod, "WouldEnd", "", f"{verdict.message} bide would end the pod now.")
            return True
        mark = Mark.of(pod, verdict, case.clocks, ended_at=now)
        step = self._judge.ask("bide_end", pod, pod=pod, task=found.task, mark=mark, now=now)
        if step is None:
            return False
        if self._admit(pod, case, now):

            async def begin() -> bool:
                patch = step if isinstance(step, Patch) else Patch({})
                if written := await self._write(pod, patch, mark, self._action_turns):
                    self._say(pod, "Ended", "", verdict.message)
                return written

            self._start(pod, case, begin)
        return True

    def go_on_ending(self, pod: Pod, task: Task, case: Case, mark: Mark, now: float) -> None:
        """Take the next step with a pod that is marked as ended. The cap has counted it already."""
        runs_anyway = not pod.finished and not case.started.isdisjoint(task.main)
        if self._server.observe or not task.owned or runs_anyway or pod.metadata.deletion_timestamp:
            return
        step = self._judge.ask("bide_end", pod, pod=pod, task=task, mark=mark, now=now)
        if isinstance(step, Remove) and now < step.at:
            self._agenda.add_at(pod.metadata.uid, step.at)
        elif isinstance(step, Remove):
            self._start(pod, case, partial(self._remove, pod))
        elif step and not self._resting(pod, case, now):
            self._start(pod, case, partial(self._write, pod, step, None, self._action_turns))

    def finish_preemption(self, pod: Pod, case: Case, text: str, now: float) -> None:
        """Make the delete that the scheduler meant to, if the server was told that it may."""
        if self._server.finish_preemptions:
            self._discard(pod, case, text, now, self._cap)

    def remove_leftover(self, pod: Pod, case: Case, why: str, now: float) -> None:
        """Delete a pod that its engine has given up, and that has not started."""
        text = f"{MESSAGE_PREFIX}this pod has not started, and must not, as {why}."
        self._discard(pod, case, text, now, self._leftover_cap)

    def offer(
        self, found: Finding, case: Case, standing: Standing, now: float
    ) -> Replacement | None:
        """The engine's terms for replacing the pod, if it has any and the policy allows it."""
        pod, task, budget = found.pod, found.task, found.budget
        in_budget = found.spent.get(budget, 0) < getattr(found.policy, budget)
        if not (in_budget and case.replaceable and holds_no_work(task, case)):
            return None
        offer: Replacement | None = self._judge.ask(
            "bide_replace",
            pod,
            pod=pod,
            task=task,
            verdict=found.verdict,
            since=found.since,
            now=now,
            standing=standing,
        )
        if offer is None or (offer.limit is not None and sum(found.spent.values()) >= offer.limit):
            return None
        return offer

    def replace(self, found: Finding, case: Case, offer: Replacement, now: float) -> None:
        """Replace the pod, now or when the offer says."""
        if now < offer.at:
            self._agenda.add_at(found.pod.metadata.uid, offer.at)
        elif self._admit(found.pod, case, now):
            self._start(found.pod, case, partial(self._replace, found, case, offer))

    def _discard(self, pod: Pod, case: Case, text: str, now: float, cap: Cap) -> None:
        if self._server.observe:
            self._say(pod, "WouldDelete", "", f"{text} bide would delete the pod now.")
        elif self._admit(pod, case, now, cap):
            said = partial(self._say, pod, "Deleted", "", f"{text} bide deleted the pod.")
            self._start(pod, case, partial(self._remove, pod, said))

    async def _replace(self, found: Finding, case: Case, offer: Replacement) -> bool:
        pod, task, verdict, meta = found.pod, found.task, found.verdict, found.pod.metadata
        async with self._action_turns:
            if not self._may_act():
                return False
            if offer.limit is not None:
                body = await self._server.client.get(core_path("pods", meta.namespace, meta.name))
                manifest = msgspec.json.decode(body)
                earlier = self._judge.ask("bide_earlier_pods", pod, task=task, manifest=manifest)
                if (earlier or 0) >= offer.limit:
                    case.replaceable = False
                    return False
            if self._server.observe:
                text = f"{verdict.message} bide would replace the pod now."
                self._say(pod, "WouldReplace", "", text)
                return True
            # A wait goes on in the next pod. A resubmitted one starts afresh, on another node.
            waited = {found.diagnosis.clock: self._now() - found.task_since}
            served = waited if verdict.action is Action.WAIT else {}
            await self._ledger.record(pod, task, found.budget, served)
        if await self._delete(pod, offer.grace_seconds):
            self._say(pod, "Replaced", "", f"{verdict.message} bide replaced the pod.")
        return True

    async def _remove(self, pod: Pod, on_accepted: Callable[[], None] = lambda: None) -> bool:
        await self._delete(pod, None, on_accepted)
        return True

    async def _delete(
        self, pod: Pod, grace_seconds: int | None, on_accepted: Callable[[], None] = lambda: None
    ) -> bool:
        return await self._server.reaper.remove(
            pod.metadata,
            grace_seconds=grace_seconds,
            only_unchanged=True,
            on_refusal=partial(self._report_refusal, pod),
            on_accepted=on_accepted,
        )

    async def _write(
        self, pod: Pod, patch: Patch, mark: Mark | None, turns: asyncio.Semaphore
    ) -> bool:
        async with turns:
            if not self._may_act():  # things changed while the write waited for its turn
                return False
            await write(self._server.client, pod, patch, mark)
        return True

    def _start(self, pod: Pod, case: Case, work: Callable[[], Awaitable[bool]]) -> None:
        """`work` returns whether it is done with this version of the pod."""
        case.writing = True
        self._tasks.create_task(self._see_through(pod, case, work))

    async def _see_through(self, pod: Pod, case: Case, work: Callable[[], Awaitable[bool]]) -> None:
        try:
            done, case.failures = await work(), 0
        except ApiError as error:
            # On a conflict the watch is about to bring the newer pod, and on a 404 its absence.
            about = error.status.details.kind if error.status.details else ""
            done = error.code in (404, 409) and about.lower() in ("pod", "pods")
            if not done:
                case.failures += 1
                pause = pause_after(error, case.failures)
                if not error.can_clear and error.code not in (404, 409):
                    pause = _AFTER_REFUSAL
                    self._report_refusal(pod, error)
                case.not_before = self._now() + pause
        if done:
            case.written_over = pod.metadata.resource_version
        case.writing = False
        self._agenda.add(pod.metadata.uid)

    def _resting(self, pod: Pod, case: Case, now: float) -> bool:
        """Whether a write has just failed, and the next must wait."""
        if now < case.not_before:
            self._agenda.add_at(pod.metadata.uid, case.not_before)
        return now < case.not_before

    def _admit(self, pod: Pod, case: Case, now: float, cap: Cap | None = None) -> bool:
        """Take a place under the cap, or arrange to ask again."""
        cap = cap or self._cap
        if self._resting(pod, case, now):
            return False
        if now < case.admitted_until or self._server.observe:
            return True
        if cap.take(now):
            case.admitted_until = now + _ADMISSION
            return True
        self._agenda.add_at(pod.metadata.uid, cap.next_free(now) + random.uniform(0, 1))
        if self._cap_notice.take(now):
            text = (
                f"{MESSAGE_PREFIX}the cap of {cap.most} actions a minute in namespace "
                f"{pod.metadata.namespace} is reached, so this pod and others wait their turn."
            )
            self._say(pod, "Capped", "", text)
        return False

    def _report_refusal(self, pod: Pod, error: ApiError) -> None:
        text = f"{MESSAGE_PREFIX}the API server refuses what bide must do for this pod: {error}"
        self._say(pod, "Refused", "", text)
