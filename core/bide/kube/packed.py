"""A mapping that holds very many structs in little memory."""

from collections import OrderedDict
from collections.abc import Iterator, MutableMapping
from typing import TypeVar

import msgspec

T = TypeVar("T")


class Packed(MutableMapping[str, T]):
    """The values set most recently stay as they are. The rest are kept as bytes.

    A pod takes about a quarter of the room that way, and some microseconds to read.
    """

    def __init__(self, kind: type[T], recent: int = 2000) -> None:
        self._recent: OrderedDict[str, T] = OrderedDict()
        self._packed: dict[str, bytes] = {}
        self._most_recent = recent
        self._unpack = msgspec.msgpack.Decoder(kind).decode
        self._buffer, self._encoder = bytearray(), msgspec.msgpack.Encoder()

    def __getitem__(self, key: str) -> T:
        value = self._recent.get(key)
        return self._unpack(self._packed[key]) if value is None else value

    def __setitem__(self, key: str, value: T) -> None:
        self._packed.pop(key, None)
        self._recent[key] = value
        self._recent.move_to_end(key)
        if len(self._recent) > self._most_recent:
            oldest, rested = self._recent.popitem(last=False)
            self._encoder.encode_into(rested, self._buffer)
            self._packed[oldest] = bytes(self._buffer)

    def __delitem__(self, key: str) -> None:
        if self._recent.pop(key, None) is None:
            del self._packed[key]

    def __contains__(self, key: object) -> bool:
        return key in self._recent or key in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter([*self._packed, *self._recent])

    def __len__(self) -> int:
        return len(self._recent) + len(self._packed)
