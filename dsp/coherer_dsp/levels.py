"""Measure a radio's noise floor and clipping from a block of its samples."""

import math

import numpy as np

from coherer_queues.batch import Signal
from coherer_queues.kernels import Array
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


# Noise should cover the converter's own steps, and leave strong signals room above it.
FAINT_DB = 9.0  # over DEAD_DBFS: about one step
LOUD_DBFS = -15.0
CLIPPING_SHARE = 0.02


def _advice(noise_dbfs: float, clipped_share: float, sample_format: SampleFormat) -> str:
    if sample_format is SampleFormat.CF32:  # it has no fixed scale
        return ""
    if clipped_share > CLIPPING_SHARE:
        return "strong signals are clipped; lower the gain"
    if noise_dbfs > LOUD_DBFS:
        return "the noise leaves little room for signals; lower the gain"
    if noise_dbfs < DEAD_DBFS[sample_format] + FAINT_DB:
        return "the noise is too faint for weak signals to show; raise the gain"
    return ""


def measure(raw: Array, signal: Signal) -> Radio | None:
    sample_format = signal.sample_format
    stretches = min(len(raw) // sample_format.sample_bytes // STRETCH, STRETCHES)
    if stretches == 0:
        return None
    i, q = values = np.empty((2, stretches * STRETCH), np.float32)
    unpack_samples(raw, int(sample_format), 0, i, q)
    powers = np.sort(values.reshape(2, stretches, STRETCH).var(axis=2).sum(axis=0))
    noise_dbfs = 10 * math.log10(powers[int(QUIET_SHARE * stretches)] + 1e-20)
    clipped = 0.0 if sample_format is SampleFormat.CF32 else float((abs(values) > CLIPPED).mean())
    advice = "" if signal.audio else _advice(noise_dbfs, clipped, sample_format)
    dead = noise_dbfs < DEAD_DBFS[sample_format]
    return Radio(round(noise_dbfs, 1), round(clipped, 4), dead, advice)
