"""Detect the sample format from byte statistics, since a wrong format fails silently."""

import numpy as np

from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array

MIN_BYTES, MAX_BYTES = 4096, 1 << 16  # more bytes give steadier statistics, and take longer
MAX_REPEATED_SHARE = 0.9  # if more of the bytes repeat, the samples are nearly constant
FLOAT_RANGE = 1e-12, 1e9  # small integers that are read as floats lie far outside this range
MIN_FLOAT_SHARE = 0.99  # this share of cf32 values must be 0 or lie in that range
LOW_BYTE_RATIO = 2  # in 16-bit samples, the low bytes vary at least this much more than the high
MAX_IQ_RATIO = 1.4  # in 8-bit samples, I and Q vary alike
SMALL_VALUE = 32  # a byte that is this near a format's zero is a small value in that format
MIN_ODDS = 8  # noise has this many small values for each large value; a full-scale carrier has 1/3
MIN_UNCLIPPED_SHARE = 0.02  # if fewer of the bytes are off the rails, they show no format


def detect_format(raw: Array) -> SampleFormat | None:
    """Return the likely format, or None if the samples are too few, too strong or too constant."""
    raw = raw[: min(len(raw), MAX_BYTES) // 8 * 8]
    if len(raw) < MIN_BYTES or (raw[8:] == raw[:-8]).mean() > MAX_REPEATED_SHARE:
        return None
    floats = abs(raw.view(np.float32))
    with np.errstate(invalid="ignore"):
        plausible = (floats == 0) | ((floats > FLOAT_RANGE[0]) & (floats < FLOAT_RANGE[1]))
        if plausible.mean() > MIN_FLOAT_SHARE:
            return SampleFormat.CF32
    steps = abs((raw[4:] - raw[:-4]).view(np.int8).astype(np.int16))
    high_byte_step, low_byte_step = sorted(steps.reshape(-1, 2).mean(axis=0))
    if low_byte_step > LOW_BYTE_RATIO * high_byte_step:
        return SampleFormat.CS16
    if low_byte_step > MAX_IQ_RATIO * high_byte_step:  # as for 8-bit samples widened to 16
        return None
    # The rails of cu8 are the zero of cs8, and the reverse. So clipping would look like silence.
    counts = np.bincount(raw, minlength=256)
    counts[[0, 127, 128, 255]] = 0
    if counts.sum() < MIN_UNCLIPPED_SHARE * len(raw):
        return None
    unsigned = counts[128 - SMALL_VALUE : 128 + SMALL_VALUE].sum()
    signed = counts[:SMALL_VALUE].sum() + counts[-SMALL_VALUE:].sum()
    if unsigned > MIN_ODDS * signed:
        return SampleFormat.CU8
    return SampleFormat.CS8 if signed > MIN_ODDS * unsigned else None
