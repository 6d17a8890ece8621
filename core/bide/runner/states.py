"""What an attempt's state becomes, given its pod or a refused create. No I/O."""

import math
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec.structs import replace

from bide.capacity.fit import NO_FACTS
from bide.runner.attempt import Phase
from bide.runner.record import Leaving, Record, State
from bide.runner.remedies import Remedies
from bide.verdicts import causes
from bide.verdicts.clocks import Clocks
from bide.verdicts.decision import History, Verdict
from bide.verdicts.diagnosis import Action, Cause, Diagnosis, NodeFacts, Observation
from bide.verdicts.duration import format_duration
from bide.verdicts.judge import NO_POD, Judge, Judgement
from bide.verdicts.losses import MOST_LOSSES, Loss
from bide.verdicts.objects import Event, Metadata, Pod, Terminated, epoch
from bide.verdicts.remedies.choice import ceiling_of, pause_for
from bide.verdicts.remedies.remedy import Remedy
from bide.verdicts.roles import Roles
from bide.verdicts.rules import diagnose_builtin
from bide.verdicts.rules.endings import diagnose_ending
from bide.verdicts.rules.nodes import diagnose_dead_node
from bide.verdicts.steering import new_pod_pulls_sooner
from bide.verdicts.transitions import Transition

ROUTINE = {name for name, cause in causes.CAUSES.items() if cause.routine}
_POD_ENDING = Cause("pod-ending", "The last pod has yet to stop.", wait="node_wait")


