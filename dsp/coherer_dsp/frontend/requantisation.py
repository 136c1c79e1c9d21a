"""Write corrected samples back in the radio's own format.

When a constant is subtracted from integer samples, rounding restores up to half a step of that
constant. Dither turns this bias into white noise, whose power averages a sixth of a step squared.
"""

import numpy as np

from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array, kernel

# Each sample format's step, where full scale is 1.
QUANTISATION_STEP = 1 / 128, 1 / 128, 1 / 32768, 0.0
CS8, CS16 = int(SampleFormat.CS8), int(SampleFormat.CS16)


@kernel
def pack_samples(
    i: Array, q: Array, dither: Array, sample_format: int, first: int, raw: Array
) -> None:
    """Write `i` and `q` into the bytes `raw` from sample `first`, reversing `unpack_samples`.

    Each value is rounded down after its `dither` is added. So a dither of 0.5 rounds to the nearest
    integer, and a dither that is uniform from 0 to 1 leaves no bias.
    """
    count, zero = len(i), np.float32(0)
    dither_i, dither_q = dither[:count], dither[count:]
    if sample_format <= CS8:  # cu8 is 0, and cs8 is 1 and has each top bit flipped
        scale, centre, top = np.float32(128), np.float32(127.5 + sample_format / 2), np.float32(255)
        flip, pairs = 0x8080 * sample_format, raw[2 * first : 2 * (first + count)].view(np.uint16)
        for n in range(count):
            x, y = i[n] * scale + centre + dither_i[n], q[n] * scale + centre + dither_q[n]
            x, y = x if x > zero else zero, y if y > zero else zero
            x, y = x if x < top else top, y if y < top else top
            pairs[n] = (np.int32(x) | np.int32(y) << 8) ^ flip
    elif sample_format == CS16:
        scale, top = np.float32(32768), np.float32(65535)
        pairs32 = raw[4 * first : 4 * (first + count)].view(np.uint32)
        for n in range(count):
            x, y = i[n] * scale + scale + dither_i[n], q[n] * scale + scale + dither_q[n]
            x, y = x if x > zero else zero, y if y > zero else zero
            x, y = x if x < top else top, y if y < top else top
            pairs32[n] = (np.int32(x) | np.int32(y) << 16) ^ 0x80008000
    else:
        floats = raw[8 * first : 8 * (first + count)].view(np.float32)
        for n in range(count):
            floats[2 * n], floats[2 * n + 1] = i[n], q[n]
