"""Flyte 2's pods. Each is named after its TaskAction, which owns it, and its attempt."""

from bide.adapter import Claimant, Holding, Lineage, Pod, Task

ENGINE = "flyte2"
API_VERSION, KIND = "flyte.org/v1", "TaskAction"
RUN_LABEL = "flyte.org/run"
# The annotation that names the container of the user's function.
PRIMARY_ANNOTATION = "primary_container_name"
# The variable in which `Bide` carries a task's policy to that container.
POLICY_VARIABLE = "BIDE_POLICY"

_COPILOT = "flyte-copilot-"
_SIZING = "Set that under `plugins.k8s.co-pilot` in the backend's configuration."


def recognise(pod: Pod) -> Task | None:
    """A pod that an operator makes for a task, as Ray's does, has another owner."""
    owner = pod.metadata.owner
    if not owner or owner.kind != KIND or not owner.api_version.startswith("flyte.org/"):
        return None
    every = (each.name for each in pod.spec.init_containers + pod.spec.containers)
    copilot = tuple(name for name in every if name.startswith(_COPILOT))
    main = tuple(each.name for each in pod.spec.containers if each.name not in copilot)
    if (primary := pod.metadata.annotations.get(PRIMARY_ANNOTATION)) in main:
        main = (primary,)
    return Task(ENGINE, owner.name, main, copilot, sizing=_SIZING, is_endless=True)


def attempt_of(pod: Pod) -> int:
    """From 1, or 0 if the pod does not say."""
    label = pod.metadata.labels.get("attempt", "")
    return int(label) if label.isdecimal() else 0


def pod_name(action: str, attempt: int) -> str:
    return f"{action}-{attempt - 1}"


def lineage(pod: Pod, task: Task) -> Lineage:
    attempt = attempt_of(pod)
    return Lineage(task.key, pod_name(task.key, attempt - 1) if attempt > 1 else "")


def claimant_of(pod: Pod) -> Claimant | None:
    """The calls of one task within one run queue as one, so a map is one claimant."""
    if not recognise(pod):
        return None
    labels = pod.metadata.labels
    project = f"{labels.get('flyte.org/project', '')}/{labels.get('flyte.org/domain', '')}"
    run, name = f"{project}/{labels.get(RUN_LABEL, '')}", labels.get("task-name", "")
    is_child = labels.get("flyte.org/is-root") != "true"
    holding = Holding(ENGINE, run, f"{project}/{name}")
    return Claimant(f"{run}/{name}", fans_out=is_child, holding=holding)
