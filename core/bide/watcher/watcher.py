"""The Watcher: follows the pods that engines create in one namespace, and has each one judged.

It looks only at a pod's present state, and makes at most one write before it looks again. It acts
only while it leads, and while every watch is connected.
"""

import asyncio
import logging
import math
import sys
from collections.abc import Callable

from bide.control.lease import Lease
from bide.control.recorder import Reporter
from bide.control.server import Server
from bide.control.workqueue import Agenda
from bide.kube import Informer, core_path
from bide.kube.events import EventIndex
from bide.verdicts import causes
from bide.verdicts.decision import MESSAGE_PREFIX, Verdict
from bide.verdicts.diagnosis import Action, Observation
from bide.verdicts.mark import is_ignored, read_mark
from bide.verdicts.objects import Metadata, Pod, epoch
from bide.verdicts.outlook import ENGINE_LAG, Outlook
from bide.verdicts.rules.yunikorn import SCHEDULER
from bide.verdicts.steering import Standing, Task
from bide.watcher.actions import Actor
from bide.watcher.cases import Case, Finding, Judge, hands_off
from bide.watcher.ledger import Ledger
from bide.watcher.runs import UNKNOWN, Runs
from bide.watcher.yunikorn import YuniKornPods

log = logging.getLogger(__name__)

# Most pods start within this many seconds, and their runs need never be read.
_USUAL_START = 3.0


