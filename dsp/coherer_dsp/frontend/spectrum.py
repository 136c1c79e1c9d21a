"""Measure the power spectrum of a block of samples, by Welch's method."""

import numpy as np

from coherer_core.frames.samples import complex_samples
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_core.wire import Spectrum

BINS = 256  # more bins resolve finer, and leave fewer segments without a burst
FINE_BINS = 1024  # for a waterfall
MAX_SEGMENTS = 128  # more segments give a smoother spectrum, and cost CPU
FLOOR_POWER = 1e-20  # keeps the logarithm of silence finite


def _decibels(powers: Array) -> list[float]:
    """Return the mean of the segments' spectra in dB, from the lowest frequency to the highest."""
    mean = np.fft.fftshift(powers.mean(axis=0, dtype=np.float64))
    return np.round(10 * np.log10(mean + FLOOR_POWER), 1).tolist()


def measure_spectrum(
    raw: Array, signal: Signal, frequency_hz: float, bins: int = BINS
) -> Spectrum | None:
    """Return the spectrum of segments from all over a block, or None for audio or a short block.

    `frequency_hz` is the protocol's frequency.
    """
    size = bins * signal.sample_format.sample_bytes
    rows = raw[: len(raw) // size * size].reshape(-1, size)
    if (segments := min(len(rows), MAX_SEGMENTS)) < 2 or signal.audio:
        return None
    chosen = rows[np.arange(segments) * len(rows) // segments]
    samples = complex_samples(chosen.ravel(), signal.sample_format)
    if signal.mirrored:
        samples = samples.conj()
    window = np.hanning(bins + 1)[:-1]
    # With a window of unit energy, each bin of white noise has the power of the samples.
    window /= np.linalg.norm(window)
    powers = np.abs(np.fft.fft(samples.reshape(segments, bins) * window)) ** 2
    quieter = np.argsort(powers.sum(axis=1))[: segments // 2]
    return Spectrum(
        centre_hz=frequency_hz - signal.offset_hz,
        rate_hz=signal.rate_hz,
        mean_dbfs=_decibels(powers),
        quiet_dbfs=_decibels(powers[quieter]),
    )
