"""Who queues for quota with a native Flyte pod: its task, within its execution."""

from bide.adapter import Claimant, Pod
from bide_flyte import pods


def claimant_of(pod: Pod) -> str | None:
    """A map's items each have a `node-id` of their own, so only `task-name` ties them together."""
    task, owner = pods.recognise(pod), pod.metadata.owner
    if not (task and task.owned and owner):
        return None
    labels = pod.metadata.labels
    # Only the pod of a node at the top of its workflow is named after that node alone.
    nested = task.key != f"{labels.get('execution-id')}-{labels.get('node-id')}"
    return Claimant(f"{owner.uid}/{labels.get('task-name', '')}", fans_out=nested)
