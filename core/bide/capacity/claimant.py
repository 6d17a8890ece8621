"""A claimant's name, with what its engine's adapter knows of the pod."""

from typing import Self


class Claimant(str):
    """What `bide_claimant` may return in place of plain text.

    `fans_out`: the pod is an item of a fan-out, so more may be asked for in a moment.
    `awaits_others`: its work is to wait for pods that it has had made, so it ends after them.
    """

    __slots__ = ("awaits_others", "fans_out")
    fans_out: bool
    awaits_others: bool

    def __new__(cls, name: str, *, fans_out: bool = False, awaits_others: bool = False) -> Self:
        claimant = super().__new__(cls, name)
        claimant.fans_out, claimant.awaits_others = fans_out, awaits_others
        return claimant
