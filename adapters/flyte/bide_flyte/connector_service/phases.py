# mypy: disable-error-code="import-untyped"
"""The phase and the message that Flyte shows for an attempt."""

from flyteidl.core.execution_pb2 import TaskExecution

from bide.adapter import MESSAGE_PREFIX, Action, causes
from bide.adapter.serve import Attempt, Phase
from bide_flyte.contract import LAST_WORDS, SYSTEM_ERROR, ErrorKind, Report

Shown = tuple["TaskExecution.Phase", str]

# Flyte retries a pod that ran and ended. One that could never start would fail the same way again.
_RETRIED = {
    cause.name
    for cause in (
        causes.EXITED,
        causes.CRASH_LOOP,
        causes.OUT_OF_MEMORY,
        causes.STORAGE_LIMIT,
        causes.DEADLINE_EXCEEDED,
        causes.RUN_TIMEOUT,
        *(cause for cause in causes.CAUSES.values() if cause.outcome is Action.RESUBMIT),
    )
}
# After any other, the platform's word stands, whatever the application said on its way out.
_OWN_ENDINGS = (causes.EXITED.name, SYSTEM_ERROR)
_ROUTINE = {"queued", causes.SCHEDULING.name, causes.STARTING.name, causes.RUNNING.name}
_BEFORE_A_NODE = {
    cause.name
    for cause in (
        causes.GATED,
        causes.CLUSTER_BUSY,
        causes.SCALING_UP,
        causes.NO_NODE_FITS,
        causes.SCHEDULER_ERROR,
    )
}
_MAY_STAY = " Flyte shows each phase once, so this may stay after the new pod has started."


def show(attempt: Attempt, *, has_outputs: bool) -> Shown:
    if attempt.finished:
        return _result(attempt, has_outputs)
    verdict = attempt.verdict
    if attempt.phase is Phase.RUNNING:
        return TaskExecution.RUNNING, verdict.message
    # Flyte keeps the first message of each phase and drops the rest, and has used up QUEUED
    # itself. So the other two are saved for real trouble: one without a node, and one on it.
    if verdict.cause in _ROUTINE or verdict.action is not Action.WAIT:
        return TaskExecution.QUEUED, verdict.message
    message = verdict.message + (_MAY_STAY if attempt.resubmits else "")
    if attempt.phase is Phase.QUEUED or verdict.cause in _BEFORE_A_NODE:
        return TaskExecution.WAITING_FOR_RESOURCES, message
    return TaskExecution.INITIALIZING, message


def _result(attempt: Attempt, has_outputs: bool) -> Shown:
    verdict, said = attempt.verdict, attempt.termination_message
    if attempt.phase is Phase.ABORTED:  # Flyte would drop the message of ABORTED
        return TaskExecution.FAILED, verdict.message
    own_ending = attempt.phase is Phase.SUCCEEDED or verdict.cause in _OWN_ENDINGS
    report = Report.decode(said)
    if report and own_ending:
        if has_outputs:
            # This is how a native pod ends too: Flyte finds `error.pb`, and judges it in full.
            return TaskExecution.SUCCEEDED, ""
        again = report.kind is ErrorKind.RECOVERABLE
        phase = TaskExecution.RETRYABLE_FAILED if again else TaskExecution.FAILED
        whose = "flytekit" if report.kind is ErrorKind.SYSTEM else "the task"
        message = f"{MESSAGE_PREFIX}{verdict.cause}: {whose} raised an error.\n{report.text}"
        return phase, message + ("" if LAST_WORDS in message else _last_words(attempt.log_tail))
    if attempt.phase is Phase.SUCCEEDED:
        return TaskExecution.SUCCEEDED, verdict.message
    # After a pod that bide made too large for any node, a retry goes back to the size before.
    is_too_large = bool(attempt.remedy.grown) and verdict.cause in _BEFORE_A_NODE
    again = verdict.cause in _RETRIED or is_too_large
    phase = TaskExecution.RETRYABLE_FAILED if again else TaskExecution.FAILED
    return phase, verdict.message + _last_words(attempt.log_tail, report.text if report else said)


def _last_words(log_tail: str, said: str = "") -> str:
    """The pod may not stay. If it wrote no termination message, that is the end of its log too."""
    parts = [log_tail] if said.strip() in log_tail else [log_tail.rstrip("\n"), said]
    words = "\n".join(filter(None, parts))
    return LAST_WORDS + words if words else ""
