"""What will become of a pod that waits, as its mark and its Event tell it."""

from msgspec import Struct
from msgspec.structs import replace

from bide.verdicts.clocks import Clocks
from bide.verdicts.decision import Verdict
from bide.verdicts.mark import Mark
from bide.verdicts.objects import Pod, timestamp

# An engine looks at a pod only every so often. After this long, its limit is not what bide thought.
ENGINE_LAG = 90.0
# A deadline that has moved by less than this is not worth a write.
_NOISE = 2.0
# A pod that has just passed its engine's limit can still be replaced before the engine looks.
_LATE = 35.0
_TO_BE_REPLACED = "it is to be replaced before its engine gives up on it"


class Outlook(Struct, frozen=True, gc=False):
    """Whether the verdict's deadline will hold. With the defaults, it will."""

    # Why bide will not end the pod at the deadline.
    hands_off: str = ""
    # When the engine gives the attempt up, if that is before the deadline.
    engine_deadline: float | None = None
    # The running containers that will not keep bide from ending the pod.
    idle: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, deadline: float, hands_off: str, limit: float | None, replaced_at: float | None
    ) -> "Outlook":
        """The outlook, given the engine's own limit and when bide means to replace the pod."""
        if limit is None or limit >= deadline:
            return cls(hands_off)
        if replaced_at is not None and replaced_at <= limit + _LATE:
            return cls(_TO_BE_REPLACED)
        return cls(hands_off, limit)

    @property
    def topic(self) -> str:
        """What tells this outlook's Event from that of another, for the same trouble."""
        return " engine" if self.engine_deadline else self.hands_off and f" {self.hands_off}"

    def sentence(self, deadline: float, observing: bool) -> str:
        """The end of the Event about the wait."""
        if self.engine_deadline:
            at = timestamp(self.engine_deadline)
            return f"bide leaves the pod to its engine, whose own limit runs out at {at}."
        if self.hands_off == _TO_BE_REPLACED:
            does = "would leave" if observing else "leaves"
            return f"bide {does} the pod for now, as {self.hands_off}."
        if self.hands_off:
            return f"bide leaves the pod alone, as {self.hands_off}."
        return f"{'bide would wait' if observing else 'Waiting'} until {timestamp(deadline)}."

    def mark(self, pod: Pod, verdict: Verdict, clocks: Clocks) -> Mark:
        plain = Mark.of(pod, verdict, clocks)
        return replace(
            plain, hands_off=self.hands_off, engine_deadline=self.engine_deadline, idle=self.idle
        )

    def is_in(self, mark: Mark | None, verdict: Verdict, clocks: Clocks) -> bool:
        """Whether the mark is current. The evidence is left out, as it changes with every try."""
        return (
            mark is not None
            and (mark.action, mark.cause, mark.clocks) == (verdict.action, verdict.cause, clocks)
            and (mark.hands_off, mark.idle) == (self.hands_off, self.idle)
            and _near(mark.engine_deadline, self.engine_deadline)
            and (bool(self.hands_off) or _near(mark.deadline, verdict.deadline))
        )


def _near(one: float | None, other: float | None) -> bool:
    return one is other if one is None or other is None else abs(one - other) < _NOISE