class States:
    """The step from the judge's verdict to an attempt's next state.

    `tell` gets the record's name, and each problem with a hook or the policy. `ring` gets the name,
    and a time at which the record needs another look.
    """

    def __init__(
        self,
        judge: Judge,
        remedies: Remedies,
        tell: Callable[[str, Transition], None],
        ring: Callable[[str, float], None],
    ) -> None:
        self._judge, self._remedies, self._tell, self._ring = judge, remedies, tell, ring

    def diagnose(self, record: Record, observation: Observation) -> Diagnosis:
        found, problems = self._judge.diagnose(observation)
        for problem in problems:
            self._tell(record.metadata.name, problem)
        return found

    def without_pod(self, record: Record, diagnosis: Diagnosis, now: float) -> State:
        """The state of an attempt whose pod cannot be created, for now or for good."""
        found = self._weigh(record, diagnosis, now)
        verdict, clocks = found.verdict, found.history.clocks
        phase = Phase.FAILED if verdict.action is Action.FAIL else Phase.QUEUED
        return replace(record.state, phase=phase, verdict=verdict, clocks=clocks, place=None)

    def quota_deadline(self, record: Record, since: float, now: float) -> float:
        """When a wait in line that began at `since`, or in an earlier server, runs out."""
        waiting = Diagnosis(causes.QUOTA_FULL, "", since=since)
        return self.without_pod(record, waiting, now).verdict.deadline or now

    def with_pod(
        self,
        record: Record,
        pod: Pod,
        events: tuple[Event, ...],
        *,
        gone: bool,
        now: float,
        nodes: NodeFacts = NO_FACTS,
    ) -> State:
        """The state of an attempt whose pod is in this state, or last was if it is `gone`."""
        state = replace(record.state, pod_uid=pod.metadata.uid, place=None)
        if gone and not pod.metadata.deletion_timestamp:
            stamp = datetime.fromtimestamp(now, UTC)
            pod = replace(pod, metadata=replace(pod.metadata, deletion_timestamp=stamp))
        over, deleted = gone or pod.finished, pod.metadata.deletion_timestamp is not None
        if deleted and state.leaving:
            if over:
                return _next_pod(state, state.leaving, pod, now)
            return self._await_end(record, state, pod, state.leaving.verdict.cause, nodes, now)

        main, in_run, shared = (
            record.request.main_container,
            _in_run(record, pod),
            self._judge.shared,
        )
        roles = self._judge.roles(pod)
        roles = replace(roles, main=(main,)) if main else roles
        diagnosis = self._diagnose_pod(record, pod, events, roles, nodes)
        if gone and diagnosis.cause is causes.NODE_DEAD:
            diagnosis = Diagnosis(causes.NODE_LOST, "the pod was removed from a dead node")
        if not diagnosis.cause.shared and shared.knows_run_of(in_run) and not pod.finished:
            for status in pod.statuses:
                if status.has_started:
                    shared.withdraw(in_run, pod.container(status.name).image)
        found = self._weigh(record, diagnosis, now, in_run, roles=roles)
        if diagnosis.cause.routine and diagnosis.cause.name not in ROUTINE:
            # Only an Event names the trouble so far, so the deadline is that of a start.
            found = found.amended(cause=causes.STARTING.name)
        verdict = found.verdict
        state = replace(state, verdict=verdict, clocks=found.history.clocks, leaving=None)

        if diagnosis.cause is causes.SUCCEEDED or pod.status.phase == "Succeeded":
            return _finished(state, Phase.SUCCEEDED, _ending(pod, main))
        if deleted and not over:  # it may yet finish well, and then it must not run again
            return self._await_end(record, state, pod, verdict.cause, nodes, now)
        if verdict.action is Action.FAIL:
            state = self._failed_or_grown(state, found, pod, roles)
            if not state.leaving:
                return _finished(state, Phase.FAILED, _ending(pod, main))
            return _next_pod(state, state.leaving, pod, now) if over else state
        if over:
            if verdict.action is not Action.RESUBMIT:  # a plugin would wait for a pod that is over
                found = self._weigh(
                    record, diagnose_builtin(Observation(pod, events)), now, since=now
                )
                if found.verdict.action is not Action.RESUBMIT:
                    state = replace(state, verdict=found.verdict)
                    return _finished(state, Phase.FAILED, _ending(pod, main))
            return _next_pod(state, self._leaving(found, found.budget, pod, roles), pod, now)
        state = replace(state, phase=Phase.RUNNING if _at_work(pod, roles) else Phase.STARTING)
        if verdict.action is Action.RESUBMIT:
            return replace(state, leaving=self._leaving(found, found.budget, pod, roles))
        if not diagnosis.cause.routine and _worth_replacing(found, roles, now):
            return replace(state, leaving=Leaving(verdict, None))
        if move := self._remedies.capacity_move(found, pod):
            if now >= move[0]:
                moving = replace(found, verdict=move[1])
                return replace(state, leaving=self._leaving(moving, None, pod, roles))
            self._ring(record.metadata.name, move[0])
        return state

    def _leaving(self, found: Judgement, budget: str | None, pod: Pod, roles: Roles) -> Leaving:
        return Leaving(found.verdict, budget, self._remedies.loss_of(found, pod, roles))

    def _failed_or_grown(self, state: State, found: Judgement, pod: Pod, roles: Roles) -> State:
        """The state after a verdict of `fail`. It is `leaving` if more memory is to be had."""
        if not (loss := self._remedies.loss_of(found, pod, roles)):
            return state
        losses = _with_loss(state, loss)
        if loss.shortage and not (ceiling := ceiling_of(History(losses=losses), found.policy)):
            hint = "The next pod gets more memory."
            verdict = replace(found.verdict, action=Action.RESUBMIT, hint=hint)
            return replace(state, verdict=verdict, leaving=Leaving(verdict, None, loss))
        verdict = replace(found.verdict, hint=ceiling) if loss.shortage else found.verdict
        return replace(state, verdict=verdict, losses=losses)

    def _diagnose_pod(
        self, record: Record, pod: Pod, events: tuple[Event, ...], roles: Roles, nodes: NodeFacts
    ) -> Diagnosis:
        """Once the main container has started, what befalls the others decides nothing."""
        main, statuses = record.request.main_container, pod.status.container_statuses
        if main and not _at_work(pod, roles):
            statuses = tuple(s for s in statuses if s.name == main or not s.state.terminated)
        elif main:
            statuses = tuple(s for s in statuses if s.name == main)
        pod = replace(pod, status=replace(pod.status, container_statuses=statuses))
        if main and (ended := _ending(pod, main)) and ended.exit_code == 0:
            return Diagnosis(causes.SUCCEEDED, f"container {main} succeeded")
        found = self.diagnose(record, Observation(pod, events, roles=roles, nodes=nodes))
        if found.cause is causes.HELPER_LINGERS:
            return Diagnosis(causes.SUCCEEDED, "the task's containers succeeded")
        troubled = found.cause in (causes.CRASH_LOOP, causes.NODE_SILENT)
        if main and _at_work(pod, roles) and not troubled and not diagnose_ending(pod, events):
            return Diagnosis(causes.RUNNING, f"container {main} is running")
        return found

    def _await_end(
        self, record: Record, state: State, pod: Pod, cause: str, nodes: NodeFacts, now: float
    ) -> State:
        diagnosis = Diagnosis(
            _POD_ENDING,
            f"pod {pod.metadata.name} is being removed ({cause}), and its node has not yet "
            "reported that it has stopped",
            "No other pod starts before then. If the node is gone for good, delete the Node.",
        )
        if dead := diagnose_dead_node(pod, nodes):
            diagnosis = replace(dead, cause=replace(_POD_ENDING, name=dead.cause.name))
        since = epoch(pod.metadata.deletion_timestamp) or now
        verdict = self._weigh(record, diagnosis, now, since=since).verdict
        phase = Phase.FAILED if verdict.action is Action.FAIL else state.phase
        return replace(state, phase=phase, verdict=verdict)

    def _weigh(
        self,
        record: Record,
        diagnosis: Diagnosis,
        now: float,
        pod: Pod = NO_POD,
        since: float | None = None,
        roles: Roles | None = None,
    ) -> Judgement:
        state, request = record.state, record.request
        history = state.history if since is None else History(since, state.spent)
        history = replace(history, asked=state.left_at or request.submitted)
        found = self._judge.weigh(diagnosis, history, now, pod, policy=request.policy, roles=roles)
        for problem in found.problems:
            self._tell(record.metadata.name, problem)
        return found


