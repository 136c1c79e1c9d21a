"""Encode Mobitex frames. A packet is laid out as the decoder gives it, with no failed block."""

import binascii

import numpy as np

from coherer_bench.satellite import encoding
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import Mode

CHECKS = 0b11101100, 0b11010011, 0b10111010, 0b01110101
CALLSIGN = b"N0CALL" + binascii.crc_hqx(b"N0CALL", 0).to_bytes(2, "big")
TRAILER = b"\xaa\0\0\0\0\xbb"
EXAMPLE_BLOCKS = 2, 9  # the range of a simulated packet's number of blocks


def _word(byte: int) -> list[int]:
    data = [byte >> n & 1 for n in reversed(range(8))]
    return data + [(byte & check).bit_count() % 2 for check in CHECKS]


def _block(data: bytes) -> Array:
    register = 0xFFFF
    for bit in (byte >> n & 1 for byte in data for n in range(8)):
        register = register >> 1 ^ 0x8408 * ((register ^ bit) & 1)
    return np.array([*map(_word, data + (register ^ 0xFFFF).to_bytes(2, "big"))]).T.ravel()


def _scrambled(bits: Array) -> Array:
    register, sequence = 0x1FF, []
    for _ in bits:
        sequence.append(register & 1)
        register = register >> 1 | ((register ^ register >> 4) & 1) << 8
    return np.asarray(bits ^ sequence)


def frame(sync: bytes, header: bytes, body: bytes) -> Array:
    """Return a frame's bits. `header` has the control bytes, and any callsign with its CRC."""
    first, second = map(_word, header[:2])
    control = first[:8] + second[:8] + first[8:] + second[8:]
    blocks = np.concatenate([_block(body[n : n + 18]) for n in range(0, len(body), 18)])
    return np.concatenate(
        [encoding._bits(sync), control, encoding._bits(header[2:]), _scrambled(blocks)]
    )


def _has_callsign(mode: Mode) -> bool:
    return mode.framing in ("mobitex-nx", "beesat-9")


def _blocks(control: bytes, mode: Mode) -> int:
    return {"mobitex": control[1], "beesat-9": 32}.get(mode.framing, (control[0] & 0x1F) + 1)


def _encode(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    start = 2 + len(CALLSIGN) * _has_callsign(mode)
    body = data[start : -len(TRAILER)]
    if not (body and data.endswith(TRAILER) and len(body) == 18 * _blocks(data, mode) <= 18 * 32):
        raise ValueError(f"{len(data)} bytes do not fit the blocks that their control bytes count")
    sync = b"\x57\x65" if mode.framing == "mobitex" else b"\x0e\xf0"
    return encoding.with_preamble(frame(sync, data[:start], body), lead_bits)


def _example(mode: Mode, rng: np.random.Generator) -> bytes:
    count, other = int(rng.integers(*EXAMPLE_BLOCKS)), int(rng.integers(256))
    control = bytes([other, count] if mode.framing == "mobitex" else [0x20 | count - 1, other])
    body = rng.bytes(18 * _blocks(control, mode))
    return control + CALLSIGN * _has_callsign(mode) + body + TRAILER


def is_marked_copy(packet: bytes, sent: bytes) -> bool:
    """Return whether a packet differs from one that was sent only in the blocks that it marks."""
    if len(packet) != len(sent) or not sent.endswith(TRAILER):
        return False
    blocks, start = divmod(len(sent) - len(TRAILER), 18)
    failed, mended = int.from_bytes(packet[-5:-1], "little"), bytearray(packet)
    for n in range(blocks):
        if failed >> n & 1:
            block = slice(start + 18 * n, start + 18 * (n + 1))
            mended[block] = sent[block]
    mended[-5:-1] = bytes(4)
    return failed < (1 << blocks) - 1 and mended == sent


MOBITEX = encoding.Encoder(_encode, _example)
