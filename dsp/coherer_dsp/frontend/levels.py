"""Measure a radio's noise floor and clipping from a block of its samples."""

import math
from collections.abc import Sequence

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.kernels import Array
from coherer_core.uplink.status import Radio
from coherer_dsp.frontend.format_detection import detect_format

SEGMENTS, SEGMENT_SAMPLES = 64, 128  # short segments fit between bursts
NOISE_QUANTILE = 0.25  # even a busy channel leaves this share of the segments with only noise
PEAK_RATIO = 2.0  # noise seldom exceeds the spectrum's upper quartile by this ratio
CLIP_LEVEL = 0.99  # of full scale
LOUD_LEVEL = CLIP_LEVEL / 2  # a sample above this level would clip with 6 dB more gain
# Noise under a third of an LSB means that the samples are constant, or the gain is far too low.
DEAD_DBFS = {
    SampleFormat.CU8: -49.0,
    SampleFormat.CS8: -49.0,
    SampleFormat.CS16: -97.0,
    SampleFormat.CF32: -150.0,
}


# Noise should exceed the ADC's quantisation noise, and leave headroom for strong signals.
MIN_NOISE_DB = 9.0  # above DEAD_DBFS, which makes about one LSB
MAX_NOISE_DBFS = -15.0
MAX_CLIPPED_FRACTION = 0.02
CLIPPED = "strong signals are clipped; lower the gain"
NOISY = "the noise leaves little room for signals; lower the gain"
FAINT = "the noise is too faint for weak signals to show; raise the gain, or add an amplifier"


def _advice(noise_dbfs: float, clipped_share: float, sample_format: SampleFormat) -> str:
    """Return advice on the gain, or an empty string if the levels are good."""
    if sample_format is SampleFormat.CF32:  # floats have no fixed full scale
        return ""
    if clipped_share > MAX_CLIPPED_FRACTION:
        return CLIPPED
    if noise_dbfs > MAX_NOISE_DBFS:
        return NOISY
    if noise_dbfs < DEAD_DBFS[sample_format] + MIN_NOISE_DB:
        return FAINT
    return ""


def advice_under_auto_gain(advice: str, gain_db: float | None, steps_db: Sequence[float]) -> str:
    """Adapt advice to a node with automatic gain, which needs help only at the gain's limits."""
    problem = advice.partition(";")[0]
    if advice in (CLIPPED, NOISY):
        fix = "at the lowest gain; add a filter or an attenuator"
        return f"{problem} {fix}" if gain_db == steps_db[0] else ""
    if advice == FAINT:
        fix = "at the highest gain; check the antenna, or add an amplifier"
        return f"{problem} {fix}" if gain_db == steps_db[-1] else ""
    return advice


def _noise_share(rows: Array) -> float:
    """Return the share of the power that lies outside narrow peaks, such as carriers."""
    centred = (rows - rows.mean(axis=1, keepdims=True)) * np.hanning(SEGMENT_SAMPLES)
    spectrum = (abs(np.fft.fft(centred)) ** 2).sum(axis=0) + 1e-30
    ceiling = PEAK_RATIO * np.sort(spectrum)[3 * SEGMENT_SAMPLES // 4]
    return float(np.minimum(spectrum, ceiling).sum() / spectrum.sum())


def measure_levels(raw: Array, signal: Signal) -> Radio | None:
    """Return a block's noise floor and clipping, with advice, or None if the block is too short."""
    sample_format = signal.sample_format
    segments = min(raw.nbytes // sample_format.sample_bytes // SEGMENT_SAMPLES, SEGMENTS)
    if segments == 0:
        return None
    i, q = values = np.empty((2, segments * SEGMENT_SAMPLES), np.float32)
    # Take segments from all over the block, since one long burst could fill the block's start.
    size = SEGMENT_SAMPLES * sample_format.sample_bytes
    whole = raw.view(np.uint8)[: raw.nbytes // size * size].reshape(-1, size)
    chosen = whole[:: len(whole) // segments][:segments].ravel()
    unpack_samples(chosen, int(sample_format), 0, i, q)
    rows = (i + 1j * q).reshape(segments, SEGMENT_SAMPLES)
    powers = rows.var(axis=1)
    quiet = np.argsort(powers)[: int(NOISE_QUANTILE * segments) + 1]
    share = 1.0 if signal.audio else _noise_share(rows[quiet])
    noise_dbfs = 10 * math.log10(powers[quiet[-1]] * share + 1e-20)
    clipped, loud = (
        0.0 if sample_format is SampleFormat.CF32 else float((abs(values) > level).mean())
        for level in (CLIP_LEVEL, LOUD_LEVEL)
    )
    advice = "" if signal.audio else _advice(noise_dbfs, clipped, sample_format)
    likely = detect_format(raw.view(np.uint8)) if advice else None
    if likely is not None and likely is not sample_format:
        advice = f"the samples look like {likely.name.lower()}; check --format"
    dead = noise_dbfs < DEAD_DBFS[sample_format]
    return Radio(round(noise_dbfs, 1), round(clipped, 4), dead, advice, loud_share=round(loud, 4))
