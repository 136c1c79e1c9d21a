"""Measure the mean magnitude of each short segment of a chunk, and from those the noise floor.

These levels show where bursts may lie, so that the rest of the chunk need not be searched.
"""

import math

import numpy as np

from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array, kernel

SEGMENT = 32  # samples that share a level. Two segments are few enough to fit between bursts.
# Over all phases, a sample's magnitude is this share of |I| + |Q| on average.
MAGNITUDE_SHARE = math.pi / 4
# Each segment of a burst's data reaches this share of the data's mean level, in spite of noise.
MIN_SEGMENT_SHARE = 0.85
EVEN_BYTES = np.uint64(0x00FF_00FF_00FF_00FF)


@kernel
def average_pairs(values: Array, means: Array) -> None:
    """Halve the number of values. Such passes vectorise better than a sum for each segment."""
    for n in range(len(means)):
        means[n] = (values[2 * n] + values[2 * n + 1]) * np.float32(0.5)


@kernel
def average_fours(values: Array, scratch: Array, means: Array) -> None:
    average_pairs(values, scratch[: 2 * len(means)])
    average_pairs(scratch, means)


@kernel
def levels_of_magnitudes(magnitude: Array, scratch: Array, eighths: Array, levels: Array) -> None:
    """Fill `levels` from the magnitudes. `eighths` is scratch too."""
    average_fours(magnitude, scratch, eighths[: len(levels) * SEGMENT // 4])
    average_pairs(eighths, scratch[: len(levels) * SEGMENT // 8])
    average_fours(scratch, eighths, levels)


@kernel
def levels_of_bytes(
    raw: Array, sample_format: int, scratch: Array, quarters: Array, levels: Array
) -> None:
    """Estimate `levels` from samples of 8 bits, as |I| + |Q|. `quarters` is scratch too.

    This takes a fraction of the time of converting the samples and taking their magnitudes.
    """
    flip = np.uint8(0x80 if sample_format == SampleFormat.CU8 else 0)
    sizes = scratch.view(np.uint8)[: 2 * SEGMENT * len(levels)]
    for n in range(len(sizes)):
        value = np.uint8(raw[n] ^ flip)
        sizes[n] = min(value, np.uint8(0 - value), np.uint8(127))
    words, scale = sizes.view(np.uint64), np.float32(MAGNITUDE_SHARE / 128 / 8)
    for n in range(len(words) // 2):  # Add up the bytes of two words, in ever wider lanes.
        total = words[2 * n] + words[2 * n + 1]
        total = (total & EVEN_BYTES) + (total >> np.uint64(8) & EVEN_BYTES)
        half = np.uint32(total + (total >> np.uint64(32)))
        quarters[n] = np.float32(np.int32((half + (half >> 16)) & 0xFFFF)) * scale
    average_fours(quarters, scratch, levels)


@kernel
def data_levels(levels: Array, out: Array) -> None:
    """Fill `out` with the level of the data of a burst that would start in each segment.

    Even a short burst fills the next three segments. A Mode A/C reply and a burst's tail do not.
    """
    for n in range(len(out)):
        a, b, c = levels[n + 1], levels[n + 2], levels[n + 3]
        least = a if a < b else b
        least = (least if least < c else c) * np.float32(1 / MIN_SEGMENT_SHARE)
        mean = (a + b + c) * np.float32(1 / 3)
        out[n] = mean if mean < least else least


@kernel
def noise_floor(levels: Array, count: int) -> float:
    """Return the mean magnitude of the quietest pair of segments, among `count` samples."""
    least = levels[0] + levels[1]
    for pair in range(1, count // (2 * SEGMENT)):
        least = min(least, levels[2 * pair] + levels[2 * pair + 1])
    return float(least / 2)
