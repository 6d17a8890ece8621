"""A Workflow's wait for a volume claim, in the terms of `bide why`."""

import msgspec

from bide.adapter import epoch, read_stored
from bide.adapter.why import State, Step, Surroundings, Try
from bide_argo.claims.waiting import WaitingWorkflow
from bide_argo.deploy import WAITING
from bide_argo.why.nodes import StoredWorkflow

_NO_WORD = "No bide server has set a deadline for this wait, and Argo waits for ever."


def claim_wait(stored: StoredWorkflow, around: Surroundings) -> Step | None:
    """The workflow's own wait, if a quota refuses one of its claims.

    It has no limits, as Argo heeds none of the workflow's timeouts meanwhile.
    """
    message = str((stored.status or {}).get("message"))
    if not message.startswith(WAITING):
        return None
    parts = {"metadata": stored.metadata, "spec": stored.spec or {}, "status": stored.status}
    workflow = msgspec.convert(parts, WaitingWorkflow)
    if not (workflow.refusal and (found := around.diagnose_text(message.removeprefix(WAITING)))):
        return None
    hands_off, wait = workflow.hands_off, workflow.stored_wait
    attempt = Try(
        state=State.WAITING,
        began=wait.since if wait else workflow.began or epoch(stored.metadata.creation_timestamp),
        diagnosis=workflow.diagnosis(found),
        promised=wait.deadline if wait and not hands_off else None,
        bounded_by=f"The bide server leaves it alone, as {hands_off}." if hands_off else _NO_WORD,
    )
    policy = read_stored(workflow.policy or None).policy
    return Step(name=stored.metadata.name, tries=[attempt], policy=policy)
