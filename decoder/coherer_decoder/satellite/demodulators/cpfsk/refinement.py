"""Refine the estimates from the decided symbols, smoothing forwards and backwards.

With the decided modulation removed, the residual of symbol k has the phase

    2π (carrier error) k  +  π (index error) Σ signs  -  π index (timing error) sign[k]

and each error is found by regression on its own term.
"""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import TINY, power, smoothed
from coherer_decoder.satellite.demodulators.cpfsk.waveform import (
    BLOCK_SYMBOLS,
    Estimates,
    FskSignal,
    block_means,
    smooth_blocks,
)

# Longer windows, in symbols, average more noise, and follow a change less well.
CARRIER_WINDOW = 160
INDEX_WINDOW = 416
CLOCK_WINDOW = 416
MEMORY_WINDOW = 416
AMPLITUDE_WINDOW = 96
REFERENCE_SYMBOLS = 5  # Timing errors are measured against the phase of this many symbols.
MAX_MEMORY = 0.94  # A longer phase memory gains under 0.1 dB.
# Noise can imitate this much phase noise, in rad² a symbol. A larger margin trusts the
# transmitter's oscillator more.
VARIANCE_MARGIN = 0.003
MAX_CLOCK_STEP = 0.2  # Beyond this share of a symbol, the regression is not linear.
# These floors keep the regressions' divisors from 0 in noise, or in a run of equal symbols. Higher
# floors make the estimates steadier there, and slower to converge.
MIN_AMPLITUDE, MIN_SPREAD, MIN_INDEX, MIN_STIFFNESS = 0.2, 0.1, 0.3, 0.02
MAX_SIGNAL_SHARE = 0.97  # This limit on the signal's share of the power keeps the SNR finite.


def _sums(values: Array, group: int) -> Array:
    return values.reshape(-1, group) @ np.ones(group, values.dtype)


def _phase_steps(residuals: Array, group: int, lag: int = 1) -> Array:
    """Return each sum of `group` residuals times the conjugate of the sum `lag` groups earlier."""
    sums = _sums(residuals, group)
    steps = np.zeros_like(sums)
    steps[lag:] = sums[lag:] * sums[:-lag].conj()
    return steps / group**2


def _mean(values: Array, weights: Array, window: int) -> Array:
    weights = weights + 1e-4
    means: Array = smooth_blocks(values * weights, window) / smooth_blocks(weights, window)
    return means


def refined(
    signal: FskSignal, old: Estimates, residuals: Array, signs: Array, presence: Array, group: int
) -> Estimates:
    """Return better estimates. A larger `group` is more precise, over a smaller range."""
    residuals = residuals / np.sqrt(block_means(power(residuals)) + TINY).repeat(BLOCK_SYMBOLS)
    steps, per_block = _phase_steps(residuals, group), BLOCK_SYMBOLS // group
    amplitudes = smooth_blocks(_sums(steps.real, per_block) / per_block, AMPLITUDE_WINDOW)
    strength = np.maximum(amplitudes, MIN_AMPLITUDE)
    angles = steps.imag / strength.repeat(per_block)

    # The index and the carrier. `turns` is the modulation's mean count of half turns in each group.
    turns = _sums(np.cumsum(signs, dtype=np.float64) - signs / 2, group) / group
    swings = np.diff(turns, prepend=turns[0])
    drift = _sums(angles, per_block) / per_block
    bias = _sums(swings, per_block) / per_block
    varying = swings - _mean(bias, presence, CARRIER_WINDOW).repeat(per_block)
    spread = _sums(varying**2, per_block) + MIN_SPREAD
    targets = old.indices + _sums(angles * varying, per_block) / (np.pi * spread)
    indices = _mean(targets, presence * spread, INDEX_WINDOW)
    drift = drift - np.pi * (indices - old.indices) * bias
    carriers = _mean(old.carriers + drift / (2 * np.pi * group), presence, CARRIER_WINDOW)

    # The timing.
    reference = smoothed(residuals, REFERENCE_SYMBOLS)
    changes = signs - smoothed(signs, REFERENCE_SYMBOLS)
    products = residuals * reference.conj()
    pull = smooth_blocks(block_means(products.imag * changes) * presence, CLOCK_WINDOW)
    stiffness = smooth_blocks(block_means(products.real * changes**2) * presence, CLOCK_WINDOW)
    late = -pull / (np.pi * np.maximum(indices, MIN_INDEX) * np.maximum(stiffness, MIN_STIFFNESS))
    late = np.clip(late, -MAX_CLOCK_STEP, MAX_CLOCK_STEP) * signal.per_symbol
    symbols = np.arange(len(signs))
    centres = old.centres + np.interp(symbols, symbols[BLOCK_SYMBOLS // 2 :: BLOCK_SYMBOLS], late)
    return Estimates(centres, carriers, indices, old.memories)


def best_memories(residuals: Array, presence: Array) -> Array:
    """Return the phase memory that suits the phase noise in each block's residuals.

    That memory is one minus the steady-state gain of a Kalman filter.
    """
    residuals = residuals / np.sqrt(block_means(power(residuals)) + TINY).repeat(BLOCK_SYMBOLS)
    near = _mean(block_means(_phase_steps(residuals, 1)), presence, MEMORY_WINDOW)
    far = _mean(
        _sums(_phase_steps(residuals, 4, lag=2), BLOCK_SYMBOLS // 4) / 8, presence, MEMORY_WINDOW
    )
    near, far = np.clip(abs(near), 0.01, 0.999), abs(far)
    # The autocorrelation of a random walk of phase falls as exp(-lag variance / 2). `near` has a
    # lag of 1 symbol, and `far` a lag of 8.
    variance = np.maximum(2 * np.log(near / (far + 1e-3)) / 7 - VARIANCE_MARGIN, 1e-9)
    signal = np.minimum(near * np.exp(variance / 2), MAX_SIGNAL_SHARE)
    ratio = variance / ((1 - signal) / (2 * signal))
    gains = (np.sqrt(ratio**2 + 4 * ratio) - ratio) / 2
    memories: Array = np.minimum(1 - gains, MAX_MEMORY)
    return memories
