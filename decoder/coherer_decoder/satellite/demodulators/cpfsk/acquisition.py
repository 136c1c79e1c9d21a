"""First estimates of the carrier, the clock and the modulation index, which need no decisions."""

from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter1d

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import (
    TINY,
    block_sums,
    phasors,
)
from coherer_decoder.satellite.demodulators.cpfsk import search
from coherer_decoder.satellite.demodulators.cpfsk.waveform import (
    BLOCK,
    Estimates,
    Signal,
    along,
    correlate,
    levels,
    sample_times,
)
from coherer_decoder.satellite.demodulators.timing import BAUD_TOLERANCE, Clock

WIDE_INDEX = 1.35  # from here on, the tones are filtered apart
# Longer windows, in symbols, average more noise, and mix more of one burst into the next.
CARRIER_WINDOW = 1024
SEARCH_WINDOW = 288
SPECTRUM_BLOCKS = 2  # more tell a steady tone from data better, and follow a drift less well
CIRCLE = 3.0  # baud rates to a turn. Fewer give a steadier centroid, but fail at an index near 1.
# Of a burst against noise, in finding the clock. More lets a strong burst drown a weak one.
MAX_WEIGHT = 6.0
GRID = np.linspace(-1, 1, search.SIDE)


class Prior(NamedTuple):
    """Where to search. Each reach is to either side."""

    modulation_index: float
    index_reach: float
    carrier_reach: float  # in cycles a symbol
    audio: bool  # whose tones are about 0, and whose noise may be louder than they are
    baud_tolerance: float = BAUD_TOLERANCE
    clock_window: int = 512  # symbols


