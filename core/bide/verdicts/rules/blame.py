"""Which of a pod's containers is to blame, when one failure has brought on others."""

from bide.verdicts import causes
from bide.verdicts.diagnosis import Action, Diagnosis
from bide.verdicts.objects import Event, Pod, Terminated, epoch
from bide.verdicts.roles import Roles
from bide.verdicts.rules.helpers import diagnose_any_exit
from bide.verdicts.rules.nodes import diagnose_device_fault

# Containers that did not end well, by name.
Exits = list[tuple[str, Terminated]]


def blame(
    pod: Pod, roles: Roles, exits: Exits, events: tuple[Event, ...]
) -> tuple[Diagnosis | None, bool]:
    """The ending to report, and whether it stands even if the pod was evicted or deleted."""
    exits = sorted(exits, key=lambda each: not roles.is_users(each[0]))
    judged = [diagnose_any_exit(pod, roles, name, ended) for name, ended in exits]
    by_name = {name: found for (name, _), found in zip(exits, judged, strict=True)}
    of_main = [by_name[name] for name in roles.main if name in by_name]
    for found in of_main:
        if found.cause is causes.NODE_LOST:
            return found, True
    for found in judged:
        if found.cause is causes.OUT_OF_MEMORY:
            return found, True
    if excuse := diagnose_device_fault(events) or _lost_its_sidecar(roles, exits, judged, events):
        return excuse, True
    for found, (name, ended) in zip(judged, exits, strict=True):
        # A helper finds no outputs of a task that failed, and an application that is told to stop
        # may well exit 1.
        follows = (of_main and not roles.is_users(name)) or _ended_after_delete(pod, ended)
        if found.cause.outcome is Action.FAIL and not (follows and found.cause is causes.EXITED):
            return found, True
    return (judged[0] if judged else None), False


def only_stopped_after_success(pod: Pod, roles: Roles, exits: Exits) -> bool:
    """An engine ends a step's sidecars with a signal, and the pod's phase is then Failed."""
    needed = {*roles.main, *roles.engines}
    done = {s.name for s in pod.statuses if (t := s.state.terminated) and t.exit_code == 0}
    stopped = all(t.exit_code in (137, 143) and t.reason != "OOMKilled" for _, t in exits)
    finished = needed - done <= {name for name in needed if pod.is_sidecar(name)}
    return bool(exits and roles.main) and stopped and finished and pod.status.phase == "Failed"


def bad_exits(pod: Pod, roles: Roles) -> Exits:
    """The containers whose ending fails the pod. A native sidecar's never does."""
    exits = [
        (status.name, ended)
        for status in pod.statuses
        if (ended := status.state.terminated)
        and ended.exit_code != 0
        and not pod.is_sidecar(status.name)
    ]
    if not exits or pod.status.phase == "Failed":
        return exits
    if (restarting := pod.condition("AllContainersRestarting")) and restarting.status == "True":
        return []
    # The work goes on without a helper, and may yet fail or succeed by itself.
    at_work = any(status.state.running and status.name in roles.main for status in pod.statuses)
    return [
        (name, ended)
        for name, ended in exits
        if not _may_be_restarted(pod, name) and (roles.is_users(name) or not at_work)
    ]


def _may_be_restarted(pod: Pod, name: str) -> bool:
    container = pod.container(name)
    policy = container.restart_policy or pod.spec.restart_policy
    return policy in ("Always", "OnFailure") or bool(container.restart_policy_rules)


def _ended_after_delete(pod: Pod, ended: Terminated) -> bool:
    """Whether the exit may be the application's answer to being told to stop."""
    if (removal := epoch(pod.metadata.deletion_timestamp)) is None:
        return False
    asked = removal - (pod.metadata.deletion_grace_period_seconds or 0)
    finished = epoch(ended.finished_at)
    return finished is None or finished >= asked


def _lost_its_sidecar(
    roles: Roles, exits: Exits, judged: list[Diagnosis], events: tuple[Event, ...]
) -> Diagnosis | None:
    """An injected container, such as a mesh's proxy, that failed before all of the user's did."""
    ends = {name: epoch(ended.finished_at) or 0.0 for name, ended in exits}
    first = min((at for name, at in ends.items() if roles.is_users(name)), default=0.0)
    # The kubelet kills a container whose hook fails before it starts the next one.
    hooks = [event for event in events if event.reason == "FailedPostStartHook"]
    for found, (name, _) in zip(judged, exits, strict=True):
        unready = any(e.container == name or f'Container "{name}"' in e.message for e in hooks)
        passes = found.cause.outcome is Action.RESUBMIT
        if passes and name in dict(roles.injected) and (unready or 0 < ends[name] < first):
            return found
    return None
