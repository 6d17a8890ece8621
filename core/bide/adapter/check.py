"""What an adapter needs to describe its workflows to `bide check`."""

from bide.check.budgets import limit_in, starving
from bide.check.plan import (
    UNKNOWN,
    Budget,
    Manifest,
    Need,
    Plan,
    PlannedClaim,
    PlannedPod,
    Reader,
    Step,
)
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
    "PlannedClaim",
    "PlannedPod",
    "Reader",
    "State",
    "Step",
    "limit_in",
    "starving",
]
