"""The Events of one namespace, by the pod that they are about."""

from collections.abc import Callable

from bide.kube import Client, Informer, core_path
from bide.verdicts.labels import REASON_PREFIX
from bide.verdicts.objects import Event


class EventIndex:
    """`on_change` gets the UID of each pod that has a new or repeated Event."""

    def __init__(self, client: Client, namespace: str, on_change: Callable[[str], None]) -> None:
        self._by_pod: dict[str, dict[str, Event]] = {}
        self._notify = on_change
        self.informer = Informer(
            client,
            core_path("events", namespace),
            Event,
            on_change=self._on_change,
            query={"fieldSelector": "involvedObject.kind=Pod"},
        )

    def about(self, uid: str) -> tuple[Event, ...]:
        """Oldest first. Of two in the same second, the one that arrived first."""
        if not (events := self._by_pod.get(uid)):
            return ()
        return tuple(sorted(events.values(), key=lambda event: event.last_seen))

    def _on_change(self, old: Event | None, new: Event | None) -> None:
        if old and (events := self._by_pod.get(old.involved_object.uid)):
            events.pop(old.metadata.uid, None)
            if not events:
                del self._by_pod[old.involved_object.uid]
        if new and not new.reason.startswith(REASON_PREFIX):
            self._by_pod.setdefault(new.involved_object.uid, {})[new.metadata.uid] = new
            self._notify(new.involved_object.uid)
