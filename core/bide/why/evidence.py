"""A snapshot, indexed, and judged by the same rules and clocks as the server's."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import pluggy
from msgspec.structs import replace

from bide.capacity.nodes import marked_facts
from bide.plugins import first_answer, judge_of
from bide.runner import RunnerError
from bide.runner.record import Record, read_record
from bide.verdicts import causes
from bide.verdicts.clocks import Clocks
from bide.verdicts.decision import MESSAGE_PREFIX
from bide.verdicts.diagnosis import Diagnosis, Observation
from bide.verdicts.judge import Judgement
from bide.verdicts.labels import REASON_PREFIX
from bide.verdicts.lines import observe_line, without_stand_ins
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Event, OwnerReference, Pod, epoch, last_written
from bide.verdicts.policy import SitePolicy
from bide.verdicts.remedies.remedy import Remedy, read_remedy, remedy_on
from bide.verdicts.steering import Task
from bide.verdicts.transitions import Transition
from bide.watcher.cases import Case
from bide.watcher.ledger import entry_in, line_in, remedy_key
from bide.why.snapshot import Snapshot
from bide.why.terms import cause_of_clock
from bide.why.timeline import Historian, Sign

# A status can reach the API server this long after the kubelet made it.
_STATUS_LAG = 10.0


class Evidence:
    """All that is known of one namespace, by pod and record."""

    def __init__(self, snapshot: Snapshot, plugins: pluggy.PluginManager, site: SitePolicy) -> None:
        self.now, self.site, self.served = snapshot.now, site, snapshot.served
        self.is_held = cache(snapshot.is_held)
        self.quotas, self.has_events = snapshot.quotas, snapshot.has_events
        self._nodes = snapshot.nodes
        self.notes = dict.fromkeys(snapshot.notes)
        self.pods: dict[str, Pod] = {pod.metadata.name: pod for pod in snapshot.pods}
        self._staying = {p.metadata.uid for p in snapshot.pods if not p.metadata.deletion_timestamp}
        self.historian = Historian(self.diagnose_text)
        self.judge, self._plugins = judge_of(plugins, site), plugins

        # pod's name -> its UID -> its Events, oldest first
        self._events: dict[str, dict[str, list[Event]]] = defaultdict(lambda: defaultdict(list))
        for event in sorted(snapshot.events, key=lambda event: event.last_seen):
            self._events[event.involved_object.name][event.involved_object.uid].append(event)

        self.records: dict[str, Record] = {}
        self._ledgers: dict[str, dict[str, str]] = {}
        for stored in snapshot.records:
            try:
                if record := read_record(stored):
                    self.records[stored.metadata.name] = record
                else:
                    self._ledgers[stored.metadata.name] = stored.data
            except RunnerError as error:
                self.note(f"The {error}.")

    def note(self, text: str) -> None:
        self.notes[text] = None

    def events(self, pod: Pod) -> Sequence[Event]:
        return self._events.get(pod.metadata.name, {}).get(pod.metadata.uid, ())

    def gone(self, name: str, since: float) -> list[list[Event]]:
        """The Events of each earlier pod of this name, but not those of an earlier run's."""
        present = self.pods[name].metadata.uid if name in self.pods else None
        found = [
            events
            for uid, events in self._events.get(name, {}).items()
            if uid != present and (events[0].first_seen or 0.0) >= since
        ]
        return sorted(found, key=lambda events: events[0].last_seen)

    def task(self, pod: Pod) -> Task:
        found = first_answer(self._plugins.hook.bide_recognise, self._note_problem, pod=pod)
        return found or Task("", pod.metadata.name, (), owned=False)

    def examine(self, pod: Pod, task: Task) -> Judgement:
        events = tuple(e for e in self.events(pod) if not e.reason.startswith(REASON_PREFIX))
        found = self._examine(pod, task, events)
        if found.diagnosis.cause is causes.STARTING and _has_failed_since(pod, events):
            return self._examine(pod, task, tuple(e for e in events if e.reason != "Pulling"))
        return found

    def _examine(self, pod: Pod, task: Task, events: tuple[Event, ...]) -> Judgement:
        history = entry_in(self._ledgers, pod, task).history_of(pod, self._case(pod).clocks)
        facts = self._nodes.facts(pod, self.now) if self._nodes else marked_facts(pod)
        found = self.judge.judge(Observation(pod, events, nodes=facts), history, self.now, task)
        self._note_problem(*found.problems)
        mark = read_mark(pod) if facts.could_fit is False and not self._nodes else None
        if mark and mark.cause == found.verdict.cause:  # the server's hint has the numbers
            return replace(found, diagnosis=replace(found.diagnosis, hint=mark.hint))
        return found

    def _note_problem(self, *problems: Transition) -> None:
        for problem in problems:
            self.note(problem.text.removeprefix(MESSAGE_PREFIX))

    def hands_off(self, pod: Pod, task: Task) -> str:
        """Why the Watcher would not end this pod, or "" if it would."""
        case, mark = self._case(pod), read_mark(pod)
        case.roles = self.judge.roles(pod, task)
        case.idle = frozenset(mark.idle if mark else ())
        return case.hands_off(pod, task)

    def _case(self, pod: Pod) -> Case:
        case = Case()
        case.take_up(pod, self.judge.shared)
        started = [status.name for status in pod.statuses if status.has_started]
        started += [event.container for event in self.events(pod) if event.reason == "Started"]
        case.started = frozenset(started)
        return case

    def inherited(self, pod: Pod, task: Task) -> list[Sign]:
        """When the waits of the pods that this one replaced began, by the Watcher's ledger."""
        created = epoch(pod.metadata.creation_timestamp) or self.now
        served = entry_in(self._ledgers, pod, task).history_of(pod, Clocks()).served
        return [(created - round(s), cause_of_clock(clock).name) for clock, s in served.items()]

    def remedy(self, run: OwnerReference, name: str) -> Remedy:
        """The remedy of the run's pod of this name. The ledger has it once the pod has gone."""
        if pod := self.pods.get(name):
            return remedy_on(pod)
        return read_remedy(line_in(self._ledgers, run, remedy_key(name)))

    def replaced(self, like: Pod, keys: Sequence[str]) -> int:
        """How many pods the Watcher has replaced, for these tasks of that pod's run."""
        count = 0
        for key in keys if self._ledgers else ():
            entry = entry_in(self._ledgers, like, Task("", key, ()))
            # An entry is written before the delete, which may not have happened.
            went = bool(entry.pod) and entry.pod not in self._staying
            count += sum(entry.earlier.values()) + went
        return count

    def diagnose(self, observation: Observation) -> Diagnosis:
        found, problems = self.judge.diagnose(observation)
        self._note_problem(*problems)
        return found

    def diagnose_text(self, text: str, container: str = "") -> Diagnosis | None:
        """The cause behind a message, which may not say which container or image it is about."""
        observation = observe_line(text)
        return self.diagnose_pieced(observation, container) if observation else None

    def diagnose_pieced(self, observation: Observation, container: str = "") -> Diagnosis:
        """The cause of a pod that was pieced together from a message."""
        return without_stand_ins(self.diagnose(observation), container)


def _has_failed_since(pod: Pod, events: Sequence[Event]) -> bool:
    """Whether the kubelet has reported a failed pull since its last `Pulling`.

    It writes no status while it pulls, and it may have dropped the Event of the failure.
    """
    tried = max((e.last_seen for e in events if e.reason == "Pulling"), default=None)
    backing_off = any(waiting.reason == "ImagePullBackOff" for _, waiting in pod.waiting())
    reported = last_written(pod.metadata, "status") or 0.0
    return backing_off and tried is not None and reported > tried + _STATUS_LAG
