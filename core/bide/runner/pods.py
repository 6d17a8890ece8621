"""The Runner's pods in one namespace, and their Events, by the record that made each pod."""

from collections.abc import Callable

from bide.control.controller import Controller
from bide.kube.cache import PODS
from bide.runner.record import record_of
from bide.verdicts.objects import Event, Pod


class RunnerPods:
    """An index of the pods. `on_pod` gets the record's name, the pod, and whether it has gone."""

    def __init__(self, controller: Controller, on_pod: Callable[[str, Pod, bool], None]) -> None:
        self.by_record: dict[str, dict[str, Pod]] = {}
        self.events = controller.watch_events(self._on_event)
        self._notify_pod, self._look_again = on_pod, controller.work.add
        controller.watch(PODS, self._on_change)

    def of(self, name: str) -> list[Pod]:
        return list(self.by_record.get(name, {}).values())

    def _on_change(self, old: Pod | None, new: Pod | None) -> None:
        if new and (name := record_of(new)):
            self.by_record.setdefault(name, {})[new.metadata.uid] = new
            self._notify_pod(name, new, False)
        elif old:
            name = old.metadata.name.rpartition("-")[0]
            if self.by_record.get(name, {}).pop(old.metadata.uid, None):
                if not self.by_record[name]:
                    del self.by_record[name]
                self._notify_pod(name, new or old, new is None)

    def _on_event(self, event: Event) -> None:
        pod = event.involved_object
        if pod.uid in self.by_record.get(name := pod.name.rpartition("-")[0], ()):
            self._look_again(name)
