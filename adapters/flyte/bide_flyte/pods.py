"""Flyte's native pods."""

import re

from bide.adapter import PULL_CONTAINER, Lineage, Pod, Task, causes

ENGINE = "flyte"

_ATTEMPT_SUFFIX = re.compile(r"-(\d{1,4})$")
# These may be one node's, or pass. On a shared clock, all of a task's retries would go in seconds.
_UNSHARED = (causes.IMAGE_FORBIDDEN.name, causes.IMAGE_UNUSABLE.name)
# As many as Flyte itself allows a native task, by default.
_SPOT_LOSSES = 3
_SIZING = "Set that under `co-pilot` in Flyte's configuration of the k8s plugin."


def recognise(pod: Pod) -> Task | None:
    meta, owner = pod.metadata, pod.metadata.owner
    ours = bool(owner and owner.kind.lower() == "flyteworkflow")
    if not ours and not ("execution-id" in meta.labels and "node-id" in meta.labels):
        return None
    helpers = tuple(
        container.name
        for container in pod.spec.init_containers + pod.spec.containers
        if container.name.startswith("flyte-copilot-") or container.name == PULL_CONTAINER
    )
    users = tuple(c.name for c in pod.spec.containers if c.name not in helpers)
    primary = meta.annotations.get("primary_container_name", "")
    main = (primary,) if primary in users else users
    key = _ATTEMPT_SUFFIX.sub("", meta.name)
    spot_losses = _SPOT_LOSSES if meta.labels.get("interruptible") == "true" else 0
    return Task(ENGINE, key, main, helpers, ours, _UNSHARED, _SIZING, spot_losses)


def lineage(pod: Pod, task: Task) -> Lineage:
    """A pod's name ends with its attempt, unless it was too long and Flyte made a hash of it."""
    meta = pod.metadata
    if not (suffix := _ATTEMPT_SUFFIX.search(meta.name)):
        return Lineage(" ".join(meta.labels.get(name, "") for name in ("task-name", "node-id")))
    attempt = int(suffix[1])
    return Lineage(task.key, f"{task.key}-{attempt - 1}" if attempt else "")
