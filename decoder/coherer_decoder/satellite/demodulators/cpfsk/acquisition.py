"""First estimates of the carrier, the clock and the modulation index, which need no decisions."""

import numpy as np

from coherer_decoder.satellite.demodulators.baseband import (
    TINY,
    block_sums,
    moving_mean,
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
# The clock's line is strongest behind a filter far narrower than the signal.
CLOCK_FILTER = 0.45  # of the baud rate, at half power
FIRST_MEMORY = 0.7  # a longer one decides better, and needs better estimates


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
    cycles = np.outer(steps, np.arange(size, dtype=np.float32))
    cycles += ((np.cumsum(steps, dtype=np.float64) - steps) * size % 1).astype(np.float32)[:, None]
    centred: Array = signal.samples * phasors(-cycles.ravel()[:count])
    return centred


def _filtered(samples: Array, taps: Array) -> Array:
    """The count of real `taps` is odd."""
    filtered = np.empty_like(samples)
    taps = taps.astype(np.float32)
    filtered.real = np.convolve(samples.real, taps, "same")
    filtered.imag = np.convolve(samples.imag, taps, "same")
    return filtered


def _peaks(samples: Array, per_symbol: float, index: float) -> tuple[Array, float]:
    """Real samples that peak once a symbol, and by how many samples they lead its centre."""
    if index > WIDE_INDEX:
        tone = phasors(np.arange(len(samples)) * (index / 2 / per_symbol))
        low, high = (abs(moving_mean(samples * t, per_symbol)) for t in (tone, tone.conj()))
        return abs(high - low), 0.0
    times = np.arange(-int(1.75 * per_symbol), int(1.75 * per_symbol) + 1) / per_symbol
    edge = 1.12 * CLOCK_FILTER
    narrow = _filtered(samples, np.sinc(2 * edge * times) * np.cos(times * np.pi / 4) ** 2)
    lag = round(per_symbol * min(1, 0.6 / index))
    return abs((narrow[lag:] * narrow[:-lag].conj()).imag), lag / 2


def symbol_centres(signal: Signal, carriers: Array, index: float) -> Array:
    """In samples. They may fall short of a whole block."""
    peaks, lead = _peaks(_centred(signal, carriers), signal.per_symbol, index)
    size = round(BLOCK * signal.per_symbol)
    peaks /= (moving_mean(block_sums(peaks, size), 3) / size + TINY).repeat(size)[: len(peaks)]
    return Clock(peaks, signal.per_symbol, 2 * CLOCK_WINDOW).centres(CLOCK_WINDOW) + lead


def _peak(scores: Array, grid: Array) -> Array:
    """Where each row peaks, by a parabola through three of its scores."""
    rows, best = np.arange(len(scores)), np.clip(scores.argmax(axis=1), 1, len(grid) - 2)
    below, at, above = (scores[rows, best + step] for step in (-1, 0, 1))
    between = (above - below) / np.maximum(4 * at - 2 * (above + below), TINY)
    places: Array = grid[best] + np.clip(between, -1, 1) * (grid[1] - grid[0])
    return places


def searched(
    signal: Signal, samples: Array, start: Estimates, indices: Array, reach: float
) -> Estimates:
    """The likeliest of `indices`, and of the carriers within `reach` of those at the start."""
    times = sample_times(signal)
    tones = np.add.outer(start.carriers, np.array([-0.5, 0.5]) * np.median(indices))
    correlations = correlate(samples, tones[:, None, :] * times[:, None])
    # The carrier is taken out between symbols too, and loud blocks count no more than others.
    steps = start.carriers.repeat(BLOCK).astype(np.float64)
    turns = phasors(-np.cumsum(steps)).reshape(-1, BLOCK) / np.sqrt(levels(samples))[:, None]
    for tone in range(2):
        correlations[:, :, tone] *= turns
    offsets = np.linspace(-reach, reach, search.SIDE)
    scores = along(search.score(correlations, indices, offsets), SEARCH_WINDOW)
    rows = np.arange(len(scores))
    index, offset = np.divmod(scores.reshape(len(rows), -1).argmax(axis=1), search.SIDE)
    return start._replace(
        carriers=start.carriers + _peak(scores[rows, index], offsets),
        indices=_peak(scores[rows, :, offset], indices),
    )
