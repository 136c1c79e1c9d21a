"""The 24-bit cyclic redundancy check (CRC) of Mode S."""

import numpy as np

from coherer_core.kernels import Array, kernel

CRC24_GENERATOR = 0x1FFF409
CRC24_MAX_BITS = 112


def crc24_remainder(word: int) -> int:
    while word >> 24:
        word ^= CRC24_GENERATOR << word.bit_length() - 25
    return word


# The syndrome is linear: the xor of these, over the bits that are set. Short messages use the tail.
CRC24_BIT_SYNDROMES = np.array(
    [crc24_remainder(1 << n) for n in reversed(range(CRC24_MAX_BITS))], np.int32
)


@kernel
def crc24_syndrome(bits: Array) -> int:
    """The syndrome of up to 112 hard or soft bits. A positive value is a 1."""
    table = CRC24_BIT_SYNDROMES[CRC24_MAX_BITS - len(bits) :]
    result = np.int32(0)
    for b in range(len(bits)):
        result ^= table[b] if bits[b] > 0 else np.int32(0)
    return int(result)
