"""Follow a spectral line, such as a squared carrier or a symbol clock, through noise.

Each bin of a short-time spectrum is scored against that spectrum's noise. The Viterbi algorithm
then finds the path through the spectra with the highest score, less a cost for each drift and jump.
A burst's frequency therefore extends into the noise on both sides, and no loop has to pull in.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from coherer_core.kernels import Array, kernel
from coherer_decoder.satellite.demodulators.baseband import TINY, adaptive_mean, levelled, power

PADDING = 2  # The FFT has this many bins for each sample of a window.
MAX_STEP = 3  # A move of more bins than this, from one spectrum to the next, is a jump.
# A bin scores its SNR less NOISE_SNR, but at least its SNR over WEAK_DIVISOR. Bins near the noise
# then count for little, so that long noise cannot outweigh a short burst.
NOISE_SNR, WEAK_DIVISOR = 2.5, 4
# Above this SNR a score grows as the square root, so a strong line's skirts do not draw the path.
KNEE_SNR = 40.0


class PathCosts(NamedTuple):
    """The costs of a path's moves, in units of a bin's mean noise power."""

    step_cost: float  # for each bin that it drifts
    jump_cost: float
    zero_bonus: float = 0.0  # for each spectrum that it spends at a frequency of 0


class Line(NamedTuple):
    """A line's course. Each array has one value for each spectrum."""

    places: Array  # the sample at the middle of the spectrum's window
    frequencies: Array  # in cycles a sample
    snr: Array  # the power in the line's bin over that of the noise in a bin

    def cycles(self, count: int) -> Array:
        """Return the integral of the line's frequency, at each of `count` samples."""
        return np.cumsum(np.interp(np.arange(count), self.places, self.frequencies))


@kernel
def _best_path(scores: Array, step_cost: float, jump_cost: float, path: Array) -> None:
    """Fill `path` with the best bin in each row. `scores` becomes each bin's best total."""
    count, bins = scores.shape
    for row in range(count):
        top = 0
        for at in range(bins):
            if row:
                best = scores[row - 1, path[row - 1]] - jump_cost
                for source in range(max(at - MAX_STEP, 0), min(at + MAX_STEP + 1, bins)):
                    best = max(best, scores[row - 1, source] - step_cost * abs(source - at))
                scores[row, at] += best - scores[row - 1, path[row - 1]]
            if scores[row, at] > scores[row, top]:
                top = at
        path[row] = top
    for row in range(count - 2, -1, -1):
        at, best = path[row + 1], scores[row, path[row]] - jump_cost
        for source in range(max(at - MAX_STEP, 0), min(at + MAX_STEP + 1, bins)):
            total = scores[row, source] - step_cost * abs(source - at)
            if total > best:
                best, path[row] = total, source


def spectra(series: Array, window: int) -> Array:
    """Return power spectra under half-overlapping sine windows.

    Row k is centred on sample k * (window // 2).
    """
    padded = np.zeros(len(series) + 2 * window, np.complex64)
    padded[window // 2 : window // 2 + len(series)] = series
    rows = sliding_window_view(padded, window)[: len(series) + window // 2 : window // 2]
    taper = np.sin(np.pi * (np.arange(window) + 0.5) / window).astype(np.float32)
    return power(scipy.fft.fft(rows * taper, scipy.fft.next_fast_len(PADDING * window)))


def follow_line(series: Array, window: int, reach: float, costs: PathCosts) -> Line:
    """Return the line in the complex `series` that lies within `reach` cycles a sample of 0."""
    powers = spectra(series, window)
    size = powers.shape[1]
    half = max(min(int(reach * size), (size - 1) // 2), 1)
    snr = powers.take(np.arange(-half, half + 1), axis=1)
    # Even beside a strong line, the mean magnitude is nearly that of the noise.
    snr /= np.sqrt(snr).mean(axis=1, keepdims=True) ** 2 * np.float32(4 / np.pi) + TINY**2
    scores = np.maximum(snr / WEAK_DIVISOR, np.minimum(snr, np.sqrt(KNEE_SNR * snr)) - NOISE_SNR)
    scores[:, half] += costs.zero_bonus
    rows, path = np.arange(len(snr)), np.zeros(len(snr), np.int64)
    _best_path(scores, float(costs.step_cost), float(costs.jump_cost), path)
    # A parabola through three bins puts the line between them.
    below, at, above = (np.sqrt(snr[rows, np.clip(path + k, 0, 2 * half)]) for k in (-1, 0, 1))
    between = np.clip((above - below) / np.maximum(4 * at - 2 * (above + below), TINY), -0.5, 0.5)
    return Line(rows * (window // 2), (path - half + between) / size, at**2)


def line_phase(series: Array, widths: Sequence[int], trial: int) -> Array:
    """Return the unwrapped phase, in cycles, of a line near 0 in the complex `series`."""
    mean = adaptive_mean(levelled(series, trial), widths, trial)
    turns = np.angle(mean[1:] * mean[:-1].conj())
    return np.cumsum(np.append(np.angle(mean[0]), turns), dtype=np.float64) / (2 * np.pi)