def timed_out(record: Record, state: State, now: float) -> State:
    """The state itself, unless the attempt's time is up before it has finished."""
    request = record.request
    if state.phase.finished or not request.timeout or now < request.submitted + request.timeout:
        return state
    evidence = (
        f"the task was still {state.phase} ({state.verdict.cause}) when its timeout of "
        f"{format_duration(request.timeout)} ran out"
    )
    hint = "Raise the timeout. Waiting counts against it."
    verdict = Verdict(Action.FAIL, causes.DEADLINE_EXCEEDED.name, evidence, hint, now)
    return replace(state, phase=Phase.FAILED, verdict=verdict, place=None)


def vanished(record: Record) -> Pod:
    """All that is known of a pod that went while nobody watched."""
    return Pod(Metadata(record.pod_name, record.metadata.namespace, record.state.pod_uid))


def _next_pod(state: State, why: Leaving, pod: Pod, now: float) -> State:
    """The pause counts from the last pod's creation, so a pod that lived long costs none."""
    spent, clocks, pause = state.spent, state.clocks, 0
    if why.budget:
        spent = state.history.spent_with(why.budget)
        lived = max(0.0, now - (epoch(pod.metadata.creation_timestamp) or now))
        pause = max(0, math.ceil(pause_for(History(spent=spent)) - lived))
    goes_on_waiting = why.verdict.action is Action.WAIT
    return State(
        verdict=why.verdict,
        generation=state.generation + 1,
        clocks=clocks if goes_on_waiting else Clocks(),
        spent=spent,
        losses=_with_loss(state, why.loss) if why.loss else state.losses,
        remedy=Remedy(paused=pause),
        left_at=state.left_at if goes_on_waiting else now,
        not_before=now + pause if pause else 0.0,
    )


def _with_loss(state: State, loss: Loss) -> tuple[Loss, ...]:
    return (*state.losses, loss)[-MOST_LOSSES:]


def _finished(state: State, phase: Phase, ended: Terminated | None) -> State:
    if ended is None:
        return replace(state, phase=phase)
    return replace(state, phase=phase, exit_code=ended.exit_code, termination_message=ended.message)


def _ending(pod: Pod, main: str | None) -> Terminated | None:
    """How the main container ended. With none named: the first that failed, or else the first."""
    ended = {status.name: status.state.terminated for status in pod.status.container_statuses}
    in_order = [ended.get(c.name) for c in pod.spec.containers if main in (None, c.name)]
    return min(filter(None, in_order), key=lambda each: each.exit_code == 0, default=None)


def _at_work(pod: Pod, roles: Roles) -> bool:
    return any(s.has_started and s.name in roles.main for s in pod.status.container_statuses)


def _worth_replacing(found: Judgement, roles: Roles, now: float) -> bool:
    """Whether a new pod would pull sooner, and repeat nothing."""
    pod, cause = found.pod, found.verdict.cause
    since = max(found.task_since, epoch(pod.metadata.creation_timestamp) or now)
    untouched = not any(s.has_started and roles.is_users(s.name) for s in pod.statuses)
    return untouched and new_pod_pulls_sooner(pod, cause, since, now)


def _in_run(record: Record, pod: Pod) -> Pod:
    """The pod as if the record's owner owned it, so that the attempts of one run share clocks."""
    owners = record.metadata.owner_references or pod.metadata.owner_references
    return replace(pod, metadata=replace(pod.metadata, owner_references=owners))
