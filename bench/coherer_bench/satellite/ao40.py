"""Turn a packet's bytes into the symbols of AO-40 FEC."""

import functools

import numpy as np

from coherer_bench.satellite import encoding
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import Mode


def _sync_word(count: int) -> list[int]:
    """Return the start of the sequence of x^7 + x^3 + 1, from a register of ones."""
    bits = [1] * 7
    while len(bits) < count:
        bits.append(bits[-4] ^ bits[-7])
    return bits


def frame(data: bytes) -> Array:
    """Return the symbols of 256 bytes, or those of 128 bytes in the short form."""
    lines, width, first = {256: (65, 80, 65), 128: (52, 51, 80)}[len(data)]
    block = encoding.randomise(encoding.reed_solomon(data, interleaving=len(data) // 128))
    bits = np.unpackbits(np.frombuffer(block, np.uint8))
    coded = encoding.convolve(np.append(bits, [0] * 6), "CCSDS")
    columns = np.zeros(lines * width, np.uint8)
    columns[:lines], columns[first : first + len(coded)] = _sync_word(lines), coded
    return columns.reshape(width, lines).T.ravel()


def _encode(size: int, data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    if len(data) != size:
        raise ValueError(f"a frame has {len(data)} bytes, and its mode {size}")
    return encoding.with_preamble(frame(data), lead_bits)


def _example(size: int, has_crc: bool, mode: Mode, rng: np.random.Generator) -> bytes:
    data, register = rng.bytes(size), 0
    for bit in (byte >> n & 1 for byte in data[:-2] for n in range(8)):
        register = register >> 1 ^ 0xA001 * ((register ^ bit) & 1)  # CRC-16/ARC
    return data[:-2] + register.to_bytes(2, "little") if has_crc else data


LONG, LONG_WITH_CRC, SHORT, SHORT_WITH_CRC = (
    encoding.Encoder(functools.partial(_encode, size), functools.partial(_example, size, has_crc))
    for size in (256, 128)
    for has_crc in (False, True)
)
