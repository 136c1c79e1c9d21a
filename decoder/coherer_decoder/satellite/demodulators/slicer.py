"""Slice a discriminator's symbols: find their two levels and their noise, and compute LLRs.

An FM receiver is loudest when there is no signal, which spoils any window that reaches past the end
of a burst. Each block therefore takes its estimates from the window before, around or after it,
whichever has the most open eye (Kuwahara's filter).
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb

BLOCK_SYMBOLS = 8  # The estimates are constant over each block of this many symbols.
WINDOW_BLOCKS = 21  # A longer window gives steadier estimates, and misses a short burst.
CENTRED_ADVANTAGE = 1.5  # A window to one side is used only if its SNR is this many times better.
CLICK_LIMIT = 2.2  # A click is clipped to this many times the level, before it enters an estimate.
MAX_VALUE = 8.0  # Beyond this many times the level, a value's size carries no more information.
MIN_VARIANCE = 2e-3  # It keeps the SNR of noiseless audio finite.
WEIGHT_VARIANCE = 0.05  # Below about this variance, a cleaner symbol gains little weight in a fit.
MIN_SPREAD = 0.05  # It keeps the regression's divisor from 0 in a run of equal symbols.
# The eye's SNR is that of the values about their own decisions, which is 1.75 for noise. The LLRs
# fade in between two SNRs, which can be lower over a longer window.
SHORT_FADE, LONG_FADE, LONG_WINDOW_BLOCKS = (3.8, 5.0), (2.5, 2.9), 101
# The long window's SNR counts for at most this many times the short one's, to keep a burst's ends.
MAX_LONG_SNR_RATIO = 1.3
# The baseline's wander is measured in blocks of this many symbols, and its smoothing widths are
# compared over so many blocks. Errors are clipped, so that a click does not move the baseline.
WANDER_SYMBOLS, WANDER_TRIAL_BLOCKS, MAX_WANDER_ERROR = 4, 101, 0.7
# Decisions hide some noise. Within a tenth, the true variance is v (1 + HIDDEN_NOISE v²).
HIDDEN_NOISE = 3.5
CLICK_VARIANCE = 4.0  # that of a symbol on which a click falls
# Clicks are counted as the values this many standard deviations beyond their level, over so many
# symbols. A longer count is steadier, and follows a fade later.
CLICK_SIGMAS, CLICK_SYMBOLS = 3, 512
MIN_CLICK_RATE, MAX_CLICK_RATE = 1e-5, 0.3  # The lower limit also bounds the LLRs.


class Eye(NamedTuple):
    """Sliced symbols. Each array has one value for each symbol."""

    values: Array  # centred, and scaled to levels of ±1
    level: Array  # the amplitude by which the values were divided
    variance: Array  # of the noise about the levels
    presence: Array  # from 0 in noise to 1 in a signal


def _each_symbol(blocks: Array, count: int) -> Array:
    return np.repeat(blocks, BLOCK_SYMBOLS)[:count]


def _means(values: Array, window: int = WINDOW_BLOCKS) -> Array:
    """Return the mean over the window around each block."""
    blocks = bb.block_sums(values, BLOCK_SYMBOLS) / BLOCK_SYMBOLS
    return bb.moving_mean(blocks, window) / bb.moving_mean(np.ones_like(blocks), window)


def _best_windows(snr: Array) -> Array:
    """Return, for each block, the middle of the best window that holds the block."""
    middles = np.arange(len(snr))
    best, top = middles, snr * CENTRED_ADVANTAGE
    for shift in (-(WINDOW_BLOCKS // 2), WINDOW_BLOCKS // 2):
        moved = np.clip(middles + shift, 0, len(snr) - 1)
        best, top = np.where(snr[moved] > top, moved, best), np.maximum(snr[moved], top)
    return best


def _fit(values: Array, decisions: Array) -> tuple[Array, Array, Array]:
    """Return the middle, the level and the SNR of each block, by regression on `decisions`."""
    mean, balance = _means(values), _means(decisions)
    spread = np.maximum(1 - balance**2, MIN_SPREAD)
    level = np.maximum((_means(values * decisions) - mean * balance) / spread, 1e-6)
    noise = np.maximum(_means(values**2) - mean**2 - level**2 * spread, MIN_VARIANCE * level**2)
    snr = level**2 / (noise + bb.TINY)
    best = _best_windows(snr)
    return (mean - level * balance)[best], level[best], snr[best]


def hard_decisions(values: Array) -> Array:
    return np.copysign(np.float32(1), values)


def first_middle(values: Array) -> Array:
    """Return a first estimate of the value halfway between the levels.

    The skew corrects for HDLC flags, which are at one level for 7 symbols in 8.
    """
    mean = _means(values)
    square = _means(values**2)
    variance = np.maximum(square - mean**2, bb.TINY)
    skew = _means(values * values * values) - 3 * mean * square + 2 * mean * mean * mean
    reach = np.sqrt(variance)
    return _each_symbol(mean + np.clip(skew / (2 * variance), -reach, reach), len(values))


def _fade(snr: Array, between: tuple[float, float]) -> Array:
    return np.clip((snr - between[0]) / (between[1] - between[0]), 0, 1)


def fit_eye(values: Array, middle: Array | float, passes: int) -> Eye:
    """Alternate between deciding the symbols and fitting their levels, starting from `middle`."""
    count, limited = len(values), values
    for _ in range(passes):
        middles, levels, snr = _fit(limited, hard_decisions(values - middle))
        middle, level = _each_symbol(middles, count), _each_symbol(levels, count)
        limited = np.clip(values, middle - CLICK_LIMIT * level, middle + CLICK_LIMIT * level)
    scaled = (values - middle) / level
    sizes = np.minimum(np.abs(scaled), CLICK_LIMIT)
    signal = _means(sizes, LONG_WINDOW_BLOCKS) ** 2
    long_snr = signal / np.maximum(_means(sizes**2, LONG_WINDOW_BLOCKS) - signal, MIN_VARIANCE)
    long_snr = np.minimum(long_snr, MAX_LONG_SNR_RATIO * snr)
    presence = np.maximum(_fade(snr, SHORT_FADE), _fade(long_snr, LONG_FADE))
    return Eye(scaled, level, _each_symbol(1 / (snr + 0.1), count), _each_symbol(presence, count))


def without_wander(eye: Eye, widths: tuple[int, ...]) -> Array:
    """Return the values, less the baseline that AC coupling or a retuned receiver leaves."""
    errors = eye.values - hard_decisions(eye.values)
    errors = np.clip(errors, -MAX_WANDER_ERROR, MAX_WANDER_ERROR) * eye.presence
    means = bb.block_sums(errors, WANDER_SYMBOLS) / WANDER_SYMBOLS
    baseline = bb.adaptive_mean(means, widths, WANDER_TRIAL_BLOCKS)
    return eye.values - np.repeat(baseline, WANDER_SYMBOLS)[: len(errors)]


def log_likelihood_ratios(eye: Eye) -> Array:
    """Return the LLRs for Gaussian noise mixed with clicks, which lie far beyond the levels."""
    variance = eye.variance * (1 + HIDDEN_NOISE * eye.variance**2)
    sizes = np.minimum(np.abs(eye.values), MAX_VALUE)
    outliers = (sizes > 1 + CLICK_SIGMAS * np.sqrt(variance)).astype(np.float32)
    rate = 2 * bb.local_mean(outliers, CLICK_SYMBOLS, eye.presence**2 / variance) + variance**2 / 4
    rate = np.clip(rate, MIN_CLICK_RATE, MAX_CLICK_RATE)

    def density(errors: Array) -> Array:
        squares = errors**2 / -2
        gaussian = np.exp(np.maximum(squares / variance, -40)) / np.sqrt(variance)
        return gaussian + rate * np.exp(squares / CLICK_VARIANCE) / CLICK_VARIANCE**0.5

    return np.copysign(np.log(density(sizes - 1) / density(sizes + 1)), eye.values) * eye.presence
