"""What a pod was doing, and when, from its status, its Events and its mark.

Each piece of evidence gives a sign: from this moment, this cause. A sign holds until the next.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from msgspec import Struct

from bide.runtime.reporter import REASON_PREFIX
from bide.verdicts import causes
from bide.verdicts.diagnosis import Action, Cause, Diagnosis
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Event, Pod, epoch
from bide.verdicts.rules.endings import diagnose_ending
from bide.why.snapshot import run_time
from bide.why.terms import UNRECORDED, cause_named, read_verdict

Sign = tuple[float, str]

_TROUBLE = (
    "Failed",
    "InspectFailed",
    "ErrImageNeverPull",
    "FailedScheduling",
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
)
# These repeat that a pull failed, and do not say why.
_ECHOES = ("Error: ErrImage", "Error: ImagePullBackOff", "Error: InvalidImageName")
_PROGRESS = ("Pulling", "Pulled", "Created")
_NOT_WAITING = (causes.RUNNING.name, UNRECORDED.name)


class Span(Struct, frozen=True, gc=False):
    cause: str
    start: float
    end: float

    @property
    def is_wait(self) -> bool:
        return self.cause not in _NOT_WAITING


def spans(signs: Iterable[Sign], start: float, end: float) -> list[Span]:
    """Signs in order of time, within these bounds. Of two at one moment, the later given wins."""
    bounded = sorted(((min(max(at, start), end), cause) for at, cause in signs), key=lambda s: s[0])
    return joined(Span(cause, a, b) for (a, cause), (b, _) in pairwise([*bounded, (end, "")]))


def joined(parts: Iterable[Span]) -> list[Span]:
    """Spans that neither overlap nor repeat a cause: the clocks of a cluster disagree."""
    found: list[Span] = []
    for part in parts:
        start = max(part.start, found[-1].end) if found else part.start
        if part.end <= start:
            continue
        if found and found[-1].cause == part.cause and found[-1].end == start:
            start = found.pop().start
        found.append(Span(part.cause, start, part.end))
    return found


class Historian:
    def __init__(self, diagnose_text: Callable[[str], Diagnosis | None]) -> None:
        self._diagnose = lru_cache(4096)(diagnose_text)

    def of_pod(
        self, pod: Pod, events: Sequence[Event], helpers: Sequence[str], present: Diagnosis
    ) -> tuple[list[Sign], float | None]:
        """The signs of a pod that exists, and when its work ended, if it has."""
        created = epoch(pod.metadata.creation_timestamp) or 0.0
        signs = [(created, causes.SCHEDULING.name)]
        if pod.spec.node_name:
            scheduled = pod.condition("PodScheduled")
            bound = epoch(scheduled.last_transition_time) if scheduled else None
            signs.append((bound or created, causes.STARTING.name))
        else:
            bound = None
        work: list[Sign] = []
        ends = []
        for status in pod.statuses:
            began, ended = run_time(status)
            if began is None or status.name in helpers or pod.is_sidecar(status.name):
                continue
            work.append((began, causes.RUNNING.name))
            if ended and status in pod.status.init_container_statuses:
                work.append((ended, causes.STARTING.name))
            ends.append(ended)

        regular = [s for s in pod.status.container_statuses if s.name not in helpers]
        over = pod.finished or (bool(regular) and all(s.state.terminated for s in regular))
        at_work = any(status.state.running for status in regular)
        waits = _is_trouble(present.cause) and not (over or at_work or diagnose_ending(pod, ()))
        troubles = self._troubles(events, present.cause.name if waits else "", bound)
        if (mark := read_mark(pod)) and mark.clocks.running:
            cause = mark.clocks.running.partition(" ")[0]
            if all(cause != seen for _, seen in troubles):
                troubles.append((mark.clocks.since, cause))
        main_began = min(filter(None, (run_time(s)[0] for s in regular)), default=None)
        if main_began and not waits:
            troubles = [sign for sign in troubles if sign[0] < main_began]
        signs = [(max(at, created), cause) for at, cause in signs + troubles + work]
        last = max(reversed(signs), key=lambda sign: sign[0])
        if waits and last[1] != present.cause.name:
            began = max(last[0], present.since or 0.0, *filter(None, ends))
            signs.append((began, present.cause.name))
        if mark and mark.ended_at:
            return signs, mark.ended_at
        if over:
            return signs, max(filter(None, ends), default=max(at for at, _ in signs))
        return signs, None

    def of_events(self, events: Sequence[Event], helpers: Sequence[str]) -> list[Sign]:
        """The signs of a pod that is gone. Events expire, and a kubelet drops some."""
        signs: list[Sign] = []
        bound = None
        for event in events:
            if event.reason == "Scheduled":
                bound = event.last_seen
                signs.append((bound, causes.STARTING.name))
        signs += self._troubles(events, "", bound)
        started = [
            event.first_seen or 0.0
            for event in events
            if event.reason == "Started"
            and event.container not in helpers
            and not event.involved_object.field_path.startswith("spec.init")
        ]
        if started:
            began = min(started)
            return [*(sign for sign in signs if sign[0] <= began), (began, causes.RUNNING.name)]
        return [*signs, (max(event.last_seen for event in events), UNRECORDED.name)]

    def last_trouble(self, events: Sequence[Event]) -> Diagnosis | None:
        """What a pod that is gone last waited on, unless it got past that."""
        for event in reversed(events):
            if event.reason in ("Pulled", "Started", "Scheduled"):
                return None
            if found := self._trouble_in(event):
                return found
        return None

    def _troubles(self, events: Sequence[Event], lasting: str, bound: float | None) -> list[Sign]:
        """Each trouble begins with its first Event, and ends with progress after its last."""
        signs: list[Sign] = []
        last_seen = 0.0
        for event in events:
            if not (found := self._trouble_in(event)):
                continue
            began = event.first_seen or event.last_seen
            if event.reason == "FailedScheduling" or found.cause in _BEFORE_BINDING:
                if bound is None or began < bound:
                    signs.append((began, found.cause.name))
                continue
            signs.append((max(began, bound or began), found.cause.name))
            if not event.reason.startswith(REASON_PREFIX):
                last_seen = max(last_seen, event.last_seen)
        if last_seen and not lasting:
            later = [e.last_seen for e in events if e.reason in _PROGRESS]
            if cleared := min((at for at in later if at > last_seen), default=None):
                signs = [sign for sign in signs if sign[0] < cleared]
                signs.append((cleared, causes.STARTING.name))
        return signs

    def _trouble_in(self, event: Event) -> Diagnosis | None:
        if event.reason == f"{REASON_PREFIX}Wait":
            return read_verdict(event.message)
        if event.reason in _TROUBLE and not event.message.startswith(_ECHOES):
            found = self._diagnose(event.message)
            return found if found and not found.cause.routine else None
        return None


_BEFORE_BINDING = tuple(
    map(cause_named, ("cluster-busy", "scaling-up", "no-node-fits", "scheduler-error"))
)


def _is_trouble(cause: Cause) -> bool:
    return cause is causes.GATED or (not cause.routine and cause.outcome is not Action.NONE)
