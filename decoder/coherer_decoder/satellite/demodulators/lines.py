"""Follow a spectral line, such as a squared carrier or a symbol clock, through noise.

Each short-time spectrum scores its bins against its own noise. The Viterbi algorithm then finds
the path through them that scores most, less a cost for each drift and jump. So a burst's frequency
holds into the noise on both sides of it, and nothing has to pull in.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from coherer_core.kernels import Array, kernel
from coherer_decoder.satellite.demodulators.baseband import TINY, adaptive_mean, levelled, power

PADDING = 2  # bins for each sample of a window
MAX_STEP = 3  # bins from one spectrum to the next, beyond which a move is a jump
NOISE_SNR = 2.5  # near which a bin counts little, so that long noise cannot outweigh a short burst
KNEE = 40.0  # of a bin's SNR, above which it counts less: a strong line's skirts do not lead it


class Agility(NamedTuple):
    """What a path pays for a move, in units of a bin's mean noise power."""

    step_cost: float  # for each bin
    jump_cost: float
    home_bonus: float = 0.0  # for each spectrum that it spends at a frequency of 0


class Line(NamedTuple):
    """One value for each spectrum."""

    places: Array  # the sample at the middle of its window
    frequencies: Array  # in cycles a sample
    snr: Array  # the power in the line's bin over that of the noise in a bin

    def cycles(self, count: int) -> Array:
        """The phase that the line's frequency adds up to, at each of `count` samples."""
        return np.cumsum(np.interp(np.arange(count), self.places, self.frequencies))


@kernel
def _best_path(scores: Array, step_cost: float, jump_cost: float, path: Array) -> None:
    """`scores` becomes the best total of a path to each bin."""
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
    """Powers under half-overlapping sine windows. Row k is centred on sample k * (window // 2)."""
    padded = np.zeros(len(series) + 2 * window, np.complex64)
    padded[window // 2 : window // 2 + len(series)] = series
    rows = sliding_window_view(padded, window)[: len(series) + window // 2 : window // 2]
    taper = np.sin(np.pi * (np.arange(window) + 0.5) / window).astype(np.float32)
    return power(scipy.fft.fft(rows * taper, scipy.fft.next_fast_len(PADDING * window)))


def follow_line(series: Array, window: int, reach: float, agility: Agility) -> Line:
    """The line in complex `series` that lies within `reach` cycles a sample of 0."""
    powers = spectra(series, window)
    size = powers.shape[1]
    half = max(min(int(reach * size), (size - 1) // 2), 1)
    snr = powers.take(np.arange(-half, half + 1), axis=1)
    # The mean of the magnitudes is that of the noise, nearly, even beside a strong line.
    snr /= np.sqrt(snr).mean(axis=1, keepdims=True) ** 2 * np.float32(4 / np.pi) + TINY**2
    scores = np.maximum(snr / 4, np.minimum(snr, np.sqrt(KNEE * snr)) - NOISE_SNR)
    scores[:, half] += agility.home_bonus
    rows, path = np.arange(len(snr)), np.zeros(len(snr), np.int64)
    _best_path(scores, float(agility.step_cost), float(agility.jump_cost), path)
    # A parabola through three bins puts the line between them.
    below, at, above = (np.sqrt(snr[rows, np.clip(path + k, 0, 2 * half)]) for k in (-1, 0, 1))
    between = np.clip((above - below) / np.maximum(4 * at - 2 * (above + below), TINY), -0.5, 0.5)
    return Line(rows * (window // 2), (path - half + between) / size, at**2)


def line_phase(series: Array, widths: Sequence[int], trial: int) -> Array:
    """The unwrapped phase, in cycles, of a line near 0 in complex `series`."""
    mean = adaptive_mean(levelled(series, trial), widths, trial)
    turns = np.angle(mean[1:] * mean[:-1].conj())
    return np.cumsum(np.append(np.angle(mean[0]), turns), dtype=np.float64) / (2 * np.pi)
