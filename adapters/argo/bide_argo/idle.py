"""The containers of a step's pod that run, and yet do no work.

Argo starts all the containers of a container set at once, and each then waits for those that it
depends on. Only the step's template, which Argo gives to its executor, says which those are.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from bide.adapter import UNREADABLE, Fields, Pod

_TEMPLATE_VARIABLE = "ARGO_TEMPLATE"


class _Member(Fields, frozen=True):
    name: str = ""
    dependencies: tuple[str, ...] = ()


class _ContainerSet(Fields, frozen=True):
    containers: tuple[_Member, ...] = ()


class _Template(Fields, frozen=True):
    container_set: _ContainerSet = _ContainerSet()
    sidecars: tuple[_Member, ...] = ()


def idle_containers(pod: Pod, manifest: Mapping[str, Any]) -> list[str]:
    """The step's sidecars, and the members of its set that wait for one which has not started."""
    template = _template(manifest)
    members = template.container_set.containers
    held = {status.name for status in pod.statuses if not status.has_started}
    while more := {m.name for m in members if not held.isdisjoint(m.dependencies)} - held:
        held |= more
    return [*held, *(sidecar.name for sidecar in template.sidecars)]


def _template(manifest: Mapping[str, Any]) -> _Template:
    """An empty template if Argo has moved a large one to a ConfigMap. Then all count as at work."""
    spec = manifest["spec"]
    for container in [*spec.get("initContainers", ()), *spec["containers"]]:
        for variable in container.get("env", ()):
            if variable["name"] == _TEMPLATE_VARIABLE:
                try:
                    return msgspec.json.decode(variable.get("value", ""), type=_Template)
                except UNREADABLE:
                    break
    return _Template()
