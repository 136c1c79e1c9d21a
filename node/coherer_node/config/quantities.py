"""Read rates, frequencies and sizes as people write them: 2.4M, 436.5 MHz or 100MB."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

DIGITS = r"\d+(?:_\d+)*"
QUANTITY = re.compile(
    rf"(?P<number>[+-]?(?:{DIGITS}(?:\.(?:{DIGITS})?)?|\.{DIGITS})(?:[eE][+-]?\d{{1,2}})?)"
    r"\s*(?P<prefix>[kKMgGT]i?)?(?P<unit>[A-Za-z/]*)"
)
MAX_CHARACTERS = 100  # With an exponent of two digits, no shorter number overflows a float.

# A small m is left out: it means milli, though it is often typed for mega.
DECIMAL_PREFIXES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "g": 10**9, "G": 10**9, "T": 10**12}
BINARY_PREFIXES = {"ki": 2**10, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


class Quantity(NamedTuple):
    """A kind of value that may be written with a prefix and a unit."""

    noun: str
    units: str  # a pattern
    examples: str
    prefixes: Mapping[str, int] = DECIMAL_PREFIXES


FREQUENCY = Quantity("a frequency", "(?i)Hz", "436.5M, 436.5MHz or 436500000")
SAMPLE_RATE = Quantity("a sample rate", "(?i)sps|Sa?/s|Hz", "2.4M, 288ksps or 2400000")
EVENT_RATE = Quantity("a number per second", "/s|(?i:Hz)", "1.5k or 1500")
# A small b is left out, since it means bits.
SIZE = Quantity("a size", "B", "100MB, 2GiB or 100000000", DECIMAL_PREFIXES | BINARY_PREFIXES)


def parse_quantity(text: str, quantity: Quantity, whole: bool = False) -> float:
    """Return the value in the quantity's base unit, as an int if it must be `whole`.

    The arithmetic is exact, so 433.92M is the same float as 433920000. A whole value is rounded if
    it has a prefix, as 1.1GiB does. The ValueError for a wrong text shows a right one.
    """
    match = QUANTITY.fullmatch(text.strip()) if len(text) <= MAX_CHARACTERS else None
    if match and (not match["unit"] or re.fullmatch(quantity.units, match["unit"])):
        prefix = match["prefix"] or ""
        if prefix in quantity.prefixes:
            value = Fraction(match["number"]) * quantity.prefixes[prefix]
            if not whole:
                return float(value)
            if prefix or value.denominator == 1:
                return round(value)
    cause = ""
    if re.search(r"\d,\d", text):
        cause = ", since a comma is ambiguous"
    elif match and match["unit"].startswith("m"):
        cause = ", since a small m means milli"
    elif match and quantity is SIZE and match["unit"] == "b":
        cause = ", since a small b means bits"
    raise ValueError(
        f"{text[:MAX_CHARACTERS]!r} is not {quantity.noun}{cause}; "
        f"write it like {quantity.examples}"
    )
