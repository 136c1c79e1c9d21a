"""The power spectrum of a block of samples, by Welch's method."""

import numpy as np

from coherer_queues.frames.samples import complex_samples
from coherer_queues.frames.signal import Signal
from coherer_queues.kernels import Array
from coherer_queues.wire import Spectrum

BINS = 256  # more would resolve finer, and leave fewer segments with no burst in them
MAX_SEGMENTS = 128
FLOOR_POWER = 1e-20


def _decibels(powers: Array) -> list[float]:
    mean = np.fft.fftshift(powers.mean(axis=0, dtype=np.float64))
    return np.round(10 * np.log10(mean + FLOOR_POWER), 1).tolist()


def measure_spectrum(raw: Array, signal: Signal, frequency_hz: float) -> Spectrum | None:
    """`frequency_hz` is the protocol's. Audio has no radio spectrum."""
    segment_bytes = BINS * signal.sample_format.sample_bytes
    segments = min(len(raw) // segment_bytes, MAX_SEGMENTS)
    if segments < 2 or signal.audio:
        return None
    samples = complex_samples(raw[: segments * segment_bytes], signal.sample_format)
    if signal.mirrored:
        samples = samples.conj()
    window = np.hanning(BINS + 1)[:-1]
    # With a window of unit energy, each bin of white noise has the power of the samples.
    window /= np.linalg.norm(window)
    powers = np.abs(np.fft.fft(samples.reshape(segments, BINS) * window)) ** 2
    quieter = np.argsort(powers.sum(axis=1))[: segments // 2]
    return Spectrum(
        centre_hz=frequency_hz - signal.offset_hz,
        rate_hz=signal.rate_hz,
        mean_dbfs=_decibels(powers),
        quiet_dbfs=_decibels(powers[quieter]),
    )
