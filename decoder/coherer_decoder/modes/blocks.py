"""Read a 56-bit block's numbers, and the parts that squitters and replies share."""

import math

import numpy as np

from coherer_core.kernels import Record, kernel
from coherer_decoder.modes import codes
from coherer_decoder.modes import legend as f
from coherer_decoder.modes.field_list import put

ALTITUDES_FT = np.array([codes.altitude_ft(code) for code in range(1 << 13)], np.float32)  # or NaN
IS_CHARACTER = np.array([character != "#" for character in codes.CHARACTERS])
NO_CALLSIGN = 0x820820820820  # eight spaces


@kernel
def block_at(message: Record, first_byte: int) -> int:
    block = 0
    for n in range(7):
        block = block << 8 | message.payload[first_byte + n]
    return block


@kernel
def bit_field(block: int, first: int, width: int) -> int:
    """Bits of a 56-bit block, numbered from 1 at the left, as the standard does."""
    return block >> (57 - first - width) & (1 << width) - 1


@kernel
def counted(block: int, first: int, width: int, unit: float) -> float:
    """A field in which 0 means no information, and 1 means zero."""
    count = bit_field(block, first, width)
    return (count - 1) * unit if count else math.nan


@kernel
def callsign(block: int) -> float:
    for n in range(8):
        if not IS_CHARACTER[bit_field(block, 9 + 6 * n, 6)]:
            return math.nan
    characters = bit_field(block, 9, 48)
    return math.nan if characters == NO_CALLSIGN else characters


@kernel
def advisory(out: Record, block: int) -> None:
    """A collision avoidance (ACAS) resolution advisory: register 3,0, and its broadcast."""
    one, many = bit_field(block, 9, 1), bit_field(block, 28, 1)
    terminated = bit_field(block, 27, 1)  # an advisory is still sent for 18 s after its end
    flags = (one | many) * bit_field(block, 10, 6) << 4 | bit_field(block, 23, 4)
    put(out, f.ACAS_ACTIVE, (one | many) & ~terminated)
    put(out, f.ADVISORY_FOR_ONE if one else f.ADVISORY_FOR_MANY, flags)
    put(out, f.ACAS_TERMINATED, terminated)
    put(out, f.MULTIPLE_THREATS, many)
    threat = bit_field(block, 29, 2)
    if threat == 1:
        put(out, f.THREAT, bit_field(block, 31, 24))
    elif threat == 2:  # it has no Mode S, so this is where it is
        tenths, sector = bit_field(block, 44, 7), bit_field(block, 51, 6)
        put(out, f.THREAT_ALTITUDE, ALTITUDES_FT[bit_field(block, 31, 13)])
        put(out, f.THREAT_RANGE, (tenths - 1) / 10 if 1 <= tenths <= 126 else math.nan)
        put(out, f.THREAT_BEARING, 6 * sector - 3 if 1 <= sector <= 60 else math.nan)
