"""The shape of a Mode S burst at one sample rate, as the tables that the kernels read."""

import math

import numpy as np

from coherer_core.kernels import Array, Record, record

PREAMBLE_PULSES = (0, 2, 7, 9)  # chips
PREAMBLE_CHIPS = 16
SHORT_BITS = 56
LONG_BITS = 112
SHORT_CHIPS = PREAMBLE_CHIPS + 2 * SHORT_BITS
LONG_CHIPS = PREAMBLE_CHIPS + 2 * LONG_BITS

PHASES = 32  # positions between two samples for which there are taps
MAGNITUDE_RATE_HZ = 2.4e6  # faster streams are decimated, to no less than this


Waveform = Record


def waveform(rate_hz: float) -> Waveform:
    decimation = max(int(rate_hz / MAGNITUDE_RATE_HZ), 1)
    summed = round(rate_hz * 0.5e-6) if rate_hz >= 3.2e6 else 1
    chip = rate_hz / decimation * 0.5e-6
    # The edges are rounded by the receiver's filter, and by the sum.
    edge = math.hypot(0.8e6 / rate_hz, math.sqrt((summed**2 - 1) / 12) * 2e6 / rate_hz)

    def pulse(chips: Array) -> Array:
        erf = np.vectorize(math.erf)
        rise, fall = ((chips + side) / edge / math.sqrt(2) for side in (0.5, -0.5))
        return np.asarray(erf(rise) - erf(fall)) / 2

    offsets = (np.arange(3) - 0.5 - (np.arange(PHASES)[:, None] + 0.5) / PHASES) / chip
    taps = pulse(offsets) ** (1 if summed == 1 else 2)  # summed samples are filtered already
    taps /= taps.sum(axis=1, keepdims=True)
    responses = [(taps * pulse(offsets - later)).sum(axis=1) for later in (0, 1)]

    centres = (np.array(PREAMBLE_PULSES) + 0.5) * chip + np.array([[0.0], [0.5]])
    pulse_at = np.floor(centres)
    weights = pulse((pulse_at[..., None] + np.arange(2) - centres[..., None]) / chip)
    weights /= weights.sum(axis=(1, 2), keepdims=True)
    quiet_chips = np.concatenate([np.linspace(4.1, 5.9, 3), np.linspace(11.1, 14.9, 5)])
    wave = record(
        decimation="i8",  # samples per magnitude
        summed="i8",  # samples added up before the magnitude is taken: a pulse's worth
        chip="f8",  # magnitudes per chip
        # By phase: three taps, then the response to the chip's own pulse and to the next chip's.
        filters=("f4", (PHASES, 5)),
        # By half-sample phase and preamble pulse: the first of two magnitudes, and their weights.
        pulse_at=("i8", (2, 4)),
        pulse_weights=("f4", (2, 4, 2)),
        quiet_at=("i8", 8),  # magnitudes that a preamble leaves empty at either phase
    )
    wave.decimation, wave.summed, wave.chip = decimation, summed, chip
    wave.filters = np.column_stack([taps, *responses])
    wave.pulse_at, wave.pulse_weights = pulse_at, weights
    wave.quiet_at = np.round(quiet_chips * chip + 0.25)
    return wave
