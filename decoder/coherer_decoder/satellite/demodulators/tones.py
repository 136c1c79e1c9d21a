"""Measure a strong AFSK signal's two tones and its baud rate.

The audio's instantaneous frequency dwells on the two tones, and moves from one to the other after
whole numbers of symbols.
"""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.fm import discriminated
from coherer_decoder.satellite.symbols import Span
from coherer_dsp.satellite.downlink import RATE_HZ, Mode

EXCERPT_S = 0.25  # A longer excerpt measures better, and costs more CPU.
FM_EDGE_HZ = 9000.0  # This passes a tone of 4,800 Hz at a deviation of 4 kHz.
CENTRE_HZ, REACH_HZ, SLOPE_HZ = 3800.0, 3600.0, 300.0  # the band in which tones are sought
BAND_RATE_HZ = 24_000.0
SMOOTHING_SAMPLES = 5  # This is half of a symbol at 2,400 baud.
BAUDS = (300.0, 600.0, 1200.0, 2400.0, 4800.0)
MIN_CHANGES = 12
HYSTERESIS = 0.15  # A change must pass the middle by this share of the tones' distance.
# The mean cosine of the time between changes, in turns of a symbol. Noise gives 0 or less.
MIN_REGULARITY = 0.45
MIN_TONE_BAUDS, MIN_INDEX = 0.4, 0.3  # Lower or closer tones cannot be told apart.
ROUNDING_HZ = 50.0  # The detector finds the rest.


def _audio(span: Span) -> Array:
    """Return an excerpt of audio, from the middle of a span or from its loudest IQ."""
    samples, size = span.samples, round(EXCERPT_S * span.rate_hz)
    if span.audio:
        return bb.normalised(samples[max(len(samples) - size, 0) // 2 :][:size])
    step = size // 16
    loudness = bb.block_sums(np.abs(bb.normalised(samples[::8])), step // 8)
    first = np.convolve(loudness, np.ones(16))[15:].argmax()
    excerpt = loudness[first : first + 16]
    loud = np.flatnonzero(excerpt >= excerpt.max() / 2)[[0, -1]] + first
    scale = RATE_HZ / span.rate_hz
    samples = samples[loud[0] * (step // 8) * 8 : (loud[1] + 1) * (step // 8) * 8]
    return discriminated(samples, span.offset_hz * scale, FM_EDGE_HZ * scale)


def _levels(hz: Array) -> tuple[float, float]:
    """Return the medians of the two groups that the frequencies fall into."""
    ordered = np.sort(hz)
    low, high = ordered[len(hz) // 25], ordered[-len(hz) // 25]
    for _ in range(4):
        split = min(int(np.searchsorted(ordered, (low + high) / 2)), len(hz) - 1)
        low, high = ordered[split // 2], ordered[(split + len(hz)) // 2]
    return float(low), float(high)


def _baud(swings_hz: Array, hysteresis_hz: float, rate_hz: float) -> float | None:
    """Return the lowest usual rate at which the tones change after whole numbers of symbols."""
    clear = np.flatnonzero(np.abs(swings_hz) > hysteresis_hz)
    changes_s = clear[1:][np.diff(swings_hz[clear] > 0)] / rate_hz
    if len(changes_s) < MIN_CHANGES:
        return None
    # A louder tone seems to last longer. A run of each tone together has no such bias.
    pairs_s = changes_s[2:] - changes_s[:-2]
    for baud in BAUDS:
        symbols = pairs_s * baud
        if np.where(symbols > 1.5, np.cos(2 * np.pi * symbols), -1).mean() > MIN_REGULARITY:
            return baud
    return None


def measured_waveform(span: Span) -> Mode | None:
    """Return the AFSK waveform of a span's strong signal, or None if it is not AFSK."""
    if span.duration_s < MIN_CHANGES / BAUDS[2]:
        return None
    scale = RATE_HZ / span.rate_hz
    band = bb.resampled(
        _audio(span),
        BAND_RATE_HZ * scale,
        lambda hz: bb.low_pass(hz, REACH_HZ * scale, SLOPE_HZ * scale),
        CENTRE_HZ * scale,
    )
    steps = bb.moving_mean(band.samples[1:] * band.samples[:-1].conj(), SMOOTHING_SAMPLES)
    if len(steps) < MIN_CHANGES * SMOOTHING_SAMPLES:
        return None
    hz = (band.centre_hz + np.angle(steps) * (band.rate_hz / (2 * np.pi))) / scale
    low, high = _levels(hz)
    baud = _baud(hz - (low + high) / 2, HYSTERESIS * (high - low), band.rate_hz / scale)
    if not baud or low < MIN_TONE_BAUDS * baud or high - low < MIN_INDEX * baud:
        return None
    low, high = (ROUNDING_HZ * round(tone / ROUNDING_HZ) for tone in (low, high))
    return Mode("afsk", baud, "ax25", (high - low) / 2, (low + high) / 2)
