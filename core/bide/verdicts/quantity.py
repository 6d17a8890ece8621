"""Kubernetes quantities (`250m`, `1Gi`, `1e3`), read exactly as the API server reads them."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from bide.errors import BideError

_BINARY = {f"{letter}i": 1024 ** (power + 1) for power, letter in enumerate("KMGTPE")}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_FORM = re.compile(
    r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i)|[eE]([+-]?[0-9]+)|([numkMGTPE]?))"
)
_NANO = 10**9
_LARGEST_BINARY = 2**63 - 1
# The server takes `1e2000000000`, which would fill a gigabyte. All from 1e2000 up count as that.
_MOST_DIGITS = 2000
# Later decimals matter only in whether any is not 0, even under the suffix `Ei`.
_MOST_DECIMALS = 80


class QuantityError(BideError, ValueError):
    """A value that is no quantity."""


def parse_quantity(value: str | int | float) -> Fraction:
    """The exact amount. As on the server, anything finer than `1n` is rounded away from zero.

    It reads all that the server accepts, in a time that is linear in the length of the text.
    """
    text = str(value).strip()
    form = _FORM.fullmatch(text) if text else None
    if not form or not -(2**63) <= (exponent := Decimal(form[5] or 0)) < 2**63:
        raise QuantityError(f"{text[:40]!r} is not a quantity; write one like '250m' or '1Gi'")
    sign, whole, decimals, binary, _, suffix = form.groups("")
    wrapped = (int(exponent) + 2**31) % 2**32 - 2**31  # the server keeps 32 bits of it
    amount = _scaled((whole + decimals).lstrip("0"), wrapped + _DECIMAL[suffix] - len(decimals))
    if binary:
        amount = min(amount * _BINARY[binary], Fraction(_LARGEST_BINARY))
    amount = Fraction(math.ceil(amount * _NANO), _NANO)
    return -amount if sign == "-" else amount


def _scaled(digits: str, power: int) -> Fraction:
    """The digits times ten to the power, within the bounds above."""
    if digits and len(digits) + power > _MOST_DIGITS:
        return Fraction(10**_MOST_DIGITS)
    if power < -_MOST_DECIMALS:
        kept = max(0, len(digits) + power + _MOST_DECIMALS)
        digits = digits[:kept] + ("1" if digits[kept:].strip("0") else "0")
        power = -_MOST_DECIMALS - 1
    return int(digits) * Fraction(10) ** power if digits else Fraction(0)


@lru_cache(1024)
def format_quantity(amount: Fraction, *, binary: bool = False) -> str:
    """Spell an amount exactly, with the largest suffix that leaves a whole number."""
    if amount and amount % 10**21 == 0:
        digits = str(amount).rstrip("0")
        return f"{digits}e{len(str(amount)) - len(digits)}"
    if binary and 0 < abs(amount) <= _LARGEST_BINARY:
        for suffix, size in reversed(_BINARY.items()):
            if amount % size == 0:
                return f"{amount // size}{suffix}"
    for suffix, power in reversed(_DECIMAL.items()):
        scaled = amount / Fraction(10) ** power
        if scaled.denominator == 1 and (amount or not suffix):
            return f"{scaled}{suffix}"
    return f"{math.ceil(amount * _NANO)}n"


def spell_bytes(amount: int) -> str:
    """An amount of memory as a quantity, such as `512Mi`."""
    return format_quantity(Fraction(amount), binary=True)
