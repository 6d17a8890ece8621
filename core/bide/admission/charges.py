"""The check that an engine makes a missing pod again for free, on which all holding rests."""

import contextlib
from collections import OrderedDict

from bide.admission.families import FamilyWatch
from bide.admission.held import Held
from bide.admission.places import Places
from bide.admission.routes import MOST_IN_LINE
from bide.kube import ApiError
from bide.telemetry.meter import RETRY_CHARGED, Meter
from bide.verdicts.transitions import Kind, Transition

_CHARGED = (
    "the engine has ended this attempt while bide held its pod back. Either bide's webhook did not "
    "answer in time, or this backend does not make a missing pod again for free, as bide needs it "
    "to. The task's own error tells which."
)


class ChargeCheck:
    """The pods that bide has taken from their engine, which must ask for each of them again."""

    def __init__(self, kin: FamilyWatch, places: Places, meter: Meter) -> None:
        self._kin, self._places, self._meter = kin, places, meter
        self._expected: OrderedDict[str, Held] = OrderedDict()  # by its task's UID

    def expect(self, held: Held) -> None:
        self._expected[held.member.uid] = held
        if len(self._expected) > MOST_IN_LINE:
            self._expected.popitem(last=False)

    def on_ask(self, held: Held) -> None:
        """A task that comes back with another pod has gone on to its next attempt."""
        if (taken := self._expected.pop(held.member.uid, None)) and taken.name != held.name:
            self._say(taken)

    def stop_expecting(self, uid: str) -> Held | None:
        """Forget this task's pod, and return it if the engine was to ask for it again."""
        return self._expected.pop(uid, None)

    async def check_ending(self, held: Held) -> None:
        """Unless that task was aborted, the engine has failed it for the missing pod."""
        engine = held.claimant.holding.engine if held.claimant.holding else ""
        with contextlib.suppress(ApiError):
            if await self._kin.was_given_up(engine, held.member.uid, held.owner):
                self._say(held)

    def _say(self, held: Held) -> None:
        self._meter.problems[RETRY_CHARGED] += 1
        self._places.tell(held, Transition.plain(Kind.CHARGED, _CHARGED))
