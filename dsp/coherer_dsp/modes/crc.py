"""The 24-bit cyclic redundancy check (CRC) of Mode S."""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_dsp.modes.formats import LONG_BITS

CRC24_GENERATOR = 0x1FFF409


def crc24_remainder(word: int) -> int:
    """Return the remainder of a message, held as one number, on division by the generator."""
    while word >> 24:
        word ^= CRC24_GENERATOR << word.bit_length() - 25
    return word


# The syndrome of each single bit of a long message. A short message uses the last 56. The CRC is
# linear, so a message's syndrome is the xor of those of its set bits.
CRC24_BIT_SYNDROMES = np.array(
    [crc24_remainder(1 << n) for n in reversed(range(LONG_BITS))], np.int32
)


@kernel
def crc24_syndrome(bits: Array) -> int:
    """Return the syndrome of up to 112 hard or soft bits. A positive value counts as a 1."""
    table = CRC24_BIT_SYNDROMES[LONG_BITS - len(bits) :]
    result = np.int32(0)
    for b in range(len(bits)):
        result ^= table[b] if bits[b] > 0 else np.int32(0)
    return int(result)
