"""One task's present cause and its timeline, from all that is known about it."""

from collections.abc import Sequence
from itertools import zip_longest

from msgspec import Struct

from bide.runner import Phase
from bide.runner.record import Record
from bide.verdicts import causes
from bide.verdicts.diagnosis import Action, Diagnosis
from bide.verdicts.judge import Judgement
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Metadata, OwnerReference, epoch
from bide.verdicts.remedies.remedy import NO_REMEDY, Remedy
from bide.verdicts.rules.endings import diagnose_ending
from bide.verdicts.transitions import Transition
from bide.why import endings, terms
from bide.why.deadlines import Deadlines, active_deadline, engines_own
from bide.why.evidence import Evidence
from bide.why.standing import TaskStanding, standing_for
from bide.why.terms import RunReader, State, Step, Try, cause_named
from bide.why.timeline import Span, joined
from bide.why.traces import LEAST_GAP, Trace, Tracer, is_lasting

_OF_PHASE = {
    Phase.RUNNING: State.RUNNING,
    Phase.SUCCEEDED: State.SUCCEEDED,
    Phase.FAILED: State.FAILED,
    Phase.ABORTED: State.STOPPED,
}
_OUT_OF_TOUCH = (causes.NODE_SILENT.name, causes.NODE_DEAD.name)


class TaskStory(Struct, frozen=True, gc=False):
    """One task: where it stands now, and what it has been through."""

    namespace: str
    run: str
    name: str
    standing: TaskStanding
    timeline: Sequence[Span]
    pod: str
    tries: int
    saved: int
    remark: str
    # How its last pod was changed, and once that has succeeded, what to write in the first place.
    remedies: Sequence[Transition] = ()
    advice: Sequence[str] = ()

    @property
    def waited(self) -> float:
        return sum(span.end - span.start for span in self.timeline if span.is_wait)

    @property
    def since(self) -> float | None:
        """When the present wait began."""
        waits = self.timeline and self.standing.state is State.WAITING
        return self.timeline[-1].start if waits else None


