"""HDLC framing: NRZI, flags, bit stuffing and the frame check sequence (FCS).

    [flag 01111110][data][FCS 16][flag 01111110]

Between the flags a 0 is stuffed in after five 1s, and each byte is sent low bit first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_dsp.crc16 import CRC16_INITIAL, CRC16_RESIDUE, crc16_update

FLAG = 0x7E
FLAG_BITS = 8
FLAG_SEQUENCE = [FLAG >> n & 1 for n in range(FLAG_BITS)]
FCS_BYTES = 2
FLAG_BITS_READ = 6  # this many bits of the closing flag are read as data before it is recognised


class Deframer(NamedTuple):
    """The state of an HDLC receiver, from the opening flag on."""

    bits: int  # how many bits have been received, not counting stuffed bits
    byte: int  # the last 8 bits
    ones: int  # how many 1s have come in a row
    crc: int
    checked_bits: int  # `bits` at the last byte boundary where the FCS passed, or -1
    closed: bool  # whether a flag or an abort has ended the frame


START = Deframer(bits=0, byte=0, ones=0, crc=CRC16_INITIAL, checked_bits=-1, closed=False)


def nrzi_encode(bits: Sequence[int]) -> Array:
    """Return levels of +1 and -1, after a level of +1. A 0 changes the level, and a 1 keeps it."""
    return 1 - 2 * (np.cumsum(np.array(bits) == 0) % 2)


@kernel
def nrzi_decode(previous_level: int, level: int) -> int:
    return 1 if level == previous_level else 0


@kernel
def receive(state: Deframer, bit: int) -> Deframer:
    """Return the receiver's state after one more bit."""
    bits, byte, ones, crc, checked_bits, closed = state
    if ones == 5:  # a 0 is stuffing, and a 1 belongs to a flag
        ones, closed = 0, bit != 0
    else:
        bits, byte, ones = bits + 1, byte >> 1 | bit << 7, ones + 1 if bit else 0
        crc = crc16_update(crc, bit)
        if crc == CRC16_RESIDUE and bits % 8 == 0:
            checked_bits = bits
    return Deframer(bits, byte, ones, crc, checked_bits, closed)


@kernel
def is_valid(state: Deframer) -> bool:
    """Return whether the frame has closed directly after a correct FCS."""
    return state.closed and 0 < state.checked_bits == state.bits - FLAG_BITS_READ
