"""Demodulate FM from IQ to audio, and measure its carrier's offset and SNR."""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.symbols import Quality
from coherer_dsp.satellite.downlink import RATE_HZ

SLOPE_HZ = 3000.0  # the width over which the channel filter falls
LEVEL_SAMPLES = 2000  # The signal is taken not to fade within this many samples.
LIMITER_SOFTNESS = 2.0  # A hard limiter, with a softness of 0, turns weak samples into clicks.


def _channel(samples: Array, offset_hz: float, edge_hz: float) -> bb.Baseband:
    return bb.resampled(
        bb.normalised(samples), RATE_HZ, lambda hz: bb.low_pass(hz, edge_hz, SLOPE_HZ), offset_hz
    )


def discriminated(samples: Array, offset_hz: float, edge_hz: float) -> Array:
    """Return the audio. Each phase step is weighted by its samples' size, which avoids clicks."""
    passed = _channel(samples, offset_hz, edge_hz).samples
    steps = passed[1:] * passed[:-1].conj()
    sizes = abs(steps)
    audio: Array = steps.imag / (
        sizes + LIMITER_SOFTNESS * bb.moving_mean(sizes, LEVEL_SAMPLES) + bb.TINY
    )
    return audio


def carrier_quality(samples: Array, offset_hz: float, edge_hz: float, baud: float) -> Quality:
    """Return the carrier's offset and Es/N0.

    FM has a constant envelope, so its second and fourth moments separate signal from noise.
    """
    band = _channel(samples, offset_hz, edge_hz)
    size = min(LEVEL_SAMPLES, len(band.samples))
    if size < 2:
        return Quality(np.nan, np.nan)
    powers = bb.power(band.samples[: len(band.samples) // size * size]).astype(np.float64)
    blocks = powers.reshape(-1, size)
    signal = np.sqrt(np.maximum(blocks.mean(axis=1) ** 2 - blocks.var(axis=1), 0)).mean()
    noise = powers.mean() - signal
    if signal <= 0 or noise <= 0:
        return Quality(np.nan, np.nan)
    # The filter correlates the noise, which would pull the mean step of phase towards 0.
    bias = noise * np.sinc(2 * edge_hz / RATE_HZ) * np.cos(np.pi * SLOPE_HZ / RATE_HZ)
    bias /= 1 - (2 * SLOPE_HZ / RATE_HZ) ** 2
    step = np.vdot(band.samples[:-1], band.samples[1:]) / (len(band.samples) - 1) - bias
    return Quality(
        band.centre_hz + float(np.angle(step)) * RATE_HZ / (2 * np.pi),
        float(10 * np.log10(signal / noise * 2 * edge_hz / baud)),
    )
