"""Convert samples between a radio's format and floats."""

import numpy as np

from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array, kernel

FLOAT_LIMIT = 1e9  # Larger values and NaN read as 0, so that sums of their squares stay finite.


@kernel
def unpack_samples(raw: Array, sample_format: int, first: int, i: Array, q: Array) -> None:
    """Fill `i` and `q` from sample `first` of the bytes `raw`. Full scale is 1."""
    count = len(i)
    if sample_format <= SampleFormat.CS8:
        # A signed byte with its top bit flipped is an unsigned byte centred on 128.
        flip = np.uint8(0x80 * sample_format)
        centre = np.float32(127.5 + 0.5 * sample_format)
        pairs = raw[2 * first : 2 * (first + count)]
        for n in range(count):
            i[n] = (np.float32(np.uint8(pairs[2 * n] ^ flip)) - centre) * np.float32(1 / 128)
            q[n] = (np.float32(np.uint8(pairs[2 * n + 1] ^ flip)) - centre) * np.float32(1 / 128)
    elif sample_format == SampleFormat.CS16:
        words = raw[4 * first : 4 * (first + count)].view(np.int16)
        for n in range(count):
            i[n] = np.float32(words[2 * n]) * np.float32(1 / 32768)
            q[n] = np.float32(words[2 * n + 1]) * np.float32(1 / 32768)
    else:
        floats = raw[8 * first : 8 * (first + count)].view(np.float32)
        limit, zero = np.float32(FLOAT_LIMIT), np.float32(0)
        for n in range(count):
            i[n] = floats[2 * n] if abs(floats[2 * n]) < limit else zero
            q[n] = floats[2 * n + 1] if abs(floats[2 * n + 1]) < limit else zero


def complex_samples(raw: Array, sample_format: SampleFormat) -> Array:
    """Convert a radio's bytes to complex64 samples whose full scale is 1."""
    i, q = np.empty((2, len(raw) // sample_format.sample_bytes), np.float32)
    unpack_samples(raw, int(sample_format), 0, i, q)
    return i + np.complex64(1j) * q


def quantise(samples: Array, sample_format: SampleFormat) -> Array:
    """Convert complex64 samples whose full scale is 1 to I and Q in a radio's format."""
    values = samples.view(np.float32)
    if sample_format is SampleFormat.CF32:
        return values
    limits = np.iinfo(sample_format.dtype)
    centre = 127.5 if sample_format is SampleFormat.CU8 else 0
    scaled = np.rint(values * ((limits.max - limits.min + 1) / 2) + centre)
    return np.clip(scaled, limits.min, limits.max).astype(sample_format.dtype)
