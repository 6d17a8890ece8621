"""What the Watcher remembers of each pod, and whether it may act on the pod. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import pluggy

from bide.kube.view import pack
from bide.plugins import task_of
from bide.verdicts.clocks import Clocks, SharedClocks
from bide.verdicts.decision import Verdict
from bide.verdicts.labels import ATTEMPT_LABEL
from bide.verdicts.mark import read_mark
from bide.verdicts.objects import Pod
from bide.verdicts.roles import Roles
from bide.verdicts.rules.endings import diagnose_ending
from bide.verdicts.steering import Task
from bide.verdicts.transitions import Kind, Transition

_NO_CLOCKS, _NO_ROLES = Clocks(), Roles()
_BUILT_IN_GROUPS = ("v1", "apps", "batch")


@dataclass(slots=True)
class Case:
    """The Watcher's notes on one pod. Only `clocks` must outlive them, and is on the pod."""

    clocks: Clocks = _NO_CLOCKS
    # What the adapters made of the pod, until its labels, annotations or owners change.
    task: Task | None = None
    roles: Roles = _NO_ROLES
    # A hash of those three.
    description: int = 0
    # Containers that have been reported as started. A later report cannot take that back.
    started: frozenset[str] = frozenset()
    # The containers that run but do no work, or None if nobody has asked since one last started.
    idle: frozenset[str] | None = None
    # The kind and topic of each transition that has been recorded.
    told: tuple[tuple[Kind, str], ...] = ()
    # False once the engine's count of earlier pods, or the ledger, has ruled a replacement out.
    replaceable: bool = True
    # When we first saw that the scheduler had chosen the pod as a victim.
    chosen_at: float = 0.0
    # The version of the pod that a write has gone through on, until the watch shows the next.
    written_over: str = ""
    # Until when the pod holds its place under the rate limit, so that a repeated write counts once.
    admitted_until: float = 0.0
    # The verdict on a pod that has succeeded. It stands while its engine labels and deletes it.
    success: Verdict | None = None

    def take_up(self, pod: Pod, shared: SharedClocks) -> None:
        """Go on from where the pod's mark says that an earlier leader left off."""
        if mark := read_mark(pod):
            self.clocks = clocks = mark.clocks
            if mark.ended_at is not None and clocks.running:
                shared.report(pod, clocks.running, clocks.since, mark.ended_at)

    def note_change(self, pod: Pod, shared: SharedClocks) -> None:
        """Take note of a new version of the pod."""
        if self.success and pod.status.phase == "Succeeded":
            return
        meta, known = pod.metadata, self.started
        description = hash(pack((meta.labels, meta.annotations, meta.owner_references)))
        if description != self.description:
            self.description, self.task = description, None
        fresh = set()
        for status in pod.statuses:
            if status.name not in known and status.has_started:
                fresh.add(status.name)
        if fresh:
            self._add_started(pod, fresh, shared)

    def note_starts(self, pod: Pod, started: list[str], shared: SharedClocks) -> None:
        """Remember that these containers have started, as Events say. Those can name any."""
        if self.started.issuperset(started):
            return
        own = {each.name for each in pod.spec.containers + pod.spec.init_containers + pod.statuses}
        fresh = {name if name in own else "" for name in started} - self.started
        self._add_started(pod, fresh, shared)

    def _add_started(self, pod: Pod, names: set[str], shared: SharedClocks) -> None:
        if shared.knows_run_of(pod) and not pod.finished:
            for name in names:
                shared.withdraw(pod, pod.container(name).image)
        self.started, self.idle = _alike(self.started | names), None

    def hands_off(self, pod: Pod, task: Task) -> str:
        """Why bide must not end this pod, or "" if it may."""
        if not task.owned:
            return "something other than the workflow controls it"
        if self.is_at_work(pod):
            return "its main container has started"
        if diagnose_ending(pod, (), self.roles) and not is_held_open(pod):
            return "it has ended already"
        return ""

    def has_worked(self) -> bool:
        return not self.started.isdisjoint(self.roles.main)

    def is_at_work(self, pod: Pod) -> bool:
        """Whether ending the pod could cut work short, or spoil work that is about to count."""
        if not self.has_worked():
            return False
        if pod.finished:
            return True
        if self._busy(pod) - (self.idle or frozenset()):
            return True
        ended = _ended(pod)
        if not is_held_open(pod):  # then only a helper that hangs is a reason to end the pod
            may_go_on = pod.spec.restart_policy != "Never" or any(pod.waiting())
            return may_go_on or self.started <= ended
        saving = self.started.intersection(self.roles.engines) - ended
        return bool(saving) and ended.issuperset(self.roles.main)

    def may_be_idle(self, pod: Pod) -> bool:
        """Whether only the adapter can tell if the containers that run are at work.

        It goes by the status, so it is not asked while an Event alone tells of a start.
        """
        if self.idle is not None or not (self.has_worked() and is_held_open(pod)):
            return False
        reported = {status.name for status in pod.statuses if status.has_started}
        return reported >= self.started and bool(self._busy(pod))

    def holds_no_work(self) -> bool:
        """Whether a new pod would repeat nothing that the user's containers have done."""
        return self.started.issubset(self.roles.helpers)

    def _busy(self, pod: Pod) -> set[str]:
        """The user's containers that have started and not ended, apart from native sidecars."""
        going = self.started - _ended(pod)
        return {name for name in going if self.roles.is_users(name) and not pod.is_sidecar(name)}


def _ended(pod: Pod) -> set[str]:
    return {status.name for status in pod.statuses if status.state.terminated}


def is_held_open(pod: Pod) -> bool:
    """Whether a container that cannot start keeps the pod Pending, whatever the others do."""
    if pod.status.phase != "Pending" or pod.metadata.deletion_timestamp:
        return False
    return any(not (waiting.is_routine or status.has_started) for status, waiting in pod.waiting())


def recognise(
    plugins: pluggy.PluginManager, pod: Pod, on_failure: Callable[[Transition], None]
) -> Task | None:
    """The pod's task. A pod of another operator has one too, which is only reported on."""
    if ATTEMPT_LABEL in pod.metadata.labels:  # the Runner looks after these pods itself
        return None
    if task := task_of(plugins, pod, on_failure):
        return task
    owner = pod.metadata.owner
    if owner and owner.api_version.partition("/")[0] not in _BUILT_IN_GROUPS:
        return Task(engine="", key=pod.metadata.name, main=(), owned=False)
    return None


@lru_cache(256)
def _alike(names: frozenset[str]) -> frozenset[str]:
    """One set for all the pods of a fan-out, and not one each."""
    return names
