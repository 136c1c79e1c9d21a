"""The matched filter for a pulse, at any sample rate and at any point between two samples."""

import math

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record

PREAMBLE_PULSES = (0, 2, 7, 9)
PREAMBLE_CHIPS = 16
PHASES = 32
FIXED_POINT_ONE = 1 << 20  # so that a chip's position costs one addition
MAX_BANDWIDTH_HZ = 4e6  # a transponder's edges are no sharper than this, however fast it is sampled
MAX_TAPS = 12  # at 20 Msps
SHIFT_CHIPS = 0.3  # the step over which derivatives are taken
HALF = np.float32(0.5)

PulseShape = Record


def pulse_shape(rate_hz: float) -> PulseShape:
    """A half-microsecond pulse, as a receiver whose filter just avoids aliasing would show it.

    The filter is a windowed sinc from NumPy, so that a Mode S node need not load scipy.signal.
    """
    chip = rate_hz * 0.5e-6
    fine = np.linspace(-4, 4, 1025)  # in chips
    response = np.sinc(min(0.45 * rate_hz, MAX_BANDWIDTH_HZ) * 1e-6 * fine) * np.hanning(len(fine))
    pulse = np.convolve(abs(fine) < 0.5, response / response.sum(), "same")
    count = 4 * math.ceil((chip + 2) / 4)
    chips = (
        np.arange(count) - (count / 2 - 1) - (np.arange(PHASES)[:, None] + 0.5) / PHASES
    ) / chip
    taps = np.interp(chips, fine, pulse) / chip
    isi = [(taps * np.interp(chips - later, fine, pulse)).sum(axis=1) for later in range(3)]
    early, late = (np.interp(chips + side * SHIFT_CHIPS, fine, pulse) / chip for side in (1, -1))
    shape = record(
        chip="f8",  # samples per chip
        tap_count="i8",  # a multiple of four
        taps=("f4", (PHASES, MAX_TAPS)),
        derivatives=("f4", (PHASES, 2, MAX_TAPS)),  # of the taps in time: first and second
        # By phase: the response to the chip's own pulse, to the next two chips', and to all.
        isi=("f4", (PHASES, 4)),
    )
    shape.chip, shape.tap_count, shape.taps[:, :count] = chip, count, taps
    shape.isi = np.column_stack([*isi, taps.sum(axis=1)])
    shape.derivatives[..., :count] = np.stack([late - early, late + early - 2 * taps], axis=1)
    return shape


@kernel
def expected_pulses(llr: Array, pulses: Array) -> None:
    """The probability that each chip holds a pulse."""
    pulses[:PREAMBLE_CHIPS] = 0
    for k in PREAMBLE_PULSES:
        pulses[k] = 1
    data = pulses[PREAMBLE_CHIPS:]
    for b in range(len(llr)):
        swing = HALF * llr[b] / np.sqrt(np.float32(3) + llr[b] * llr[b])  # near tanh(llr / 2) / 2
        data[2 * b], data[2 * b + 1] = HALF + swing, HALF - swing


@kernel
def first_position(start: float, shape: PulseShape) -> int:
    return int((start + shape.chip / 2 - (shape.tap_count // 2 - 1)) * FIXED_POINT_ONE)


@kernel
def phase_of(position: int) -> np.uint64:
    return np.uint64(position) // np.uint64(FIXED_POINT_ONE // PHASES) % np.uint64(PHASES)


@kernel
def match_chips(
    i: Array, q: Array, start: float, shape: PulseShape, real: Array, imag: Array
) -> None:
    """Filter each chip of a burst that begins `start` samples into `i` and `q`."""
    step, taps = int(shape.chip * FIXED_POINT_ONE), shape.taps
    real[:] = 0
    imag[:] = 0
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
def chip_isi(start: float, shape: PulseShape, count: int, out: Array) -> None:
    """Copy each chip's intersymbol interference coefficients into the four rows of `out`."""
    position, step = first_position(start, shape), int(shape.chip * FIXED_POINT_ONE)
    for k in range(count):
        phase = phase_of(position)
        for row in range(4):
            out[row, k] = shape.isi[phase, row]
        position += step
