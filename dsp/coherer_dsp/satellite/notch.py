"""Subtract a steady carrier from a frame's samples."""

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from coherer_core.kernels import Array, Record
from coherer_dsp.satellite import BINS
from coherer_dsp.satellite.noise_floor import GROUP

STEP = 64  # samples that are summed into one of the carrier's course
SMOOTHING_STEPS = 225  # 0.3 s: less follows a carrier that wanders, and takes more of the signal
PADDING = 8
WINDOW_BINS = 1.73  # the noise bandwidth of the spectrogram's window
# Of its power between bursts, that a carrier keeps through one. A transmitter's own has less left,
# since modulation spreads it, and must stay.
STEADY_SHARE = 0.6


def _phasors(turns_per_sample: float, steps: int) -> tuple[Array, Array]:
    """Their outer product is the whole tone."""
    across, within = STEP * np.arange(steps), np.arange(STEP)
    tone = np.exp(2j * np.pi * turns_per_sample * np.append(across, within)).astype(np.complex64)
    return tone[:steps], tone[steps:]


def notch(span: Array, reading: Record) -> None:
    """In place. The span is whole cells, and the reading is its last one's."""
    rows = span.reshape(-1, STEP)
    for k, ratio in reading["carriers"].tolist():
        if ratio <= 1:
            continue
        across, within = _phasors((k - BINS // 2) / BINS, len(rows))
        size = fft.next_fast_len(PADDING * len(rows))
        near = np.arange(-(reach := size * STEP // BINS), reach + 1)
        spectrum = fft.fft(rows @ within.conj() * across.conj(), size).take(near)
        turns = (k - BINS // 2) / BINS + near[abs(spectrum).argmax()] / (size * STEP)
        across, within = _phasors(turns, len(rows))
        course = rows @ within.conj() * across.conj() / STEP
        filled = uniform_filter1d(rows.any(axis=1).astype("f4"), SMOOTHING_STEPS, mode="constant")
        course = uniform_filter1d(course, SMOOTHING_STEPS, mode="constant") / (filled + 1e-6)
        quiet_power = (ratio - 1) * reading["floor"][k // GROUP] * WINDOW_BINS
        if np.mean(abs(course) ** 2) > STEADY_SHARE * quiet_power:
            rows -= np.outer(course * across, within)
