"""The rules for resource templates: when they may wait for quota, and how their Jobs are marked."""

import re

from bide_argo.workflows.manifest import Data, LeftAlone, put

MANAGER_PREFIX = "bide/"

# kubectl writes its field manager into the object, so the Job names the step that made it with no
# change to the manifest, which is often not YAML until its parameters are filled in.
_TRACE = f"--field-manager={MANAGER_PREFIX}{{{{pod.name}}}}"
_LONGEST_TEMPLATE_NAME = 128 - len(MANAGER_PREFIX) - 63 - 12  # workflow-template-hash

_RISKS = {
    "create": "create its object twice",
    "apply": "create its object twice",
    "delete": "delete an object that has been made since",
}
_SEVERAL_OBJECTS = re.compile(
    r"^kind:\s*\W?\w*List\b|\A(?>.*?^kind:)(?>.*?^---).*^kind:", re.M | re.S
)
_JOB = re.compile(r"""\bkind["']?:\s*["']?Job\b""")
_BATCH = re.compile(r"""\bapiVersion["']?:\s*["']?batch/v1\b""")


def changes_objects(template: Data) -> bool:
    """Whether this is a resource template that writes. One that only gets is a step like any."""
    return template.get("resource") is not None and template["resource"].get("action") != "get"


def risk_of_repeating(resource: Data) -> str:
    """Why a resource template that writes is not run again after an eviction."""
    risk = _RISKS.get(str(resource.get("action")), "change its object twice")
    return f"a second attempt could {risk}"


def can_wait_for_quota(resource: Data) -> None:
    """Raise LeftAlone unless repeating a refused call is safe."""
    action = str(resource.get("action"))
    if action not in ("create", "apply") and "{{" not in action:
        more = "" if action == "get" else f", and {risk_of_repeating(resource)}"
        raise LeftAlone(f"its {action} creates nothing that a quota could refuse{more}")
    if action != "apply" and _SEVERAL_OBJECTS.search(str(resource.get("manifest"))):
        raise LeftAlone("it creates several objects, so a second try could duplicate the first")


def waits_for_a_job(resource: Data) -> bool:
    manifest = str(resource.get("manifest"))
    waits = resource.get("successCondition") or resource.get("failureCondition")
    return bool(waits and _JOB.search(manifest) and _BATCH.search(manifest))


def trace_job(template: Data) -> bool:
    """Have the template's Job name its step, so that `bide serve` can mind it, if that can be."""
    resource = template["resource"]
    flags = resource.get("flags") or []
    if (
        resource.get("action") not in ("create", "apply")
        or any(str(flag).startswith(("--field-manager", "--server-side")) for flag in flags)
        or len(template.get("name", "")) > _LONGEST_TEMPLATE_NAME
    ):
        return False
    put(resource, "flags", [*flags, _TRACE], after="action")
    return True


def untrace_job(template: Data) -> None:
    resource = template.get("resource") or {}
    if _TRACE in (resource.get("flags") or ()):
        resource["flags"].remove(_TRACE)
        if not resource["flags"]:
            del resource["flags"]
