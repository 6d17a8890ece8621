"""One task's present cause and its timeline, from all that is known about it."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from bide.runner import Phase
from bide.runner._record import Record
from bide.runtime.reporter import REASON_PREFIX
from bide.verdicts import causes
from bide.verdicts.decision import History, Verdict, decide
from bide.verdicts.diagnosis import Action, Diagnosis, Observation
from bide.verdicts.mark import is_ignored, read_mark
from bide.verdicts.objects import Container, Event, Metadata, OwnerReference, Pod, PodSpec, epoch
from bide.verdicts.policy import Policy
from bide.verdicts.rules.endings import diagnose_ending
from bide.why import terms
from bide.why.evidence import Evidence
from bide.why.terms import State, Step, Try, cause_named, read_verdict
from bide.why.timeline import Sign, Span, joined, spans

# Times have whole seconds, so a shorter gap may be none.
_LEAST_GAP = 2.0
_WITHOUT_POD = ("quota_wait", "api_wait")
_OF_PHASE = {
    Phase.RUNNING: State.RUNNING,
    Phase.SUCCEEDED: State.SUCCEEDED,
    Phase.FAILED: State.FAILED,
    Phase.ABORTED: State.STOPPED,
}
_VAGUE = (causes.DELETED, causes.KILLED, causes.ENDED_UNKNOWN, terms.ENGINE_ERROR)


class Standing(Struct, frozen=True, gc=False):
    """Where a task stands now."""

    state: State
    cause: str
    evidence: str = ""
    hint: str = ""
    subject: str = ""
    # For a wait: when the policy's patience ends, what falls due then, and whether a server acts.
    deadline: float | None = None
    then: Action | None = None
    enforced: bool = False


class TaskStory(Struct, frozen=True, gc=False):
    run: str
    name: str
    standing: Standing
    timeline: Sequence[Span]
    pod: str
    tries: int
    saved: int
    remark: str

    @property
    def waited(self) -> float:
        return sum(span.end - span.start for span in self.timeline if span.is_wait)

    @property
    def since(self) -> float | None:
        """When the present wait began."""
        waits = self.timeline and self.standing.state is State.WAITING
        return self.timeline[-1].start if waits else None


class Teller:
    """Tells the stories of one run's tasks."""

    def __init__(
        self, evidence: Evidence, owner: OwnerReference, began: float, policy: Policy
    ) -> None:
        self._evidence, self._now = evidence, evidence.now
        self._owner, self._began = owner, began
        self._policy = evidence.site.resolve(policy)

    def story(self, run: str, step: Step) -> TaskStory:
        timeline: list[Span] = []
        saved = step.saved + self._evidence.replaced(self._ghost("", ()), step.keys)
        standing, pod = Standing(State.WAITING, terms.NO_POD.name), ""
        for attempt in step.tries:
            record = self._evidence.records.get(attempt.record)
            names = [attempt.pod] if attempt.pod else []
            if record:
                names = [f"{attempt.record}-{n}" for n in range(record.state.generation + 1)]
                saved += sum(record.state.spent.values())
                attempt = replace(attempt, began=record.request.submitted)
            present = self._evidence.pods.get(names[-1]) if names else None
            standing, part = self._follow(attempt, names, present, record)
            pod = present.metadata.name if present else ""
            if part and timeline and part[0].start - timeline[-1].end >= _LEAST_GAP:
                recorded = timeline[-1].cause != terms.UNRECORDED.name or attempt.began
                cause = terms.RETRYING if recorded else terms.UNRECORDED
                timeline.append(Span(cause.name, timeline[-1].end, part[0].start))
            timeline += part
        if step.held_since and timeline:
            timeline.insert(0, Span(terms.PARALLELISM.name, step.held_since, timeline[0].start))
        tries = sum(bool(each.pod or each.record) for each in step.tries)
        return TaskStory(run, step.name, standing, joined(timeline), pod, tries, saved, step.remark)

    def _follow(
        self, attempt: Try, names: Sequence[str], pod: Pod | None, record: Record | None
    ) -> tuple[Standing, list[Span]]:
        """One try: the pods that it has lost, then the one that it has, or its wait for one."""
        evidence, historian = self._evidence, self._evidence.historian
        lives: list[list[Sign]] = []
        last_events: Sequence[Event] = ()
        for name in names:
            for last_events in evidence.gone(name, self._began):
                helpers = evidence.task(self._ghost(name, last_events)).helpers
                lives.append(historian.of_events(last_events, helpers))
        end = attempt.ended
        if pod:
            task = evidence.task(pod)
            found = evidence.examine(pod, task)
            signs, over = historian.of_pod(pod, evidence.events(pod), task.helpers, found.diagnosis)
            lives.append(signs)
            end = over or end
            enforced = bool(evidence.served) and task.owned and not is_ignored(pod)
            verdict = found.verdict
            if found.task_since >= self._now:  # no clock is kept, so go by the timeline
                history = History(max(at for at, _ in signs), found.spent)
                verdict = decide(found.diagnosis, found.policy, history, self._now)
            standing = self._of_pod(attempt, pod, found.diagnosis, verdict, enforced)
        else:
            standing = self._without_pod(attempt, names[-1] if names else "", last_events)
        if record and (record.state.phase.finished or not attempt.state.finished):
            standing = self._of_record(record, attempt, standing)

        signs = [sign for life in lives for sign in life]
        first = min((at for at, _ in signs), default=None)
        if not standing.state.finished or (pod and not end):
            end = self._now
        start = min(filter(None, (attempt.began, first)), default=None)
        end = end or max((at for at, _ in signs), default=None)
        if start is None or end is None:
            return standing, []
        if first is None:
            signs.append((start, self._lone_cause(attempt, standing, bool(names))))
        elif first - start >= _LEAST_GAP:
            # Without the pod, or the Event that began its life, it may have been there already.
            known = (pod and len(lives) == 1) or (first, causes.STARTING.name) in lives[0]
            signs.insert(0, (start, _before_pod(record) if known else terms.UNRECORDED.name))
        else:
            start = first
        if signs and not pod and first is not None and standing.state is State.WAITING:
            signs.append((max(at for at, _ in signs), standing.cause))
        return standing, spans(signs, start, max(start, min(end, self._now)))

    def _lone_cause(self, attempt: Try, standing: Standing, has_pod: bool) -> str:
        """What fills a try that has left no trace of a pod."""
        if standing.state is State.WAITING:
            return standing.cause
        if attempt.diagnosis and attempt.diagnosis.cause is terms.SUSPENDED:
            return terms.SUSPENDED.name
        works = standing.state is State.RUNNING and not has_pod
        return causes.RUNNING.name if works else terms.UNRECORDED.name

    def _of_pod(
        self, attempt: Try, pod: Pod, diagnosis: Diagnosis, verdict: Verdict, enforced: bool
    ) -> Standing:
        cause, mark = diagnosis.cause, read_mark(pod)
        if attempt.state is State.FAILED:
            silent = cause.routine or (cause in _VAGUE and _is_specific(attempt.diagnosis))
            if attempt.diagnosis and (attempt.certain or silent):
                diagnosis = attempt.diagnosis
            return _standing(State.FAILED, diagnosis)
        if attempt.state.finished:
            return _plain(attempt)
        if cause is causes.SUCCEEDED:
            return _standing(State.SUCCEEDED, diagnosis)
        ending = not cause.wait and diagnose_ending(pod, ())
        if pod.finished or ending or (mark and mark.ended_at):
            return _standing(State.FAILED, diagnosis)
        if verdict.action is Action.NONE:
            return _standing(State.RUNNING, diagnosis)
        deadline = verdict.deadline
        if mark and mark.cause == cause.name and mark.deadline:
            deadline = mark.deadline  # by the server's policy, which may not be ours
        return _waiting(diagnosis, deadline, enforced)

    def _without_pod(self, attempt: Try, name: str, events: Sequence[Event]) -> Standing:
        diagnosis = attempt.diagnosis
        if attempt.state is State.FAILED:
            if not (attempt.certain or _is_specific(diagnosis)):
                diagnosis = self._from_events(name, events, diagnosis) or diagnosis
            unknown = Diagnosis(causes.ENDED_UNKNOWN, "the pod is gone, and no reason was kept")
            return _standing(State.FAILED, diagnosis or unknown)
        if attempt.state is not State.WAITING:
            return _plain(attempt)
        diagnosis = diagnosis or Diagnosis(
            terms.NO_POD,
            "the engine has not created the pod yet",
            "If this lasts, read the log of the engine's controller.",
        )
        verdict = decide(diagnosis, self._policy, History(attempt.began), self._now)
        return _waiting(diagnosis, verdict.deadline, enforced=False)

    def _from_events(
        self, name: str, events: Sequence[Event], said: Diagnosis | None
    ) -> Diagnosis | None:
        """Why a pod that is gone went: bide ended it, it was disrupted, or it never started."""
        for event in reversed(events):
            told = event.reason in (f"{REASON_PREFIX}{x}" for x in ("Ended", "Fail", "Resubmit"))
            if told and (found := read_verdict(event.message)):
                return found
        if events and said and said.cause is not terms.ENGINE_ERROR:
            found = self._evidence.diagnose(Observation(self._ghost(name, ()), tuple(events)))
            if found.cause not in _VAGUE:
                return found
        return self._evidence.historian.last_trouble(events)

    def _of_record(self, record: Record, attempt: Try, of_pod: Standing) -> Standing:
        """The Runner's word. With no server it grows stale, and the pod knows better."""
        stored, served = record.state, self._evidence.served is not False
        state, verdict = _OF_PHASE.get(stored.phase, State.WAITING), stored.verdict
        if state is State.SUCCEEDED and attempt.state is State.FAILED:
            return of_pod
        if not (served or state.finished) and record.pod_name in self._evidence.pods:
            return of_pod
        evidence = verdict.evidence
        if stored.place:
            evidence = f"{evidence} (place {stored.place} in the queue)"
        subject = of_pod.subject if of_pod.cause == verdict.cause else ""
        diagnosis = Diagnosis(cause_named(verdict.cause), evidence, verdict.hint, subject)
        if state is State.WAITING:
            return _waiting(diagnosis, verdict.deadline, served)
        return _standing(state, diagnosis)

    def _ghost(self, name: str, events: Sequence[Event]) -> Pod:
        """A deleted pod of this run, with the containers that its Events name."""
        deleted = datetime.fromtimestamp(self._now, UTC)
        meta = Metadata(name, deletion_timestamp=deleted, owner_references=(self._owner,))
        names = {event.container for event in events} - {""}
        return Pod(meta, PodSpec(tuple(map(Container, names))))


