"""Equalise with fractionally spaced taps, fitted to a span's own decisions by least squares.

The taps undo the distortion of the transmitter's pulse and the station's filters, which is taken to
be the same throughout the span.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import TINY, interpolated

RIDGE = 2e-4  # More regularisation keeps the taps small on a repeating pattern, and equalises less.
MAX_TRAINING_SYMBOLS = 8192  # More symbols fit better, and cost more CPU.
MAX_WEIGHT_RATIO = 20  # A symbol that weighs this many times less than the best is left out.
MIN_SYMBOLS_PER_TAP = 4  # With fewer, the taps would mostly fit the noise.
CHANCE_MARGIN = 1.5  # A fit must gain this many times as much as fitting noise would.


def twice_a_symbol(samples: Array, centres: Array) -> Array:
    """Return the samples at each symbol's centre, and halfway to the next centre."""
    places = np.repeat(centres, 2)
    places[1:-1:2] += np.diff(centres) / 2
    return interpolated(samples, places)


def equalised(
    branches: Sequence[Array], values: Array, decisions: Array, weights: Array, reach: int
) -> Array:
    """Return `values` moved towards `decisions`, by taps on `reach` symbols to each side.

    Each branch is real, with two samples a symbol. Symbols count in the fit by their `weights`.
    """
    windows = [sliding_window_view(np.pad(b, 2 * reach), 4 * reach + 1)[::2] for b in branches]
    chosen = np.flatnonzero(weights > weights.max() / MAX_WEIGHT_RATIO)
    chosen = chosen[:: len(chosen) // MAX_TRAINING_SYMBOLS + 1 | 1]
    count = len(branches) * (4 * reach + 1)
    if len(chosen) < MIN_SYMBOLS_PER_TAP * count:
        return values
    scale = np.sqrt(weights[chosen])
    rows = np.hstack([window[chosen] for window in windows]) * scale[:, None]
    actual, wanted = values[chosen] * scale, decisions[chosen] * scale
    gain = float(actual @ wanted) / (float(actual @ actual) + TINY)
    errors = wanted - gain * actual
    covariance, correlation = (rows.T @ rows).astype(float), (errors @ rows).astype(float)
    covariance += np.eye(count) * (RIDGE * np.trace(covariance) / count + TINY)
    taps = np.linalg.solve(covariance, correlation)
    # Shrink the taps by the share of their gain that fitting noise would give (James and Stein).
    gained = float(taps @ correlation)
    by_chance = (float(errors @ errors) - gained) * count / len(chosen)
    if gained <= CHANCE_MARGIN * by_chance or gain <= 0:
        return values
    taps *= (1 - CHANCE_MARGIN * by_chance / gained) / gain
    moved = values.copy()
    for branch, branch_taps in zip(
        branches, np.split(taps.astype(np.float32), len(branches)), strict=True
    ):
        moved += np.correlate(np.pad(branch, 2 * reach), branch_taps)[::2]
    return moved
