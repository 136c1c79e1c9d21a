"""Measure a radio's noise floor and clipping from a block of its samples."""

import math

import numpy as np

from coherer_dsp.blocks import Block, Geometry
from coherer_queues.reports import Radio
from coherer_queues.samples import SampleFormat, unpack_samples

STRETCHES, STRETCH = 64, 128
QUIET_SHARE = 0.25  # of the stretches: even a busy sky leaves this many empty
CLIPPED = 0.99
# Noise of less than a third of a step: the samples are constant, or the gain is far too low.
DEAD_DBFS = {
    SampleFormat.CU8: -49.0,
    SampleFormat.CS8: -49.0,
    SampleFormat.CS16: -97.0,
    SampleFormat.CF32: -150.0,
}


def measure(block: Block, sample_format: SampleFormat, geometry: Geometry) -> Radio | None:
    stretches = min(block.count // STRETCH, STRETCHES)
    if stretches == 0:
        return None
    i, q = values = np.empty((2, stretches * STRETCH), np.float32)
    unpack_samples(block.raw, int(sample_format), geometry.before, i, q)
    powers = np.sort(values.reshape(2, stretches, STRETCH).var(axis=2).sum(axis=0))
    noise_dbfs = 10 * math.log10(powers[int(QUIET_SHARE * stretches)] + 1e-20)
    clipped = 0.0 if sample_format is SampleFormat.CF32 else float((abs(values) > CLIPPED).mean())
    return Radio(round(noise_dbfs, 1), round(clipped, 4), noise_dbfs < DEAD_DBFS[sample_format])
