"""Describe an FSK signal's parameters along a span, and compute the waveforms that they predict."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import TINY, Baseband, interpolated, phasors

BLOCK_SYMBOLS = 32  # The estimates are constant over each block of this many symbols.


class FskSignal(NamedTuple):
    baseband: Baseband
    baud: float
    bandwidth_time: float  # of the transmitter's Gaussian filter

    @property
    def samples(self) -> Array:
        return self.baseband.samples

    @property
    def per_symbol(self) -> float:
        return self.baseband.rate_hz / self.baud


class Estimates(NamedTuple):
    """A signal's parameters. There is a centre for each symbol, and the rest for each block."""

    centres: Array  # in samples
    carriers: Array  # in cycles a symbol
    indices: Array  # the modulation index
    memories: Array  # the phase reference's memory, as in `trellis`


@functools.cache
def _triangle(size: int) -> Array:
    return (size - abs(np.arange(1 - size, size))) / size**2


def smooth_blocks(values: Array, symbols: int) -> Array:
    """Smooth one value for each block, under a triangle `symbols` wide at half its height."""
    size = symbols // BLOCK_SYMBOLS
    return np.convolve(values, _triangle(size))[size - 1 : size - 1 + len(values)]


def block_means(values: Array) -> Array:
    return np.einsum("ij->i", values.reshape(-1, BLOCK_SYMBOLS)) / BLOCK_SYMBOLS


def sample_times(signal: FskSignal) -> Array:
    """Return the times at which a symbol is sampled, in symbols from its centre."""
    count = round(signal.per_symbol)
    return (np.arange(count) + 0.5) / count - 0.5


def sample_symbols(signal: FskSignal, centres: Array) -> Array:
    """Return each symbol's samples, indexed by block, symbol and sample."""
    offsets = sample_times(signal) * signal.per_symbol
    places = np.empty((len(centres), len(offsets)))
    for column, offset in enumerate(offsets):
        np.add(centres, offset, out=places[:, column])
    return interpolated(signal.samples, places.ravel()).reshape(-1, BLOCK_SYMBOLS, len(offsets))


def block_powers(samples: Array) -> Array:
    """Return each block's mean power, which is kept above 0."""
    parts = samples.reshape(len(samples), -1).view(np.float32)
    means: Array = np.einsum("ij,ij->i", parts, parts) / samples[0].size
    return means + np.float32(TINY)


@functools.lru_cache(maxsize=64)
def _phases(bandwidth_time: float, count: int) -> Array:
    """Return each pattern's phase at `count` samples and at the symbol's end.

    The phases are in cycles, for a modulation index of 1.
    """
    fine = 64  # steps in a symbol, over which the frequency is integrated
    signs = (np.arange(8) >> np.array([[2], [1], [0]]) & 1) * 2.0 - 1
    sigma = np.sqrt(np.log(2)) / (2 * np.pi * bandwidth_time)
    frequencies = gaussian_filter1d(signs.repeat(fine, axis=0), sigma * fine, axis=0)
    phases = np.cumsum(frequencies[fine : 2 * fine], axis=0) / (2 * fine)
    times = np.append((np.arange(count) + 0.5) / count, 1) * fine
    return np.column_stack([np.interp(times, range(fine + 1), [0, *each]) for each in phases.T])


def waveforms(signal: FskSignal, estimates: Estimates) -> Array:
    """Return the phases that the estimates predict, in cycles from a symbol's start.

    They are indexed by block, sample and pattern. An extra last sample lies at the symbol's end.
    """
    times = np.append(sample_times(signal) + 0.5, 1).astype(np.float32)
    shapes = _phases(signal.bandwidth_time, len(times) - 1).astype(np.float32)
    indices, carriers = (
        each.astype(np.float32)[:, None, None] for each in (estimates.indices, estimates.carriers)
    )
    cycles: Array = indices * shapes + carriers * times[:, None]
    return cycles


def correlate(samples: Array, cycles: Array) -> Array:
    """Correlate each symbol's samples with each of its block's waveforms."""
    products: Array = samples @ phasors(-cycles.ravel()).reshape(cycles.shape)
    return products
