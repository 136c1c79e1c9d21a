"""Sample-format detection, from byte statistics. A wrong format gives no error and no messages."""

import numpy as np

from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array

MIN_BYTES, MAX_BYTES = 4096, 1 << 16
FLOAT_RANGE = 1e-12, 1e9  # the top byte of a small integer makes a float far outside these
LOW_BYTE_RATIO = 2  # in 16-bit samples, the low bytes vary at least this much more than the high
NEAR = 32  # a byte this near a format's zero is a small value in it
MIN_ODDS = 8  # noise has this many small values for each large one; a full-scale carrier has 1/3
MIN_INSIDE_SHARE = 0.02  # of the bytes: with fewer off the rails, they tell nothing


def detect_format(raw: Array) -> SampleFormat | None:
    """Return None if the samples are too few, too strong or too nearly constant to tell."""
    raw = raw[: min(len(raw), MAX_BYTES) // 8 * 8]
    if len(raw) < MIN_BYTES or (raw[8:] == raw[:-8]).mean() > 0.9:
        return None
    floats = abs(raw.view(np.float32))
    with np.errstate(invalid="ignore"):
        if ((floats == 0) | ((floats > FLOAT_RANGE[0]) & (floats < FLOAT_RANGE[1]))).mean() > 0.99:
            return SampleFormat.CF32
    steps = abs((raw[4:] - raw[:-4]).view(np.int8).astype(np.int16))
    high_byte_step, low_byte_step = sorted(steps.reshape(-1, 2).mean(axis=0))
    if low_byte_step > LOW_BYTE_RATIO * high_byte_step:
        return SampleFormat.CS16
    # One format's rails are the other's zero, so clipped bytes would pass for silence.
    counts = np.bincount(raw, minlength=256)
    counts[[0, 127, 128, 255]] = 0
    if counts.sum() < MIN_INSIDE_SHARE * len(raw):
        return None
    unsigned, signed = (
        counts[128 - NEAR : 128 + NEAR].sum(),
        counts[:NEAR].sum() + counts[-NEAR:].sum(),
    )
    if unsigned > MIN_ODDS * signed:
        return SampleFormat.CU8
    return SampleFormat.CS8 if signed > MIN_ODDS * unsigned else None