class Watcher:
    """`ready` is set once it has read the namespace. `on_verdict` hears of each pod it judges."""

    def __init__(
        self,
        server: Server,
        namespace: str,
        on_verdict: Callable[[Pod, Verdict], None] = lambda pod, verdict: None,
    ) -> None:
        client = server.client
        self.ready = asyncio.Event()
        self._now = client.clock.now
        self._reaper = server.reaper
        self._grace_for_deletes = server.site.defaults.fail_grace.total_seconds()
        self._observing = server.observe
        self._on_verdict = on_verdict
        self._cases: dict[str, Case] = {}
        self._agenda = Agenda(self._now)
        self._yunikorn = YuniKornPods(server, self._agenda.add)
        self._outage_ended: float | None = None
        self._tasks = asyncio.TaskGroup()
        self._reporter = Reporter(client, namespace)
        self._ledger = Ledger(client, namespace)
        self._events = EventIndex(client, namespace, self._on_event)
        self._pods = Informer(
            client,
            core_path("pods", namespace),
            Pod,
            on_change=self._on_pod,
            on_recovery=self._on_recovery,
            packed=True,
        )
        self._informers = (self._pods, self._events.informer, self._ledger.informer)
        self._runs = Runs(server, namespace, self._pods.objects, self._agenda.add)
        self._judge = Judge(server.plugins, server.site, self._complain)
        # An observer changes nothing, so it need not lead, and must not keep another from leading.
        self._lease = (
            None if server.observe else Lease(client, namespace, "bide-watcher", self._look_at_all)
        )
        self._actor = Actor(
            server, self._judge, self._ledger, self._agenda, self._tasks, self._say, self._may_act
        )
        self._meter = meter = server.meters.of("watcher", namespace)
        meter.follow(self.ready, self._informers, self._lease)
        meter.present = lambda: (case.tally for case in self._cases.values())

    async def run(self) -> None:
        async with self._tasks:
            for loop in (*self._informers, self._reporter, self._runs):
                self._tasks.create_task(loop.run())
            self._tasks.create_task(self._tidy())
            if self._lease:
                self._tasks.create_task(self._lease.run())
                await self._lease.contested.wait()
            while True:
                while behind := [each for each in self._informers if not each.current.is_set()]:
                    await behind[0].current.wait()
                self.ready.set()
                for uid in self._agenda.take():
                    if self._may_act():
                        self._look_at(uid)
                await self._agenda.wait()

    def _may_act(self) -> bool:
        pods, events, ledger = self._informers
        leads = self._lease is None or self._lease.held
        return (
            leads and pods.current.is_set() and events.current.is_set() and ledger.current.is_set()
        )

    def _look_at_all(self) -> None:
        """Another leader may have moved the clocks since we last looked."""
        for uid, case in self._cases.items():
            case.clocks = self._judge.open_case(self._pods.objects[uid], case.clocks).clocks
            self._agenda.add(uid)

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(300)
            self._judge.shared.forget_stale(self._now())
            self._yunikorn.forget_stale()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        self._yunikorn.on_change(old, new)
        if new:
            uid = new.metadata.uid
            if not (case := self._cases.get(uid)):
                if new.finished and not self.ready.is_set() and not read_mark(new):
                    return  # it was over before we came
                case = self._cases[uid] = self._judge.open_case(new)
            elif old and not _described_alike(old.metadata, new.metadata):
                case.task = None
            known = case.started
            if started := [s.name for s in new.statuses if s.name not in known and s.has_started]:
                self._judge.note_starts(new, case, started)
            if new.finished:  # also on a replica that no longer leads, and looks at no pod
                self._runs.forget(uid)
            self._agenda.add(uid)
        elif old:
            uid = old.metadata.uid
            self._cases.pop(uid, None)
            self._agenda.forget(uid)
            self._runs.forget(uid)
            self._reaper.seen_gone(uid)

    def _on_recovery(self) -> None:
        self._outage_ended = self._now()
        self._look_at_all()

    def _on_event(self, uid: str) -> None:
        if uid in self._cases:
            self._agenda.add(uid)

    def _look_at(self, uid: str) -> None:
        if not (case := self._cases.get(uid)):
            return
        pod = self._pods.objects[uid]
        if case.writing or case.written_over == pod.metadata.resource_version or is_ignored(pod):
            return
        try:
            task = case.task = case.task or self._judge.recognise(pod)
            now = self._now()
            if task:
                self._handle(pod, task, case, now)
            if pod.spec.scheduler_name == SCHEDULER and not case.writing:
                self._check_victim(pod, task, case, now)
        except Exception:  # a plugin's answer can be of any shape, and other pods are waiting
            log.exception("cannot judge pod %s/%s", pod.metadata.namespace, pod.metadata.name)

    def _handle(self, pod: Pod, task: Task, case: Case, now: float) -> None:
        mark, uid = read_mark(pod), pod.metadata.uid
        if mark and mark.ended_at is not None:
            self._on_verdict(pod, mark.verdict)
            case.tally = self._meter.judged(mark.verdict, case.tally)
            if (standing := self._standing(pod, task, case, now)) and standing.given_up:
                self._remove_leftover(pod, task, case, standing, now)
            else:
                self._actor.go_on_ending(pod, task, case, mark, now)
            return
        entry = self._ledger.entry(pod, task)
        if pod.metadata.deletion_timestamp and entry.pod == uid:
            return  # our own delete
        overtaken = self._yunikorn.is_overtaken(pod)
        seen = Observation(pod, self._events.about(uid), None, overtaken, self._outage_ended)
        found = self._judge.examine(pod, task, seen, case, entry, now)
        self._on_verdict(pod, found.verdict)
        case.tally = self._meter.judged(found.verdict, case.tally)
        standing = self._standing(pod, task, case, now, routine=found.diagnosis.cause.routine)
        if standing and standing.given_up:
            self._remove_leftover(pod, task, case, standing, now)
        elif found.verdict.action is Action.NONE:
            if mark and mark.action is not Action.NONE:
                self._actor.store(found, case, Outlook(), now)
        elif found.verdict.action is Action.WAIT:
            self._wait(found, case, standing, now)
        elif not _only_deleted(found):  # an engine that aborts a run deletes pods by the thousand
            self._act(found, case, standing, now)

    def _standing(
        self, pod: Pod, task: Task, case: Case, now: float, routine: bool = False
    ) -> Standing | None:
        """What the pod's run says of it, or None while that is being read."""
        meta = pod.metadata
        passed = pod.finished or meta.deletion_timestamp or not case.started.isdisjoint(task.main)
        if passed or not task.owned:
            self._runs.forget(meta.uid)
            return UNKNOWN
        if routine and now < (due := (epoch(meta.creation_timestamp) or 0.0) + _USUAL_START):
            self._agenda.add_at(meta.uid, due)
            return UNKNOWN
        return self._runs.follow(pod, task)

    def _remove_leftover(
        self, pod: Pod, task: Task, case: Case, standing: Standing, now: float
    ) -> None:
        if self._runs.confirm(pod, task):
            self._actor.remove_leftover(pod, case, standing.given_up, now)

    def _wait(self, found: Finding, case: Case, standing: Standing | None, now: float) -> None:
        pod, verdict = found.pod, found.verdict
        if verdict.deadline is None:
            return
        self._agenda.add_at(pod.metadata.uid, verdict.deadline)
        routine = found.diagnosis.cause.routine
        # An engine that counts attempts may also charge one for a pull that is under way.
        if standing is None or (routine and not standing.attempt):
            return
        why = self._hands_off(found, case, standing)
        offer = None if why else self._actor.offer(found, case, standing, now)
        if offer:
            self._actor.replace(found, case, offer, now)
        if routine:
            return
        limit = self._engine_limit(found, standing, now)
        outlook = Outlook.of(verdict.deadline, why, limit, offer.at if offer else None)
        text = f"{verdict.message} {outlook.sentence(verdict.deadline, self._observing)}"
        self._say(pod, "Wait", found.diagnosis.clock + outlook.topic, text)
        self._keep_current(found, case, outlook, now)

    def _engine_limit(self, found: Finding, standing: Standing, now: float) -> float | None:
        """When the engine will give the attempt up. A grace that it lets pass was misjudged."""
        pod = found.pod
        own = found.task.owned and self._judge.ask(
            "bide_engine_deadline",
            pod,
            pod=pod,
            task=found.task,
            verdict=found.verdict,
            since=found.since,
        )
        if own and now < own + ENGINE_LAG:
            self._agenda.add_at(pod.metadata.uid, own + ENGINE_LAG)
            return min(float(own), standing.deadline or math.inf)
        return standing.deadline

    def _act(self, found: Finding, case: Case, standing: Standing | None, now: float) -> None:
        """The wait is over: replace the pod, end it, or say why neither is done."""
        resubmit = found.verdict.action is Action.RESUBMIT
        if standing is None and found.diagnosis.cause.outcome is Action.RESUBMIT:
            return
        standing = standing or UNKNOWN
        if why := self._hands_off(found, case, standing):
            self._leave_alone(found, case, why, now)
        elif not resubmit:
            self._end(found, case, now)
        elif offer := self._actor.offer(found, case, standing, now):
            self._actor.replace(found, case, offer, now)
        elif now < (due := found.last_wait_ends):
            self._wait(found.amended(action=Action.WAIT, deadline=due), case, standing, now)
        else:
            hint = f"{found.verdict.hint} The pod cannot be replaced without spending a retry."
            self._end(found.amended(action=Action.FAIL, hint=hint), case, now)

    def _hands_off(self, found: Finding, case: Case, standing: Standing) -> str:
        resubmits = found.diagnosis.cause.outcome is Action.RESUBMIT
        unsure = resubmits and self._runs.lacks_count(found.task, standing)
        why = hands_off(found.pod, found.task, case)
        return why or ("it cannot tell how many retries the task has left" if unsure else "")

    def _end(self, found: Finding, case: Case, now: float) -> None:
        if not self._actor.end(found, case, now):
            self._leave_alone(found, case, "no adapter can end it", now)

    def _leave_alone(self, found: Finding, case: Case, why: str, now: float) -> None:
        verdict = found.verdict
        text = f"{verdict.message} bide leaves the pod alone, as {why}."
        self._say(found.pod, verdict.action.title(), verdict.cause, text)
        self._keep_current(found, case, Outlook(why), now)

    def _keep_current(self, found: Finding, case: Case, outlook: Outlook, now: float) -> None:
        if not case.writing and not outlook.is_in(read_mark(found.pod), found.verdict, case.clocks):
            self._actor.store(found, case, outlook, now)

    def _check_victim(self, pod: Pod, task: Task | None, case: Case, now: float) -> None:
        """YuniKorn tries once to delete a pod that it preempts, and its preemptor then starves."""
        if not (victim := self._yunikorn.victim(pod, self._events.about(pod.metadata.uid))):
            return
        # The Event's own time is the scheduler's word, so the wait runs from when we saw it.
        case.chosen_at = case.chosen_at or now
        if now < (due := case.chosen_at + self._grace_for_deletes):
            self._agenda.add_at(pod.metadata.uid, due)
            return
        text = (
            f"{MESSAGE_PREFIX}YuniKorn preempted this pod, and it runs on: {victim.event.message}."
        )
        if victim.preemptor:
            waiter = victim.preemptor.metadata
            text = f"{text} Pod {waiter.namespace}/{waiter.name} waits for its room."
        self._say(pod, "VictimAlive", "", text)
        if victim.preemptor and (task is None or task.owned):
            self._actor.finish_preemption(pod, case, text, now)

    def _complain(self, pod: Pod, reason: str, topic: str, text: str) -> None:
        self._say(pod, reason, topic, MESSAGE_PREFIX + text)

    def _say(self, pod: Pod, reason: str, topic: str, text: str) -> None:
        """Write an Event and a line of log, once for each pod, reason and topic."""
        meta, said = pod.metadata, f"{reason} {topic}"
        if case := self._cases.get(meta.uid):
            if said in case.said:
                return
            case.said += (sys.intern(said),)
        self._meter.said(reason, text)
        fields = self._meter.fields(reason, text, pod=meta.name, uid=meta.uid)
        log.info("%s/%s %s: %s", meta.namespace, meta.name, reason, text, extra=fields)
        self._reporter.say(meta, reason, topic, text, warning=reason != "Wait")


def _only_deleted(found: Finding) -> bool:
    """Whether the pod's only trouble is a delete. That makes a waiting container look lost, too."""
    pod, cause = found.pod, found.diagnosis.cause
    undisrupted = bool(pod.metadata.deletion_timestamp) and not pod.condition("DisruptionTarget")
    return cause is causes.DELETED or (cause is causes.NODE_LOST and undisrupted)


def _described_alike(old: Metadata, new: Metadata) -> bool:
    return (
        old.labels == new.labels
        and old.annotations == new.annotations
        and old.owner_references == new.owner_references
    )
