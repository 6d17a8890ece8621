"""Who queues for quota with an Argo pod: its step, or the outermost fan-out that it is part of."""

import re

from bide.adapter import Claimant, Pod, Task
from bide_argo import pods

# Argo names an item `step(3:value)`, and adds what runs inside after that.
_ITEM = re.compile(r"\(\d+:")


def claimant_of(pod: Pod) -> str | None:
    task, owner = pods.recognise(pod), pod.metadata.owner
    if not (task and task.owned and owner):
        return None
    node = pod.metadata.annotations.get(pods.NODE_NAME, "")
    step, *item = _ITEM.split(node, maxsplit=1)
    name = f"{owner.uid}/{pods.TRY.sub('', step)}"
    return Claimant(name, fans_out=bool(item), awaits_others=_runs_a_resource_template(pod, task))


def _runs_a_resource_template(pod: Pod, task: Task) -> bool:
    """Such a step's own container runs Argo's executor, like its helpers."""
    containers = pod.spec.init_containers + pod.spec.containers
    executors = {each.image for each in containers if each.name in task.helpers}
    return any(each.name == "main" and each.image in executors for each in containers)
