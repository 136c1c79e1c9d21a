"""Read a long message's 56-bit data field, and the contents that squitters and replies share.

The field is held as one integer. Its bits are numbered from 1 at the left, as in the standard.
"""

import math

import numpy as np

from coherer_core.kernels import Record, kernel
from coherer_decoder.modes import codes
from coherer_decoder.modes import field_numbers as f
from coherer_decoder.modes.field_list import put

# The altitude for each 13-bit code, or NaN.
ALTITUDES_FT = np.array([codes.altitude_ft(code) for code in range(1 << 13)], np.float32)
IS_CHARACTER = np.array([character != "#" for character in codes.CHARACTERS])
NO_CALLSIGN = 0x820820820820  # eight spaces


@kernel
def word_at(message: Record, first_byte: int) -> int:
    """Return the 56 bits of a message that start at `first_byte`."""
    data = 0
    for n in range(7):
        data = data << 8 | message.payload[first_byte + n]
    return data


@kernel
def bit_field(data: int, first: int, width: int) -> int:
    """Return `width` bits of a 56-bit word, from bit `first`."""
    return data >> (57 - first - width) & (1 << width) - 1


@kernel
def optional_count(data: int, first: int, width: int, unit: float) -> float:
    """Read a count of `unit` in which 1 means zero, and 0 means no information and gives NaN."""
    count = bit_field(data, first, width)
    return (count - 1) * unit if count else math.nan


@kernel
def callsign(data: int) -> float:
    """Return the 48 bits of a callsign, or NaN if it is blank or has an invalid character."""
    for n in range(8):
        if not IS_CHARACTER[bit_field(data, 9 + 6 * n, 6)]:
            return math.nan
    characters = bit_field(data, 9, 48)
    return math.nan if characters == NO_CALLSIGN else characters


@kernel
def read_advisory(out: Record, data: int) -> None:
    """Read a collision avoidance (ACAS) resolution advisory, from register 3,0 or a squitter."""
    one, many = bit_field(data, 9, 1), bit_field(data, 28, 1)
    terminated = bit_field(data, 27, 1)  # An advisory is still sent for 18 s after its end.
    flags = (one | many) * bit_field(data, 10, 6) << 4 | bit_field(data, 23, 4)
    put(out, f.ACAS_ACTIVE, (one | many) & ~terminated)
    put(out, f.ADVISORY_FOR_ONE if one else f.ADVISORY_FOR_MANY, flags)
    put(out, f.ACAS_TERMINATED, terminated)
    put(out, f.MULTIPLE_THREATS, many)
    threat = bit_field(data, 29, 2)
    if threat == 1:
        put(out, f.THREAT, bit_field(data, 31, 24))
    elif threat == 2:  # The threat has no Mode S address, so its position is given.
        tenths, sector = bit_field(data, 44, 7), bit_field(data, 51, 6)
        put(out, f.THREAT_ALTITUDE, ALTITUDES_FT[bit_field(data, 31, 13)])
        put(out, f.THREAT_RANGE, (tenths - 1) / 10 if 1 <= tenths <= 126 else math.nan)
        put(out, f.THREAT_BEARING, 6 * sector - 3 if 1 <= sector <= 60 else math.nan)
