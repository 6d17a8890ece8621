"""A claimant's name, with what its engine's adapter knows of the pod."""

from typing import Self

from msgspec import Struct

# An engine asks for the items of a fan-out in a row, less than this many seconds apart.
_GATHER = 3.0


class Holding(Struct, frozen=True, gc=False):
    """An adapter's choice to have its pod wait as a stand-in, and never be refused for a while.

    The pod's owner is its task's own object, of the engine's `RunKind`. If another such object owns
    that one, the other's pod is taken to wait for this pod.
    """

    engine: str
    # The run, which the pod's owner does not identify.
    run: str
    # The same for all tasks that run the same code, in any run.
    kind: str


class Claimant(str):
    """What `bide_claimant` may return in place of plain text.

    `fans_out`: the pod is an item of a fan-out, so more may be asked for in a moment.
    `awaits_others`: its work is to wait for pods that it has had made, so it ends after them.
    `holding`: how it is held until its turn. By default the Gate refuses it, in a quota's words.
    """

    __slots__ = ("awaits_others", "fans_out", "holding")
    fans_out: bool
    awaits_others: bool
    holding: Holding | None

    def __new__(
        cls,
        name: str,
        *,
        fans_out: bool = False,
        awaits_others: bool = False,
        holding: Holding | None = None,
    ) -> Self:
        claimant = super().__new__(cls, name)
        claimant.fans_out, claimant.awaits_others = fans_out, awaits_others
        claimant.holding = holding
        return claimant

    @property
    def gather(self) -> float:
        """How soon its next pod is asked for, if it may have more."""
        return _GATHER if self.fans_out else 0.0

    def renamed(self, name: str) -> "Claimant":
        return Claimant(
            name, fans_out=self.fans_out, awaits_others=self.awaits_others, holding=self.holding
        )
