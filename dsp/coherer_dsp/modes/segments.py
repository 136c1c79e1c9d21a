"""Measure the mean magnitude of each short segment of a chunk, and from those the noise floor.

These levels show where bursts may lie, so that the rest of the chunk need not be searched. A
magnitude is estimated from |I| + |Q|, whose sums are exact, so every format gives the same levels.
"""

import math

import numpy as np

from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array, kernel

SEGMENT = 32  # samples that share a level. Two segments are few enough to fit between bursts.
# Over all phases, a sample's magnitude is this share of |I| + |Q| on average.
MAGNITUDE_SHARE = np.float32(math.pi / 4)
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
def levels_of_quarters(quarters: Array, scratch: Array, levels: Array) -> None:
    """Fill `levels` from the mean of |I| + |Q| in each quarter of a segment."""
    average_fours(quarters, scratch, levels)
    for n in range(len(levels)):
        levels[n] *= MAGNITUDE_SHARE


@kernel
def levels_of_samples(i: Array, q: Array, scratch: Array, quarters: Array, levels: Array) -> None:
    """Fill `levels` from converted samples. `quarters` is scratch too."""
    sizes = quarters[: SEGMENT * len(levels)]
    for n in range(len(sizes)):
        sizes[n] = abs(i[n]) + abs(q[n])
    average_pairs(sizes, scratch[: len(sizes) // 2])
    average_pairs(scratch, quarters[: len(sizes) // 4])
    average_pairs(quarters, scratch[: len(sizes) // 8])
    levels_of_quarters(scratch, quarters, levels)


@kernel
def levels_of_bytes(
    raw: Array, sample_format: int, scratch: Array, quarters: Array, levels: Array
) -> None:
    """Fill `levels` from samples of 8 bits, in a fraction of the time of converting them."""
    # An unsigned byte is centred on 127.5, so its size is half a step more than a whole number.
    is_unsigned = sample_format == SampleFormat.CU8
    flip, opposite = np.uint8(0x80 * is_unsigned), np.uint8(0xFF * is_unsigned)
    sizes = scratch.view(np.uint8)[: 2 * SEGMENT * len(levels)]
    for n in range(len(sizes)):
        value = np.uint8(raw[n] ^ flip)
        sizes[n] = min(value, np.uint8(opposite - value), np.uint8(127))
    words, halves = sizes.view(np.uint64), np.float32(8 * is_unsigned)
    for n in range(len(words) // 2):  # Add up the bytes of two words, in ever wider lanes.
        total = words[2 * n] + words[2 * n + 1]
        total = (total & EVEN_BYTES) + (total >> np.uint64(8) & EVEN_BYTES)
        half = np.uint32(total + (total >> np.uint64(32)))
        steps = np.float32(np.int32((half + (half >> 16)) & 0xFFFF)) + halves
        quarters[n] = steps * np.float32(1 / 128 / 8)
    levels_of_quarters(quarters, scratch, levels)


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
