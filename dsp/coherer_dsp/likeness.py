"""Tell a format of samples by its bytes. Reading one as another gives no error and no messages."""

import numpy as np

from coherer_queues.kernels import Array
from coherer_queues.samples import SampleFormat

FEWEST_BYTES, MOST_BYTES = 4096, 1 << 16
FLOATS = 1e-12, 1e6  # the top byte of a small integer makes a float far outside these
UNEVEN = 2  # the low bytes of 16-bit samples move at least this many times as far as the high ones
OFF_CENTRE = 48  # mean distance of a byte from its zero; evenly spread bytes have 64


def looks_like(raw: Array) -> SampleFormat | None:
    """None where the bytes are too few, too loud or too still to tell."""
    raw = raw[: min(len(raw), MOST_BYTES) // 8 * 8]
    if len(raw) < FEWEST_BYTES or (raw[8:] == raw[:-8]).mean() > 0.9:
        return None
    floats = abs(raw.view(np.float32))
    with np.errstate(invalid="ignore"):
        if ((floats == 0) | ((floats > FLOATS[0]) & (floats < FLOATS[1]))).mean() > 0.99:
            return SampleFormat.CF32
    steps = abs((raw[4:] - raw[:-4]).view(np.int8).astype(np.int16))
    calmer, livelier = sorted(steps.reshape(-1, 2).mean(axis=0))
    if livelier > UNEVEN * calmer:
        return SampleFormat.CS16
    distance = abs(raw - 127.5).mean()
    if distance < OFF_CENTRE:
        return SampleFormat.CU8
    return SampleFormat.CS8 if distance > 128 - OFF_CENTRE else None
