"""Read and write the fields of a message that is held as an array of bits, numbered from 0."""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_dsp.modes.formats import PARITY_BITS


@kernel
def read_field(bits: Array, first: int, width: int) -> int:
    value = np.int64(0)
    for b in range(width):  # An unsigned index spares Numba's test for a negative one.
        value |= np.int64(bits[np.uint64(first + b)]) << width - 1 - b
    return int(value)


@kernel
def write_field(bits: Array, first: int, width: int, value: int) -> None:
    for b in range(width):
        bits[np.uint64(first + b)] = value >> (width - 1 - b) & 1


@kernel
def weigh_differences(values: Array, reference: int, bit_costs: Array, costs: Array) -> None:
    """Fill `costs` with the cost of the bits in which each 24-bit value differs from `reference`.

    `bit_costs` begins with the highest bit's cost. The loop over the values vectorises.
    """
    for n in range(len(values)):
        differing, cost = np.int32(values[n] ^ reference), np.float32(0)
        for b in range(PARITY_BITS):
            differs = np.int32(differing & 1 << PARITY_BITS - 1 - b)
            bit_cost = bit_costs[b]
            cost += bit_cost if differs else np.float32(0)
        costs[n] = cost
