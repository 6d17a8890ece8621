"""What an attempt's state becomes, given its pod or a refused create. No I/O."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache

import pluggy
from msgspec.structs import replace

from bide.plugins import diagnose
from bide.runner.attempt import Phase
from bide.runner.record import Leaving, Record, State
from bide.verdicts import causes
from bide.verdicts.clocks import Clocks, SharedClocks
from bide.verdicts.decision import History, Verdict, decide
from bide.verdicts.diagnosis import Action, Cause, Diagnosis, Observation, excerpt
from bide.verdicts.duration import format_duration
from bide.verdicts.objects import Event, Metadata, Pod, Terminated, epoch
from bide.verdicts.policy import POLICY_PROBLEM_ANNOTATION, SitePolicy
from bide.verdicts.rules import diagnose_builtin
from bide.verdicts.rules.endings import diagnose_ending
from bide.verdicts.steering import new_pod_pulls_sooner

_POD_ENDING = Cause("pod-ending", "The last pod has yet to stop.", wait="node_wait")


class Judgement:
    """`complain` is told of a broken hook or policy, with an Event's reason and text."""

    def __init__(
        self,
        plugins: pluggy.PluginManager,
        site: SitePolicy,
        complain: Callable[[Record, str, str], None],
    ) -> None:
        self.shared = SharedClocks()
        self._plugins = plugins
        self._complain = complain
        self._policy_in = lru_cache(1024)(site.resolve_stored)

    def diagnose(self, record: Record, observation: Observation) -> Diagnosis:
        try:
            found = diagnose(observation, self._plugins)
            if not (isinstance(found, Diagnosis) and isinstance(found.cause, Cause)):
                raise TypeError(f"{found!r} is no Diagnosis")
        except Exception as error:
            text = f"a plugin's bide_diagnose raised {error!r}, so it is left out"
            self._complain(record, "HookFailed", text)
            return diagnose_builtin(observation)
        return found

    def without_pod(self, record: Record, diagnosis: Diagnosis, now: float) -> State:
        """The state of an attempt whose pod cannot be created, for now or for good."""
        clocks = record.state.clocks.after(diagnosis, Pod(), now)
        verdict = self._decide(record, diagnosis, clocks.start_of(diagnosis, Pod(), now), now)
        phase = Phase.FAILED if verdict.action is Action.FAIL else Phase.QUEUED
        return replace(record.state, phase=phase, verdict=verdict, clocks=clocks, place=None)

    def quota_deadline(self, record: Record, since: float, now: float) -> float:
        """When a wait in line that began at `since`, or in an earlier server, runs out."""
        waiting = Diagnosis(causes.QUOTA_FULL, "", since=since)
        return self.without_pod(record, waiting, now).verdict.deadline or now

    def with_pod(
        self, record: Record, pod: Pod, events: tuple[Event, ...], *, gone: bool, now: float
    ) -> State:
        """The state of an attempt whose pod is in this state, or last was if it is `gone`."""
        state = replace(record.state, pod_uid=pod.metadata.uid, place=None)
        if gone and not pod.metadata.deletion_timestamp:
            stamp = datetime.fromtimestamp(now, UTC)
            pod = replace(pod, metadata=replace(pod.metadata, deletion_timestamp=stamp))
        over, deleted = gone or pod.finished, pod.metadata.deletion_timestamp is not None
        if deleted and state.leaving:
            if over:
                return _next_pod(state, state.leaving)
            return self._await_end(record, state, pod, state.leaving.verdict.cause, now)

        if problem := pod.metadata.annotations.get(POLICY_PROBLEM_ANNOTATION):
            self._complain(record, "BadPolicy", excerpt(problem))
        main = record.request.main_container
        diagnosis = self._diagnose_pod(record, pod, events)
        clocks = state.clocks.after(diagnosis, pod, now)
        since = clocks.start_of(diagnosis, pod, now)
        if diagnosis.cause.shared:
            since = self.shared.report(_in_run(record, pod), diagnosis.clock, since, now)
        elif self.shared.knows_run_of(in_run := _in_run(record, pod)) and not pod.finished:
            for status in pod.statuses:
                if status.has_started:
                    self.shared.withdraw(in_run, pod.container(status.name).image)
        verdict = self._decide(record, diagnosis, since, now)
        state = replace(state, verdict=verdict, clocks=clocks, leaving=None)

        if diagnosis.cause is causes.SUCCEEDED or pod.status.phase == "Succeeded":
            return _finished(state, Phase.SUCCEEDED, _ending(pod, main))
        if deleted and not over:  # it may yet finish well, and then it must not run again
            return self._await_end(record, state, pod, verdict.cause, now)
        if verdict.action is Action.FAIL:
            return _finished(state, Phase.FAILED, _ending(pod, main))
        if over:
            if verdict.action is not Action.RESUBMIT:  # a plugin would wait for a pod that is over
                verdict = self._decide(record, diagnose_builtin(Observation(pod, events)), now, now)
                if verdict.action is not Action.RESUBMIT:
                    state = replace(state, verdict=verdict)
                    return _finished(state, Phase.FAILED, _ending(pod, main))
            return _next_pod(state, Leaving(verdict, diagnosis.cause.budget))
        state = replace(state, phase=Phase.RUNNING if _at_work(pod, main) else Phase.STARTING)
        if verdict.action is Action.RESUBMIT:
            return replace(state, leaving=Leaving(verdict, diagnosis.cause.budget))
        if not diagnosis.cause.routine and _worth_replacing(pod, verdict.cause, since, now):
            return replace(state, leaving=Leaving(verdict, None))
        return state

    def _diagnose_pod(self, record: Record, pod: Pod, events: tuple[Event, ...]) -> Diagnosis:
        """Once the main container has started, what befalls the others decides nothing."""
        main, statuses = record.request.main_container, pod.status.container_statuses
        if main and not _at_work(pod, main):
            statuses = tuple(s for s in statuses if s.name == main or not s.state.terminated)
        elif main:
            statuses = tuple(s for s in statuses if s.name == main)
        pod = replace(pod, status=replace(pod.status, container_statuses=statuses))
        if main and (ended := _ending(pod, main)) and ended.exit_code == 0:
            return Diagnosis(causes.SUCCEEDED, f"container {main} succeeded")
        found = self.diagnose(record, Observation(pod, events))
        crashing = found.cause is causes.CRASH_LOOP
        if main and _at_work(pod, main) and not crashing and not diagnose_ending(pod, events):
            return Diagnosis(causes.RUNNING, f"container {main} is running")
        return found

    def _await_end(self, record: Record, state: State, pod: Pod, cause: str, now: float) -> State:
        diagnosis = Diagnosis(
            _POD_ENDING,
            f"pod {pod.metadata.name} is being removed ({cause}), and its node has not yet "
            "reported that it has stopped",
            "No other pod starts before then. If the node is gone for good, delete the Node.",
        )
        verdict = self._decide(record, diagnosis, epoch(pod.metadata.deletion_timestamp), now)
        phase = Phase.FAILED if verdict.action is Action.FAIL else state.phase
        return replace(state, phase=phase, verdict=verdict)

    def _decide(
        self, record: Record, diagnosis: Diagnosis, since: float | None, now: float
    ) -> Verdict:
        policy, problem = self._policy_in(record.request.policy)
        if problem:
            self._complain(record, "BadPolicy", problem)
        return decide(diagnosis, policy, History(since, record.state.spent), now)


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


