"""The Watcher's thinking: what one pod's state means, and whether bide may act on it. No I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pluggy
from msgspec import Struct
from msgspec.structs import replace

from bide.plugins import rules_of
from bide.telemetry.meter import Tally
from bide.verdicts.clocks import Clocks, SharedClocks
from bide.verdicts.decision import History, Verdict, decide
from bide.verdicts.diagnosis import Diagnosis, Observation
from bide.verdicts.labels import ATTEMPT_LABEL
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Pod, epoch
from bide.verdicts.policy import POLICY_ANNOTATION, Policy, SitePolicy
from bide.verdicts.rules import diagnose_builtin
from bide.verdicts.rules.endings import diagnose_ending
from bide.verdicts.steering import Task
from bide.watcher.ledger import Entry

# Takes the pod, an Event's reason and topic, and its text.
Say = Callable[[Pod, str, str, str], None]

_NO_CLOCKS = Clocks()
# Seconds that an Event may take to arrive, with both clocks right.
_DELIVERY = 2.0
_BUILT_IN_GROUPS = ("v1", "apps", "batch")


@dataclass(slots=True)
class Case:
    """What the Watcher remembers of one pod. Only `clocks` must outlive it, and is on the pod."""

    clocks: Clocks
    # What the adapters made of the pod, until its labels, annotations or owners change.
    task: Task | None = None
    # Containers that have been reported as started. A later report cannot take that back.
    started: frozenset[str] = frozenset()
    # The Events that have been written.
    said: tuple[str, ...] = ()
    # False once the engine's own count of earlier pods has ruled a replacement out.
    replaceable: bool = True
    # When we first saw that the scheduler had chosen the pod as a victim.
    chosen_at: float = 0.0
    # A write is under way, or has gone through and the watch has yet to show it.
    writing: bool = False
    written_over: str = ""
    # Writes that have failed in a row, and when the next may be tried.
    failures: int = 0
    not_before: float = 0.0
    # Until when the pod holds its place under the cap, so that a repeated write counts once.
    admitted_until: float = 0.0
    # The verdict under which the metrics count the pod.
    tally: Tally | None = None


class Finding(Struct, frozen=True, gc=False):
    pod: Pod
    task: Task
    diagnosis: Diagnosis
    policy: Policy
    verdict: Verdict
    # When the trouble began on this pod, and for the task.
    since: float
    task_since: float
    spent: Mapping[str, int]

    @property
    def budget(self) -> str:
        """The policy option that pays for a replacement."""
        return self.diagnosis.cause.budget

    @property
    def last_wait_ends(self) -> float:
        """Until when a pod that is only suspected, and cannot be replaced, goes on waiting."""
        option = self.diagnosis.cause.last_wait
        return self.task_since + getattr(self.policy, option).total_seconds() if option else 0.0

    def amended(self, **changes: object) -> "Finding":
        """The same finding, with these fields of its verdict changed."""
        return replace(self, verdict=replace(self.verdict, **changes))


class Judge:
    def __init__(self, plugins: pluggy.PluginManager, site: SitePolicy, complain: Say) -> None:
        self.shared = SharedClocks()
        self._hooks = plugins.hook
        self._rules = rules_of(plugins)
        self._complain = complain
        self._policy_in = lru_cache(1024)(site.resolve_stored)

    def ask(self, hook: str, about: Pod, **arguments: object) -> Any:
        """Call a hook. One that raises has no opinion, and harms no other pod."""
        try:
            return getattr(self._hooks, hook)(**arguments)
        except Exception as error:
            self._hook_failed(hook, about, error)
            return None

    def recognise(self, pod: Pod) -> Task | None:
        """The pod's task. A pod of another operator has one too, which is only reported on."""
        if ATTEMPT_LABEL in pod.metadata.labels:  # the Runner looks after these pods itself
            return None
        if task := self.ask("bide_recognise", pod, pod=pod):
            return task  # type: ignore[no-any-return]
        owner = pod.metadata.owner
        if owner and owner.api_version.partition("/")[0] not in _BUILT_IN_GROUPS:
            return Task(engine="", key=pod.metadata.name, main=(), owned=False)
        return None

    def open_case(self, pod: Pod, unmarked: Clocks = _NO_CLOCKS) -> Case:
        """Take up where an earlier server left off."""
        if not (mark := read_mark(pod)):
            return Case(unmarked)
        if mark.ended_at is not None and mark.clocks.running:
            self.shared.report(pod, mark.clocks.running, mark.clocks.since, mark.ended_at)
        return Case(mark.clocks)

    def note_starts(self, pod: Pod, case: Case, started: list[str]) -> None:
        """Remember that these containers have been reported as started."""
        if case.started.issuperset(started):
            return
        if not pod.finished and self.shared.knows_run_of(pod):
            for name in set(started) - case.started:
                self.shared.withdraw(pod, pod.container(name).image)
        case.started = _alike(case.started.union(started))

    def examine(
        self, pod: Pod, task: Task, observation: Observation, case: Case, entry: Entry, now: float
    ) -> Finding:
        if events := observation.events:
            self.note_starts(pod, case, [e.container for e in events if e.reason == "Started"])
        diagnosis = _on_the_clusters_clock(self._diagnose(pod, observation), observation)
        case.clocks = case.clocks.after(diagnosis, pod, now)
        since = case.clocks.start_of(diagnosis, pod, now)
        task_since = since - entry.served_before(pod).get(diagnosis.clock, 0.0)
        if diagnosis.cause.shared and diagnosis.cause.name not in task.unshared:
            task_since = self.shared.report(pod, diagnosis.clock, task_since, now)
        policy, spent = self._policy(pod), entry.spent_before(pod)
        verdict = decide(diagnosis, policy, History(task_since, spent), now)
        return Finding(pod, task, diagnosis, policy, verdict, since, task_since, spent)

    def _diagnose(self, pod: Pod, observation: Observation) -> Diagnosis:
        try:
            for rule in self._rules:
                if isinstance(found := rule(observation), Diagnosis):
                    return found
        except Exception as error:
            self._hook_failed("bide_diagnose", pod, error)
        return diagnose_builtin(observation)

    def _hook_failed(self, hook: str, pod: Pod, error: Exception) -> None:
        text = f"a plugin's {hook} raised {error!r}, so it is left out for this pod"
        self._complain(pod, "HookFailed", hook, text)

    def _policy(self, pod: Pod) -> Policy:
        policy, problem = self._policy_in(pod.metadata.annotations.get(POLICY_ANNOTATION))
        if problem:
            self._complain(pod, "BadPolicy", "", problem)
        return policy


