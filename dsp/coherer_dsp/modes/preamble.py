"""Preamble correlation and thresholding. These loops see every sample, so each one vectorises."""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, Number, kernel
from coherer_dsp.modes.waveform import Waveform

CHUNK = 4096  # magnitudes that share a noise floor, and stay in the processor's cache together
MARGIN = 16  # magnitudes on each side of a chunk, searched for a higher correlation peak
EARLY = 2  # magnitudes by which chunks lead, since a burst at sample 0 may peak before it
NOISE_SEGMENT = 64  # magnitudes averaged for the floor: short enough to fit between bursts
# Frames lie further apart than this, and the decoder moves one by much less than half of it.
# So no two frames can give the same message, even if one is decoded an hour after the other.
SPACING_CHIPS = 2.4


class Workspace(NamedTuple):
    i: Array
    q: Array
    rows: Array  # magnitudes, pulse level at each of two phases, quiet level, score
    candidates: Array
    chips: Array
    last_noise: Array


@kernel
def magnitudes(i: Array, q: Array, wave: Waveform, out: Array) -> None:
    """Filter and decimate `i` and `q` in place, and take their magnitudes."""
    if wave.summed == 1:  # and so is the decimation
        for n in range(len(out)):
            out[n] = np.sqrt(i[n] * i[n] + q[n] * q[n])
        return
    scale = np.float32(1 / wave.summed)
    for n in range(len(out)):
        first = np.uint64(n * wave.decimation)
        real = imag = np.float32(0)
        for k in range(np.uint64(wave.summed)):
            real += i[first + k]
            imag += q[first + k]
        i[n], q[n] = real * scale, imag * scale
    for n in range(len(out)):
        out[n] = np.sqrt(i[n] * i[n] + q[n] * q[n])


@kernel
def mean(values: Array) -> Number:
    total = np.float32(0)
    for n in range(len(values)):
        total += values[n]
    return total / np.float32(len(values))


@kernel
def noise_floor(magnitude: Array) -> float:
    """The lowest mean magnitude of any segment."""
    noise = mean(magnitude[:NOISE_SEGMENT])
    for first in range(NOISE_SEGMENT, len(magnitude) - NOISE_SEGMENT + 1, NOISE_SEGMENT):
        noise = min(noise, mean(magnitude[first : first + NOISE_SEGMENT]))
    return noise


@kernel
def pulse_level(magnitude: Array, at: Array, weights: Array, out: Array) -> None:
    """For a preamble that starts at each magnitude, the mean level of its four pulses."""
    a, b, c, d = magnitude[at[0] :], magnitude[at[1] :], magnitude[at[2] :], magnitude[at[3] :]
    a0, b0, c0, d0 = weights[0, 0], weights[1, 0], weights[2, 0], weights[3, 0]
    a1, b1, c1, d1 = weights[0, 1], weights[1, 1], weights[2, 1], weights[3, 1]
    for n in range(len(out)):
        early = a0 * a[n] + b0 * b[n] + c0 * c[n] + d0 * d[n]
        out[n] = early + a1 * a[n + 1] + b1 * b[n + 1] + c1 * c[n + 1] + d1 * d[n + 1]


@kernel
def quiet_level(magnitude: Array, at: Array, out: Array) -> None:
    """For a preamble that starts at each magnitude, the mean level between its pulses."""
    a, b, c, d = magnitude[at[0] :], magnitude[at[1] :], magnitude[at[2] :], magnitude[at[3] :]
    e, f, g, h = magnitude[at[4] :], magnitude[at[5] :], magnitude[at[6] :], magnitude[at[7] :]
    for n in range(len(out)):
        out[n] = (a[n] + b[n] + c[n] + d[n] + e[n] + f[n] + g[n] + h[n]) * np.float32(1 / 8)


@kernel
def threshold_preambles(
    whole: Array,
    half: Array,
    quiet: Array,
    min_level: Number,
    ratio: Number,
    score: Array,
    candidates: Array,
) -> None:
    """Mark where the pulses, at either phase, exceed `min_level` and `ratio` times `quiet`."""
    min_level, ratio = np.float32(min_level), np.float32(ratio)
    for n in range(len(score)):
        pulses = whole[n] if whole[n] > half[n] else half[n]
        score[n] = pulses - quiet[n]
        candidates[n] = (pulses > min_level) & (pulses > ratio * quiet[n])


@kernel
def is_peak(score: Array, at: int, radius: int) -> bool:
    """Whether no score within `radius` beats the one at `at`. Of equals, the first wins."""
    for step in range(1, radius + 1):
        if score[at - step] >= score[at] or score[at + step] > score[at]:
            return False
    return True
