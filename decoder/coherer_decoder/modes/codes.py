"""The meanings of the codes in messages: altitudes, squawks, callsigns and named values."""

from collections.abc import Iterable
from typing import Any

Fields = dict[str, Any]  # A value that is not available is left out.

# The characters of a callsign, with "#" for each code that is not assigned.
CHARACTERS = "".join(
    chr(64 + n) if 1 <= n <= 26 else chr(n) if n == 32 or 48 <= n <= 57 else "#" for n in range(64)
)
# The pulses of a 13-bit altitude or identity code, in the order sent. In an altitude, D1 is Q.
PULSES = ("C1", "A1", "C2", "A2", "C4", "A4", "M", "B1", "D1", "B2", "D2", "B4", "D4")


def _shifts(pulses: Iterable[str]) -> tuple[int, ...]:
    return tuple(12 - PULSES.index(pulse) for pulse in pulses)


# The places in such a code of a squawk's bits, and of the two parts of a Gillham altitude.
SQUAWK_ORDER = _shifts(letter + weight for letter in "ABCD" for weight in "421")
FIVE_HUNDREDS = _shifts(("D2", "D4", "A1", "A2", "A4", "B1", "B2", "B4"))
HUNDREDS = _shifts(("C1", "C2", "C4"))
HUNDREDS_CODE = {0b001: 0, 0b011: 1, 0b010: 2, 0b110: 3, 0b100: 4}

# The flags of a collision advisory against one threat or several, and those of its complements.
ONE_THREAT = (
    "corrective",
    "downward",
    "increased_rate",
    "sense_reversal",
    "altitude_crossing",
    "positive",
)
MANY_THREATS = (
    "correct_upward",
    "climb",
    "correct_downward",
    "descend",
    "altitude_crossing",
    "sense_reversal",
)
COMPLEMENTS = ("no_pass_below", "no_pass_above", "no_turn_left", "no_turn_right")

EMERGENCY_SQUAWKS = ("7500", "7600", "7700")
EMERGENCIES = (
    "none", "general", "medical", "minimum_fuel", "no_communication",
    "unlawful_interference", "downed", "reserved",
)  # fmt: skip
MODES = ("autopilot", "vnav", "altitude_hold", "approach", "lnav")
SIL_TYPES = ("per_hour", "per_sample")
# The types of address and link, with the names that tar1090 gives them.
ADDRESS_TYPES = (
    "adsb_icao", "adsb_icao_nt", "adsb_other", "adsr_icao", "adsr_other", "tisb_icao",
    "tisb_trackfile", "tisb_other", "mode_s", "mlat",
)  # fmt: skip
# The Comm-B registers that register 1,7 can offer, in the order of its bits.
OFFERED_REGISTERS = (
    "0,5", "0,6", "0,7", "0,8", "0,9", "0,A", "2,0", "2,1", "4,0", "4,1", "4,2", "4,3",
    "4,4", "4,5", "4,8", "5,0", "5,1", "5,2", "5,3", "5,4", "5,5", "5,6", "5,F", "6,0",
)  # fmt: skip


def _gather(code: int, order: tuple[int, ...]) -> int:
    """Return the number made of the bits of `code` at these places, the highest bit first."""
    value = 0
    for shift in order:
        value = value << 1 | code >> shift & 1
    return value


def squawk(code: int) -> str:
    """Return the four octal digits of a 13-bit identity code."""
    return f"{_gather(code, SQUAWK_ORDER):04o}"


def altitude_ft(code: int) -> int | None:
    """Decode 13 bits: as steps of 25 ft if the Q bit is set, or else as Gillham's Gray code."""
    if code & 0x40:  # The M bit means metres, for which the standard defines no coding.
        return None
    if code & 0x10:
        return 25 * (code >> 7 << 5 | code >> 1 & 0x10 | code & 0xF) - 1000
    hundreds = HUNDREDS_CODE.get(_gather(code, HUNDREDS))
    if hundreds is None:
        return None
    steps = _gather(code, FIVE_HUNDREDS)
    for shift in (1, 2, 4):
        steps ^= steps >> shift
    return 500 * steps + 100 * (4 - hundreds if steps % 2 else hundreds) - 1200


def callsign(characters: int) -> str:
    return "".join(CHARACTERS[characters >> shift & 63] for shift in range(42, -1, -6)).strip()


def set_flags(names: tuple[str, ...], flags: int) -> list[str]:
    """Return the names whose flags are set. The first name has the highest bit."""
    return [name for n, name in enumerate(names, 1) if flags >> len(names) - n & 1]
