"""bide for Argo Workflows: `harden` a whole workflow, or build one from the parts.

The files at the top are the thin layer that translates between Argo and bide's core:

    plugin.py     answers the core's hooks, and hands each on to one of the others
    pods.py       recognises Argo's pods, and says how to end or replace one
    runs.py       reads from a Workflow whether Argo still wants its waiting pods
    claimant.py   says in whose name a pod queues for quota

Each larger job has a place of its own:

    hardening/    `bide harden` and `harden()`, with the YAML splicer
    mutating/     Argo's part in the Mutator, which hardens each new Workflow
    check/        Argo's part in `bide check`
    why/          Argo's part in `bide why`
    pastes/       Argo's part in `bide explain`
    workflows/    workflows as plain data, which those share
    settings.py   the workflow controller's ConfigMap, which `check` and the Mutator read
    jobs.py       the part of `bide serve` that minds the Jobs of resource templates
    claims/       the part that ends a workflow whose volume claim a quota refuses
    deploy.py     the access that the server needs, for `bide manifests`

Every `bide` command imports this package, so each name loads only when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bide.adapter import Policy
    from bide_argo.hardening.harden import harden
    from bide_argo.hardening.parts import QuotaResource, fan_out, retry_strategy
    from bide_argo.workflows.manifest import HardenError, Note, Topic

__all__ = [
    "HardenError",
    "Note",
    "Policy",
    "QuotaResource",
    "Topic",
    "fan_out",
    "harden",
    "retry_strategy",
]

_HOMES = {
    "HardenError": "bide_argo.workflows.manifest",
    "Note": "bide_argo.workflows.manifest",
    "Policy": "bide",
    "QuotaResource": "bide_argo.hardening.parts",
    "Topic": "bide_argo.workflows.manifest",
    "fan_out": "bide_argo.hardening.parts",
    "harden": "bide_argo.hardening.harden",
    "retry_strategy": "bide_argo.hardening.parts",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
