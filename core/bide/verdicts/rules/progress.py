"""How far a pod has got that shows no trouble. Work may take any time, but nothing else may."""

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis
from bide.verdicts.objects import ContainerStatus, Pod, latest
from bide.verdicts.roles import Roles
from bide.verdicts.rules.exits import logs_command

_SLOW_START = (
    "Pulls queue on the node, and a large image takes time. If this lasts, look at the node."
)
_LINGERS = (
    "The work is done, but the pod ends only when this container does. Have it injected as a "
    "native sidecar, or have the task or its engine stop it."
)


def diagnose_progress(pod: Pod, roles: Roles) -> Diagnosis:
    """Whether the pod is at work, waits for a helper, or is still being started."""
    inits, regular = pod.status.init_container_statuses, pod.status.container_statuses
    for status in inits:
        if not status.state.running:
            continue
        if not pod.is_sidecar(status.name):
            return _before_the_work(pod, roles, status)
        if status.started is False and not roles.is_users(status.name):  # its startup probe fails
            return _before_the_work(pod, roles, status)
    if running := _running(regular):
        for status in running:
            if roles.is_users(status.name):
                return Diagnosis(causes.RUNNING, f"container {status.name} is running")
        return _after_the_work(pod, roles, running)
    if pod.status.phase == "Running":
        return Diagnosis(causes.RUNNING, "the pod is running")
    evidence = f"{pod.spec.node_name or 'the node'} is preparing the pod"
    return Diagnosis(causes.STARTING, evidence, _SLOW_START, since=_last_step(pod))


def _running(regular: tuple[ContainerStatus, ...]) -> list[ContainerStatus]:
    """The containers that run. None count while a sibling waits, as they may be its helpers."""
    running = []
    for status in regular:
        if status.state.waiting:
            return []
        if status.state.running:
            running.append(status)
    return running


def _before_the_work(pod: Pod, roles: Roles, status: ContainerStatus) -> Diagnosis:
    name = status.name
    if roles.is_users(name):
        return Diagnosis(causes.RUNNING, f"container {name} is running")
    cause = causes.HELPER_RUNNING if name in roles.engines else causes.HELPER_STARTING
    evidence = f"the task waits for container {name}"
    return Diagnosis(cause, evidence, _look_at(pod, roles, name), since=_last_step(pod))


def _after_the_work(pod: Pod, roles: Roles, running: list[ContainerStatus]) -> Diagnosis:
    saving = [status for status in running if status.name in roles.engines]
    name = (saving or running)[0].name
    evidence = f"the task's containers have finished, and container {name} is still running"
    if saving:
        cause, hint = causes.HELPER_RUNNING, _look_at(pod, roles, name)
    else:
        cause, hint = causes.HELPER_LINGERS, f"{roles.whose(name)} {_LINGERS}"
    return Diagnosis(cause, evidence, hint, since=_last_step(pod))


def _look_at(pod: Pod, roles: Roles, name: str) -> str:
    return f"{roles.whose(name)} If this lasts, see what it waits for: {logs_command(pod, name)}"


def _last_step(pod: Pod) -> float | None:
    """When the pod last got further: it was made or bound, or a container started or ended."""
    steps = [pod.metadata.creation_timestamp, pod.status.start_time]
    for status in pod.statuses:
        if running := status.state.running:
            steps.append(running.started_at)
        elif ended := status.state.terminated:
            steps.append(ended.finished_at)
    if scheduled := pod.condition("PodScheduled"):
        steps.append(scheduled.last_transition_time)
    return latest(steps)
