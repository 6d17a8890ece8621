"""The Watcher: follows the pods that engines create in one namespace, and has each one judged.

It looks only at a pod's present state, and makes at most one write before it looks again. It acts
only while it leads, and while every watch is connected.
"""

import asyncio
import logging
import sys
from collections.abc import Callable

from bide.kube import Informer, core_path
from bide.runtime.actor import Actor
from bide.runtime.agenda import Agenda
from bide.runtime.event_index import EventIndex
from bide.runtime.judge import Case, Finding, Judge, hands_off
from bide.runtime.lease import Lease
from bide.runtime.ledger import Ledger
from bide.runtime.reporter import Reporter
from bide.runtime.server import Server
from bide.runtime.yunikorn import YuniKornPods
from bide.verdicts import causes
from bide.verdicts.decision import MESSAGE_PREFIX, Verdict
from bide.verdicts.diagnosis import Action, Observation
from bide.verdicts.mark import Mark, is_ignored, read_mark
from bide.verdicts.objects import Metadata, Pod, timestamp
from bide.verdicts.rules.yunikorn import SCHEDULER
from bide.verdicts.steering import Task

log = logging.getLogger(__name__)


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
            for loop in (*self._informers, self._reporter):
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
            self._agenda.add(uid)
        elif old:
            uid = old.metadata.uid
            self._cases.pop(uid, None)
            self._agenda.forget(uid)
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
            self._actor.go_on_ending(pod, task, case, mark, now)
            return
        entry = self._ledger.entry(pod, task)
        if pod.metadata.deletion_timestamp and entry.pod == uid:
            return  # our own delete
        overtaken = self._yunikorn.is_overtaken(pod)
        seen = Observation(pod, self._events.about(uid), None, overtaken, self._outage_ended)
        found = self._judge.examine(pod, task, seen, case, entry, now)
        verdict = found.verdict
        self._on_verdict(pod, verdict)
        case.tally = self._meter.judged(verdict, case.tally)
        if verdict.action is Action.NONE:
            if mark and mark.action is not Action.NONE:
                self._actor.store(found, case, now)
        elif verdict.action is Action.WAIT:
            self._wait(found, case, mark, now)
        elif found.diagnosis.cause is causes.DELETED:
            return  # an engine that aborts a run deletes its pods by the thousand
        elif why := hands_off(pod, task, case):
            text = f"{verdict.message} bide leaves the pod alone, as {why}."
            self._say(pod, verdict.action.title(), verdict.cause, text)
        elif verdict.action is Action.FAIL:
            self._actor.end(found, case, now)
        else:
            self._actor.resubmit(found, case, now)

    def _wait(self, found: Finding, case: Case, mark: Mark | None, now: float) -> None:
        pod, verdict = found.pod, found.verdict
        if verdict.deadline is None:
            return
        self._agenda.add_at(pod.metadata.uid, verdict.deadline)
        if found.diagnosis.cause.routine:
            return
        until = timestamp(verdict.deadline)
        self._say(pod, "Wait", found.diagnosis.clock, f"{verdict.message} Waiting until {until}.")
        if not hands_off(pod, found.task, case):
            self._actor.replace(found, case, now)
        if not case.writing and not (mark and mark.clocks == case.clocks):
            self._actor.store(found, case, now)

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


def _described_alike(old: Metadata, new: Metadata) -> bool:
    return (
        old.labels == new.labels
        and old.annotations == new.annotations
        and old.owner_references == new.owner_references
    )
