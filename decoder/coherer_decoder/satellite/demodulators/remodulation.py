"""Rebuild the IQ that an FM receiver's audio came from, less its amplitude.

A click is a whole turn of phase. It swamps a symbol in the audio, but is nothing in the IQ, where
a sequence detector can also shut out the noise that the receiver's wide filter let in. The audio's
gain is unknown, so its levels are scaled to a guessed modulation index, which may be 15% off.
"""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.slicer import Eye
from coherer_dsp.satellite.downlink import RATE_HZ

PULSE_REACH = 2  # symbols to each side, over which a symbol's swing is spread
MIDDLE_SYMBOLS = 600  # for the DC level: fewer follow a drift, and put more wander on the phase
MAX_FITTED = 8192  # symbols


def emphasised(audio: Array, time_constant_s: float) -> Array:
    """Undo a de-emphasis of one pole."""
    if not time_constant_s:
        return audio
    decay = float(np.exp(-1 / (RATE_HZ * time_constant_s)))
    return np.append(audio[:1], (audio[1:] - decay * audio[:-1]) / (1 - decay))


def phase_per_index(audio: Array, eye: Eye, starts: Array) -> Array | None:
    """The phase in cycles for an index of 1, given the audio's symbols. None if they show none."""
    edges = np.interp(starts - 0.5, np.arange(len(audio)), np.cumsum(audio, dtype=np.float64))
    per_symbol = (starts[-1] - starts[0]) / (len(starts) - 1)
    swings = np.append(np.diff(edges) / per_symbol, 0).astype(np.float32)
    decisions = np.copysign(np.float32(1), eye.values)
    weights = eye.presence**2 / np.maximum(eye.variance, 0.05) + np.float32(1e-4)

    def centred(values: Array) -> Array:
        return values - bb.local_mean(values, MIDDLE_SYMBOLS, weights)

    # The level of a long run is the sum of the pulse that best explains the swings.
    chosen = np.flatnonzero(weights[PULSE_REACH : -PULSE_REACH - 1] > weights.max() / 4)
    chosen = chosen[:: len(chosen) // MAX_FITTED + 1] + PULSE_REACH
    rows = centred(decisions)[chosen[:, None] + np.arange(-PULSE_REACH, PULSE_REACH + 1)]
    covariance = rows.T @ rows + np.eye(2 * PULSE_REACH + 1) * (1 + len(chosen) / 1000)
    level = float(np.linalg.solve(covariance, centred(swings)[chosen] @ rows).sum())
    if level < 1e-6:
        return None
    middles = bb.local_mean(swings - level * decisions, MIDDLE_SYMBOLS, weights)
    swing = audio - np.interp(np.arange(len(audio)), starts, middles)
    return np.cumsum(swing) / (2 * level * per_symbol)
