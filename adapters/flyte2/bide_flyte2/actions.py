"""A TaskAction: the object of one call of a task, which its parent's TaskAction owns."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from bide.adapter import Condition, Fields, Metadata, Pod, RunKind, Standing, epoch
from bide_flyte2.pods import API_VERSION, ENGINE, attempt_of


class ActionSpec(Fields, frozen=True):
    action_name: str = ""
    action_type: str = ""
    short_name: str = ""
    task_type: str = ""


class PhaseChange(Fields, frozen=True):
    phase: str = ""
    occurred_at: datetime | None = None


class ErrorState(Fields, frozen=True):
    code: str = ""
    message: str = ""


class ActionStatus(Fields, frozen=True):
    attempts: int = 1
    conditions: tuple[Condition, ...] = ()
    phase_history: tuple[PhaseChange, ...] = ()
    error_state: ErrorState = ErrorState()


class TaskAction(Fields, frozen=True):
    metadata: Metadata = Metadata()
    spec: ActionSpec = ActionSpec()
    status: ActionStatus = ActionStatus()

    @property
    def ending(self) -> Condition | None:
        """Its condition `Succeeded` or `Failed`, once it has one."""
        holding = (each for each in self.status.conditions if each.status == "True")
        return next((each for each in holding if each.type in ("Succeeded", "Failed")), None)


def _read(body: bytes, pods: Sequence[tuple[Pod, Standing]]) -> list[Standing]:
    action = msgspec.json.decode(body, type=TaskAction)
    return [_standing(action, attempt_of(pod)) for pod, _ in pods]


def _standing(action: TaskAction, attempt: int) -> Standing:
    if action.ending or action.metadata.deletion_timestamp:
        return Standing(given_up="its task has ended")
    if attempt < action.status.attempts:
        return Standing(given_up="its task has gone on to another attempt")
    return Standing(asked=epoch(action.metadata.creation_timestamp) if attempt == 1 else None)


ACTIONS = RunKind(
    engine=ENGINE,
    api_version=API_VERSION,
    plural="taskactions",
    live="flyte.org/termination-status!=terminated",
    made=lambda pod: attempt_of(pod) > 0,
    read=_read,
    without=(
        "the pod of a Flyte 2 task that has failed can still start, and parents can hold the "
        "quota that their children wait for"
    ),
)
