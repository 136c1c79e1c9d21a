"""The matched filter for a pulse, at any sample rate and at any point between two samples."""

import math

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_dsp.modes.waveform import (
    CHIP_S,
    FIXED_POINT_ONE,
    PHASES,
    PREAMBLE_CHIPS,
    PREAMBLE_PULSES,
)

PASSBAND = 0.45  # of the sample rate, on each side: the receiver's filter just avoids aliasing
MAX_BANDWIDTH_HZ = 4e6  # A transponder's edges are no sharper than this, at any sample rate.
MAX_TAPS = 12  # enough for 20 Msps
MAX_PULSE_SAMPLES = 16  # of a pulse with its tails: enough for 20 Msps
HALF = np.float32(0.5)

# The filter's response to a pulse in its own chip, in the next chip and in the chip after that,
# and to a steady level. The middle two are the intersymbol interference (ISI).
GAIN_NAMES = ("own", "next", "after_next", "steady")

PulseShape = Record


def pulse_shape(rate_hz: float) -> PulseShape:
    """Build the tables of a half-microsecond pulse, as it leaves the receiver's filter.

    That filter is a windowed sinc from NumPy, so that a Mode S node need not load scipy.signal.
    """
    chip_samples = rate_hz * CHIP_S
    fine = np.linspace(-4, 4, 1025)  # times, in chips
    cutoff_hz = min(PASSBAND * rate_hz, MAX_BANDWIDTH_HZ)
    response = np.sinc(cutoff_hz * 1e-6 * fine) * np.hanning(len(fine))
    pulse = np.convolve(abs(fine) < 0.5, response / response.sum(), "same")
    count, width = 4 * math.ceil((chip_samples + 2) / 4), 8 * math.ceil((chip_samples + 4) / 8)
    phases = (np.arange(PHASES)[:, None] + 0.5) / PHASES
    tap_chips, pulse_chips = (
        (np.arange(samples) - (samples / 2 - 1) - phases) / chip_samples
        for samples in (count, width)
    )
    taps = np.interp(tap_chips, fine, pulse) / chip_samples
    shape = record(
        chip_samples="f8",  # the length of a chip
        tap_count="i8",  # a multiple of four
        taps=("f4", (PHASES, MAX_TAPS)),
        pulse_samples="i8",  # a multiple of eight
        pulse=("f4", (PHASES, MAX_PULSE_SAMPLES)),  # with the tails that the taps leave out
        gains=([(name, "f4") for name in GAIN_NAMES], PHASES),
    )
    shape.chip_samples, shape.tap_count, shape.taps[:, :count] = chip_samples, count, taps
    shape.pulse_samples, shape.pulse[:, :width] = width, np.interp(pulse_chips, fine, pulse)
    for later, name in enumerate(("own", "next", "after_next")):
        shape.gains[name] = (taps * np.interp(tap_chips - later, fine, pulse)).sum(axis=1)
    shape.gains["steady"] = taps.sum(axis=1)
    return shape


def new_chip_gains(chips: int) -> Record:
    """Make a record with an array for each of the filter's gains, to be filled by `chip_gains`."""
    return record(**dict.fromkeys(GAIN_NAMES, ("f4", chips)))


@kernel
def expected_pulses(llr: Array, pulses: Array) -> None:
    """Fill `pulses` with the probability that each chip holds a pulse, given the bits' LLRs."""
    pulses[:PREAMBLE_CHIPS] = 0
    for k in PREAMBLE_PULSES:
        pulses[k] = 1
    data = pulses[PREAMBLE_CHIPS:]
    for b in range(len(llr)):
        swing = HALF * llr[b] / np.sqrt(np.float32(3) + llr[b] * llr[b])  # near tanh(llr / 2) / 2
        data[2 * b], data[2 * b + 1] = HALF + swing, HALF - swing


@kernel
def first_position(start: float, shape: PulseShape) -> int:
    """Return the fixed-point position of the first tap, for the chip that begins at `start`."""
    return int((start + shape.chip_samples / 2 - (shape.tap_count // 2 - 1)) * FIXED_POINT_ONE)


@kernel
def phase_of(position: int | np.uint64) -> np.uint64:
    """Return the index of the taps for the fraction of a sample in a fixed-point position."""
    return np.uint64(position) // np.uint64(FIXED_POINT_ONE // PHASES) % np.uint64(PHASES)


@kernel
def match_chips(
    i: Array, q: Array, start: float, shape: PulseShape, real: Array, imag: Array
) -> None:
    """Filter each chip of a burst that begins `start` samples into `i` and `q`."""
    step, taps = int(shape.chip_samples * FIXED_POINT_ONE), shape.taps
    real[:] = 0
    imag[:] = 0
    # Unsigned indices spare Numba's test for a negative one.
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for group in range(0, shape.tap_count, 4):
        position, g = first_position(start, shape) + group * FIXED_POINT_ONE, np.uint64(group)
        for k in range(len(real)):
            n, phase = np.uint64(position) // np.uint64(FIXED_POINT_ONE), phase_of(position)
            a = taps[phase, g]
            b = taps[phase, g + one]
            c = taps[phase, g + two]
            d = taps[phase, g + three]
            real[k] += a * i[n] + b * i[n + one] + c * i[n + two] + d * i[n + three]
            imag[k] += a * q[n] + b * q[n + one] + c * q[n + two] + d * q[n + three]
            position += step


@kernel
def chip_gains(start: float, shape: PulseShape, count: int, out: Record) -> None:
    """Fill `out` with the filter's gains at each of `count` chips. They vary with its phase."""
    position, step = first_position(start, shape), int(shape.chip_samples * FIXED_POINT_ONE)
    for k in range(count):
        gains = shape.gains[phase_of(position)]
        out.own[k], out.next[k] = gains.own, gains.next
        out.after_next[k], out.steady[k] = gains.after_next, gains.steady
        position += step
