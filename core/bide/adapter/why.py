"""What an adapter needs to describe its runs to `bide why`."""

from bide.why import terms
from bide.why.terms import (
    PARALLELISM,
    Account,
    EngineLimit,
    RunReader,
    State,
    Step,
    Stored,
    Surroundings,
    Try,
    read_verdict,
)

__all__ = [
    "PARALLELISM",
    "Account",
    "EngineLimit",
    "RunReader",
    "State",
    "Step",
    "Stored",
    "Surroundings",
    "Try",
    "read_verdict",
    "terms",
]
