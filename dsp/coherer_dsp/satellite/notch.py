"""Subtract a steady carrier from a frame's samples."""

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from coherer_core.kernels import Array, Record
from coherer_dsp.satellite import BINS
from coherer_dsp.satellite.noise_floor import GROUP_BINS

STEP_SAMPLES = 64  # The carrier's amplitude and phase are measured once in each step.
# They are smoothed over 0.3 s. A shorter time follows a wandering carrier better, and subtracts
# more of the signal.
SMOOTHING_STEPS = 225
PADDING = 8  # More zero padding gives the carrier's frequency more finely, for a longer FFT.
WINDOW_BINS = 1.73  # the noise bandwidth of the spectrogram's window
# A carrier is notched only if it keeps this share of its power through the burst. A transmitter's
# own carrier keeps less, since modulation spreads it, and must stay.
STEADY_SHARE = 0.6


def _phasors(turns_per_sample: float, steps: int) -> tuple[Array, Array]:
    """Return a tone's phasors at each step and within a step. Their outer product is the tone."""
    across, within = STEP_SAMPLES * np.arange(steps), np.arange(STEP_SAMPLES)
    tone = np.exp(2j * np.pi * turns_per_sample * np.append(across, within)).astype(np.complex64)
    return tone[:steps], tone[steps:]


def notch(span: Array, reading: Record) -> None:
    """Subtract the carriers that `reading` lists from `span`, in place.

    The span must be a whole number of cells, and the reading must be that of its last cell.
    """
    rows = span.reshape(-1, STEP_SAMPLES)
    for k, ratio in reading["carriers"].tolist():
        if ratio <= 1:
            continue
        across, within = _phasors((k - BINS // 2) / BINS, len(rows))
        size = fft.next_fast_len(PADDING * len(rows))
        near = np.arange(-(reach := size * STEP_SAMPLES // BINS), reach + 1)
        spectrum = fft.fft(rows @ within.conj() * across.conj(), size).take(near)
        turns = (k - BINS // 2) / BINS + near[abs(spectrum).argmax()] / (size * STEP_SAMPLES)
        across, within = _phasors(turns, len(rows))
        amplitudes = rows @ within.conj() * across.conj() / STEP_SAMPLES
        filled = uniform_filter1d(rows.any(axis=1).astype("f4"), SMOOTHING_STEPS, mode="constant")
        amplitudes = uniform_filter1d(amplitudes, SMOOTHING_STEPS, mode="constant") / (
            filled + 1e-6
        )
        quiet_power = (ratio - 1) * reading["floor"][k // GROUP_BINS] * WINDOW_BINS
        if np.mean(abs(amplitudes) ** 2) > STEADY_SHARE * quiet_power:
            rows -= np.outer(amplitudes * across, within)
