"""Where a task stands now: its state, its cause, and what will end its wait."""

from msgspec import Struct

from bide.verdicts.diagnosis import Action, Diagnosis
from bide.why.terms import EngineLimit, State


class TaskStanding(Struct, frozen=True, gc=False):
    """A task's state and cause, with its deadline if it waits."""

    state: State
    cause: str
    evidence: str = ""
    hint: str = ""
    subject: str = ""
    # For a wait: when the policy's patience ends, what falls due then, and whether a server acts.
    deadline: float | None = None
    then: Action | None = None
    enforced: bool = False
    # A sentence on why no server will act at `deadline`.
    not_enforced_because: str = ""
    # The engine's own limit, if that ends the try first.
    limit: EngineLimit | None = None

    @property
    def due(self) -> float | None:
        """The first time at which something is to end the wait."""
        return self.limit.at if self.limit else self.deadline


def standing_for(state: State, diagnosis: Diagnosis) -> TaskStanding:
    """A standing with no deadline."""
    hint = diagnosis.hint or ("" if diagnosis.cause.routine else diagnosis.cause.meaning)
    return TaskStanding(state, diagnosis.cause.name, diagnosis.evidence, hint, diagnosis.subject)
