"""What an adapter needs to read its engine's output and messages for `bide explain`."""

from bide.pastes.messages import NAME, deleted, ended_by_bide, failed_pod, waiting_status
from bide.pastes.terms import Detail, Format, Paste, PasteReader, Sighting, named
from bide.verdicts.documents import InputError, convert
from bide.verdicts.lines import UNNAMED, UNSTATED, observe_line, pod_with, waiting_in
from bide.verdicts.objects import (
    Condition,
    Container,
    ContainerState,
    ContainerStatus,
    PodSpec,
    PodStatus,
)

__all__ = [
    "NAME",
    "UNNAMED",
    "UNSTATED",
    "Condition",
    "Container",
    "ContainerState",
    "ContainerStatus",
    "Detail",
    "Format",
    "InputError",
    "Paste",
    "PasteReader",
    "PodSpec",
    "PodStatus",
    "Sighting",
    "convert",
    "deleted",
    "ended_by_bide",
    "failed_pod",
    "named",
    "observe_line",
    "pod_with",
    "waiting_in",
    "waiting_status",
]
