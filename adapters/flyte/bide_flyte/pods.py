"""Flyte's native pods."""

import re

from bide.adapter import PULL_CONTAINER, Pod, Task, causes

ENGINE = "flyte"

_ATTEMPT_SUFFIX = re.compile(r"-(\d{1,4})$")
# These may be one node's, or pass. On a shared clock, all of a task's retries would go in seconds.
_UNSHARED = (causes.IMAGE_FORBIDDEN.name, causes.IMAGE_UNUSABLE.name)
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
    return Task(ENGINE, key, main, helpers, owned=ours, unshared=_UNSHARED, sizing=_SIZING)
