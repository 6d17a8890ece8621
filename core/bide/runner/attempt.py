"""What a caller of the Runner is told."""

from enum import StrEnum

from msgspec import Struct

from bide.errors import BideError
from bide.verdicts.decision import Verdict
from bide.verdicts.objects import OwnerReference
from bide.verdicts.remedies.remedy import NO_REMEDY, Remedy


class RunnerError(BideError):
    """A request that the Runner cannot take. Repeating it unchanged will not help."""


class Phase(StrEnum):
    QUEUED = "queued"  # no pod: it waits for quota, for the API server, or for its last pod to end
    STARTING = "starting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    ABORTED = "aborted"

    @property
    def finished(self) -> bool:
        """A finished attempt never changes again."""
        return self in (Phase.SUCCEEDED, Phase.FAILED, Phase.ABORTED)


class Attempt(Struct, frozen=True, kw_only=True):
    """One submitted task, at one moment."""

    name: str
    namespace: str
    key: str
    owner: OwnerReference | None
    phase: Phase
    # Why it waits, or how it ended.
    verdict: Verdict
    # The name of its present or last pod. None until it has had one.
    pod: str | None = None
    # How many of its pods have been replaced.
    resubmits: int = 0
    # How the main container ended, if it did. The application writes the message.
    exit_code: int | None = None
    termination_message: str = ""
    # While it waits for quota: 1 if it is next.
    place: int | None = None
    # The end of a failed attempt's log, if it could be read.
    log_tail: str = ""
    # How its present or last pod differs from the manifest.
    remedy: Remedy = NO_REMEDY

    @property
    def finished(self) -> bool:
        return self.phase.finished
