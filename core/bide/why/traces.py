"""What the cluster still holds of one try, and the timeline that this gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from bide.runner.record import Record
from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis
from bide.verdicts.judge import Judgement
from bide.verdicts.objects import (
    Container,
    Event,
    Metadata,
    OwnerReference,
    Pod,
    PodSpec,
    last_written,
)
from bide.why import terms
from bide.why.evidence import Evidence
from bide.why.standing import TaskStanding
from bide.why.terms import State, Try, cause_named, cause_of_clock
from bide.why.timeline import Sign, Span, spans

# Times have whole seconds, so a shorter gap may be none.
LEAST_GAP = 2.0
# By default an Event is kept for an hour.
_EVENTS_LAST = 3600.0
_WITHOUT_POD = ("quota_wait", "api_wait")


@dataclass
class Trace:
    """What the cluster still holds of one try."""

    attempt: Try
    record: Record | None
    # The names that its pods have had. `pod` is the last of these, if it is still there.
    names: Sequence[str]
    pod: Pod | None
    # The signs of each pod, and the Events of the last one.
    lives: list[list[Sign]] = field(default_factory=list)
    events: Sequence[Event] = ()
    found: Judgement | None = None
    end: float | None = None

    @property
    def first(self) -> float | None:
        return min((at for life in self.lives for at, _ in life), default=None)

    @property
    def since(self) -> float:
        """When the last pod came to be in its present state."""
        return max(at for at, _ in self.lives[-1])


class Tracer:
    """The finder of the traces of one run's tries. `began` is when the run did."""

    def __init__(self, evidence: Evidence, owner: OwnerReference, began: float) -> None:
        self._evidence, self._now = evidence, evidence.now
        self._owner, self._began = owner, began

    def trace(self, attempt: Try) -> Trace:
        """One try: the pods that it has lost, and then the one that it has."""
        evidence, historian = self._evidence, self._evidence.historian
        names = [attempt.pod] if attempt.pod else []
        if record := evidence.records.get(attempt.record):
            names = [f"{attempt.record}-{n}" for n in range(record.state.generation + 1)]
            attempt = replace(attempt, began=record.request.submitted)
            if record.state.phase.finished:
                attempt = replace(attempt, ended=attempt.ended or last_written(record.metadata))
        pod = evidence.pods.get(names[-1]) if names else None
        trace = Trace(attempt, record, names, pod, end=attempt.ended)
        for name in names:
            for trace.events in evidence.gone(name, self._began):
                helpers = evidence.judge.roles(self.ghost(name, trace.events)).helpers
                trace.lives.append(historian.of_events(trace.events, helpers))
        earlier = _clock_of(record)
        if pod:
            task, trace.events = evidence.task(pod), evidence.events(pod)
            trace.found = evidence.examine(pod, task)
            helpers = evidence.judge.roles(pod, task).helpers
            signs, over = historian.of_pod(pod, trace.events, helpers, trace.found.diagnosis)
            trace.lives.append(signs)
            trace.end = over or trace.end
            earlier += evidence.inherited(pod, task)
        # A pod that gave way to another stayed in its last trouble until then.
        trace.lives[:-1] = map(_to_the_end, trace.lives[:-1])
        if (first := trace.first) and earlier and min(earlier)[0] < first - LEAST_GAP:
            trace.lives.insert(0, [min(earlier)])  # the Events of these pods have expired
        return trace

    def last_wait(self, trace: Trace) -> Diagnosis | None:
        """The wait that a try was still in when it ended."""
        attempt, record, quotas = trace.attempt, trace.record, self._evidence.quotas
        if trace.lives:
            ran = trace.lives[-1][-1][1] == causes.RUNNING.name
            return None if ran else self._evidence.historian.last_trouble(trace.events)
        if record:
            cause = cause_named(_before_pod(record))
            if not _never_had_pod(record) or cause is terms.NO_POD:
                return None
            detail = (
                f"; {terms.quotas_in_use(quotas)}" if quotas and cause.wait == "quota_wait" else ""
            )
            return Diagnosis(cause, f"its pod could not be created{detail}")
        # A pod would have left Events. Neither engine keeps why there was none.
        recent = self._evidence.has_events and self._now - (attempt.began or 0.0) < _EVENTS_LAST
        if attempt.pod and quotas and recent and not attempt.was_scheduled:
            evidence = f"it never had a pod, most likely as {terms.quotas_in_use(quotas)}"
            return Diagnosis(causes.QUOTA_FULL, evidence, "Ask for less, or have the quota raised.")
        return None

    def spans(self, trace: Trace, standing: TaskStanding, following: Trace | None) -> list[Span]:
        """One try's timeline. It ends when the `following` one begins, even if its pod lingers."""
        attempt, pod, lives, first = trace.attempt, trace.pod, trace.lives, trace.first
        waits = standing.state is State.WAITING
        stuck = standing.state is State.STOPPED or is_lasting(standing.cause)
        if lives and stuck and not (pod or waits):
            lives = [*lives[:-1], _to_the_end(lives[-1])]
        signs = [sign for life in lives for sign in life]
        end = self._now if not standing.state.finished or (pod and not trace.end) else trace.end
        start = min(filter(None, (attempt.began, first)), default=None)
        end = end or max((at for life in trace.lives for at, _ in life), default=None)
        if start is None or end is None:
            return []
        if first is None:
            signs.append((start, _lone_cause(trace, standing)))
        elif first - start >= LEAST_GAP:
            # Without the pod, or the Event that began its life, it may have been there already.
            known = (pod and len(lives) == 1) or (first, causes.STARTING.name) in lives[0]
            signs.insert(0, (start, _before_pod(trace.record) if known else terms.UNRECORDED.name))
        else:
            start = first
        if first is not None and waits and not pod:
            signs.append((max(at for at, _ in signs), standing.cause))
        latest = following.first if following and following.first else self._now
        return spans(signs, start, max(start, min(end, latest, self._now)))

    def ghost(self, name: str, events: Sequence[Event]) -> Pod:
        """A deleted pod of this run, with the containers that its Events name."""
        deleted = datetime.fromtimestamp(self._now, UTC)
        meta = Metadata(name, deletion_timestamp=deleted, owner_references=(self._owner,))
        names = {event.container for event in events} - {""}
        return Pod(meta, PodSpec(tuple(map(Container, names))))


