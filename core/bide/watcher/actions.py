"""The Watcher's writes: ending a pod, replacing it, removing it, and storing its clocks."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from bide.control.backlog import Backlog
from bide.control.controller import Controller
from bide.control.ratelimit import RateLimit
from bide.kube import ApiError, core_path
from bide.kube.decoding import decode
from bide.plugins import first_answer
from bide.verdicts import causes
from bide.verdicts.decision import MESSAGE_PREFIX
from bide.verdicts.diagnosis import Action, NodeFacts
from bide.verdicts.judge import Judgement
from bide.verdicts.mark import Mark
from bide.verdicts.objects import Pod
from bide.verdicts.outlook import Outlook
from bide.verdicts.steering import Patch, Remove, Replacement, Standing, Task, explain_exit
from bide.verdicts.transitions import Kind, Transition
from bide.watcher.cases import Case, is_held_open
from bide.watcher.ledger import Ledger
from bide.watcher.losses import LossKeeper
from bide.watcher.writes import write

# How long a pod keeps its place under the rate limit while its write meets conflicts.
_ADMISSION = 5.0
# After this long a delete that is in is left to the Reaper, so that its pod is looked at again.
_TERMINATION = 30.0
# How long the watch on Nodes gets to catch up, when the API server has contradicted it.
_CATCHING_UP = 5.0


class Actions:
    """What the Watcher can do to a pod.

    Each method starts at most one write, and the pod is looked at again when that is over.
    """

    def __init__(self, watcher: Controller, ledger: Ledger, losses: LossKeeper | None) -> None:
        self._watcher, self._ledger, self._losses = watcher, ledger, losses
        self._server, self._observe = watcher.namespace.server, watcher.namespace.observe
        self._now = watcher.clock.now
        # A failed map leaves pods by the hundred, and must not use up the turns of runs that live.
        self._leftovers = RateLimit(self._server.actions_per_minute)
        # Actions have turns of their own, so that a flood of clocks to store never delays one.
        self._action_turns = asyncio.Semaphore(16)
        self._clock_writes = Backlog(watcher, at_once=4)
        self._reads = Backlog(watcher, at_once=4)

    def ask(self, hook: str, about: Pod, **arguments: object) -> Any:
        """Call a hook about this pod."""
        caller = getattr(self._server.plugins.hook, hook)
        return first_answer(caller, partial(self._tell, about), **arguments)

    def store(self, found: Judgement, case: Case, outlook: Outlook) -> None:
        """Put the verdict, the clocks and the outlook on the pod."""
        pod = found.pod
        passing = pod.finished or pod.metadata.deletion_timestamp
        if self._observe or not found.task.owned or passing:
            return
        uid, mark = pod.metadata.uid, outlook.mark(pod, found.verdict, case.clocks)
        if not self._watcher.is_resting(uid) and self._clock_writes.take_turn(uid):
            self._start(pod, case, partial(self._write_clocks, pod, mark))

    def end(self, found: Judgement, case: Case, now: float) -> bool:
        """End the pod, now or in its turn. Returns False if no adapter knows how."""
        pod, verdict = found.pod, found.verdict
        if self._observe:
            self._tell(pod, Transition.on(verdict, Kind.WOULD_END, "bide would end the pod now."))
            return True
        mark = Mark.of(pod, verdict, case.clocks, ended_at=now)
        step = self.ask("bide_end", pod, pod=pod, task=found.task, mark=mark, now=now)
        if step is None:
            return False
        if self._admit(pod, case, now):

            async def begin() -> bool:
                patch = step if isinstance(step, Patch) else Patch({})
                if written := await self._write(pod, patch, mark, self._action_turns):
                    self._tell(pod, Transition.on(verdict, Kind.ENDED))
                return written

            self._start(pod, case, begin)
        return True

    def go_on_ending(self, pod: Pod, task: Task, case: Case, mark: Mark, now: float) -> None:
        """Take the next step with a pod that is marked as ended. The limit has counted it."""
        may_succeed = case.has_worked() and not is_held_open(pod)
        is_stopping = pod.finished or mark.cause == causes.RUN_TIMEOUT.name
        runs_anyway = not is_stopping and (may_succeed or case.is_at_work(pod))
        if self._observe or not task.owned or runs_anyway or pod.metadata.deletion_timestamp:
            return
        step = self.ask("bide_end", pod, pod=pod, task=task, mark=mark, now=now)
        if step and now < step.at:
            self._watcher.work.add_at(pod.metadata.uid, step.at)
        elif not step or self._watcher.is_resting(pod.metadata.uid):
            return
        elif isinstance(step, Remove):
            self._start(pod, case, partial(self._remove, pod))
        else:
            self._start(pod, case, partial(self._write, pod, step, None, self._action_turns))

    def explain_exit(self, pod: Pod, case: Case, container: str, text: str, now: float) -> None:
        """Put this before an ended container's own message, which its engine shows."""
        patch = explain_exit(pod, container, text, now)
        if patch and not self._watcher.is_resting(pod.metadata.uid):
            self._start(pod, case, partial(self._write, pod, patch, None, self._action_turns))

    def find_idle(self, pod: Pod, task: Task, case: Case) -> None:
        """Ask the adapter which of the pod's running containers do no work. This writes nothing."""
        started = case.started

        async def ask() -> bool:
            try:
                manifest = await self._manifest(pod)
            finally:
                self._reads.end_turn()
            idle = self.ask("bide_idle_containers", pod, pod=pod, task=task, manifest=manifest)
            if case.started is started:
                case.idle = frozenset(idle or ())
            return False

        uid = pod.metadata.uid
        if not self._watcher.is_resting(uid) and self._reads.take_turn(uid):
            self._start(pod, case, ask)

    def finish_preemption(self, pod: Pod, case: Case, text: str, now: float) -> None:
        """Make the delete that the scheduler meant to, if the server was told that it may."""
        if self._server.finish_preemptions:
            self._discard(pod, case, text, now, None)

    def remove_leftover(self, pod: Pod, case: Case, why: str, now: float) -> None:
        """Delete a pod that its engine has given up, and that has not started."""
        text = f"this pod has not started, and must not, as {why}."
        self._discard(pod, case, text, now, self._leftovers)

    def force_delete(self, found: Judgement, case: Case, facts: NodeFacts, now: float) -> None:
        """Remove a pod that is Terminating on a dead node, if the API server says that it is."""
        pod, cause = found.pod, found.verdict.cause

        def tell(kind: Kind, what: str) -> None:
            text = f"{MESSAGE_PREFIX}{cause}: {found.verdict.evidence}. bide {what}."
            self._tell(pod, Transition(kind, text, cause, topic=cause))

        async def force() -> bool:
            async with self._action_turns:
                is_dead = await self._server.nodes.read_afresh(pod) == facts
                if is_dead and await self._may_write():
                    await self._server.reaper.force(pod.metadata)
                    tell(Kind.DELETED, "forced the delete, though the pod may still be running")
                    return True
            await self._watcher.clock.sleep(_CATCHING_UP)
            return False

        if self._observe:
            tell(Kind.WOULD_DELETE, "would force the delete now")
        elif self._admit(pod, case, now):
            self._start(pod, case, force)

    def offer(
        self, found: Judgement, case: Case, standing: Standing, now: float
    ) -> Replacement | None:
        """The engine's terms for replacing the pod, if it has any and the policy allows it."""
        if not (case.replaceable and case.holds_no_work()):
            return None
        offer: Replacement | None = self.ask(
            "bide_replace",
            found.pod,
            pod=found.pod,
            task=found.task,
            verdict=found.verdict,
            since=found.since,
            now=now,
            standing=standing,
        )
        if not offer or not (offer.renews or found.is_in_budget):
            return None
        replaced = sum(found.history.spent.values())
        return None if offer.limit is not None and replaced >= offer.limit else offer

    def replace(self, found: Judgement, case: Case, offer: Replacement, now: float) -> None:
        """Replace the pod, now or when the offer says."""
        if now < offer.at:
            self._watcher.work.add_at(found.pod.metadata.uid, offer.at)
        elif self._admit(found.pod, case, now):
            self._start(found.pod, case, partial(self._replace, found, case, offer))

    def _discard(
        self, pod: Pod, case: Case, text: str, now: float, limit: RateLimit | None
    ) -> None:
        if self._observe:
            would = Transition.plain(Kind.WOULD_DELETE, f"{text} bide would delete the pod now.")
            self._tell(pod, would)
        elif self._admit(pod, case, now, limit):
            done = Transition.plain(Kind.DELETED, f"{text} bide deleted the pod.")
            self._start(pod, case, partial(self._remove, pod, partial(self._tell, pod, done)))

    async def _replace(self, found: Judgement, case: Case, offer: Replacement) -> bool:
        pod, verdict = found.pod, found.verdict
        async with self._action_turns:
            if offer.limit is not None and await self._earlier_pods(found) >= offer.limit:
                case.replaceable = False
                return False
            if self._observe:
                text = "bide would replace the pod now."
                self._tell(pod, Transition.on(verdict, Kind.WOULD_REPLACE, text))
                return True
            if not await self._may_write():
                return False
            # A wait goes on in the next pod. A resubmitted one starts afresh, on another node.
            waited = {found.diagnosis.clock: self._now() - found.task_since}
            served = waited if verdict.action is Action.WAIT else {}
            lost = self._losses.lines_for_replacing(found, case.roles) if self._losses else None
            if obstacle := await self._ledger.record(found, served, lost, renews=offer.renews):
                case.replaceable = False  # uncounted, it could be replaced without end
                text = f"this pod cannot be replaced, as {obstacle}"
                self._tell(pod, Transition.plain(Kind.REFUSED, text))
                return False
        if not await self._may_write():
            return False
        if await self._delete(pod, offer.grace_seconds):
            self._tell(pod, Transition.on(verdict, Kind.REPLACED, "bide replaced the pod."))
        return True

    async def _earlier_pods(self, found: Judgement) -> int:
        manifest = await self._manifest(found.pod)
        return self.ask("bide_earlier_pods", found.pod, task=found.task, manifest=manifest) or 0

    async def _manifest(self, pod: Pod) -> Any:
        """The whole pod, with the fields that the cache leaves out."""
        meta = pod.metadata
        body = await self._server.client.get(core_path("pods", meta.namespace, meta.name))
        return decode(msgspec.json.decode, body)

    async def _remove(self, pod: Pod, on_accepted: Callable[[], None] = lambda: None) -> bool:
        if may := await self._may_write():
            await self._delete(pod, None, on_accepted)
        return may

    async def _delete(
        self, pod: Pod, grace_seconds: int | None, on_accepted: Callable[[], None] = lambda: None
    ) -> bool:
        """Whether the pod has gone, or is taking long over a delete that is in."""
        is_in = False

        def accepted() -> None:
            nonlocal is_in
            is_in = True
            on_accepted()

        removal = self._server.reaper.remove(
            pod.metadata,
            grace_seconds=grace_seconds,
            only_unchanged=True,
            on_refusal=partial(self._watcher.refused, pod.metadata.uid),
            on_accepted=accepted,
        )
        while not (removal.done() or is_in):
            await asyncio.wait([removal], timeout=_TERMINATION)
        return removal.result() if removal.done() else True

    async def _write_clocks(self, pod: Pod, mark: Mark) -> bool:
        try:
            return await self._write(pod, Patch({}), mark, self._server.background_turns)
        finally:
            self._clock_writes.end_turn()

    async def _write(
        self, pod: Pod, patch: Patch, mark: Mark | None, turns: asyncio.Semaphore
    ) -> bool:
        async with turns:
            if may := await self._may_write():
                await write(self._server.client, pod, patch, mark)
        return may

    async def _may_write(self) -> bool:
        """Things may have changed while the write waited for its turn."""
        return await self._watcher.may_write() and self._watcher.sees

    def _start(self, pod: Pod, case: Case, work: Callable[[], Awaitable[bool]]) -> None:
        """`work` returns whether it is done with this version of the pod."""

        async def step() -> None:
            try:
                done = await work()
            except ApiError as error:
                # On a conflict the watch is about to bring the newer pod, and on a 404 its absence.
                about = error.status.details.kind if error.status.details else ""
                if not (done := error.code in (404, 409) and about.lower() in ("pod", "pods")):
                    raise
            if done:
                case.written_over = pod.metadata.resource_version
            self._watcher.work.add(pod.metadata.uid)

        self._watcher.start(pod.metadata.uid, step)

    def _admit(self, pod: Pod, case: Case, now: float, limit: RateLimit | None = None) -> bool:
        if self._watcher.is_resting(pod.metadata.uid):
            return False
        if now < case.admitted_until or self._observe:
            return True
        if admitted := self._watcher.admit(pod.metadata.uid, limit):
            case.admitted_until = now + _ADMISSION
        return admitted

    def _tell(self, pod: Pod, transition: Transition) -> None:
        self._watcher.tell(pod.metadata.uid, transition, pod)
