"""Flyte's `resource_meta`: all that Get and Delete are given. Flyte stores it, and logs it."""

from typing import Self

import msgspec

from bide.adapter import UNREADABLE, BideError

FORMAT_VERSION = 1


class TicketError(BideError):
    """A `resource_meta` that this bide did not write."""


class _Versioned(msgspec.Struct):
    """The one field that a `resource_meta` of any version has."""

    version: int


class Ticket(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What Create hands Flyte, by which Get and Delete find the attempt."""

    version: int
    namespace: str = ""
    # The attempt's record, and the UID of the FlyteWorkflow that must own it.
    name: str = ""
    owner: str = ""
    # Flyte reads `error.pb` only for a task that declares outputs.
    outputs: bool = False
    # Why there is no record. Flyte would answer an error from Create with the user's retries.
    refused: str = ""

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        try:
            if (version := msgspec.json.decode(stored, type=_Versioned).version) != FORMAT_VERSION:
                raise TicketError(
                    f"resource_meta has version {version}, and this bide reads {FORMAT_VERSION}"
                )
            return msgspec.json.decode(stored, type=cls)
        except UNREADABLE as error:
            raise TicketError(f"resource_meta is not bide's: {error}") from None
