"""When a wait ends, and who ends it: the Watcher, the Runner, the Gate, the engine, or nobody.

A deadline counts as enforced only on the word of the part that will act on it, as its policy and
its clocks need not be ours, and only while that part leads.
"""

import math
from collections.abc import Iterable, Mapping
from datetime import timedelta

from msgspec.structs import replace

from bide.control.leader import GATE_LEASE, RUNNER_LEASE, WATCHER_LEASE
from bide.runner.record import Record
from bide.verdicts import causes
from bide.verdicts.decision import History
from bide.verdicts.diagnosis import Action, Diagnosis
from bide.verdicts.duration import format_duration
from bide.verdicts.judge import NO_POD, Judge, Judgement
from bide.verdicts.mark import VERDICT_ANNOTATION, is_ignored, read_mark
from bide.verdicts.objects import Pod, epoch
from bide.verdicts.outlook import ENGINE_LAG
from bide.why.evidence import Evidence
from bide.why.servers import Servers
from bide.why.standing import TaskStanding, standing_for
from bide.why.terms import EngineLimit, State, Try, is_from_gate

# How long after its deadline a server may still be about to act.
_SERVER_LAG = 30.0
_SAME_TIME = 2.0

_UNCONTROLLED = "The bide server does not control that task, so nothing enforces it."
_UNMARKED = "The bide server has set no deadline for this wait, and its policy may differ."
_GATES_OWN = "The Gate bounds this wait, by its own policy and from when it first refused."
_OVERDUE = "It has passed, and the bide server has not acted: see the server's log."


class Deadlines:
    """The deadlines of one namespace's waiting tasks."""

    def __init__(self, evidence: Evidence, servers: Servers) -> None:
        self._evidence, self._now, self._judge = evidence, evidence.now, Judge(evidence.site)
        self._watcher, self._runner, self._gate = (
            servers.service(lease, self._now) for lease in (WATCHER_LEASE, RUNNER_LEASE, GATE_LEASE)
        )
        self.lacks_runner = self._runner.acts is False

    def of_pod(self, found: Judgement, since: float) -> TaskStanding:
        """A wait of an engine's own pod. `since` counts only if nothing else keeps the time."""
        pod, diagnosis, mark = found.pod, found.diagnosis, read_mark(found.pod)
        since = found.task_since if found.task_since < self._now else since
        history = History(since, found.history.spent)
        deadline = self._judge.weigh(diagnosis, history, self._now, pod).verdict.deadline
        obstacle = self._watcher.obstacle
        hands_off = self._evidence.hands_off(pod, found.task)
        if is_ignored(pod):
            hands_off = "it has bide/ignore"
        if mark and mark.cause == diagnosis.cause.name and mark.deadline:
            deadline, hands_off = mark.deadline, hands_off or mark.hands_off
        elif not hands_off:
            obstacle = obstacle or _UNMARKED
        if hands_off:
            obstacle = obstacle or f"The bide server leaves the pod alone, as {hands_off}."
        then = self._outcome(diagnosis, history.spent, pod)
        return self._waiting(diagnosis, deadline, then, obstacle)

    def of_record(self, record: Record, diagnosis: Diagnosis) -> TaskStanding:
        """A wait of one of the Runner's attempts."""
        request, deadline = record.request, record.state.verdict.deadline
        then = self._outcome(diagnosis, record.state.spent, policy=request.policy)
        if diagnosis.cause is causes.NODE_DEAD:  # no new pod starts while that one may be running
            then = Action.FAIL
        if request.timeout:
            times_out = request.submitted + request.timeout
            if deadline is None or times_out < deadline:
                deadline, then = times_out, Action.FAIL
        return self._waiting(diagnosis, deadline, then, self._runner.obstacle)

    def without_runner(self, standing: TaskStanding) -> TaskStanding:
        """The standing of a pod of the Runner's, while no Runner leads."""
        if standing.deadline is None:
            return standing
        return replace(standing, enforced=False, not_enforced_because=self._runner.obstacle)

    def without_pod(self, attempt: Try, diagnosis: Diagnosis, policy: str | None) -> TaskStanding:
        """A wait for a pod that the engine cannot create yet, and that will have this `policy`."""
        history = History(diagnosis.since or attempt.began)
        deadline = self._judge.weigh(diagnosis, history, self._now, policy=policy).verdict.deadline
        obstacle = attempt.bounded_by or self._watcher.obstacle or _UNCONTROLLED
        if is_from_gate(diagnosis.evidence) and self._gate.acts:
            obstacle = _GATES_OWN
        if attempt.promised:
            deadline, obstacle = attempt.promised, self._watcher.obstacle
        return self._waiting(diagnosis, deadline, diagnosis.cause.outcome, obstacle)

    def within(self, standing: TaskStanding, limits: Iterable[EngineLimit]) -> TaskStanding:
        """The standing, given that the engine ends the try at the first of these limits."""
        limits = sorted(
            (x for x in limits if standing.deadline is None or x.at < standing.deadline),
            key=lambda limit: limit.at,
        )
        if standing.state is not State.WAITING or not limits:
            return standing
        ahead = next((x for x in limits if self._now < x.at + ENGINE_LAG), None)
        if standing.deadline is None:
            return replace(standing, limit=ahead)
        because = (
            f"The engine gives up sooner, by {ahead.reason}."
            if ahead
            else f"The engine may give up sooner, though it has let {limits[0].reason} pass."
        )
        return replace(standing, limit=ahead, enforced=False, not_enforced_because=because)

    def _outcome(
        self,
        diagnosis: Diagnosis,
        spent: Mapping[str, int],
        pod: Pod = NO_POD,
        policy: str | None = None,
    ) -> Action:
        """What falls due at the deadline: a task that has used up its budget fails."""
        judged = self._judge.weigh(diagnosis, History(0.0, spent), math.inf, pod, policy=policy)
        return judged.verdict.action

    def _waiting(
        self, diagnosis: Diagnosis, deadline: float | None, then: Action, obstacle: str
    ) -> TaskStanding:
        standing = standing_for(State.WAITING, diagnosis)
        if deadline is None:
            return standing
        if self._now > deadline + _SERVER_LAG:
            obstacle = obstacle or _OVERDUE
        return replace(
            standing,
            deadline=deadline,
            then=then,
            enforced=not obstacle,
            not_enforced_because=obstacle,
        )


def active_deadline(pod: Pod) -> list[EngineLimit]:
    """The pod's `activeDeadlineSeconds`, if it has any. The kubelet counts from its start."""
    seconds, began = pod.spec.active_deadline_seconds, epoch(pod.status.start_time)
    if not (seconds and began):
        return []
    span = format_duration(timedelta(seconds=seconds))
    return [EngineLimit(began + seconds, f"the pod's activeDeadlineSeconds of {span}")]


def engines_own(
    found: Judgement, default: EngineLimit | None, known: Iterable[EngineLimit]
) -> list[EngineLimit]:
    """The engine's limit on this pod's wait: by the server's word, or else the `default`.

    A mark says that there is none only if it has the field, which the first release's lack, and the
    server means to see the wait through.
    """
    mark, stored = read_mark(found.pod), found.pod.metadata.annotations.get(VERDICT_ANNOTATION, "")
    if not (mark and mark.cause == found.diagnosis.cause.name and '"engine_deadline":' in stored):
        return [default] if default else []
    if (at := mark.engine_deadline) is None and mark.hands_off and default:
        return [default]
    if at is None or any(abs(limit.at - at) < _SAME_TIME for limit in known):
        return []
    return [EngineLimit(at, default.reason if default else "a limit of its own")]
