"""Read and write the fields of a message that is held as an array of bits, numbered from 0."""

from coherer_core.kernels import Array, kernel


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
