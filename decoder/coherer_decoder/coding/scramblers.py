"""Undo scramblers and differential codes on soft bits, which are ln(P(1) / P(0))."""

from collections.abc import Sequence

import numpy as np

from coherer_core.kernels import Array

# Each lists the delays of the received bits whose sum is a data bit.
DIFFERENTIAL = (0, 1)
G3RUH = (0, 12, 17)


def _ccsds_sequence() -> Array:
    bits = [1] * 8
    while len(bits) < 255:
        bits.append(bits[-1] ^ bits[-3] ^ bits[-5] ^ bits[-8])  # x^8 + x^7 + x^5 + x^3 + 1
    return np.array(bits, np.uint8)


CCSDS_SEQUENCE = _ccsds_sequence()


def ccsds_sequence(bits: int) -> Array:
    return np.tile(CCSDS_SEQUENCE, bits // 255 + 1)[:bits]


def pn9_sequence(bits: int, seed: int) -> Array:
    """Return the sequence of x^9 + x^5 + 1, which starts with the seed's bits from the lowest."""
    sequence = [seed >> n & 1 for n in range(9)]
    while len(sequence) < 511:
        sequence.append(sequence[-9] ^ sequence[-4])
    return np.resize(np.array(sequence, np.uint8), bits)


def derandomise(llr: Array) -> Array:
    return np.where(ccsds_sequence(len(llr)), -llr, llr)


def descramble(llr: Array, delays: Sequence[int]) -> Array:
    """Return the data bits' LLRs by the min-sum rule: a sum is as reliable as its weakest bit."""
    reach = max(delays)
    padded = np.concatenate([np.zeros(reach, llr.dtype), llr])
    hard, sizes = padded > 0, np.abs(padded)
    ones, least = np.zeros(len(llr), bool), np.abs(llr)
    for delay in delays:
        ones ^= hard[reach - delay :][: len(llr)]
        np.minimum(least, sizes[reach - delay :][: len(llr)], out=least)
    return np.copysign(least, ones - np.float32(0.5))
