"""Rebuild the IQ that an FM receiver's audio came from, except for its amplitude.

A click is a whole turn of phase. It swamps a symbol in the audio, but leaves the IQ unchanged. In
the IQ, a sequence detector can also reject the noise that the receiver's wide filter let in. The
audio's gain is unknown, so its levels are scaled to a guessed modulation index, which may be 15%
off.
"""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.slicer import WEIGHT_VARIANCE, Eye, hard_decisions
from coherer_dsp.satellite.downlink import RATE_HZ

PULSE_REACH = 2  # A symbol's pulse spreads over this many symbols to each side.
DC_SYMBOLS = 600  # A shorter mean of the DC follows a drift, and puts more wander on the phase.
MAX_FITTED_SYMBOLS = 8192  # More symbols fit the pulse better, and cost more CPU.
MAX_WEIGHT_RATIO = 4  # A symbol that weighs this many times less than the best is not fitted.


def emphasised(audio: Array, time_constant_s: float) -> Array:
    """Undo a single-pole de-emphasis."""
    if not time_constant_s:
        return audio
    decay = float(np.exp(-1 / (RATE_HZ * time_constant_s)))
    return np.append(audio[:1], (audio[1:] - decay * audio[:-1]) / (1 - decay))


def phase_per_index(audio: Array, eye: Eye, starts: Array) -> Array | None:
    """Return the phase in cycles for an index of 1, or None if the symbols show no deviation."""
    edges = np.interp(starts - 0.5, np.arange(len(audio)), np.cumsum(audio, dtype=np.float64))
    per_symbol = (starts[-1] - starts[0]) / (len(starts) - 1)
    swings = np.append(np.diff(edges) / per_symbol, 0).astype(np.float32)
    decisions = hard_decisions(eye.values)
    weights = eye.presence**2 / np.maximum(eye.variance, WEIGHT_VARIANCE) + np.float32(1e-4)

    def centred(values: Array) -> Array:
        return values - bb.local_mean(values, DC_SYMBOLS, weights)

    # The level of a long run is the sum of the pulse that best explains the swings.
    chosen = np.flatnonzero(
        weights[PULSE_REACH : -PULSE_REACH - 1] > weights.max() / MAX_WEIGHT_RATIO
    )
    chosen = chosen[:: len(chosen) // MAX_FITTED_SYMBOLS + 1] + PULSE_REACH
    rows = centred(decisions)[chosen[:, None] + np.arange(-PULSE_REACH, PULSE_REACH + 1)]
    covariance = rows.T @ rows + np.eye(2 * PULSE_REACH + 1) * (1 + len(chosen) / 1000)
    level = float(np.linalg.solve(covariance, centred(swings)[chosen] @ rows).sum())
    if level < 1e-6:
        return None
    middles = bb.local_mean(swings - level * decisions, DC_SYMBOLS, weights)
    swing = audio - np.interp(np.arange(len(audio)), starts, middles)
    return np.cumsum(swing) / (2 * level * per_symbol)
