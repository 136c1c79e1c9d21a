"""Encode S-NET's and SALSAT's frames."""

import numpy as np

from coherer_bench.satellite import encoding
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import Mode

SYNC, FILL, MAX_BYTES = bytes.fromhex("04cf5fc8"), b"\xdb", 1023
# For each value of the header's field: a word's data bits, and the BCH code's generator.
CODES = {1: (11, 0b10011), 2: (7, 0b111010001), 3: (5, 0b10100110111)}


def _interleaved(numbers: list[int], code: int) -> list[int]:
    (data_bits, generator), words = CODES[code], []
    for number in numbers:
        word = rest = number << 15 - data_bits
        while rest.bit_length() >= generator.bit_length():
            rest ^= generator << rest.bit_length() - generator.bit_length()
        words.append(word | rest)
    return [word >> n & 1 for n in range(15) for word in words]


def _crc(data: bytes, generator: int, with_or: bool = False) -> int:
    """Return a CRC. S-NET's radios combine the feedback with the data by OR in place of XOR."""
    width = generator.bit_length()
    register = 2**width - 1
    for bit in encoding._bits(data).tolist():
        carry, register = divmod(2 * register, 2**width)
        if (carry or bit) if with_or else carry != bit:
            register ^= generator
    return register


def frame(data: bytes, is_snet: bool, code: int) -> Array:
    """Return a frame's bits. Its body is in one of the `CODES`, or in none if `code` is 0."""
    if not 0 < len(data) <= MAX_BYTES:
        raise ValueError(f"{len(data)} bytes do not fit a frame")
    fields = code << 35 | len(data) << 13 | _crc(data[::-1] if is_snet else data, 0x1CF5, is_snet)
    checked = (fields << 7 | 0b1011011).to_bytes(9, "little" if is_snet else "big")
    if is_snet:
        checked = checked[:4] + checked[3:4] + checked[5:]
    header = fields << 5 | _crc(checked, 0x15)
    bits = _interleaved([header >> n & 31 for n in range(65, -1, -5)], 3)
    if code:
        width = CODES[code][0]
        for at in range(0, len(data), 2 * width):
            block = int.from_bytes(data[at : at + 2 * width].ljust(2 * width, FILL), "little")
            bits += _interleaved([(block >> n * width) % 2**width for n in range(16)], code)
    else:
        bits += [byte >> n & 1 for byte in data for n in range(8)]
    return np.append(encoding._bits(SYNC), bits)


def _encode(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    return encoding.with_preamble(frame(data, mode.framing == "snet", 2), lead_bits)


SNET = encoding.Encoder(_encode)