class Teller:
    """The teller of the stories of one run's tasks. `policy` is the run's own `bide/policy`."""

    def __init__(
        self,
        evidence: Evidence,
        owner: OwnerReference,
        began: float,
        policy: str | None,
        deadlines: Deadlines,
        reader: RunReader | None = None,
    ) -> None:
        self._evidence, self._policy = evidence, policy
        self._owner = owner
        self._tracer = Tracer(evidence, owner, began)
        self._limit_of_pod = reader.limit_of_pod if reader else None
        self._deadlines = deadlines

    def story(self, namespace: str, run: str, step: Step) -> TaskStory:
        timeline: list[Span] = []
        standing, pod = TaskStanding(State.WAITING, terms.NO_POD.name), ""
        traces = [self._tracer.trace(attempt) for attempt in step.tries]
        for trace, following in zip_longest(traces, traces[1:]):
            before, standing = standing, self._standing(trace, step)
            part = self._tracer.spans(trace, standing, following)
            pod = trace.pod.metadata.name if trace.pod else ""
            if part and timeline and part[0].start - timeline[-1].end >= LEAST_GAP:
                cause = _between(timeline[-1], before, trace.attempt)
                timeline.append(Span(cause, timeline[-1].end, part[0].start))
            timeline += part
        if step.held_since and timeline:
            timeline.insert(0, Span(terms.PARALLELISM.name, step.held_since, timeline[0].start))
        tries = sum(bool(each.pod or each.record) for each in step.tries)
        saved = self._saved(step, traces) if _has_pulled_through(standing, timeline) else 0
        told = (namespace, run, step.name, standing, joined(timeline), pod, tries, saved)
        if (remedy := self._remedy(traces)) is NO_REMEDY:
            return TaskStory(*told, step.remark)
        advice = list(remedy.advice()) if standing.state is State.SUCCEEDED else []
        return TaskStory(*told, step.remark, list(remedy.transitions()), advice)

    def _remedy(self, traces: Sequence[Trace]) -> Remedy:
        """That of the last pod that had one."""
        for trace in reversed(traces):
            if trace.record:
                return trace.record.state.remedy
            found = self._evidence.remedy(self._owner, trace.names[-1]) if trace.names else None
            if found and found is not NO_REMEDY:
                return found
        return NO_REMEDY

    def _saved(self, step: Step, traces: Sequence[Trace]) -> int:
        resubmits = sum(sum(each.record.state.spent.values()) for each in traces if each.record)
        return (
            step.saved + resubmits + self._evidence.replaced(self._tracer.ghost("", ()), step.keys)
        )

    def _standing(self, trace: Trace, step: Step) -> TaskStanding:
        attempt, record, found = trace.attempt, trace.record, trace.found
        standing = self._of_pod(trace, found) if found else self._without_pod(trace, step)
        if record and (record.state.phase.finished or not attempt.state.finished):
            standing = self._of_record(record, attempt, standing)
        timed_out = standing.cause == causes.DEADLINE_EXCEEDED.name
        if timed_out and (wait := self._tracer.last_wait(trace)):
            return standing_for(standing.state, endings.timed_out_in(wait, standing.evidence))
        if standing.state is not State.WAITING:
            return standing
        limits = list(attempt.limits)
        if found:
            limits += active_deadline(found.pod)
        if found and not record:
            default = None
            if self._limit_of_pod:
                default = self._limit_of_pod(found.pod, found.verdict, trace.since)
            limits += engines_own(found, default, limits)
        return self._deadlines.within(standing, limits)

    def _of_pod(self, trace: Trace, found: Judgement) -> TaskStanding:
        attempt, pod, diagnosis = trace.attempt, found.pod, found.diagnosis
        cause, mark = diagnosis.cause, read_mark(pod)
        ended_by_bide = mark and mark.ended_at
        if attempt.state is State.FAILED:
            ending = diagnosis if ended_by_bide else endings.of_present_pod(attempt, diagnosis)
            return standing_for(State.FAILED, ending)
        if attempt.state.finished:
            return _plain(attempt)
        if cause is causes.SUCCEEDED:
            return standing_for(State.SUCCEEDED, diagnosis)
        if cause is causes.NODE_DEAD:  # the engine waits for the pod to go, and nothing bounds that
            return standing_for(State.WAITING, diagnosis)
        if pod.finished or ended_by_bide or (not cause.wait and diagnose_ending(pod, ())):
            return standing_for(State.FAILED, diagnosis)
        if found.verdict.action is Action.NONE or cause is causes.RUN_TIMEOUT:
            return standing_for(State.RUNNING, diagnosis)
        return self._deadlines.of_pod(found, trace.since)

    def _without_pod(self, trace: Trace, step: Step) -> TaskStanding:
        attempt = trace.attempt
        if attempt.state is State.FAILED:
            ghost = self._tracer.ghost(trace.names[-1] if trace.names else "", ())
            ending = endings.of_deleted_pod(attempt, ghost, trace.events, self._evidence)
            return standing_for(State.FAILED, ending)
        if attempt.state is not State.WAITING:
            return _plain(attempt)
        diagnosis = attempt.diagnosis or Diagnosis(
            terms.NO_POD,
            "the engine has not created the pod yet",
            "If this lasts, read the log of the engine's controller.",
        )
        policy = self._policy if step.policy is None else step.policy.to_json()
        return self._deadlines.without_pod(attempt, diagnosis, policy)

    def _of_record(self, record: Record, attempt: Try, of_pod: TaskStanding) -> TaskStanding:
        """The Runner's word. With no Runner it grows stale, and the pod knows better."""
        stored = record.state
        state, verdict = _OF_PHASE.get(stored.phase, State.WAITING), stored.verdict
        if state is State.RUNNING and verdict.cause in _OUT_OF_TOUCH:
            state = State.WAITING
        if state in (State.SUCCEEDED, State.STOPPED) and attempt.state is State.FAILED:
            return of_pod  # the task raised an error, or the engine aborted it for a reason
        stale = not state.finished and self._deadlines.lacks_runner
        if stale and record.pod_name in self._evidence.pods:
            return self._deadlines.without_runner(of_pod)
        evidence = verdict.evidence
        if stored.place:
            evidence = f"{evidence} (place {stored.place} in the queue)"
        subject = of_pod.subject if of_pod.cause == verdict.cause else ""
        diagnosis = Diagnosis(cause_named(verdict.cause), evidence, verdict.hint, subject)
        if state is State.WAITING:
            return self._deadlines.of_record(record, diagnosis)
        return standing_for(state, diagnosis)


def _has_pulled_through(standing: TaskStanding, timeline: Sequence[Span]) -> bool:
    """Whether the task's new pods have done it good. One that is starting may meet the old wait."""
    if standing.state is State.WAITING:
        waited = any(is_lasting(span.cause) for span in timeline)
        return cause_named(standing.cause).routine and not waited
    return standing.state in (State.RUNNING, State.SUCCEEDED)


def _between(last: Span, ending: TaskStanding, following: Try) -> str:
    """What fills the time from one try's last trace to the next try's first."""
    if last.cause == ending.cause and is_lasting(last.cause):
        return last.cause
    recorded = last.cause != terms.UNRECORDED.name or following.began
    return terms.RETRYING.name if recorded else terms.UNRECORDED.name


def _plain(attempt: Try) -> TaskStanding:
    if attempt.state is State.STOPPED and attempt.diagnosis:
        return standing_for(State.STOPPED, attempt.diagnosis)
    return TaskStanding(attempt.state, attempt.state.value)


def created(metadata: Metadata) -> float:
    return epoch(metadata.creation_timestamp) or 0.0
