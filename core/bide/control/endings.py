"""How an engine's pod is read as a loss of its task, for the Watcher and the Mutator alike."""

import hashlib
from collections import OrderedDict
from typing import TYPE_CHECKING, NamedTuple

from bide.control.losses import Losses
from bide.control.namespace import Namespace
from bide.kube.events import POD_EVENTS, EventView
from bide.plugins import first_answer, task_of
from bide.verdicts import causes
from bide.verdicts.diagnosis import Observation
from bide.verdicts.labels import ATTEMPT_LABEL
from bide.verdicts.losses import ENDLESS_ENDINGS, Loss
from bide.verdicts.mark import is_ignored, read_mark
from bide.verdicts.objects import Pod
from bide.verdicts.rules.endings import is_only_deleted
from bide.verdicts.steering import Lineage, Task

if TYPE_CHECKING:
    from bide.control.server import Server

_MOST_REMEMBERED = 10_000


class Place(NamedTuple):
    """Where a pod's losses are kept: its run's UID, and a digest of its lineage's key."""

    run: str
    task: str


class EndedPods:
    """The UID of each pod that has lately been seen to end, by its namespace and name."""

    def __init__(self, server: "Server") -> None:
        self._uids: OrderedDict[tuple[str, str], str] = OrderedDict()

    def add(self, namespace: str, name: str, uid: str) -> None:
        self._uids[namespace, name] = uid
        if len(self._uids) > _MOST_REMEMBERED:
            self._uids.popitem(last=False)

    def discard(self, namespace: str, name: str) -> None:
        self._uids.pop((namespace, name), None)

    def uid_of(self, namespace: str, name: str) -> str | None:
        return self._uids.get((namespace, name))


def digest_of(key: str) -> str:
    """An adapter's key can be any text. A ConfigMap's cannot."""
    return hashlib.sha256(key.encode()).hexdigest()[:20]


def lineage_of(namespace: Namespace, pod: Pod, task: Task) -> tuple[Lineage, Place]:
    """The lineage of a pod that its run owns, and where its task's losses are kept."""
    hook, owner = namespace.server.plugins.hook.bide_lineage, pod.metadata.owner
    lineage = first_answer(hook, lambda failure: None, pod=pod, task=task) or Lineage(task.key)
    return lineage, Place(owner.uid if owner else pod.metadata.uid, digest_of(lineage.key))


def has_ended(pod: Pod) -> bool:
    """Whether its engine may have given the pod up."""
    if pod.finished or pod.metadata.deletion_timestamp or pod.has_bad_exit:
        return True
    mark = read_mark(pod)
    return mark is not None and mark.ended_at is not None


def note_ending(namespace: Namespace, pod: Pod) -> tuple[Place, Loss] | None:
    """Take note of a pod that has ended. If that is a loss, and news, it is returned."""
    meta, server, judge = pod.metadata, namespace.server, namespace.judge
    policy = judge.policy_of(pod)
    server.shared(EndedPods).add(namespace.name, meta.name, meta.uid)
    if pod.status.phase == "Succeeded" and not policy.max_memory:
        return None
    task = task_of(server.plugins, pod)
    if not (task and task.owned) or ATTEMPT_LABEL in meta.labels or is_ignored(pod):
        return None
    events, roles = namespace.view(POD_EVENTS), judge.roles(pod, task)
    assert isinstance(events, EventView)
    cause = judge.diagnose(Observation(pod, events.about(meta.uid), roles=roles))[0].cause
    name = cause.name
    if is_only_deleted(pod, cause):  # an engine also deletes a pod that has waited too long for it
        mark = read_mark(pod)
        name = mark.cause if mark and not mark.hands_off else causes.DELETED.name
    losses = namespace.shared(Losses)
    counts = task.is_endless and name in ENDLESS_ENDINGS
    if not (loss := losses.loss_of(pod, name, roles, policy, counts=counts)):
        return None
    _, place = lineage_of(namespace, pod, task)
    return (place, loss) if losses.add(*place, loss) else None
