"""The counts of one part in one namespace. They are plain numbers until someone scrapes them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Protocol

from bide.verdicts.decision import Verdict
from bide.verdicts.transitions import Kind, Transition

FAILED_OPEN, PASSED_OVER, RESTARTED = "failed-open", "passed-over", "restarted"
RETRY_CHARGED = "retry-charged"
# Each part's problems count from zero, or Prometheus would miss the first increase.
_PROBLEMS = {
    "gate": [FAILED_OPEN, RETRY_CHARGED],
    "mutator": [FAILED_OPEN],
    "cache": [PASSED_OVER],
    "server": [RESTARTED],
}
_USUAL_PROBLEMS = [kind.problem for kind in Kind if kind.problem]

# A plugin may make up a cause for every pod. Beyond this many, they are counted as one, as are
# the nodes that remedies avoid.
MOST_CAUSES = 128
_LONGEST_CAUSE, _LONGEST_NODE = 100, 253
_OTHER = "other"


class _Clock(Protocol):
    def monotonic(self) -> float: ...


@dataclass(slots=True, eq=False)
class Tally:
    """One verdict's counts: how often it was reached, and how many tasks have it and had it."""

    cause: str
    action: str
    reached: int = 0
    present: int = 0
    # The seconds for which tasks have had it, in all, up to the time `at`.
    seconds: float = 0.0
    at: float = 0.0

    def change(self, by: int, now: float) -> None:
        self.seconds += self.present * (now - self.at)
        self.present, self.at = self.present + by, now


class Meter:
    """One part's counts. For a controller, `state` says whether it leads and whether it sees."""

    def __init__(self, part: str, namespace: str, clock: _Clock) -> None:
        self.part, self.namespace = part, namespace
        self.tallies: dict[tuple[str, str], Tally] = {}
        self.actions: Counter[tuple[str, str]] = Counter()
        self.retries_saved: Counter[str] = Counter()
        # By the remedy's name, and the node that it avoids.
        self.remedies: dict[tuple[str, str], int] = {}
        self.problems = Counter(dict.fromkeys(_PROBLEMS.get(part, _USUAL_PROBLEMS), 0))
        self.state: Callable[[], tuple[bool, bool]] | None = None
        self._now = clock.monotonic
        self._tally_of: dict[str, Tally] = {}
        self._causes: dict[str, None] = {}  # an empty set takes three times the room

    def tally(self, verdict: Verdict) -> Tally:
        if tally := self.tallies.get((verdict.cause, verdict.action)):
            return tally
        key = self._bounded(verdict.cause), verdict.action
        return self.tallies.setdefault(key, Tally(*key))

    def judged(self, task: str, verdict: Verdict, *, counts: bool = True) -> None:
        """The task now has this verdict. With `counts`, a new one is counted as reached."""
        tally = self.tallies.get((verdict.cause, verdict.action)) or self.tally(verdict)
        if (before := self._tally_of.get(task)) is not tally:
            now = self._now()
            if before:
                before.change(-1, now)
            self._tally_of[task] = tally
            tally.change(1, now)
            tally.reached += counts

    def forget(self, task: str) -> None:
        if tally := self._tally_of.pop(task, None):
            tally.change(-1, self._now())

    def forget_all(self) -> None:
        for task in list(self._tally_of):
            self.forget(task)

    def settle(self) -> None:
        """Bring each tally's seconds up to now."""
        for tally in self.tallies.values():
            tally.change(0, self._now())

    def acted(self, action: str, cause: str = "") -> None:
        self.actions[action, cause and self._bounded(cause)] += 1

    def saved_a_retry(self, cause: str) -> None:
        self.retries_saved[self._bounded(cause)] += 1

    def count(self, transition: Transition) -> None:
        kind = transition.kind
        if kind.action:
            self.acted(kind.action, transition.cause)
        elif kind.problem:
            self.problems[kind.problem] += 1
        if kind is Kind.REPLACED:
            self.saved_a_retry(transition.cause)
        elif kind is Kind.REMEDY:
            key = transition.cause, transition.node[:_LONGEST_NODE]
            if key[1] and key not in self.remedies and len(self.remedies) >= MOST_CAUSES:
                key = transition.cause, _OTHER
            self.remedies[key] = self.remedies.get(key, 0) + 1

    def _bounded(self, cause: str) -> str:
        if len(self._causes) < MOST_CAUSES and len(cause) <= _LONGEST_CAUSE:
            self._causes[cause] = None
        return cause if cause in self._causes else _OTHER


class Meters:
    """All the meters of one server, by part and namespace."""

    def __init__(self, clock: _Clock) -> None:
        self.all: dict[tuple[str, str], Meter] = {}
        # By namespace: its fair queue.
        self.queues: dict[str, Sized] = {}
        # By part: what is set once it has started.
        self.starting: dict[str, asyncio.Event] = {}
        # By part: whether the API server reaches its webhooks, once that is known.
        self.reached: dict[str, bool] = {}
        self._clock = clock

    def of(self, part: str, namespace: str) -> Meter:
        if (part, namespace) not in self.all:
            self.all[part, namespace] = Meter(part, namespace, self._clock)
        return self.all[part, namespace]

    def drop(self, namespace: str) -> None:
        """Forget a namespace that is no longer served."""
        self.all = {key: meter for key, meter in self.all.items() if key[1] != namespace}
        self.queues.pop(namespace, None)