def is_lasting(cause: str) -> bool:
    """Whether this is a trouble that a pod, or the lack of one, stays in until it clears."""
    found = cause_named(cause)
    return bool(found.wait) and not found.routine


def _to_the_end(life: list[Sign]) -> list[Sign]:
    """The signs of a deleted pod that is known never to have got past its last trouble."""
    stuck = len(life) > 1 and life[-1][1] == terms.UNRECORDED.name and is_lasting(life[-2][1])
    return life[:-1] if stuck else life


def _lone_cause(trace: Trace, standing: TaskStanding) -> str:
    """What fills a try that has left no trace of a pod."""
    diagnosis = trace.attempt.diagnosis
    if standing.state is State.WAITING:
        return standing.cause
    if trace.record and _never_had_pod(trace.record):
        return _before_pod(trace.record)
    if diagnosis and diagnosis.cause is terms.SUSPENDED:
        return terms.SUSPENDED.name
    # A resource template's pod ran to meet its refusal, and the engine is certain of that.
    quoted = trace.attempt.certain and diagnosis and diagnosis.cause.name == standing.cause
    if cause_named(standing.cause).wait in _WITHOUT_POD and not quoted:
        return standing.cause
    works = standing.state is State.RUNNING and not trace.names
    return causes.RUNNING.name if works else terms.UNRECORDED.name


def _never_had_pod(record: Record) -> bool:
    return not (record.state.generation or record.state.pod_uid)


def _clock_of(record: Record | None) -> list[Sign]:
    """When the wait began that the Runner has carried from one pod to the next."""
    if not (record and record.state.generation and record.state.clocks.running):
        return []
    return [(record.state.clocks.since, cause_of_clock(record.state.clocks.running).name)]


def _before_pod(record: Record | None) -> str:
    """Only the Runner keeps a note of why a pod could not be created."""
    clocks = [record.state.clocks.running, *record.state.clocks.stopped] if record else []
    named = map(cause_of_clock, clocks)
    return next((cause.name for cause in named if cause.wait in _WITHOUT_POD), terms.NO_POD.name)
