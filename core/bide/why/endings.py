"""Why a try failed, when the engine's own word is vague or tells only half."""

from collections.abc import Sequence

from msgspec.structs import replace

from bide.verdicts import causes
from bide.verdicts.diagnosis import Diagnosis, Observation
from bide.verdicts.labels import REASON_PREFIX
from bide.verdicts.objects import Event, Pod
from bide.why import terms
from bide.why.evidence import Evidence
from bide.why.terms import Try, read_verdict

_VAGUE = (
    causes.DELETED,
    causes.KILLED,
    causes.ENDED_UNKNOWN,
    causes.PULL_FAILING,
    terms.ENGINE_ERROR,
)
_UNKNOWN = Diagnosis(causes.ENDED_UNKNOWN, "the pod is gone, and no reason was kept")


def of_present_pod(attempt: Try, own: Diagnosis) -> Diagnosis:
    """The pod's own account, unless the engine's says more."""
    silent = own.cause.routine or (own.cause in _VAGUE and _is_specific(attempt.diagnosis))
    return attempt.diagnosis if attempt.diagnosis and (attempt.certain or silent) else own


def of_deleted_pod(
    attempt: Try, ghost: Pod, events: Sequence[Event], evidence: Evidence
) -> Diagnosis:
    """Why a pod that is gone went: bide ended it, it was disrupted, or it never started."""
    said = attempt.diagnosis
    # bide ends a pod by its deadline or its image, and the engine may have seen only that.
    if ended := _told(events, "Ended"):
        return ended
    if said and (attempt.certain or _is_specific(said)):
        return said
    if told := _told(events, "Fail", "Resubmit"):
        return told
    if events and said and said.cause not in (terms.ENGINE_ERROR, causes.PULL_FAILING):
        found = evidence.diagnose(Observation(ghost, tuple(events)))
        if found.cause not in _VAGUE:
            return found
    return evidence.historian.last_trouble(events) or said or _UNKNOWN


def timed_out_in(wait: Diagnosis, timeout: str) -> Diagnosis:
    """The ending of a try whose time ran out in this wait. The wait is its cause."""
    hint = f"{wait.hint or wait.cause.meaning} Waiting counts against a timeout."
    return replace(
        wait, evidence=f"{timeout.rstrip('. ')}, while it waited: {wait.evidence}", hint=hint
    )


def _told(events: Sequence[Event], *reasons: str) -> Diagnosis | None:
    """The last verdict that bide gave in an Event with one of these reasons."""
    wanted = [REASON_PREFIX + reason for reason in reasons]
    verdicts = (read_verdict(e.message) for e in reversed(events) if e.reason in wanted)
    return next(filter(None, verdicts), None)


def _is_specific(diagnosis: Diagnosis | None) -> bool:
    return diagnosis is not None and diagnosis.cause not in _VAGUE
