"""What a new Workflow depends on in the cluster: its controller's settings, and its libraries.

Each is read afresh. A copy that was a second old could pin a run to a template that its author has
just changed, or give a controller under `Secure` a workflow that it refuses.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec

from bide.adapter.mutate import Unchanged
from bide.adapter.serve import ApiError, Client, api_path
from bide_argo.mutating.options import FLAG
from bide_argo.settings import settings_in
from bide_argo.workflows.manifest import API_VERSION, Data, HardenError, fresh, section

_INSTANCE_LABEL = "workflows.argoproj.io/controller-instanceid"


@dataclass(frozen=True)
class Controller:
    """The settings of a workflow controller that bear on what bide may change."""

    instance: str
    # Its `workflowDefaults`, with `metadata` and `spec`. Many workflows share this.
    defaults: Data
    is_secure: bool


class Reference(NamedTuple):
    """The name of a WorkflowTemplate or a ClusterWorkflowTemplate, both called libraries here."""

    name: str
    is_cluster: bool

    @classmethod
    def of(cls, reference: Data) -> Self:
        return cls(str(reference.get("name")), bool(reference.get("clusterScope")))

    @property
    def kind(self) -> str:
        return "ClusterWorkflowTemplate" if self.is_cluster else "WorkflowTemplate"

    def key(self, template: str) -> str:
        """The key of one of its templates in a Workflow's `status.storedTemplates`."""
        return f"{'cluster' if self.is_cluster else 'namespaced'}/{self.name}/{template}"


async def read_controller(
    client: Client, places: Sequence[tuple[str, str]], workflow: Data, namespace: str
) -> Controller:
    """The controller that will run the workflow. Raises Unchanged if that is not certain."""
    # From the API server's memory, which is where the controller's own watch gets its settings.
    reads = (_get(client, "v1", "configmaps", *each, resourceVersion="0") for each in places)
    bodies = await asyncio.gather(*reads)
    instance = section(workflow, "metadata", "labels").get(_INSTANCE_LABEL, "")
    found = {
        place: controller
        for place, body in zip(places, bodies, strict=True)
        if body and (controller := _controller_in(body)).instance == instance
    }
    nearest = [each for place, each in found.items() if place[0] == namespace] or [*found.values()]
    if not nearest:
        raise Unchanged(f"bide finds no ConfigMap of its workflow controller; give it {FLAG}")
    if any(each != nearest[0] for each in nearest):
        raise Unchanged(f"several workflow controllers could run it; give bide one {FLAG}")
    return nearest[0]


async def read_library(client: Client, reference: Reference, namespace: str) -> bytes | None:
    """The library's JSON, or None if there is none. It is never another namespace's."""
    if not reference.name:
        return None
    scope = None if reference.is_cluster else namespace
    plural = f"{reference.kind.lower()}s"
    return await _get(client, API_VERSION, plural, scope, reference.name)


async def _get(
    client: Client, api_version: str, plural: str, namespace: str | None, name: str, **query: str
) -> bytes | None:
    try:
        return await client.get(api_path(api_version, plural, namespace, name), query)
    except ApiError as error:
        if error.code == 404:
            return None
        raise Unchanged(f"bide cannot read all that it depends on: {error}") from None


@lru_cache(8)
def _controller_in(body: bytes) -> Controller:
    try:
        config = fresh(settings_in(section(msgspec.json.decode(body), "data")))
    except HardenError as error:
        raise Unchanged(f"a workflow controller's ConfigMap cannot be read: {error}") from None
    return Controller(
        str(config.get("instanceID") or ""),
        section(config, "workflowDefaults"),
        section(config, "workflowRestrictions").get("templateReferencing") == "Secure",
    )
