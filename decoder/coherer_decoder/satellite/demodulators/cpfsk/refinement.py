"""Decision-directed estimates, smoothed forwards and backwards.

With the decided modulation taken out, what is left of symbol k has the phase

    2π (carrier error) k  +  π (index error) Σ signs  -  π index (timing error) sign[k]

and each error is found by regression on its own term.
"""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import TINY, power, smoothed
from coherer_decoder.satellite.demodulators.cpfsk.waveform import (
    BLOCK,
    Estimates,
    Signal,
    along,
    by_block,
)

# Longer windows, in symbols, average more noise, and follow a change less well.
CARRIER_WINDOW = 160
INDEX_WINDOW = 416
CLOCK_WINDOW = 416
MEMORY_WINDOW = 416
MAX_MEMORY = 0.94  # a longer one gains under 0.1 dB
VARIANCE_MARGIN = 0.003  # rad² a symbol that noise may feign. More trusts the oscillator more.
MAX_CLOCK_STEP = 0.2  # of a symbol, beyond which the regression is not linear


def _sums(values: Array, group: int) -> Array:
    return values.reshape(-1, group) @ np.ones(group, values.dtype)


def _phase_steps(left: Array, group: int, lag: int = 1) -> Array:
    """Each sum of `group` residuals times the conjugate of an earlier one."""
    sums = _sums(left, group)
    steps = np.zeros_like(sums)
    steps[lag:] = sums[lag:] * sums[:-lag].conj()
    return steps / group**2


def _mean(values: Array, weights: Array, window: int) -> Array:
    weights = weights + 1e-4
    means: Array = along(values * weights, window) / along(weights, window)
    return means


def refined(
    signal: Signal, old: Estimates, left: Array, signs: Array, presence: Array, group: int
) -> Estimates:
    """`left` is the residuals. Larger groups of them give finer estimates, over a smaller range."""
    left = left / np.sqrt(by_block(power(left)) + TINY).repeat(BLOCK)
    steps, per_block = _phase_steps(left, group), BLOCK // group
    strength = np.maximum(along(_sums(steps.real, per_block) / per_block, 96), 0.2)
    angles = steps.imag / strength.repeat(per_block)

    # Over each group, the mean count of half turns of the modulation.
    turns = _sums(np.cumsum(signs, dtype=np.float64) - signs / 2, group) / group
    swings = np.diff(turns, prepend=turns[0])
    drift = _sums(angles, per_block) / per_block
    bias = _sums(swings, per_block) / per_block
    varying = swings - _mean(bias, presence, CARRIER_WINDOW).repeat(per_block)
    spread = _sums(varying**2, per_block) + 0.1
    targets = old.indices + _sums(angles * varying, per_block) / (np.pi * spread)
    indices = _mean(targets, presence * spread, INDEX_WINDOW)
    drift = drift - np.pi * (indices - old.indices) * bias
    carriers = _mean(old.carriers + drift / (2 * np.pi * group), presence, CARRIER_WINDOW)

    reference = smoothed(left, 5)
    changes = signs - smoothed(signs, 5)
    products = left * reference.conj()
    pull = along(by_block(products.imag * changes) * presence, CLOCK_WINDOW)
    stiffness = along(by_block(products.real * changes**2) * presence, CLOCK_WINDOW)
    late = -pull / (np.pi * np.maximum(indices, 0.3) * np.maximum(stiffness, 0.02))
    late = np.clip(late, -MAX_CLOCK_STEP, MAX_CLOCK_STEP) * signal.per_symbol
    symbols = np.arange(len(signs))
    centres = old.centres + np.interp(symbols, symbols[BLOCK // 2 :: BLOCK], late)
    return Estimates(centres, carriers, indices, old.memories)


def best_memories(left: Array, presence: Array) -> Array:
    """One less the steady gain of a Kalman filter, for the phase noise that `left` shows."""
    left = left / np.sqrt(by_block(power(left)) + TINY).repeat(BLOCK)
    near = _mean(by_block(_phase_steps(left, 1)), presence, MEMORY_WINDOW)
    far = _mean(_sums(_phase_steps(left, 4, lag=2), BLOCK // 4) / 8, presence, MEMORY_WINDOW)
    near, far = np.clip(abs(near), 0.01, 0.999), abs(far)
    # The autocorrelation of a random walk of phase falls as exp(-lag variance / 2).
    variance = np.maximum(2 * np.log(near / (far + 1e-3)) / 7 - VARIANCE_MARGIN, 1e-9)
    signal = np.minimum(near * np.exp(variance / 2), 0.97)
    ratio = variance / ((1 - signal) / (2 * signal))
    gains = (np.sqrt(ratio**2 + 4 * ratio) - ratio) / 2
    memories: Array = np.minimum(1 - gains, MAX_MEMORY)
    return memories
