"""The counts of one part in one namespace. They are plain integers until someone scrapes them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from typing import Protocol

from bide.verdicts.decision import MESSAGE_PREFIX, Verdict

# By the reason of an Event, or of a line in the log.
_ACTIONS = {
    "Ended": "end",
    "Replaced": "replace",
    "Deleted": "delete",
    "WouldEnd": "would-end",
    "WouldReplace": "would-replace",
    "WouldDelete": "would-delete",
}
_PROBLEMS = {
    "Capped": "capped",
    "Refused": "refused",
    "HookFailed": "hook-failed",
    "BadPolicy": "bad-policy",
}
FAILED_OPEN = "failed-open"

# A plugin may make up a cause for every pod. Beyond this many, they are counted as one.
MOST_CAUSES = 128
_OTHER = "other"


@dataclass(slots=True, eq=False)
class Tally:
    """How often one verdict has been reached. The pods that have it all point here."""

    cause: str
    action: str
    count: int = 0


class _Watch(Protocol):
    current: asyncio.Event


class _Lease(Protocol):
    @property
    def held(self) -> bool: ...


class Meter:
    """Its part sets `present`, which gives the tally of each task that it has now."""

    def __init__(self, part: str, namespace: str) -> None:
        self.part, self.namespace = part, namespace
        self.tallies: dict[tuple[str, str], Tally] = {}
        self.actions: Counter[tuple[str, str]] = Counter()
        # From zero, or Prometheus would miss each one's first increase.
        self.problems = dict.fromkeys([FAILED_OPEN] if part == "gate" else _PROBLEMS.values(), 0)
        self.present: Callable[[], Iterable[Tally | None]] = tuple
        self.ready = asyncio.Event()
        self._watches: Sequence[_Watch] = ()
        self._lease: _Lease | None = None
        self._causes: set[str] = set()

    def follow(self, ready: asyncio.Event, watches: Sequence[_Watch], lease: _Lease | None) -> None:
        """Say where a probe or a scrape finds the part's state. An observer has no lease."""
        self.ready, self._watches, self._lease = ready, watches, lease

    def sees(self) -> bool:
        return all(watch.current.is_set() for watch in self._watches)

    def leads(self) -> bool:
        return self._lease is None or self._lease.held

    def tally(self, verdict: Verdict) -> Tally:
        cause = self._bounded(verdict.cause)
        key = cause, verdict.action
        return self.tallies.get(key) or self.tallies.setdefault(key, Tally(*key))

    def judged(self, verdict: Verdict, last: Tally | None = None) -> Tally:
        """Count the verdict, unless it is the pod's `last`. This runs for every event."""
        tally = self.tallies.get((verdict.cause, verdict.action)) or self.tally(verdict)
        if tally is not last:
            tally.count += 1
        return tally

    def acted(self, action: str, cause: str = "") -> None:
        self.actions[action, cause and self._bounded(cause)] += 1

    def said(self, reason: str, text: str) -> None:
        """Count the action or the problem that an Event tells of."""
        if action := _ACTIONS.get(reason):
            self.acted(action, self._cause_in(text))
        elif problem := _PROBLEMS.get(reason):
            self.problems[problem] += 1

    def fields(self, reason: str, text: str, **about: object) -> dict[str, object]:
        """The `extra` of a line in the log."""
        ours = {"part": self.part, "namespace": self.namespace, **about, "reason": reason}
        return {"fields": ours | {"cause": self._cause_in(text)}}

    def _cause_in(self, text: str) -> str:
        """A verdict's message opens with its cause."""
        cause = text.removeprefix(MESSAGE_PREFIX).partition(":")[0]
        return cause if cause in self._causes else ""

    def _bounded(self, cause: str) -> str:
        if len(self._causes) < MOST_CAUSES:
            self._causes.add(cause)
        return cause if cause in self._causes else _OTHER


class Meters:
    """All of one server's."""

    def __init__(self) -> None:
        self.all: dict[tuple[str, str], Meter] = {}
        # By namespace: its fair queue.
        self.queues: dict[str, Sized] = {}

    def of(self, part: str, namespace: str) -> Meter:
        return self.all.setdefault((part, namespace), Meter(part, namespace))