def _on_the_clusters_clock(diagnosis: Diagnosis, observation: Observation) -> Diagnosis:
    """The diagnosis, with a time that a node's Event gave replaced by when that Event arrived.

    A node whose clock is behind dates a trouble too early, and would so use up its grace.
    """
    if diagnosis.since is None or not (observation.pod and observation.pod.spec.node_name):
        return diagnosis
    sources = (e for e in observation.events if e.first_seen == diagnosis.since)
    arrived = min((epoch(e.metadata.creation_timestamp) or 0.0 for e in sources), default=0.0)
    return replace(diagnosis, since=arrived) if arrived > diagnosis.since + _DELIVERY else diagnosis


@lru_cache(256)
def _alike(names: frozenset[str]) -> frozenset[str]:
    """One set for all the pods of a fan-out, and not one each."""
    return names


def hands_off(pod: Pod, task: Task, case: Case) -> str:
    """Why bide must not end this pod, or "" if it may."""
    if not task.owned:
        return "something other than the workflow controls it"
    if not case.started.isdisjoint(task.main):
        return "its main container has started"
    if diagnose_ending(pod, ()):
        return "it has ended already"
    return ""


def holds_no_work(task: Task, case: Case) -> bool:
    """Whether a new pod would repeat nothing that the user's containers have done."""
    return case.started.issubset(task.helpers)
