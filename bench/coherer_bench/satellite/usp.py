"""Encode packets in the Unified SPUTNIX Protocol (USP)."""

import numpy as np

from coherer_bench.satellite import encoding
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import Mode

SYNC, SIZE_SCRAMBLER = 0x5072F64B2D90B1F5, 0x719D83C953422DFA
SIZE_WORDS = {48: 0, 223: 0x5555555555555555}  # before scrambling, for each number of data bytes
AX25_TYPE = b"\x08\xff"


def _encode(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    frame = AX25_TYPE + len(data).to_bytes(2, "little") + data
    size = 48 if len(frame) <= 48 else 223
    block = encoding.randomise(encoding.reed_solomon(frame.ljust(size, b"\0"), dual_basis=True))
    header = (SYNC << 64 | SIZE_WORDS[size] ^ SIZE_SCRAMBLER).to_bytes(16, "big")
    bits = np.append(encoding._bits(header), encoding.convolve(encoding._bits(block), "CCSDS"))
    return encoding.with_preamble(bits, lead_bits)


USP = encoding.Encoder(_encode, encoding.random_ax25)
