"""Kubernetes quantities (`250m`, `1Gi`, `1e3`), read exactly as the API server reads them."""

import math
import re
from fractions import Fraction

from bide.errors import BideError

_BINARY = {f"{letter}i": 1024 ** (power + 1) for power, letter in enumerate("KMGTPE")}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_FORM = re.compile(
    r"([+-]?)([0-9]{0,60})(?:\.([0-9]{0,60}))?(?:([KMGTPE]i)|[eE]([+-]?[0-9]{1,3})|([numkMGTPE]?))"
)
_NANO = 10**9
_LARGEST_BINARY = 2**63 - 1


class QuantityError(BideError, ValueError):
    """A value that is no quantity."""


def parse_quantity(value: str | int | float) -> Fraction:
    """The exact amount. As on the server, anything finer than `1n` is rounded away from zero."""
    text = str(value).strip()
    if not text or not (form := _FORM.fullmatch(text)):
        raise QuantityError(f"{text[:40]!r} is not a quantity; write one like '250m' or '1Gi'")
    sign, whole, decimals, binary, exponent, suffix = form.groups("")
    amount = Fraction(int(whole + decimals or "0"), 10 ** len(decimals))
    if binary:
        amount = min(amount * _BINARY[binary], Fraction(_LARGEST_BINARY))
    else:
        amount *= Fraction(10) ** (int(exponent) if exponent else _DECIMAL[suffix])
    amount = Fraction(math.ceil(amount * _NANO), _NANO)
    return -amount if sign == "-" else amount


def format_quantity(amount: Fraction, *, binary: bool = False) -> str:
    """Spell an amount exactly, with the largest suffix that leaves a whole number."""
    if binary and amount:
        for suffix, size in reversed(_BINARY.items()):
            if amount % size == 0:
                return f"{amount // size}{suffix}"
    for suffix, power in reversed(_DECIMAL.items()):
        scaled = amount / Fraction(10) ** power
        if scaled.denominator == 1 and (amount or not suffix):
            return f"{scaled}{suffix}"
    return f"{math.ceil(amount * _NANO)}n"
