"""Estimate the carrier, the clock and the modulation index, before any symbol is decided."""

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
    BLOCK_SYMBOLS,
    Estimates,
    FskSignal,
    block_powers,
    correlate,
    sample_times,
    smooth_blocks,
)
from coherer_decoder.satellite.demodulators.timing import BAUD_TOLERANCE, Clock

WIDE_INDEX = 1.35  # Above this modulation index, the two tones are filtered separately.
# Longer windows, in symbols, average more noise, and mix more of one burst into the next.
CARRIER_WINDOW = 1024
SEARCH_WINDOW = 288
SPECTRUM_BLOCKS = 2  # Longer spectra tell a steady tone from data better, and follow drift worse.
# The centroid is a mean on a circle that is this many baud rates around. A smaller circle gives a
# steadier centroid, but fails at an index near 1.
CIRCLE_BAUDS = 3.0
PASSBAND_SHARE = 0.42  # The filter is flat to this share of the sample rate, on each side of 0.
# In finding the clock, a burst weighs at most this many times as much as noise. With more, a strong
# burst drowns a weak one.
MAX_WEIGHT = 6.0
# The clock's line is made with a filter this many symbols long, and with a lag of this many symbols
# over the index. A longer filter passes less noise, and less of the line.
TIMING_SYMBOLS = 0.7
GRID = np.linspace(-1, 1, search.SIDE)


class Prior(NamedTuple):
    """The ranges in which to search. Each reach extends to both sides."""

    modulation_index: float
    index_reach: float
    carrier_reach: float  # in cycles a symbol
    audio: bool  # In audio the tones are centred on 0, and the noise may be louder than they are.
    baud_tolerance: float = BAUD_TOLERANCE
    clock_window: int = 512  # in symbols


