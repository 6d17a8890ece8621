"""The Runner's pods in one namespace, and their Events, by the record that made each pod."""

from collections.abc import Callable

from bide.kube import Client, Informer, core_path
from bide.kube.events import EventIndex
from bide.runner.record import record_of
from bide.verdicts.labels import ATTEMPT_LABEL
from bide.verdicts.objects import Pod


class Pods:
    """Both callbacks get the record's name. `on_pod` also gets the pod, and whether it has gone."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        on_pod: Callable[[str, Pod, bool], None],
        on_event: Callable[[str], None],
    ) -> None:
        self.by_record: dict[str, dict[str, Pod]] = {}
        self.events = EventIndex(client, namespace, self._on_event)
        self._notify_pod, self._notify_event = on_pod, on_event
        self._informer = Informer(
            client,
            core_path("pods", namespace),
            Pod,
            on_change=self._on_change,
            query={"labelSelector": ATTEMPT_LABEL},
        )
        self.informers = (self._informer, self.events.informer)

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

    def _on_event(self, uid: str) -> None:
        if (pod := self._informer.objects.get(uid)) and (name := record_of(pod)):
            self._notify_event(name)
