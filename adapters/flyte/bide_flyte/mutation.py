"""Flyte's part in the Mutator: a native pod gets its task's remedies, and makes its pull early."""

from typing import Any

import msgspec

from bide.adapter import ATTEMPT_LABEL, Pod, is_opted_out
from bide.adapter.mutate import Changes, Mutation, apply_remedies
from bide.adapter.serve import Namespace
from bide_flyte import pods
from bide_flyte.pulls import pull_first


async def _mutate(manifest: dict[str, Any], namespace: Namespace) -> Changes | None:
    pod = msgspec.convert(manifest, Pod)
    task = pods.recognise(pod)
    if not (task and task.owned) or ATTEMPT_LABEL in pod.metadata.labels or is_opted_out(pod):
        return None
    # The pull's container copies the task's resources, so those must be final.
    remedies = await apply_remedies(manifest, pod, task, namespace)
    pull = pull_first(manifest, namespace.server.home)
    return Changes([*pull.changed, *remedies], pull.left)


# The Watcher passes over a pod above 96 KiB, and could not end it.
MUTATION = Mutation(
    api_version="v1", plural="pods", mutate=_mutate, largest=64 * 2**10, label="execution-id"
)
