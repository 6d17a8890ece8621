"""Writes to a pod, each guarded by the UID and resourceVersion that the decision was made on."""

from typing import Any

from bide.kube import ApiError, Client, core_path
from bide.verdicts.mark import VERDICT_ANNOTATION, Mark
from bide.verdicts.objects import Pod
from bide.verdicts.steering import Patch

_REFUSED_BY_ADMISSION = (400, 403, 422)


async def write(client: Client, pod: Pod, patch: Patch, mark: Mark | None = None) -> None:
    """Apply the patch, and the mark in the same write. A pod that has changed gives a 409."""
    meta = pod.metadata
    path = core_path("pods", meta.namespace, meta.name) + ("/status" if patch.status else "")
    guards: dict[str, Any] = {"uid": meta.uid, "resourceVersion": meta.resource_version}
    marked = {VERDICT_ANNOTATION: mark.to_json()} if mark else {}
    try:
        if isinstance(patch.body, list):
            # The cache may have cut the pod's other annotations, so they are never written back.
            if marked and meta.annotations:
                guards |= {f"annotations/{k.replace('/', '~1')}": v for k, v in marked.items()}
            elif marked:
                guards["annotations"] = marked
            guarding = [
                {"op": "add", "path": f"/metadata/{k}", "value": v} for k, v in guards.items()
            ]
            await client.patch(path, guarding + patch.body, "json")
        else:
            metadata = {**patch.body.get("metadata", {}), **guards}
            if marked:
                metadata["annotations"] = {**metadata.get("annotations", {}), **marked}
            await client.patch(path, {**patch.body, "metadata": metadata}, "strategic")
    except ApiError as error:
        if patch.otherwise is None or error.code not in _REFUSED_BY_ADMISSION:
            raise
        await write(client, pod, patch.otherwise, mark)
