"""What a pod was doing, and when, from its status, its Events and its mark.

Each piece of evidence gives a sign: from this moment, this cause. A sign holds until the next.

- A run is from the start of one of the user's containers to its end. For a pod that is gone, it
  lasts until the end of the try.
- A trouble is from its first Event or the server's clock, or with neither from the pod's last
  change, until the next trouble or the progress that shows it to be over.
- A failing pull lasts until the start of the pull that worked. If the kubelet dropped those Events,
  it lasts until the container's start, so a slow pull after it counts as failing. For a pod that
  never started, it lasts until the next pod or the end of the try.
- `scheduling` is from the pod's creation, and `starting` from its binding.
- A present wait with no pod is from when the task fell due. So is a past wait for Argo's
  `parallelism`, if enough others held slots meanwhile to fill the limit.
- Any other gap of 2 s or more is `no-pod` before a pod, and `retrying` between two tries.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from bide.verdicts import causes
from bide.verdicts.diagnosis import Action, Cause, Diagnosis
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Event, Pod, epoch
from bide.verdicts.rules.endings import diagnose_ending
from bide.why.snapshot import run_time
from bide.why.terms import UNRECORDED
from bide.why.troubles import DiagnoseText, Trouble, TroubleReader, with_clocks

Sign = tuple[float, str]

_NOT_WAITING = (causes.RUNNING.name, UNRECORDED.name)


class Span(Struct, frozen=True, gc=False):
    """A stretch of a timeline that has one cause."""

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
    """The finder of the signs of one pod's life."""

    def __init__(self, diagnose_text: DiagnoseText) -> None:
        self._reader = TroubleReader(diagnose_text)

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
        starts = {s.name: at for s in pod.statuses if (at := run_time(s)[0])}
        found = self._reader.read(events, bound, starts)
        main_began = min(filter(None, (run_time(s)[0] for s in regular)), default=None)
        if mark := read_mark(pod):
            found = with_clocks(found, mark.clocks, bound, None if waits else main_began)
        if present.cause is causes.STARTING and not over:
            found = [_ended_by(each, present.since) for each in found]
        troubles = _signs(found)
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
        """The signs of a pod that is gone. Unless it ran, they end with `unrecorded`."""
        bound = _bound(events)
        signs = [(bound, causes.STARTING.name)] if bound else []
        signs += _signs(self._reader.read(events, bound, {}))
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
        troubles = self._reader.read(events, _bound(events), {})
        return next((each.diagnosis for each in reversed(troubles) if each.end is None), None)


def _bound(events: Sequence[Event]) -> float | None:
    return next((e.last_seen for e in reversed(events) if e.reason == "Scheduled"), None)


def _ended_by(trouble: Trouble, progress: float | None) -> Trouble:
    """The trouble of a pod that has been making progress since then."""
    moved_on = trouble.end is None and progress and progress > trouble.start
    return replace(trouble, end=progress) if moved_on else trouble


def _signs(troubles: Sequence[Trouble]) -> list[Sign]:
    """At each start and end, the latest trouble that still lasts, or else `starting`."""
    in_order = sorted(troubles, key=lambda trouble: trouble.start, reverse=True)
    moments = {at for each in troubles for at in (each.start, each.end) if at is not None}
    signs = []
    for at in sorted(moments):
        lasting = (x for x in in_order if x.start <= at and (x.end is None or at < x.end))
        signs.append((at, next((x.diagnosis.cause.name for x in lasting), causes.STARTING.name)))
    return signs


def _is_trouble(cause: Cause) -> bool:
    return cause is causes.GATED or (not cause.routine and cause.outcome is not Action.NONE)
