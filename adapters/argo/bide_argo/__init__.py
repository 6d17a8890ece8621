"""bide for Argo Workflows: `harden` a whole workflow, or build one from the parts.

Every `bide` command imports this package, so each name loads only when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bide import Policy
    from bide_argo._harden import harden
    from bide_argo._manifest import HardenError, Note, Topic
    from bide_argo._parts import QuotaResource, fan_out, retry_strategy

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
    "HardenError": "bide_argo._manifest",
    "Note": "bide_argo._manifest",
    "Policy": "bide",
    "QuotaResource": "bide_argo._parts",
    "Topic": "bide_argo._manifest",
    "fan_out": "bide_argo._parts",
    "harden": "bide_argo._harden",
    "retry_strategy": "bide_argo._parts",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
