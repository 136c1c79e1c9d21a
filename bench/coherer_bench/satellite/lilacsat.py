"""Turn a packet's bytes into the symbols of LilacSat-1's framing, with random voice."""

import numpy as np

from coherer_bench.satellite import encoding
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import Mode

DATA_BYTES = 81


def _encode(data: bytes, mode: Mode, lead_bits: int, rng: np.random.Generator) -> Array:
    """Return a frame, and the sync word of the next."""
    if len(data) != DATA_BYTES:
        raise ValueError(f"a frame has {len(data)} bytes, and its mode {DATA_BYTES}")
    body = b"".join(data[max(end - 17, 0) : end] + rng.bytes(7) for end in range(13, 82, 17))
    frame = encoding.CCSDS_SYNC + encoding.randomise(body) + encoding.CCSDS_SYNC
    bits = encoding.with_preamble(np.unpackbits(np.frombuffer(frame, np.uint8)), lead_bits // 2)
    return encoding.convolve(np.cumsum(bits) % 2, "CCSDS")


ENCODER = encoding.Encoder(_encode, lambda mode, rng: rng.bytes(DATA_BYTES))
