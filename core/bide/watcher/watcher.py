"""The Watcher: the controller of the pods that engines create in one namespace.

Its keys are the pods' UIDs. It has each pod judged, and makes at most one write before it looks at
the pod again.
"""

import math
from collections.abc import Callable, Coroutine
from functools import lru_cache, partial
from typing import Any

from msgspec.structs import replace

from bide.control.controller import Controller
from bide.control.leader import WATCHER_LEASE
from bide.control.namespace import Namespace
from bide.kube.cache import PODS
from bide.verdicts import causes
from bide.verdicts.decision import Verdict
from bide.verdicts.diagnosis import Action, Observation
from bide.verdicts.judge import Judgement
from bide.verdicts.losses import out_of_memory
from bide.verdicts.mark import is_ignored, read_mark
from bide.verdicts.objects import Event, Pod, epoch
from bide.verdicts.outlook import ENGINE_LAG, Outlook
from bide.verdicts.remedies.choice import capacity_move, policy_for
from bide.verdicts.remedies.remedy import REMEDY_ANNOTATION, remedy_on
from bide.verdicts.rules.endings import is_only_deleted
from bide.verdicts.rules.yunikorn import SCHEDULER
from bide.verdicts.steering import Replacement, Standing, Task
from bide.verdicts.transitions import Kind, Transition
from bide.watcher.actions import Actions
from bide.watcher.cases import Case, recognise
from bide.watcher.ledger import LEDGERS, Ledger
from bide.watcher.losses import STORE_KEY, LossKeeper
from bide.watcher.runs import UNKNOWN, Runs
from bide.watcher.stranded import StrandedPods
from bide.watcher.yunikorn import YuniKornPods

# Most pods start within this many seconds, and their runs need never be read.
_USUAL_START = 3.0
# A tenant can give one pod ever new troubles. After this many, only what bide does is told.
_MOST_TOLD = 32


