"""What an adapter needs to describe its workflows to `bide check`."""

from bide.check.budgets import starving
from bide.check.plan import UNKNOWN, Budget, Manifest, Need, Plan, PlannedPod, Reader, Step
from bide.check.report import BACKEND, EVICTION, INVALID, Finding, Note, Place, State

__all__ = [
    "BACKEND",
    "EVICTION",
    "INVALID",
    "UNKNOWN",
    "Budget",
    "Finding",
    "Manifest",
    "Need",
    "Note",
    "Place",
    "Plan",
    "PlannedPod",
    "Reader",
    "State",
    "Step",
    "starving",
]
