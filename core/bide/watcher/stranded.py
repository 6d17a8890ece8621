"""Pods that a dead node keeps Terminating."""

from collections.abc import Callable

from bide.control.controller import Controller
from bide.verdicts import causes
from bide.verdicts.decision import History, Verdict
from bide.verdicts.diagnosis import Observation
from bide.verdicts.judge import NO_TASK
from bide.verdicts.labels import ATTEMPT_LABEL
from bide.verdicts.objects import Pod, epoch
from bide.verdicts.steering import Task
from bide.verdicts.transitions import Kind, Transition
from bide.watcher.actions import Actions
from bide.watcher.cases import Case

# A kubelet that lives has ended a pod within this many seconds of the end of its grace period.
_OVERDUE = 30.0


class StrandedPods:
    """The part of a Watcher that reports such pods, and forces their delete if it may.

    `on_verdict` hears of each such pod that an engine made.
    """

    def __init__(
        self, watcher: Controller, actions: Actions, on_verdict: Callable[[Pod, Verdict], None]
    ) -> None:
        self._watcher, self._actions, self._on_verdict = watcher, actions, on_verdict

    def check(self, pod: Pod, task: Task | None, case: Case, now: float) -> bool:
        """Look at a pod that is being deleted. Returns whether that is all to do."""
        watcher, meta, uid = self._watcher, pod.metadata, pod.metadata.uid
        is_ours = task or ATTEMPT_LABEL in meta.labels
        # A pod that has no grace period left is held by a finalizer, and not by its node.
        if not (is_ours and meta.deletion_grace_period_seconds) or pod.finished:
            return False
        if now < (due := (epoch(meta.deletion_timestamp) or now) + _OVERDUE):
            watcher.work.add_at(uid, due)
            return False
        if (facts := watcher.nodes.facts(uid, pod, now)) is None:
            return True
        seen = Observation(pod, nodes=facts)
        found = watcher.namespace.judge.judge(seen, History(), now, task or NO_TASK)
        if found.diagnosis.cause is not causes.NODE_DEAD:
            return False
        if task:  # the Runner counts its own
            self._on_verdict(pod, found.verdict)
        watcher.tell(uid, Transition.on(found.verdict, Kind.NODE_DEAD), pod)
        may_force = watcher.namespace.server.force_deletes and (task is None or task.owned)
        if may_force and facts.dead_since is not None:
            if now < (due := facts.dead_since + _OVERDUE):
                watcher.work.add_at(uid, due)
            else:
                self._actions.force_delete(found, case, facts, now)
        return True
