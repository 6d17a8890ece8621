"""Who queues for quota with an Argo pod: its step, or the outermost fan-out that it is part of."""

import re

from bide.verdicts.objects import Pod
from bide_argo import pods

# Argo names an item `step(3:value)` and a try `step(1)`, and adds what runs inside after that.
_ITEM = re.compile(r"\(\d+:")
_TRY = re.compile(r"\(\d+\)")


def claimant_of(pod: Pod) -> str | None:
    task, owner = pods.recognise(pod), pod.metadata.owner
    if not (task and task.owned and owner):
        return None
    node = pod.metadata.annotations.get("workflows.argoproj.io/node-name", "")
    return f"{owner.uid}/{_TRY.sub('', _ITEM.split(node, maxsplit=1)[0])}"
