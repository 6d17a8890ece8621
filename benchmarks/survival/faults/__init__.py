"""The faults, in a module for each kind."""

from benchmarks.survival.faults.commands import Stopped, Suspended
from benchmarks.survival.faults.endings import (
    Bug,
    Evicted,
    EvictedInInit,
    EvictedWithLogs,
)
from benchmarks.survival.faults.fault import Fault
from benchmarks.survival.faults.helpers import Meshed, StoreDown
from benchmarks.survival.faults.outages import ApiDown, BideDown, MutatorDown
from benchmarks.survival.faults.pulls import (
    LookUpThrottled,
    MissingImage,
    MissingSidecar,
    Throttled,
)
from benchmarks.survival.faults.quotas import (
    Cramped,
    LargerRival,
    QuotaFull,
    QuotaPaused,
    QuotaTooSmall,
    Shared,
)
from benchmarks.survival.faults.remedied import (
    BadNode,
    Hang,
    Hungry,
    NoOnDemandNode,
    NoSpotNode,
    SpotLost,
)

__all__ = [
    "ApiDown",
    "BadNode",
    "BideDown",
    "Bug",
    "Cramped",
    "Evicted",
    "EvictedInInit",
    "EvictedWithLogs",
    "Fault",
    "Hang",
    "Hungry",
    "LargerRival",
    "LookUpThrottled",
    "Meshed",
    "MissingImage",
    "MissingSidecar",
    "MutatorDown",
    "NoOnDemandNode",
    "NoSpotNode",
    "QuotaFull",
    "QuotaPaused",
    "QuotaTooSmall",
    "Shared",
    "SpotLost",
    "Stopped",
    "StoreDown",
    "Suspended",
    "Throttled",
]
