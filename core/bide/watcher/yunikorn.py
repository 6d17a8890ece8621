"""What the Watcher can tell about YuniKorn only by seeing several pods at once."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from bide.control.server import Server
from bide.verdicts.objects import Event, Pod, epoch
from bide.verdicts.rules.yunikorn import SCHEDULER, application, is_placeholder, preemptor_in


class Waiters:
    """The pods that wait for YuniKorn, in all of one server's namespaces."""

    def __init__(self, server: Server) -> None:
        self.pods: dict[str, str] = {}  # the namespace and name of each, by its UID


@dataclass(frozen=True)
class Victim:
    """A pod that YuniKorn said it would preempt, and that nobody is deleting."""

    event: Event
    # Its namespace and name. None if it no longer waits, or its namespace is not served.
    preemptor: str | None


class YuniKornPods:
    """One namespace's pods. `look_again` gets the UID of each that has been overtaken."""

    def __init__(self, server: Server, look_again: Callable[[str], None]) -> None:
        self._waiters = server.shared(Waiters).pods
        self._look_again, self._clock = look_again, server.client.clock
        self._waiting: defaultdict[Hashable, set[str]] = defaultdict(set)
        self._kind_of: dict[str, Hashable] = {}  # of each pod that waits, by its UID
        # For each kind of pod that has some waiting: when the youngest with a node was created.
        self._youngest_bound: dict[Hashable, float] = {}

    def on_change(self, uid: str, new: Pod | None) -> None:
        """Take note of a pod's new state, which is None if it has gone."""
        if uid in self._kind_of:
            self._waiters.pop(uid, None)
            self._waiting[self._kind_of.pop(uid)].discard(uid)
        if new and new.spec.scheduler_name == SCHEDULER and not is_placeholder(new):
            kind = _kind(new)
            if not (new.spec.node_name or new.finished or new.metadata.deletion_timestamp):
                self._waiters[uid] = f"{new.metadata.namespace}/{new.metadata.name}"
                self._kind_of[uid] = kind
                self._waiting[kind].add(uid)
            elif new.spec.node_name and _born(new) > self._youngest_bound.get(kind, 0.0):
                self._youngest_bound[kind] = _born(new)
                for overtaken in self._waiting[kind]:
                    self._look_again(overtaken)

    async def run(self) -> None:
        """Forget the kinds of pod that no longer wait, and in the end the namespace's waiters."""
        try:
            while True:
                await self._clock.sleep(300)
                self._forget_stale()
        finally:
            for uid in self._kind_of:
                self._waiters.pop(uid, None)

    def _forget_stale(self) -> None:
        self._waiting = defaultdict(set, {k: uids for k, uids in self._waiting.items() if uids})
        self._youngest_bound = {k: t for k, t in self._youngest_bound.items() if k in self._waiting}

    def is_overtaken(self, pod: Pod) -> bool:
        waits = pod.metadata.uid in self._waiters and bool(application(pod))
        return waits and self._youngest_bound.get(_kind(pod), 0.0) > _born(pod)

    def victim(self, pod: Pod, events: tuple[Event, ...]) -> Victim | None:
        """Events are found by the pod's UID, so one about a namesake does not count."""
        if pod.finished or pod.metadata.deletion_timestamp or not pod.spec.node_name:
            return None
        for event in reversed(events):
            if (uid := preemptor_in(event)) and not is_placeholder(pod):
                return Victim(event, self._waiters.get(uid))
        return None


def _kind(pod: Pod) -> Hashable:
    """The same for pods of one application and owner that ask for the same."""
    owner = pod.metadata.owner
    asks = tuple(repr(container.resources.requests) for container in pod.spec.containers)
    return application(pod), owner.uid if owner else "", asks


def _born(pod: Pod) -> float:
    return epoch(pod.metadata.creation_timestamp) or 0.0
