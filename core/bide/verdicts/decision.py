"""From a diagnosis to an action, by the policy and the time."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from bide.verdicts.diagnosis import Action, Diagnosis
from bide.verdicts.duration import format_duration
from bide.verdicts.policy import Policy

MESSAGE_PREFIX = "bide: "

Payer = Literal["nobody", "platform", "user"]
_PAYERS: Mapping[Action, Payer] = {Action.RESUBMIT: "platform", Action.FAIL: "user"}


class History(Struct, frozen=True, gc=False):
    """What has happened to the task so far."""

    # When the present trouble was first seen. None: just now.
    since: float | None = None
    # The pods replaced so far, by the name of the budget that paid for them.
    spent: Mapping[str, int] = {}


class Verdict(Struct, frozen=True, gc=False):
    """What to do now, and why.

    `deadline` is when a wait runs out, or when `resubmit` or `fail` fell due. It is None when
    nothing is due: for a healthy pod, and for one that someone else holds behind a gate.
    """

    action: Action
    cause: str
    evidence: str
    hint: str
    deadline: float | None

    @property
    def payer(self) -> Payer:
        return _PAYERS.get(self.action, "nobody")

    @property
    def message(self) -> str:
        """The verdict on one line, as an engine or an Event shows it."""
        return f"{MESSAGE_PREFIX}{self.cause}: {self.evidence.rstrip('. ')}. {self.hint}".rstrip()


def decide(diagnosis: Diagnosis, policy: Policy, history: History, now: float) -> Verdict:
    """Wait while the cause's grace lasts, then take its outcome if the budget allows."""
    cause, hint = diagnosis.cause, diagnosis.hint
    action = cause.outcome
    deadline: float | None = now if history.since is None else history.since
    if action in (Action.NONE, Action.WAIT):
        deadline = None
    elif cause.wait and deadline is not None:
        grace = getattr(policy, cause.wait)
        deadline += grace.total_seconds()
        if now < deadline:
            action = Action.WAIT
        else:
            hint = f"{hint} This has outlasted {cause.wait}={format_duration(grace)}.".lstrip()
    if action is Action.RESUBMIT:
        budget = getattr(policy, cause.budget)
        if history.spent.get(cause.budget, 0) >= budget:
            action = Action.FAIL
            hint = f"{hint} The task has used up {cause.budget}={budget}.".lstrip()
    return Verdict(action, cause.name, diagnosis.evidence, hint, deadline)
