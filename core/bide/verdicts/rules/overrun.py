"""The rule of `run_timeout`, which counts from the start of the user's container."""

from datetime import timedelta

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis
from bide.verdicts.duration import format_duration
from bide.verdicts.objects import Pod, epoch
from bide.verdicts.roles import Roles


def working_since(pod: Pod, roles: Roles) -> float | None:
    """When the first of the pod's main containers started, if any of them still runs."""
    main = [status for status in pod.status.container_statuses if status.name in roles.main]
    if pod.finished or pod.metadata.deletion_timestamp or not any(x.state.running for x in main):
        return None
    runs = (r for x in main for r in (x.state.running, x.state.terminated, x.last_state.terminated))
    first = min((epoch(run.started_at) for run in runs if run and run.started_at), default=None)
    # A node whose clock is behind dates the start too early.
    scheduled = pod.condition("PodScheduled")
    placed = scheduled.last_transition_time if scheduled else pod.metadata.creation_timestamp
    return None if first is None else max(first, epoch(placed) or 0.0)


def diagnose_overrun(
    pod: Pod, started: float, limit: timedelta, asked: float | None, now: float
) -> Diagnosis:
    """A pod at work since `started`, for longer than `limit`. Its task `asked` for it earlier."""
    created = epoch(pod.metadata.creation_timestamp) or started
    waited, ran = max(0, int(started - min(asked or created, created))), int(now - started)
    evidence = (
        f"the task waited {format_duration(waited)} and then ran for {format_duration(ran)}, "
        f"with run_timeout={format_duration(limit)}"
    )
    hint = "Raise run_timeout, or find out where the task hangs. Waiting does not count."
    return Diagnosis(causes.RUN_TIMEOUT, evidence, hint)
