"""The shape of a Mode S burst at one sample rate, as the tables that the magnitude kernels read.

A fast stream is decimated before its magnitudes are taken. These tables, and the kernels that read
them, count positions in samples at that decimated rate.
"""

import math

import numpy as np

from coherer_core.kernels import Array, Record, record
from coherer_dsp.modes.formats import LONG_BITS, SHORT_BITS

PREAMBLE_PULSES = (0, 2, 7, 9)  # the chips of the preamble that hold a pulse
PREAMBLE_CHIPS = 16
SHORT_CHIPS = PREAMBLE_CHIPS + 2 * SHORT_BITS
LONG_CHIPS = PREAMBLE_CHIPS + 2 * LONG_BITS
CHIP_S = 0.5e-6

PHASES = 32  # the positions between two samples for which a filter has taps
FIXED_POINT_ONE = 1 << 20  # Positions are fixed-point, so that a step of one chip is one addition.
MAGNITUDE_RATE_HZ = 2.4e6  # Faster streams are decimated, to no less than this rate.
# From this rate up a pulse spans nearly two samples, which are summed to filter out noise.
MIN_SUMMING_RATE_HZ = 3.2e6
SLOPE_CHIPS = 0.1  # The ISI's slope is taken over a typical timing error.

# The matched filter for a pulse at one phase, and its response to pulses of amplitude 1.
CHIP_FILTER = np.dtype(
    [
        ("taps", "f4", 3),
        ("own_gain", "f4"),  # to the chip's own pulse
        ("isi_gain", "f4"),  # to the next chip's pulse: the intersymbol interference (ISI)
    ]
)

Waveform = Record


def waveform(rate_hz: float) -> Waveform:
    """Build the tables for a stream that is sampled at `rate_hz`."""
    decimation = max(int(rate_hz / MAGNITUDE_RATE_HZ), 1)
    summed = round(rate_hz * CHIP_S) if rate_hz >= MIN_SUMMING_RATE_HZ else 1
    chip_samples = rate_hz / decimation * CHIP_S
    # A pulse's edges are modelled as Gaussian. The receiver's filter blurs them by 0.4 of a
    # sample, and the moving sum adds its own standard deviation.
    edge_chips = math.hypot(0.8e6 / rate_hz, math.sqrt((summed**2 - 1) / 12) * 2e6 / rate_hz)

    def pulse(chips: Array) -> Array:
        erf = np.vectorize(math.erf)
        rise, fall = ((chips + side) / edge_chips / math.sqrt(2) for side in (0.5, -0.5))
        return np.asarray(erf(rise) - erf(fall)) / 2

    offsets = (np.arange(3) - 0.5 - (np.arange(PHASES)[:, None] + 0.5) / PHASES) / chip_samples
    taps = pulse(offsets) ** (1 if summed == 1 else 2)  # Summed samples are filtered already.
    taps /= taps.sum(axis=1, keepdims=True)

    centres = (np.array(PREAMBLE_PULSES) + 0.5) * chip_samples + np.array([[0.0], [0.5]])
    pulse_at = np.floor(centres)
    weights = pulse((pulse_at[..., None] + np.arange(2) - centres[..., None]) / chip_samples)
    weights /= weights.sum(axis=(1, 2), keepdims=True)
    # These times lie in the preamble's two long gaps, over half a chip from any pulse.
    quiet_chips = np.concatenate([np.linspace(4.1, 5.9, 3), np.linspace(11.1, 14.9, 5)])
    wave = record(
        decimation="i8",  # input samples for each magnitude
        summed="i8",  # input samples that are added up before a magnitude is taken
        chip_samples="f8",  # the length of a chip
        filters=(CHIP_FILTER, PHASES),
        isi_slope="f4",  # how much the mean `isi_gain` grows as the pulse comes one chip nearer
        # For a preamble that starts on a sample or half a sample later, and for each of its
        # pulses: the first of the two samples under the pulse, and the weights of both.
        pulse_at=("i8", (2, 4)),
        pulse_weights=("f4", (2, 4, 2)),
        quiet_at=("i8", 8),  # samples that a preamble leaves empty at either start
    )
    wave.decimation, wave.summed, wave.chip_samples = decimation, summed, chip_samples
    wave.filters["taps"] = taps
    wave.filters["own_gain"] = (taps * pulse(offsets)).sum(axis=1)
    wave.filters["isi_gain"] = (taps * pulse(offsets - 1)).sum(axis=1)
    nearer, further = pulse(offsets - 1 + SLOPE_CHIPS), pulse(offsets - 1 - SLOPE_CHIPS)
    wave.isi_slope = (taps * (nearer - further)).sum(axis=1).mean() / (2 * SLOPE_CHIPS)
    wave.pulse_at, wave.pulse_weights = pulse_at, weights
    wave.quiet_at = np.round(quiet_chips * chip_samples + 0.25)
    return wave
