"""The one reader of `[HOST:]PORT`, for every flag that says where to listen."""

import re
from typing import NamedTuple

_ADDRESS = re.compile(r"(?:(\[[0-9a-fA-F:.]+\]|[-\w.]*):)?([0-9]{1,5})", re.ASCII)


class Address(NamedTuple):
    """A host and a port. An empty host is every interface, and port 0 is any that is free."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address | None:
    """None for text that is no address. A bare port is on loopback."""
    found = _ADDRESS.fullmatch(text.strip())
    if not found or int(found[2]) > 65535:
        return None
    return Address("127.0.0.1" if found[1] is None else found[1].strip("[]"), int(found[2]))
