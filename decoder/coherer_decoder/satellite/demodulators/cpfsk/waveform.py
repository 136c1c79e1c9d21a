"""The signal's parameters along a span, and the waveforms that they predict."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import TINY, Baseband, interpolated, phasors

BLOCK = 32  # symbols that share their parameters


class Signal(NamedTuple):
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
    """The centres are one for each symbol, in whole blocks. The rest are one for each block."""

    centres: Array  # in samples
    carriers: Array  # in cycles a symbol
    indices: Array  # the modulation index
    memories: Array  # of the phase reference


@functools.cache
def _triangle(size: int) -> Array:
    return (size - abs(np.arange(1 - size, size))) / size**2


def along(values: Array, symbols: int) -> Array:
    """Smooth values by block, under a triangle that is `symbols` wide at half its height."""
    size = symbols // BLOCK
    return np.convolve(values, _triangle(size))[size - 1 : size - 1 + len(values)]


def by_block(values: Array) -> Array:
    return np.einsum("ij->i", values.reshape(-1, BLOCK)) / BLOCK


def sample_times(signal: Signal) -> Array:
    """Where each symbol is sampled, in symbols from its centre."""
    count = round(signal.per_symbol)
    return (np.arange(count) + 0.5) / count - 0.5


def sampled(signal: Signal, centres: Array) -> Array:
    """By block, symbol and sample."""
    offsets = sample_times(signal) * signal.per_symbol
    places = np.empty((len(centres), len(offsets)))
    for column, offset in enumerate(offsets):
        np.add(centres, offset, out=places[:, column])
    return interpolated(signal.samples, places.ravel()).reshape(-1, BLOCK, len(offsets))


def levels(samples: Array) -> Array:
    """Each block's mean power, or a little more than none."""
    parts = samples.reshape(len(samples), -1).view(np.float32)
    means: Array = np.einsum("ij,ij->i", parts, parts) / samples[0].size
    return means + np.float32(TINY)


@functools.lru_cache(maxsize=64)
def _phases(bandwidth_time: float, count: int) -> Array:
    """In cycles at an index of 1, for each pattern, at `count` samples and at the symbol's end."""
    fine = 64
    signs = (np.arange(8) >> np.array([[2], [1], [0]]) & 1) * 2.0 - 1
    sigma = np.sqrt(np.log(2)) / (2 * np.pi * bandwidth_time)
    frequencies = gaussian_filter1d(signs.repeat(fine, axis=0), sigma * fine, axis=0)
    phases = np.cumsum(frequencies[fine : 2 * fine], axis=0) / (2 * fine)
    times = np.append((np.arange(count) + 0.5) / count, 1) * fine
    return np.column_stack([np.interp(times, range(fine + 1), [0, *each]) for each in phases.T])


def waveforms(signal: Signal, estimates: Estimates) -> Array:
    """In cycles from a symbol's start, by block, sample and pattern. The last is at its end."""
    times = np.append(sample_times(signal) + 0.5, 1).astype(np.float32)
    shapes = _phases(signal.bandwidth_time, len(times) - 1).astype(np.float32)
    indices, carriers = (
        each.astype(np.float32)[:, None, None] for each in (estimates.indices, estimates.carriers)
    )
    cycles: Array = indices * shapes + carriers * times[:, None]
    return cycles


def correlate(samples: Array, cycles: Array) -> Array:
    """Each symbol's samples with each of its block's waveforms."""
    products: Array = samples @ phasors(-cycles.ravel()).reshape(cycles.shape)
    return products