def _before_pod(record: Record | None) -> str:
    """Only the Runner keeps a note of why a pod could not be created."""
    clocks = [record.state.clocks.running, *record.state.clocks.stopped] if record else []
    named = (cause_named(clock.partition(" ")[0]) for clock in clocks)
    return next((cause.name for cause in named if cause.wait in _WITHOUT_POD), terms.NO_POD.name)


def _is_specific(diagnosis: Diagnosis | None) -> bool:
    return diagnosis is not None and diagnosis.cause not in _VAGUE


def _plain(attempt: Try) -> Standing:
    if attempt.state is State.STOPPED and attempt.diagnosis:
        return _standing(State.STOPPED, attempt.diagnosis)
    return Standing(attempt.state, attempt.state.value)


def _standing(state: State, diagnosis: Diagnosis) -> Standing:
    hint = diagnosis.hint or ("" if diagnosis.cause.routine else diagnosis.cause.meaning)
    return Standing(state, diagnosis.cause.name, diagnosis.evidence, hint, diagnosis.subject)


def _waiting(diagnosis: Diagnosis, deadline: float | None, enforced: bool) -> Standing:
    standing = _standing(State.WAITING, diagnosis)
    if deadline is None:
        return standing
    return replace(standing, deadline=deadline, then=diagnosis.cause.outcome, enforced=enforced)


def created(metadata: Metadata) -> float:
    return epoch(metadata.creation_timestamp) or 0.0
