"""Slice a discriminator's symbols: find their two levels and their noise, and give LLRs.

An FM receiver is loudest when it hears nothing, so a window that reaches past the end of a burst
is spoilt. Each place therefore takes its figures from the window before, around or after it,
whichever has the most open eye (Kuwahara's filter).
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb

BLOCK = 8  # symbols that share their figures
WINDOW = 21  # blocks: more give steadier figures, and miss a shorter burst
CENTRED_ADVANTAGE = 1.5  # in SNR, which a window to one side must beat
LIMIT = 2.2  # times the level, at which a click is cut before it is counted
LARGEST = 8.0  # times the level, beyond which a value says no more
LEAST_VARIANCE = 2e-3
# The eye's SNR is that of the values about their own decisions, which is 1.75 for noise. The LLRs
# fade in between two such figures, which can be lower over a longer window.
SHORT_FADE, LONG_FADE, LONG_WINDOW = (3.8, 5.0), (2.5, 2.9), 101
CLICK_VARIANCE = 4.0  # of a symbol that a click falls on
LEAST_CLICK_RATE = 1e-5


class Eye(NamedTuple):
    """One value for each symbol."""

    values: Array  # centred, and scaled to levels of ±1
    level: Array  # which they were divided by
    variance: Array  # of the noise about those levels
    presence: Array  # from 0 in noise to 1 in a signal


def _each_symbol(blocks: Array, count: int) -> Array:
    return np.repeat(blocks, BLOCK)[:count]


def _means(values: Array, window: int = WINDOW) -> Array:
    """Over the window around each block."""
    blocks = bb.block_sums(values, BLOCK) / BLOCK
    return bb.moving_mean(blocks, window) / bb.moving_mean(np.ones_like(blocks), window)


def _best_windows(snr: Array) -> Array:
    """For each block, the middle of the best window that holds it."""
    middles = np.arange(len(snr))
    best, top = middles, snr * CENTRED_ADVANTAGE
    for shift in (-(WINDOW // 2), WINDOW // 2):
        moved = np.clip(middles + shift, 0, len(snr) - 1)
        best, top = np.where(snr[moved] > top, moved, best), np.maximum(snr[moved], top)
    return best


def _fit(values: Array, decisions: Array) -> tuple[Array, Array, Array]:
    """The middle, level and SNR of each block, by regression on `decisions`."""
    mean, balance = _means(values), _means(decisions)
    spread = np.maximum(1 - balance**2, 0.05)
    level = np.maximum((_means(values * decisions) - mean * balance) / spread, 1e-6)
    noise = np.maximum(_means(values**2) - mean**2 - level**2 * spread, LEAST_VARIANCE * level**2)
    snr = level**2 / (noise + bb.TINY)
    best = _best_windows(snr)
    return (mean - level * balance)[best], level[best], snr[best]


def _decisions(values: Array) -> Array:
    return np.copysign(np.float32(1), values)


def first_middle(values: Array) -> Array:
    """Halfway between the levels. The skew allows for flags, which have one level 7 times in 8."""
    mean = _means(values)
    square = _means(values**2)
    variance = np.maximum(square - mean**2, bb.TINY)
    skew = _means(values * values * values) - 3 * mean * square + 2 * mean * mean * mean
    reach = np.sqrt(variance)
    return _each_symbol(mean + np.clip(skew / (2 * variance), -reach, reach), len(values))


def _fade(snr: Array, between: tuple[float, float]) -> Array:
    return np.clip((snr - between[0]) / (between[1] - between[0]), 0, 1)


def open_eye(values: Array, middle: Array | float, passes: int) -> Eye:
    """Decide and fit by turns, from a first guess of the `middle`."""
    count, limited = len(values), values
    for _ in range(passes):
        middles, levels, snr = _fit(limited, _decisions(values - middle))
        middle, level = _each_symbol(middles, count), _each_symbol(levels, count)
        limited = np.clip(values, middle - LIMIT * level, middle + LIMIT * level)
    scaled = (values - middle) / level
    sizes = np.minimum(np.abs(scaled), LIMIT)
    signal = _means(sizes, LONG_WINDOW) ** 2
    long_snr = signal / np.maximum(_means(sizes**2, LONG_WINDOW) - signal, LEAST_VARIANCE)
    presence = np.maximum(_fade(snr, SHORT_FADE), _fade(np.minimum(long_snr, 1.3 * snr), LONG_FADE))
    return Eye(scaled, level, _each_symbol(1 / (snr + 0.1), count), _each_symbol(presence, count))


def without_wander(eye: Eye, widths: tuple[int, ...]) -> Array:
    """The values, less the baseline that AC coupling or a retuned receiver leaves in them."""
    errors = np.clip(eye.values - _decisions(eye.values), -0.7, 0.7) * eye.presence
    baseline = bb.adaptive_mean(bb.block_sums(errors, 4) / 4, widths, 101)
    return eye.values - np.repeat(baseline, 4)[: len(errors)]


def log_likelihood_ratios(eye: Eye) -> Array:
    """For Gaussian noise with a share of clicks. A value far beyond its level is a click."""
    # Decisions hide some of the noise: this is the true variance, within a tenth.
    variance = eye.variance * (1 + 3.5 * eye.variance**2)
    sizes = np.minimum(np.abs(eye.values), LARGEST)
    outliers = (sizes > 1 + 3 * np.sqrt(variance)).astype(np.float32)
    rate = 2 * bb.local_mean(outliers, 512, eye.presence**2 / variance) + variance**2 / 4
    rate = np.clip(rate, LEAST_CLICK_RATE, 0.3)

    def density(errors: Array) -> Array:
        squares = errors**2 / -2
        gaussian = np.exp(np.maximum(squares / variance, -40)) / np.sqrt(variance)
        return gaussian + rate * np.exp(squares / CLICK_VARIANCE) / CLICK_VARIANCE**0.5

    return np.copysign(np.log(density(sizes - 1) / density(sizes + 1)), eye.values) * eye.presence
