"""The 24-bit CRC, and the bits of a message."""

import numpy as np

from coherer_queues.kernels import Array, kernel

GENERATOR = 0x1FFF409
SHORT_BITS = 56
LONG_BITS = 112


def remainder(word: int) -> int:
    while word >> 24:
        word ^= GENERATOR << word.bit_length() - 25
    return word


# The syndrome is linear: the xor of these, over the bits that are set. Short messages use the tail.
BIT_SYNDROMES = np.array([remainder(1 << n) for n in reversed(range(LONG_BITS))], np.int32)


@kernel
def syndrome(bits: Array) -> int:
    table = BIT_SYNDROMES[LONG_BITS - len(bits) :]
    result = np.int32(0)
    for b in range(len(bits)):
        result ^= table[b] if bits[b] else np.int32(0)
    return int(result)


@kernel
def read_field(bits: Array, first: int, width: int) -> int:
    value = 0
    for bit in bits[first : first + width]:
        value = value << 1 | bit
    return value


@kernel
def write_field(bits: Array, first: int, width: int, value: int) -> None:
    part = bits[first : first + width]
    for b in range(width):
        part[b] = value >> (width - 1 - b) & 1
