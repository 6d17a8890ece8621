"""A pod's troubles, each from its first Event until something shows that it is over.

An Event's last time says little about the end. After some 25 Events of a type about one pod, a
kubelet sends one in five minutes, so a failing pull soon falls silent, or shows only as `Pulling`.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from bide.verdicts.clocks import Clocks
from bide.verdicts.diagnosis import Diagnosis
from bide.verdicts.duration import DurationError, parse_duration
from bide.verdicts.labels import REASON_PREFIX
from bide.verdicts.objects import Event
from bide.why.terms import cause_named, cause_of_clock, read_verdict

_REASONS = (
    "Failed",
    "InspectFailed",
    "ErrImageNeverPull",
    "FailedScheduling",
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
)
_BIDES_REASONS = (f"{REASON_PREFIX}Wait", f"{REASON_PREFIX}Replaced")
_COMBINED = "(combined from similar events): "
# These repeat that a pull failed, and do not say why.
_ECHOES = ("Error: ErrImage", "Error: ImagePullBackOff", "Error: InvalidImageName")
_PULL = re.compile(r"Failed to (pull|inspect) image |Back-off pulling image |Error: ErrImagePull")
_PULL_TIME = re.compile(r"Successfully pulled image .* in (\S+)(?: \((\S+) including waiting\))?")
_PROGRESS = ("Pulling", "Pulled", "Created", "Started")
# A `Pulling` that is further than this from the container's start may be a try that failed.
_SHORT_PULL = 60.0
_BEFORE_BINDING = tuple(
    map(cause_named, ("cluster-busy", "scaling-up", "no-node-fits", "scheduler-error"))
)

# Takes a message, and the name of the container that it is about.
DiagnoseText = Callable[[str, str], Diagnosis | None]


class Trouble(Struct, frozen=True, gc=False):
    """One trouble of one pod. It has no end if nothing shows that the pod got past it."""

    diagnosis: Diagnosis
    start: float
    end: float | None = None


class TroubleReader:
    """A reader of a pod's troubles from its Events."""

    def __init__(self, diagnose_text: DiagnoseText) -> None:
        self._diagnose = lru_cache(4096)(diagnose_text)

    def read(
        self, events: Sequence[Event], bound: float | None, starts: Mapping[str, float]
    ) -> list[Trouble]:
        """The troubles in order of their start. `starts` has when each container began."""
        found = list(self._from_cluster(events, bound, starts))
        for event in events:
            if event.reason in _BIDES_REASONS and (said := read_verdict(event.message)):
                found = _with_trouble(found, said, event.first_seen or event.last_seen, bound)
        return sorted(found, key=lambda trouble: trouble.start)

    def _from_cluster(
        self, events: Sequence[Event], bound: float | None, starts: Mapping[str, float]
    ) -> Iterator[Trouble]:
        for event in events:
            message = event.message.removeprefix(_COMBINED)
            if event.reason not in _REASONS or message.startswith(_ECHOES):
                continue
            found = self._diagnose(message, event.container)
            if not found or found.cause.routine:
                continue
            began = event.first_seen or event.last_seen
            if event.reason == "FailedScheduling":
                if bound is None or began < bound:
                    yield Trouble(found, began, bound)
            else:
                yield Trouble(found, max(began, bound or began), _end(event, events, starts))


def with_clocks(
    troubles: Sequence[Trouble], clocks: Clocks, bound: float | None, started: float | None
) -> list[Trouble]:
    """The troubles, with those that a mark's clocks tell of. These outlast the Events.

    A clock that has stopped says only how long it ran, so that time is put before the binding, or
    before the work `started`.
    """
    found = list(troubles)
    if clocks.running:
        noted = Diagnosis(cause_of_clock(clocks.running), "")
        found = _with_trouble(found, noted, clocks.since, bound)
    ends = {True: bound, False: started}
    for clock, seconds in reversed(clocks.stopped.items()):
        cause = cause_of_clock(clock)
        early = cause in _BEFORE_BINDING
        if (end := ends[early]) and all(x.diagnosis.cause.name != cause.name for x in found):
            ends[early] = start = max(end - round(seconds), 0.0 if early else bound or 0.0)
            found.append(Trouble(Diagnosis(cause, ""), start, end))
    return found


def _with_trouble(
    troubles: Sequence[Trouble], diagnosis: Diagnosis, since: float, bound: float | None
) -> list[Trouble]:
    """The troubles, with one that bide has noted. It ends when the cluster's own account does."""
    if not diagnosis.cause.wait:
        return list(troubles)
    alike = [each for each in troubles if each.diagnosis.cause.name == diagnosis.cause.name]
    if alike:
        first = min(alike, key=lambda trouble: trouble.start)
        return [replace(x, start=min(x.start, since)) if x is first else x for x in troubles]
    if diagnosis.cause not in _BEFORE_BINDING:
        return [*troubles, Trouble(diagnosis, max(since, bound or since))]
    if bound is None or since < bound:
        return [*troubles, Trouble(diagnosis, since, bound)]
    return list(troubles)


def _end(failure: Event, events: Sequence[Event], starts: Mapping[str, float]) -> float | None:
    """When the pod got past this failure, if it did."""
    name, last = failure.container, failure.last_seen
    if not name:  # a volume or the sandbox, which every container needs
        times = [t for e in events if e.reason in _PROGRESS for t in (e.first_seen, e.last_seen)]
        return min((t for t in (*times, *starts.values()) if t and t > last), default=None)
    own = [event for event in events if event.container == name]
    made = [e.last_seen for e in own if e.reason in ("Created", "Started")]
    began = min((t for t in (*made, starts.get(name)) if t and t >= last), default=None)
    if not _PULL.match(failure.message.removeprefix(_COMBINED)):
        return began
    last = max(e.last_seen for e in own if _PULL.match(e.message.removeprefix(_COMBINED)))
    for event in own:
        if event.reason == "Pulled" and event.last_seen >= last:
            return max(last, event.last_seen - _pull_time(event))
    if began is None:
        return None
    tries = [e.last_seen for e in own if e.reason == "Pulling" and last < e.last_seen <= began]
    return next((at for at in tries if began - at <= _SHORT_PULL), began)


def _pull_time(pulled: Event) -> float:
    """The whole seconds that the pull took, which the kubelet gives in its message."""
    said = _PULL_TIME.match(pulled.message)
    try:
        return int(parse_duration(said[2] or said[1]).total_seconds()) if said else 0
    except DurationError:
        return 0
