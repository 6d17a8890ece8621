"""A snapshot, indexed, and judged by the same rules and clocks as the server's."""

from collections import defaultdict
from collections.abc import Sequence

import pluggy

from bide.runner import RunnerError
from bide.runner._record import Record, read_record
from bide.runtime.judge import Finding, Judge
from bide.runtime.ledger import entry_in
from bide.runtime.reporter import REASON_PREFIX
from bide.verdicts.diagnosis import Diagnosis, Observation
from bide.verdicts.lines import observe_line
from bide.verdicts.objects import Event, Pod
from bide.verdicts.policy import SitePolicy
from bide.verdicts.rules import diagnose_builtin
from bide.verdicts.steering import Task
from bide.why.snapshot import Snapshot
from bide.why.timeline import Historian


class Evidence:
    def __init__(self, snapshot: Snapshot, plugins: pluggy.PluginManager, site: SitePolicy) -> None:
        self.now, self.site, self.served = snapshot.now, site, snapshot.served
        self.quotas = snapshot.quotas
        self.notes = dict.fromkeys(snapshot.notes)
        self.pods: dict[str, Pod] = {pod.metadata.name: pod for pod in snapshot.pods}
        self._staying = {p.metadata.uid for p in snapshot.pods if not p.metadata.deletion_timestamp}
        self.historian = Historian(self.diagnose_text)
        self._judge = Judge(plugins, site, lambda pod, reason, topic, text: self.note(text))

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
        found: Task | None = self._judge.ask("bide_recognise", pod, pod=pod)
        return found or Task("", pod.metadata.name, (), owned=False)

    def examine(self, pod: Pod, task: Task) -> Finding:
        events = tuple(e for e in self.events(pod) if not e.reason.startswith(REASON_PREFIX))
        case, seen = self._judge.open_case(pod), Observation(pod, events)
        return self._judge.examine(
            pod, task, seen, case, entry_in(self._ledgers, pod, task), self.now
        )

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
        found = self._judge.ask("bide_diagnose", Pod(), observation=observation)
        return found if isinstance(found, Diagnosis) else diagnose_builtin(observation)

    def diagnose_text(self, text: str) -> Diagnosis | None:
        observation = observe_line(text)
        return self.diagnose(observation) if observation else None
