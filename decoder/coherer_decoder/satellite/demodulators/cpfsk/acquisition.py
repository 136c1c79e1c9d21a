"""First estimates of the carrier, the clock and the modulation index, which need no decisions."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from coherer_decoder.satellite.demodulators.baseband import (
    TINY,
    block_sums,
    phasors,
    power,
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
from coherer_decoder.satellite.demodulators.timing import Clock
from coherer_queues.kernels import Array

WIDE_INDEX = 1.35  # from here on, the tones are filtered apart
# Longer windows, in symbols, average more noise, and mix more of one burst into the next.
CARRIER_WINDOW = 1024
CLOCK_WINDOW = 512
SEARCH_WINDOW = 288
GRID = np.linspace(-1, 1, search.SIDE)


class Prior(NamedTuple):
    """Where to search. Each reach is to either side."""

    index: float
    index_reach: float
    carrier_reach: float  # in cycles a symbol
    centred: bool  # whether that is about 0, or else about the spectrum's centroid


def centroid(signal: Signal, index: float) -> Array:
    """The middle of the spectrum, in cycles a symbol, for each block's worth of samples.

    It is the phase of the autocorrelation. Wide tones have the same phase there at a lag of one
    over their spacing, however much more is sent of one than of the other.
    """
    wide, size = index > WIDE_INDEX, round(BLOCK * signal.per_symbol)
    lag = max(round(signal.per_symbol / (index if wide else 2)), 1)
    samples = signal.samples
    products = block_sums(samples[lag:] * samples[:-lag].conj(), size)
    products /= block_sums(power(samples[lag:]), size) + TINY
    turns = np.angle(along(-products if wide else products, CARRIER_WINDOW)) / (2 * np.pi)
    carriers: Array = turns * (signal.per_symbol / lag)
    return carriers


def _centred(signal: Signal, carriers: Array) -> Array:
    size, count = round(BLOCK * signal.per_symbol), len(signal.samples)
    steps = np.append(carriers, carriers[-1]) / signal.per_symbol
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


def _symbol_centres(samples: Array, per_symbol: float, index: float) -> Array:
    peaks, lead = _peaks(samples, per_symbol, index)
    size = round(BLOCK * per_symbol)
    peaks /= (along(block_sums(peaks, size), 2 * BLOCK) / size + TINY).astype(np.float32).repeat(size)[: len(peaks)]
    return Clock(peaks, per_symbol, 2 * CLOCK_WINDOW).centres(CLOCK_WINDOW) + lead


def first_estimates(signal: Signal, prior: Prior, memory: float) -> Estimates:
    carriers = np.zeros(1) if prior.centred else centroid(signal, prior.index)
    samples = signal.samples if prior.centred else _centred(signal, carriers)
    centres = _symbol_centres(samples, signal.per_symbol, prior.index)
    extra = np.arange(1, -len(centres) % BLOCK + 1)
    centres = np.append(centres, centres[-1] + extra * signal.per_symbol)
    places = centres[BLOCK // 2 :: BLOCK] / round(BLOCK * signal.per_symbol) - 0.5
    carriers = np.interp(places, np.arange(len(carriers)), carriers)
    each = np.ones(len(carriers))
    return Estimates(centres, carriers, prior.index * each, memory * each)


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
    tones = np.add.outer(carriers, np.array([-0.5, 0.5]) * prior.index).astype(np.float32)
    correlations = correlate(samples, tones[:, None, :] * sample_times(signal)[:, None])
    # The carrier is taken out between symbols too, and loud blocks count no more than others.
    steps = carriers.repeat(BLOCK).astype(np.float64)
    turns = phasors(-np.cumsum(steps)).reshape(-1, BLOCK) / np.sqrt(levels(samples))[:, None]
    for tone in range(2):
        correlations[:, :, tone] *= turns
    indices, offsets = prior.index + prior.index_reach * GRID, prior.carrier_reach * GRID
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
