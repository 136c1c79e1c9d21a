"""A fractionally spaced equaliser, fitted to a span's own decisions by least squares.

It undoes what the transmitter's pulse and the station's filters have in common over the span.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import TINY, interpolated

RIDGE = 2e-4  # of the taps' power: more keeps them tame on a repeating pattern, and equalises less
MAX_TRAINING = 8192  # symbols: more fit better, and cost more
CHANCE_MARGIN = 1.5  # times the gain that chance gives a fit, which is not believed


def twice_a_symbol(samples: Array, centres: Array) -> Array:
    """At each centre, and halfway to the next."""
    places = np.repeat(centres, 2)
    places[1:-1:2] += np.diff(centres) / 2
    return interpolated(samples, places)


def equalised(
    branches: Sequence[Array], values: Array, decisions: Array, weights: Array, reach: int
) -> Array:
    """`values`, moved towards `decisions` by taps on `reach` symbols to each side.

    Each branch is real, with two samples a symbol. Symbols count in the fit by their `weights`.
    """
    windows = [sliding_window_view(np.pad(b, 2 * reach), 4 * reach + 1)[::2] for b in branches]
    chosen = np.flatnonzero(weights > weights.max() / 20)
    chosen = chosen[:: len(chosen) // MAX_TRAINING + 1 | 1]
    count = len(branches) * (4 * reach + 1)
    if len(chosen) < 4 * count:
        return values
    scale = np.sqrt(weights[chosen])
    rows = np.hstack([window[chosen] for window in windows]) * scale[:, None]
    have, wanted = values[chosen] * scale, decisions[chosen] * scale
    gain = float(have @ wanted) / (float(have @ have) + TINY)
    errors = wanted - gain * have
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
    for branch, own in zip(branches, np.split(taps.astype(np.float32), len(branches)), strict=True):
        moved += np.correlate(np.pad(branch, 2 * reach), own)[::2]
    return moved
