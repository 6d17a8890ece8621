"""What the pods of one simulated node share."""

from dataclasses import dataclass, field

import msgspec

from bide.kube import core_path
from bide.sandbox.calls import Calls
from bide.sandbox.events import EventWriter
from bide.sandbox.images import Faults, Image
from bide.sandbox.objects import Data, DataSource


@dataclass
class SimulatedNode:
    """A simulated node, with the images that it has pulled."""

    name: str
    address: str
    speed: float
    calls: Calls
    events: EventWriter
    faults: Faults
    images: set[Image] = field(default_factory=set)

    async def lacks(self, namespace: str, source: DataSource) -> str | None:
        """The kubelet's complaint, if a Secret, a ConfigMap or a key that is required is absent."""
        if not (required := source.required):
            return None
        kind, reference = required
        name = reference.name or reference.secret_name
        path = core_path(f"{kind.lower()}s", namespace, name)
        body = await self.calls.make(lambda client: client.get(path), tolerate=(404,))
        if body is None:
            return f'{kind.lower()} "{name}" not found'
        if reference.key and reference.key not in (msgspec.json.decode(body, type=Data).data or {}):
            return f"couldn't find key {reference.key} in {kind} {namespace}/{name}"
        return None
