"""Subtract a decoded message from the samples of a burst that it overlaps."""

import numpy as np

from coherer_decoder.modes import carrier
from coherer_decoder.modes.pulses import (
    ONE,
    PREAMBLE_CHIPS,
    PREAMBLE_PULSES,
    PulseShape,
    first_position,
    phase_of,
)
from coherer_queues.kernels import Array, Record, kernel

SHIFT_CHIPS = 0.3  # copies this much earlier and later absorb errors of timing and pulse shape
SWEEPS = 3  # over the shapes, which are not quite orthogonal
LEAST_CHIPS = 8  # of overlap, to be worth fitting


@kernel
def render(bits: Array, start: float, shape: PulseShape, wave: Array) -> None:
    """The message's pulses at amplitude 1, if it starts `start` samples into `wave`."""
    wave[:] = 0
    first, step = first_position(start, shape), int(shape.chip * ONE)
    for n in range(len(PREAMBLE_PULSES) + len(bits)):
        b = n - len(PREAMBLE_PULSES)
        position = first + step * (
            PREAMBLE_PULSES[n] if b < 0 else PREAMBLE_CHIPS + 2 * b + 1 - bits[b]
        )
        at, taps = position // ONE, shape.taps[phase_of(position)]
        for tap in range(max(-at, 0), min(shape.tap_count, len(wave) - at)):
            wave[at + tap] += taps[tap]


@kernel
def project_out(wave: Array, values: Array) -> None:
    """Take from `values` the multiple of `wave` that fits them best."""
    along = energy = np.float32(0)
    for n in range(len(wave)):
        along, energy = along + wave[n] * values[n], energy + wave[n] * wave[n]
    share = along / (energy + np.float32(1e-9))
    for n in range(len(wave)):
        values[n] -= share * wave[n]


@kernel
def subtract(bits: Array, start: float, shape: PulseShape, look: Record) -> bool:
    """Remove the message that starts at `start` from the look's samples, if it overlaps them."""
    first = max(int(start - shape.chip), 0)
    end = min(int(start + (PREAMBLE_CHIPS + 2 * len(bits) + 2) * shape.chip), look.span_end)
    count = end - first
    if count < LEAST_CHIPS * shape.chip:
        return False
    i, q = look.samples[0, first:end], look.samples[1, first:end]
    x, y = look.samples[2, :count], look.samples[3, :count]
    turn_x, turn_y = look.samples[4, :count], look.samples[5, :count]
    wave, slope, bend, ramp = look.shapes[0], look.shapes[1], look.shapes[2], look.shapes[3]

    # 1. The shapes that may make up the message: itself, its two derivatives, and a drift.
    render(bits, start - first, shape, wave[:count])
    render(bits, start - first - SHIFT_CHIPS * shape.chip, shape, slope[:count])
    render(bits, start - first + SHIFT_CHIPS * shape.chip, shape, bend[:count])
    for n in range(count):
        slope[n], bend[n] = bend[n] - slope[n], bend[n] + slope[n] - 2 * wave[n]
        ramp[n] = wave[n] * np.float32(n - count / 2)
        x[n], y[n] = i[n] * wave[n], q[n] * wave[n]

    # 2. Turn with its carrier, take the shapes out, and turn back.
    carrier.oscillator(carrier.frequency(x, y), turn_x, turn_y)
    carrier.derotate(i, q, turn_x, turn_y, x, y)
    for step in range(SWEEPS * len(look.shapes)):
        part = look.shapes[step % len(look.shapes), :count]
        project_out(part, x)
        project_out(part, y)
    carrier.derotate(y, x, turn_x, turn_y, q, i)  # with I and Q swapped, it turns the other way
    return True