class Watcher(Controller):
    """The Watcher of one namespace. `on_verdict` hears of each pod that it judges."""

    def __init__(
        self,
        namespace: Namespace,
        on_verdict: Callable[[Pod, Verdict], None] = lambda pod, verdict: None,
    ) -> None:
        super().__init__(namespace, "watcher", WATCHER_LEASE)
        # Keep to 29 attributes, with the base's: CPython reads and stores more than that slowly.
        self._judge, self._on_verdict = namespace.judge, on_verdict
        self._cases: dict[str, Case] = {}
        self._outage_ended: float | None = None
        self._yunikorn = YuniKornPods(namespace.server, self.work.add)
        self._ledger = Ledger(self.client, namespace.name)
        self._pods = self.watch(PODS, self._on_pod, self._on_recovery, compares=False)
        self._events = self.watch_events(self._on_event)
        self.watch(LEDGERS, self._ledger.on_change)
        self._runs = Runs(self, self._pods)
        remedies = namespace.server.mutates and not namespace.observe
        self._losses = LossKeeper(self, self._ledger) if remedies else None
        self._actions = Actions(self, self._ledger, self._losses)
        self._stranded = StrandedPods(self, self._actions, self._judged)

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        return [self._yunikorn.run(), *([self._losses.run()] if self._losses else [])]

    def on_lead(self) -> None:
        """Another leader may have moved the clocks since we last looked."""
        for uid, case in self._cases.items() if self.leads else ():
            case.take_up(self._pods[uid], self._judge.shared)
            self.work.add(uid)
        if self._losses:
            self.work.add(STORE_KEY)

    def reconcile(self, key: str) -> None:
        if not (case := self._cases.get(key)):
            if key == STORE_KEY and self._losses and not self.is_resting(key):
                self.start(key, self._losses.store_some)
            return
        pod = self._pods[key]
        if case.written_over == pod.metadata.resource_version:
            return
        if case.success and pod.status.phase == "Succeeded":
            self._judged(pod, case.success)
            return
        if not case.task:  # as also when its labels or annotations have changed
            if is_ignored(pod):
                return
            self._recognise(pod, case)
        task, now = case.task, self.clock.now()
        if pod.metadata.deletion_timestamp and self._stranded.check(pod, task, case, now):
            return
        if task:
            self._handle(pod, task, case, now)
        if pod.spec.scheduler_name == SCHEDULER and not self.is_busy(key):
            self._check_victim(pod, task, case, now)

    def tell(self, key: str, transition: Transition, pod: Pod | None = None) -> None:
        """Record the transition, once for each pod, kind and topic."""
        if case := self._cases.get(key):
            told = _alike(transition.kind, transition.topic)
            if told in case.told or (len(case.told) >= _MOST_TOLD and not transition.kind.action):
                return
            case.told += (told,)
        if pod := pod or self._pods.get(key):
            meta = pod.metadata
            self.recorder.record(transition, meta.name, meta, pod=meta.name, uid=meta.uid)

    def _judged(self, pod: Pod, verdict: Verdict) -> None:
        self._on_verdict(pod, verdict)
        self.meter.judged(pod.metadata.uid, verdict)

    def _recognise(self, pod: Pod, case: Case) -> None:
        tell = partial(self.tell, pod.metadata.uid)
        case.task = task = recognise(self.namespace.server.plugins, pod, tell)
        if task:
            case.roles = self._judge.roles(pod, task)
        if task and task.owned and REMEDY_ANNOTATION in pod.metadata.annotations:
            for remedy in remedy_on(pod).transitions():
                tell(remedy, pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new:
            uid = new.metadata.uid
            if new.spec.scheduler_name == SCHEDULER:
                self._yunikorn.on_change(uid, new)
            case = self._cases.get(uid)
            if self._losses:
                self._losses.on_pod(new, is_new=not case)
            if not case:
                if new.finished and not self.ready.is_set() and not read_mark(new):
                    return  # it was over before we came
                case = self._cases[uid] = Case()
                case.take_up(new, self._judge.shared)
            case.note_change(new, self._judge.shared)
            if new.finished:  # also on a replica that no longer leads, and looks at no pod
                self._runs.forget(uid)
            self.work.add(uid)
        elif old:
            if self._losses:
                self._losses.on_pod(old)
            self._yunikorn.on_change(uid := old.metadata.uid, None)
            self._cases.pop(uid, None)
            self.forget(uid)
            self._runs.forget(uid)
            self.namespace.server.reaper.seen_gone(uid)

    def _on_recovery(self) -> None:
        self._outage_ended = self.clock.now()
        self.on_lead()

    def _on_event(self, event: Event) -> None:
        if event.involved_object.uid in self._cases:
            self.work.add(event.involved_object.uid)

    def _handle(self, pod: Pod, task: Task, case: Case, now: float) -> None:
        mark, uid = read_mark(pod), pod.metadata.uid
        if mark and mark.ended_at is not None:
            self._judged(pod, mark.verdict)
            if (standing := self._standing(pod, task, case, now)) and standing.given_up:
                self._remove_leftover(pod, task, case, standing, now)
            else:
                self._actions.go_on_ending(pod, task, case, mark, now)
            return
        entry = self._ledger.entry(pod, task)
        if pod.metadata.deletion_timestamp and entry.pod == uid:
            return  # our own delete
        if events := self._events.about(uid):
            started = [event.container for event in events if event.reason == "Started"]
            case.note_starts(pod, started, self._judge.shared)
        if (facts := self.nodes.facts(uid, pod, now)) is None:
            return
        overtaken = pod.spec.scheduler_name == SCHEDULER and self._yunikorn.is_overtaken(pod)
        seen = Observation(pod, events, None, overtaken, self._outage_ended, case.roles, facts)
        found = self._judge.judge(seen, entry.history_of(pod, case.clocks), now, task)
        case.clocks = found.history.clocks
        for problem in found.problems:
            self.tell(uid, problem, pod)
        verdict, cause = found.verdict, found.diagnosis.cause
        self._judged(pod, verdict)
        if cause is causes.SUCCEEDED and pod.status.phase == "Succeeded":
            case.success = verdict
            self.work.forget(uid)
        if cause is causes.RUN_TIMEOUT:
            self._end_overrun(found, case, now)
            return
        standing = self._standing(pod, task, case, now, cause.routine)
        if standing and standing.given_up:
            self._remove_leftover(pod, task, case, standing, now)
        elif not cause.routine and task.owned and case.may_be_idle(pod):
            self._actions.find_idle(pod, task, case)
        elif (action := verdict.action) is Action.NONE:
            if verdict.deadline:
                self.work.add_at(uid, verdict.deadline)
            if mark and mark.action is not Action.NONE:
                self._actions.store(found, case, Outlook())
        elif action is Action.WAIT:
            self._wait(found, case, standing, now)
        elif not _only_deleted(found):  # an engine that aborts a run deletes pods by the thousand
            self._act(self._with_ceiling(found, case, now), case, standing, now)

    def _end_overrun(self, found: Judgement, case: Case, now: float) -> None:
        """The one case in which a pod at work is ended. Only its run knows how long it waited."""
        pod, task = found.pod, found.task
        if not task.owned:
            self._leave_alone(found, case, case.hands_off(pod, task))
        elif standing := self._runs.follow(pod, task):
            history = replace(found.history, asked=standing.asked)
            found = self._judge.weigh(found.diagnosis, history, now, pod, task, roles=case.roles)
            self._end(found, case, now)

    def _with_ceiling(self, found: Judgement, case: Case, now: float) -> Judgement:
        """If the pod ran out of memory and its task cannot have more, have its engine say so."""
        is_starved = found.diagnosis.cause is causes.OUT_OF_MEMORY
        if not (self._losses and is_starved and (ceiling := self._losses.ceiling(found))):
            return found
        found, container = found.amended(hint=ceiling), out_of_memory(found.pod, case.roles)
        self._actions.explain_exit(found.pod, case, container, found.verdict.message, now)
        return found

    def _standing(
        self, pod: Pod, task: Task, case: Case, now: float, routine: bool = False
    ) -> Standing | None:
        """What the pod's run says of it, or None while that is being read."""
        meta = pod.metadata
        if case.has_worked() or pod.finished or meta.deletion_timestamp or not task.owned:
            self._runs.forget(meta.uid)
            return UNKNOWN
        if routine and now < (due := (epoch(meta.creation_timestamp) or 0.0) + _USUAL_START):
            self.work.add_at(meta.uid, due)
            return UNKNOWN
        return self._runs.follow(pod, task)

    def _remove_leftover(
        self, pod: Pod, task: Task, case: Case, standing: Standing, now: float
    ) -> None:
        if self._runs.confirm(pod, task):
            self._actions.remove_leftover(pod, case, standing.given_up, now)

    def _wait(self, found: Judgement, case: Case, standing: Standing | None, now: float) -> None:
        pod, verdict, cause = found.pod, found.verdict, found.diagnosis.cause
        if verdict.deadline is None:
            return
        self.work.add_at(pod.metadata.uid, verdict.deadline)
        routine, quiet = cause.routine, cause.told_after
        if quiet is not None and (routine := now < found.since + quiet):
            self.work.add_at(pod.metadata.uid, found.since + quiet)
        # An engine that counts attempts may also charge one for a pull that is under way.
        if standing is None or (routine and not standing.attempt):
            return
        why = self._hands_off(found, case, standing)
        offer = None if why else self._offer(found, case, standing, now)
        if offer:
            self._actions.replace(found, case, offer, now)
        elif self._losses and not why:
            self._try_other_capacity(found, case, standing, now)
        if routine:
            return
        limit = self._engine_limit(found, standing, now)
        outlook = Outlook.of(verdict.deadline, why, limit, offer.at if offer else None)
        until = outlook.sentence(verdict.deadline, self.namespace.observe)
        topic = found.diagnosis.clock + outlook.topic
        self.tell(pod.metadata.uid, Transition.to(verdict, until, topic), pod)
        self._keep_current(found, case, outlook)

    def _try_other_capacity(
        self, found: Judgement, case: Case, standing: Standing, now: float
    ) -> None:
        """Replace a pod that has waited too long for a spot node, or for an on-demand one."""
        policy, spot = policy_for(found.task, found.policy), self.namespace.server.spot
        if move := capacity_move(found.pod, found.verdict, policy, spot):
            found = replace(found, verdict=move[1])
            if offer := self._offer(found, case, standing, now):
                self._actions.replace(found, case, replace(offer, at=max(offer.at, move[0])), now)

    def _engine_limit(self, found: Judgement, standing: Standing, now: float) -> float | None:
        """When the engine will give the attempt up. A grace that it lets pass was misjudged."""
        pod = found.pod
        own = found.task.owned and self._actions.ask(
            "bide_engine_deadline",
            pod,
            pod=pod,
            task=found.task,
            verdict=found.verdict,
            since=found.since,
        )
        if own and now < own + ENGINE_LAG:
            self.work.add_at(pod.metadata.uid, own + ENGINE_LAG)
            return min(float(own), standing.deadline or math.inf)
        return standing.deadline

    def _act(self, found: Judgement, case: Case, standing: Standing | None, now: float) -> None:
        """The wait is over: replace the pod, end it, or say why neither is done."""
        resubmit = found.verdict.action is Action.RESUBMIT
        if standing is None and found.diagnosis.cause.outcome is Action.RESUBMIT:
            return
        standing = standing or UNKNOWN
        if why := self._hands_off(found, case, standing):
            self._leave_alone(found, case, why)
        elif not resubmit:
            self._end(found, case, now)
        elif offer := self._offer(found, case, standing, now):
            self._actions.replace(found, case, offer, now)
        elif now < (due := found.last_wait_ends):
            self._wait(found.amended(action=Action.WAIT, deadline=due), case, standing, now)
        else:
            hint = f"{found.verdict.hint} The pod cannot be replaced without spending a retry."
            self._end(found.amended(action=Action.FAIL, hint=hint), case, now)

    def _offer(
        self, found: Judgement, case: Case, standing: Standing, now: float
    ) -> Replacement | None:
        offer = self._actions.offer(found, case, standing, now)
        if offer and self._outage_ended:
            return replace(offer, at=max(offer.at, self._outage_ended + offer.after_outage))
        return offer

    def _hands_off(self, found: Judgement, case: Case, standing: Standing) -> str:
        cause = found.diagnosis.cause
        ends_in_its_place = cause.outcome is Action.RESUBMIT and not cause.last_wait
        unsure = ends_in_its_place and self._runs.lacks_count(found.task, standing)
        why = case.hands_off(found.pod, found.task)
        return why or ("it cannot tell how many retries the task has left" if unsure else "")

    def _end(self, found: Judgement, case: Case, now: float) -> None:
        if not self._actions.end(found, case, now):
            self._leave_alone(found, case, "no adapter can end it")

    def _leave_alone(self, found: Judgement, case: Case, why: str) -> None:
        left = Transition.to(found.verdict, f"bide leaves the pod alone, as {why}.")
        self.tell(found.pod.metadata.uid, left, found.pod)
        self._keep_current(found, case, Outlook(why))

    def _keep_current(self, found: Judgement, case: Case, outlook: Outlook) -> None:
        if case.idle:
            outlook = replace(outlook, idle=tuple(sorted(case.idle & case.started)))
        is_stored = outlook.is_in(read_mark(found.pod), found.verdict, case.clocks)
        if not is_stored and not self.is_busy(found.pod.metadata.uid):
            self._actions.store(found, case, outlook)

    def _check_victim(self, pod: Pod, task: Task | None, case: Case, now: float) -> None:
        """YuniKorn tries once to delete a pod that it preempts, and its preemptor then starves."""
        uid = pod.metadata.uid
        if not (victim := self._yunikorn.victim(pod, self._events.about(uid))):
            return
        # The Event's own time is the scheduler's word, so the wait runs from when we saw it.
        case.chosen_at = case.chosen_at or now
        if now < (due := case.chosen_at + self.namespace.site.defaults.fail_grace.total_seconds()):
            self.work.add_at(uid, due)
            return
        text = f"YuniKorn preempted this pod, and it runs on: {victim.event.message}."
        if victim.preemptor:
            text = f"{text} Pod {victim.preemptor} waits for its room."
        self.tell(uid, Transition.plain(Kind.VICTIM_ALIVE, text), pod)
        if victim.preemptor and (task is None or task.owned):
            self._actions.finish_preemption(pod, case, text, now)


def _only_deleted(found: Judgement) -> bool:
    """Whether there is nothing to tell. A dead node is told of once the delete is overdue."""
    cause = found.diagnosis.cause
    return cause is causes.NODE_DEAD or is_only_deleted(found.pod, cause)


@lru_cache(256)
def _alike(kind: Kind, topic: str) -> tuple[Kind, str]:
    """One pair for all the pods of a fan-out, and not one each."""
    return kind, topic