def centroid(signal: FskSignal, index: float) -> Array:
    """Return the spectrum's centre, in cycles a symbol, for each SPECTRUM_BLOCKS of samples.

    The centre is a circular mean. Wide tones are a whole turn apart on the circle, so that both
    point the same way. The mean uses magnitudes, since with powers the tone that is sent more often
    would pull too hard.
    """
    wide, size = index > WIDE_INDEX, _spectrum_size(signal)
    rows = np.zeros(-(-len(signal.samples) // size) * size, np.complex64)
    rows[: len(signal.samples)] = signal.samples
    magnitudes = abs(scipy.fft.fft(rows.reshape(-1, size), overwrite_x=True))
    magnitudes /= magnitudes.sum(axis=1, keepdims=True) + TINY
    lag = 1 / (index if wide else CIRCLE_BAUDS)
    bins = scipy.fft.fftfreq(size, 1 / signal.per_symbol)
    # The weights sum to 0 over the filter's pass band, so that noise points nowhere.
    weights = phasors(bins * lag)
    inside = abs(bins) < PASSBAND_SHARE * signal.per_symbol
    weights = (weights - weights[inside].mean()) * inside
    means = smooth_blocks(magnitudes @ weights, CARRIER_WINDOW // SPECTRUM_BLOCKS)
    carriers: Array = np.angle(-means if wide else means) / (2 * np.pi * lag)
    return carriers


def _spectrum_size(signal: FskSignal) -> int:
    return SPECTRUM_BLOCKS * BLOCK_SYMBOLS * round(signal.per_symbol)


def _centred(signal: FskSignal, carriers: Array) -> Array:
    """Return the samples with the carriers from `centroid` mixed down to 0."""
    size, count = _spectrum_size(signal), len(signal.samples)
    steps = carriers / signal.per_symbol
    cycles = np.outer(steps.astype(np.float32), np.arange(size, dtype=np.float32))
    cycles += ((np.cumsum(steps, dtype=np.float64) - steps) * size % 1).astype(np.float32)[:, None]
    centred: Array = signal.samples * phasors(-cycles.ravel()[:count])
    return centred


def _moving_sum(samples: Array, width: int) -> Array:
    """Return the sum of each run of `width` samples. For a short run this beats a filter."""
    count = len(samples) - width + 1
    if width % 2:
        return samples if width == 1 else _moving_sum(samples, width - 1)[:count] + samples[-count:]
    halves = _moving_sum(samples, width // 2)
    sums: Array = halves[:count] + halves[-count:]
    return sums


def _peaks(samples: Array, per_symbol: float, index: float) -> tuple[Array, float]:
    """Return real samples that peak once a symbol, and their lead over its centre, in samples."""
    width = round(per_symbol)
    if index > WIDE_INDEX:
        tone = phasors(np.arange(len(samples)) * (index / 2 / per_symbol))
        low, high = (abs(_moving_sum(samples * t, width)) for t in (tone, tone.conj()))
        return abs(high - low), (width - 1) / 2
    # The line is strongest behind a filter far narrower than the signal.
    second = round(TIMING_SYMBOLS * per_symbol)
    lag = round(per_symbol * min(1, TIMING_SYMBOLS / index))
    narrow = _moving_sum(_moving_sum(samples, width), second)
    return abs((narrow[lag:] * narrow[:-lag].conj()).imag), (width + second + lag - 2) / 2


def _symbol_centres(samples: Array, per_symbol: float, prior: Prior) -> Array:
    peaks, lead = _peaks(samples, per_symbol, prior.modulation_index)
    size = round(BLOCK_SYMBOLS * per_symbol)
    loudness = smooth_blocks(block_sums(peaks, size), 2 * BLOCK_SYMBOLS) / size
    if not prior.audio:
        loudness = np.maximum(loudness, MAX_WEIGHT * np.sort(loudness)[len(loudness) // 8])
    peaks /= (loudness + TINY).astype(np.float32).repeat(size)[: len(peaks)]
    window = prior.clock_window
    return Clock(peaks, per_symbol, 2 * window, prior.baud_tolerance).centres(window) + lead


def first_estimates(signal: FskSignal, prior: Prior, memory: float) -> Estimates:
    """Return the symbols' centres and a coarse carrier, with the index that `prior` assumes."""
    carriers = np.zeros(1) if prior.audio else centroid(signal, prior.modulation_index)
    samples = signal.samples if prior.audio else _centred(signal, carriers)
    centres = _symbol_centres(samples, signal.per_symbol, prior)
    extra = np.arange(1, -len(centres) % BLOCK_SYMBOLS + 1)
    centres = np.append(centres, centres[-1] + extra * signal.per_symbol)
    places = centres[BLOCK_SYMBOLS // 2 :: BLOCK_SYMBOLS] / _spectrum_size(signal) - 0.5
    carriers = np.interp(places, np.arange(len(carriers)), carriers)
    each = np.ones(len(carriers))
    return Estimates(centres, carriers, prior.modulation_index * each, memory * each)


def _peak(scores: Array, grid: Array) -> Array:
    """Return the place on the grid where each row peaks, by a parabola through three scores."""
    rows, best = np.arange(len(scores)), np.clip(scores.argmax(axis=1), 1, len(grid) - 2)
    below, at, above = (scores[rows, best + step] for step in (-1, 0, 1))
    between = (above - below) / np.maximum(4 * at - 2 * (above + below), TINY)
    places: Array = grid[best] + np.clip(between, -1, 1) * (grid[1] - grid[0])
    return places


def search_index_and_carrier(
    signal: FskSignal, samples: Array, start: Estimates, prior: Prior, stride: int
) -> Estimates:
    """Return the likeliest index and carrier near those in `start`, from one block in `stride`."""
    samples, carriers = samples[::stride], start.carriers[::stride]
    tones = np.add.outer(carriers, np.array([-0.5, 0.5]) * prior.modulation_index).astype(
        np.float32
    )
    correlations = correlate(samples, tones[:, None, :] * sample_times(signal)[:, None])
    # The carrier is taken out between symbols too, and loud blocks count no more than others.
    steps = carriers.repeat(BLOCK_SYMBOLS).astype(np.float64)
    turns = (
        phasors(-np.cumsum(steps)).reshape(-1, BLOCK_SYMBOLS)
        / np.sqrt(block_powers(samples))[:, None]
    )
    for tone in range(2):
        correlations[:, :, tone] *= turns
    indices, offsets = prior.modulation_index + prior.index_reach * GRID, prior.carrier_reach * GRID
    scores = search.score(correlations, indices, offsets)
    for _ in range(2):
        size = SEARCH_WINDOW // BLOCK_SYMBOLS // stride | 1
        scores = uniform_filter1d(scores, size, axis=0, mode="constant")
    rows, count = np.arange(len(scores)), len(start.carriers)
    index, offset = np.divmod(scores.reshape(len(rows), -1).argmax(axis=1), search.SIDE)
    return start._replace(
        carriers=start.carriers + _peak(scores[rows, index], offsets).repeat(stride)[:count],
        indices=_peak(scores[rows, :, offset], indices).repeat(stride)[:count],
    )
