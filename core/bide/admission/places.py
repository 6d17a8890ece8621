"""The place in line of each held pod, shown where its engine and its user will see it."""

import math
from collections.abc import Sequence

from bide.admission.held import Held
from bide.admission.routes import WAITS_IN_LINE
from bide.capacity.queue import FairQueue
from bide.control.controller import Controller
from bide.kube import ApiError, core_path
from bide.verdicts import causes
from bide.verdicts.decision import Verdict
from bide.verdicts.diagnosis import Action, Diagnosis
from bide.verdicts.objects import Metadata
from bide.verdicts.stand_in import PLACE_PREFIX
from bide.verdicts.transitions import Transition

# Each write has the engine store an event, and every turn moves every place. So a place is shown
# anew only when it has changed by a quarter, and only so many are in a second.
_WORTH_SHOWING, _AT_ONCE = 0.25, 10
_KEPT_BACK = Diagnosis(
    causes.QUOTA_FULL,
    "the quota that is left is kept for the children of tasks that have started",
    "It starts as other pods end.",
)


class Places:
    """The teller of one namespace's places, in the Gate's name."""

    def __init__(self, gate: Controller, queue: FairQueue) -> None:
        self._gate, self._queue = gate, queue
        self._counted_until = gate.clock.monotonic()

    def diagnosis(self, held: Held) -> Diagnosis:
        standing = self._queue.standing(held.name)
        return standing.diagnosis() if standing else _KEPT_BACK

    def tell(self, held: Held, transition: Transition) -> None:
        """Make an Event under the pod's name, though there may be no such pod."""
        about = held.stand_in or Metadata(held.name, self._gate.namespace.name, held.member.uid)
        self._gate.recorder.record(transition, held.name, about, pod=held.name)

    async def show(self, waiting: Sequence[Held]) -> None:
        """Show the places that are most out of date. The Watcher counts the stand-ins' waits."""
        now = self._gate.clock.monotonic()
        seconds, self._counted_until = min(now - self._counted_until, 5.0), now
        podless = sum(not held.stand_in for held in waiting)
        self._gate.meter.tally(WAITS_IN_LINE).seconds += seconds * podless
        places = {held: self._queue.place(held.name) for held in waiting}
        drifts = {held: _drift(held.shown, place) for held, place in places.items()}
        due = sorted((x for x in drifts if drifts[x] >= _WORTH_SHOWING), key=lambda x: -drifts[x])
        for held in due[:_AT_ONCE]:
            held.shown, found = places[held], self.diagnosis(held)
            if held.stand_in:
                await self._write(held.stand_in, PLACE_PREFIX + found.evidence)
            else:
                verdict = Verdict(Action.WAIT, found.cause.name, found.evidence, found.hint, None)
                self.tell(held, Transition.to(verdict, topic=str(held.shown)))

    async def _write(self, stand_in: Metadata, message: str) -> None:
        path = f"{core_path('pods', stand_in.namespace, stand_in.name)}/status"
        conditions = [{"type": "PodScheduled", "message": message}]
        patch = {"metadata": {"uid": stand_in.uid}, "status": {"conditions": conditions}}
        try:
            await self._gate.client.patch(path, patch, "strategic")
        except ApiError as error:
            if error.code not in (404, 409, 422):  # it has had its turn meanwhile
                raise


def _drift(shown: int | None, place: int) -> float:
    return math.inf if shown is None else abs(shown - place) / max(shown, place, 1)
