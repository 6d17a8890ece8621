"""From a diagnosis to an action, by the policy and the time."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from bide.verdicts.clocks import Clocks
from bide.verdicts.diagnosis import Action, Diagnosis
from bide.verdicts.duration import format_duration
from bide.verdicts.losses import Loss
from bide.verdicts.policy import Policy

MESSAGE_PREFIX = "bide: "

Payer = Literal["nobody", "platform", "user"]
_PAYERS: Mapping[Action, Payer] = {Action.RESUBMIT: "platform", Action.FAIL: "user"}
_WITHOUT_DEADLINE = (Action.NONE, Action.WAIT)


class History(Struct, frozen=True, gc=False):
    """What has happened to one task so far, across all of its pods.

    The Watcher reads it from a pod's mark and its run's ledger, and the Runner from its record.
    """

    # When the present trouble was first seen. None: just now, or to a `Judge`, as the clocks say.
    since: float | None = None
    # The pods replaced so far, by the name of the budget that paid for them.
    spent: Mapping[str, int] = {}
    # The present pod's grace clocks, and the seconds that earlier pods have put on each.
    clocks: Clocks = Clocks()
    served: Mapping[str, float] = {}
    # The pods that it has lost, oldest first, and the nodes that have failed several of its run's.
    losses: tuple[Loss, ...] = ()
    failing_nodes: tuple[str, ...] = ()
    # When it began to wait for the present pod, if that is known.
    asked: float | None = None

    def spent_with(self, budget: str) -> dict[str, int]:
        """What will have been spent once this budget has paid for one more pod."""
        return {**self.spent, budget: self.spent.get(budget, 0) + 1}


class Verdict(Struct, frozen=True, gc=False):
    """What to do now, and why.

    `deadline` is when a wait runs out, or when `resubmit` or `fail` fell due. It is None when
    nothing is due: for a healthy pod with no `run_timeout`, and for one that someone else holds
    behind a gate.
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
    action, wait = cause.outcome, cause.wait
    if action in _WITHOUT_DEADLINE:
        return Verdict(action, cause.name, diagnosis.evidence, hint, None)
    notes = []
    budget = getattr(policy, cause.budget)
    if history.spent.get(cause.budget, 0) >= budget and action is Action.RESUBMIT:
        action, wait = Action.FAIL, cause.last_wait or wait
        notes.append(f"The task has used up {cause.budget}={budget}.")
    deadline = now if history.since is None else history.since
    if wait:
        grace = getattr(policy, wait)
        deadline += grace.total_seconds()
        if now < deadline:
            return Verdict(Action.WAIT, cause.name, diagnosis.evidence, hint, deadline)
        notes.insert(0, f"This has outlasted {wait}={format_duration(grace)}.")
    return Verdict(
        action, cause.name, diagnosis.evidence, " ".join([hint, *notes]).strip(), deadline
    )