def centroid(signal: Signal, index: float) -> Array:
    """The middle of the spectrum, in cycles a symbol, for each SPECTRUM_BLOCKS of samples.

    It is a circular mean. Wide tones are a whole turn apart on the circle, so that both point the
    same way. Magnitudes are taken for powers, or the tone that is sent more would pull too hard.
    """
    wide, size = index > WIDE_INDEX, _spectrum_size(signal)
    rows = np.zeros(-(-len(signal.samples) // size) * size, np.complex64)
    rows[: len(signal.samples)] = signal.samples
    magnitudes = abs(scipy.fft.fft(rows.reshape(-1, size), overwrite_x=True))
    magnitudes /= magnitudes.sum(axis=1, keepdims=True) + TINY
    lag = 1 / (index if wide else CIRCLE)
    bins = scipy.fft.fftfreq(size, 1 / signal.per_symbol)
    # The weights sum to 0 over the filter's pass band, so that noise points nowhere.
    weights = phasors(bins * lag)
    inside = abs(bins) < 0.42 * signal.per_symbol
    weights = (weights - weights[inside].mean()) * inside
    means = along(magnitudes @ weights, CARRIER_WINDOW // SPECTRUM_BLOCKS)
    carriers: Array = np.angle(-means if wide else means) / (2 * np.pi * lag)
    return carriers


def _spectrum_size(signal: Signal) -> int:
    return SPECTRUM_BLOCKS * BLOCK * round(signal.per_symbol)


def _centred(signal: Signal, carriers: Array) -> Array:
    size, count = _spectrum_size(signal), len(signal.samples)
    steps = carriers / signal.per_symbol
    cycles = np.outer(steps.astype(np.float32), np.arange(size, dtype=np.float32))
    cycles += ((np.cumsum(steps, dtype=np.float64) - steps) * size % 1).astype(np.float32)[:, None]
    centred: Array = signal.samples * phasors(-cycles.ravel()[:count])
    return centred


def _moving_sum(samples: Array, width: int) -> Array:
    """Of each `width` samples in a row. It is quicker than a filter, for a few."""
    count = len(samples) - width + 1
    if width % 2:
        return samples if width == 1 else _moving_sum(samples, width - 1)[:count] + samples[-count:]
    halves = _moving_sum(samples, width // 2)
    sums: Array = halves[:count] + halves[-count:]
    return sums


def _peaks(samples: Array, per_symbol: float, index: float) -> tuple[Array, float]:
    """Real samples that peak once a symbol, and by how many samples they lead its centre."""
    width = round(per_symbol)
    if index > WIDE_INDEX:
        tone = phasors(np.arange(len(samples)) * (index / 2 / per_symbol))
        low, high = (abs(_moving_sum(samples * t, width)) for t in (tone, tone.conj()))
        return abs(high - low), (width - 1) / 2
    # The line is strongest behind a filter far narrower than the signal.
    second, lag = round(0.7 * per_symbol), round(per_symbol * min(1, 0.7 / index))
    narrow = _moving_sum(_moving_sum(samples, width), second)
    return abs((narrow[lag:] * narrow[:-lag].conj()).imag), (width + second + lag - 2) / 2


def _symbol_centres(samples: Array, per_symbol: float, prior: Prior) -> Array:
    peaks, lead = _peaks(samples, per_symbol, prior.modulation_index)
    size = round(BLOCK * per_symbol)
    loudness = along(block_sums(peaks, size), 2 * BLOCK) / size
    if not prior.audio:
        loudness = np.maximum(loudness, MAX_WEIGHT * np.sort(loudness)[len(loudness) // 8])
    peaks /= (loudness + TINY).astype(np.float32).repeat(size)[: len(peaks)]
    window = prior.clock_window
    return Clock(peaks, per_symbol, 2 * window, prior.baud_tolerance).centres(window) + lead


def first_estimates(signal: Signal, prior: Prior, memory: float) -> Estimates:
    carriers = np.zeros(1) if prior.audio else centroid(signal, prior.modulation_index)
    samples = signal.samples if prior.audio else _centred(signal, carriers)
    centres = _symbol_centres(samples, signal.per_symbol, prior)
    extra = np.arange(1, -len(centres) % BLOCK + 1)
    centres = np.append(centres, centres[-1] + extra * signal.per_symbol)
    places = centres[BLOCK // 2 :: BLOCK] / _spectrum_size(signal) - 0.5
    carriers = np.interp(places, np.arange(len(carriers)), carriers)
    each = np.ones(len(carriers))
    return Estimates(centres, carriers, prior.modulation_index * each, memory * each)


def _peak(scores: Array, grid: Array) -> Array:
    """Where each row peaks, by a parabola through three of its scores."""
    rows, best = np.arange(len(scores)), np.clip(scores.argmax(axis=1), 1, len(grid) - 2)
    below, at, above = (scores[rows, best + step] for step in (-1, 0, 1))
    between = (above - below) / np.maximum(4 * at - 2 * (above + below), TINY)
    places: Array = grid[best] + np.clip(between, -1, 1) * (grid[1] - grid[0])
    return places


def searched(
    signal: Signal, samples: Array, start: Estimates, prior: Prior, stride: int
) -> Estimates:
    """The likeliest index and carrier about those at the start, from one block in `stride`."""
    samples, carriers = samples[::stride], start.carriers[::stride]
    tones = np.add.outer(carriers, np.array([-0.5, 0.5]) * prior.modulation_index).astype(
        np.float32
    )
    correlations = correlate(samples, tones[:, None, :] * sample_times(signal)[:, None])
    # The carrier is taken out between symbols too, and loud blocks count no more than others.
    steps = carriers.repeat(BLOCK).astype(np.float64)
    turns = phasors(-np.cumsum(steps)).reshape(-1, BLOCK) / np.sqrt(levels(samples))[:, None]
    for tone in range(2):
        correlations[:, :, tone] *= turns
    indices, offsets = prior.modulation_index + prior.index_reach * GRID, prior.carrier_reach * GRID
    scores = search.score(correlations, indices, offsets)
    for _ in range(2):
        size = SEARCH_WINDOW // BLOCK // stride | 1
        scores = uniform_filter1d(scores, size, axis=0, mode="constant")
    rows, count = np.arange(len(scores)), len(start.carriers)
    index, offset = np.divmod(scores.reshape(len(rows), -1).argmax(axis=1), search.SIDE)
    return start._replace(
        carriers=start.carriers + _peak(scores[rows, index], offsets).repeat(stride)[:count],
        indices=_peak(scores[rows, :, offset], indices).repeat(stride)[:count],
    )