def _next_pod(state: State, why: Leaving) -> State:
    spent, clocks = state.spent, state.clocks
    if why.budget:
        spent, clocks = {**spent, why.budget: spent.get(why.budget, 0) + 1}, Clocks()
    return State(verdict=why.verdict, generation=state.generation + 1, clocks=clocks, spent=spent)


def _finished(state: State, phase: Phase, ended: Terminated | None) -> State:
    if ended is None:
        return replace(state, phase=phase)
    return replace(state, phase=phase, exit_code=ended.exit_code, termination_message=ended.message)


def _ending(pod: Pod, main: str | None) -> Terminated | None:
    """How the main container ended. With none named: the first that failed, or else the first."""
    ended = {status.name: status.state.terminated for status in pod.status.container_statuses}
    in_order = [ended.get(c.name) for c in pod.spec.containers if main in (None, c.name)]
    return min(filter(None, in_order), key=lambda each: each.exit_code == 0, default=None)


def _at_work(pod: Pod, main: str | None) -> bool:
    return any(s.has_started and main in (None, s.name) for s in pod.status.container_statuses)


def _worth_replacing(pod: Pod, cause: str, since: float, now: float) -> bool:
    """Whether a new pod would pull sooner, and repeat nothing."""
    since = max(since, epoch(pod.metadata.creation_timestamp) or now)
    untouched = not any(status.has_started for status in pod.statuses)
    return untouched and new_pod_pulls_sooner(pod, cause, since, now)


def _in_run(record: Record, pod: Pod) -> Pod:
    """The pod as if the record's owner owned it, so that the attempts of one run share clocks."""
    owners = record.metadata.owner_references or pod.metadata.owner_references
    return replace(pod, metadata=replace(pod.metadata, owner_references=owners))
