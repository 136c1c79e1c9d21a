"""Demodulate a burst again from its samples, using the phase that the first look ignored."""

import numpy as np

from coherer_decoder.modes import carrier
from coherer_decoder.modes.equaliser import (
    expected_levels,
    expected_pulses,
    fit_levels,
    soft_bits,
    weigh_chips,
)
from coherer_decoder.modes.parity import LONG_BITS
from coherer_decoder.modes.pulses import (
    PREAMBLE_CHIPS,
    PREAMBLE_PULSES,
    PulseShape,
    chip_overlaps,
    match_chips,
)
from coherer_queues.kernels import Array, Record, kernel, record
from coherer_queues.samples import unpack_samples

LONG_CHIPS = PREAMBLE_CHIPS + 2 * LONG_BITS
TIMING_STEP_CHIPS = 0.25  # also the furthest that one step moves a burst
ROW = LONG_CHIPS + 16


ROUGH_NATS = 6.0  # the sureness of a bit whose chips differ by a whole pulse
MARGIN_CHIPS = 4  # on each side of a burst: room for the filter, and for the timing to move
MOST_SAMPLES = 2560  # a long burst and its margins, at 20 Msps

Look = Record


def look_room() -> Look:
    """Room for one second look."""
    return record(
        sample_count="i8",
        span_end="i8",  # silence follows
        shapes=("f4", (4, MOST_SAMPLES)),  # of a message that is being subtracted
        samples=(
            "f4",
            (6, MOST_SAMPLES),
        ),  # I and Q as received, without the carrier, of the carrier
        chip_i=("f4", ROW),  # by chip: the matched filter's output
        chip_q=("f4", ROW),
        phasors=("f4", (4, ROW)),  # those of the pulses, then those that follow their phase
        level=("f4", ROW),  # the part in phase with the carrier, or the magnitude
        across=("f4", ROW),  # the part across the carrier, which is noise
        pulses=("f4", ROW),  # the chance of a pulse
        model=("f4", ROW),
        weight=("f4", ROW),
        overlaps=("f4", (4, ROW)),
        work=("f4", (4, ROW)),
    )


@kernel
def load_span(
    frame: Record, raw: Array, sample_format: int, shape: PulseShape, look: Look
) -> float:
    """Unpack the frame's samples, with silence for any that it lacks. Returns the burst's start."""
    lead = int(MARGIN_CHIPS * shape.chip)
    look.sample_count = count = int((LONG_CHIPS + 2 * MARGIN_CHIPS) * shape.chip) + 2
    shift = lead - frame.span_lead
    first = max(shift, 0)
    look.span_end = end = max(min(shift + frame.span_count, count), first)
    i, q = look.samples[0, :count], look.samples[1, :count]
    i[:first], q[:first], i[end:], q[end:] = 0, 0, 0, 0
    unpack_samples(
        raw, sample_format, np.int64(frame.span_at) + first - shift, i[first:end], q[first:end]
    )
    return float(lead + np.float64(frame.fraction))


@kernel
def remove_carrier(
    start: float, amplitude: float, chips: int, shape: PulseShape, look: Look
) -> float:
    """Estimate the carrier from the pulses expected, and derotate. Returns radians a sample."""
    samples, real, imag = look.samples, look.chip_i[:chips], look.chip_q[:chips]
    x, y = look.phasors[0, :chips], look.phasors[1, :chips]
    match_chips(samples[0], samples[1], start, shape, real, imag)
    carrier.pulse_phasors(real, imag, look.pulses, amplitude, x, y)
    turn = carrier.frequency(x, y) / shape.chip
    count = min(int(start + (chips + 4) * shape.chip), look.sample_count)
    carrier.oscillator(turn, samples[4, :count], samples[5, :count])
    carrier.derotate(samples[0, :count], samples[1], samples[4], samples[5], samples[2], samples[3])
    return turn


@kernel
def measure(
    start: float, amplitude: float, chips: int, coherent: bool, shape: PulseShape, look: Look
) -> tuple[float, float, float]:
    """Take each chip's level at one timing, and fit the expected pulses to them."""
    real, imag, level, across = (
        look.chip_i[:chips],
        look.chip_q[:chips],
        look.level[:chips],
        look.across,
    )
    row = 2 if coherent else 0
    match_chips(look.samples[row], look.samples[row + 1], start, shape, real, imag)
    if coherent:
        x, y = look.phasors[0, :chips], look.phasors[1, :chips]
        carrier.pulse_phasors(real, imag, look.pulses, amplitude, x, y)
        carrier.follow_phase(x, y, look.work[0], look.phasors[2], look.phasors[3])
        carrier.derotate(real, imag, look.phasors[2], look.phasors[3], level, across)
    else:
        for k in range(chips):
            level[k] = np.sqrt(real[k] * real[k] + imag[k] * imag[k])
    chip_overlaps(start, shape, chips, look.overlaps)
    expected_levels(look.pulses, look.overlaps, look.model[:chips])
    return fit_levels(level, look.model, look.weight)


@kernel
def refine(floor: float, amplitude: float, coherent: bool, look: Look, llr: Array) -> None:
    """Weigh each chip by how well it and its neighbours fit, and decide the bits again."""
    chips = PREAMBLE_CHIPS + 2 * len(llr)
    level, model, across, misfit = look.level[:chips], look.model, look.across, look.work[1, :chips]
    base, height, own, pulses = (
        np.float32(floor),
        np.float32(amplitude),
        look.overlaps[0],
        look.pulses,
    )
    for k in range(chips):
        error = level[k] - base - height * model[k]
        unsure = height * height * own[k] * own[k] * pulses[k] * (np.float32(1) - pulses[k])
        along = error * error + np.float32(0.5) * unsure
        both = np.float32(0.5) * (along + across[k] * across[k])
        misfit[k] = (both if coherent else along) / own[k]
    weigh_chips(misfit, amplitude, look.work[0], look.weight)
    soft_bits(level, floor, amplitude, look.weight, look.overlaps, look.work, llr)
    expected_pulses(llr, look.pulses)


@kernel
def start_afresh(start: float, shape: PulseShape, look: Look, llr: Array) -> float:
    """Rough soft bits from the samples alone. Returns the amplitude of the preamble."""
    chips = PREAMBLE_CHIPS + 2 * len(llr)
    real, imag, level = look.chip_i[:chips], look.chip_q[:chips], look.level
    match_chips(look.samples[0], look.samples[1], start, shape, real, imag)
    for k in range(chips):
        level[k] = np.sqrt(real[k] * real[k] + imag[k] * imag[k])
    amplitude = 1e-20
    for k in PREAMBLE_PULSES:
        amplitude += level[k] / len(PREAMBLE_PULSES)
    data, scale = level[PREAMBLE_CHIPS:], np.float32(ROUGH_NATS / amplitude)
    for b in range(len(llr)):
        llr[b] = scale * (data[2 * b] - data[2 * b + 1])
    return amplitude / shape.overlaps[0, 0]


@kernel
def demodulate(
    start: float,
    amplitude: float,
    coherent: bool,
    rounds: int,
    shape: PulseShape,
    look: Look,
    llr: Array,
) -> tuple[float, float]:
    """Improve the soft bits `llr` of the burst in `look.samples`. Returns its start and amplitude.

    The amplitude is 0 if the samples do not look like a burst.
    """
    chips = PREAMBLE_CHIPS + 2 * len(llr)
    expected_pulses(llr, look.pulses)
    look.weight[:] = 1 / (amplitude * amplitude)
    step = TIMING_STEP_CHIPS * shape.chip
    for _ in range(rounds):
        if coherent:
            remove_carrier(start, amplitude, chips, shape, look)
        floor, height, centre = measure(start, amplitude, chips, coherent, shape, look)
        if not (height > 0 and centre > 0.1):
            return start, 0.0
        refine(floor, height, coherent, look, llr)

        expected_levels(look.pulses, look.overlaps, look.model[:chips])
        centre = fit_levels(look.level[:chips], look.model, look.weight)[2]
        early = measure(start - step, height, chips, coherent, shape, look)[2]
        late = measure(start + step, height, chips, coherent, shape, look)[2]
        shift = (late - early) / max(2 * (2 * centre - early - late), 1e-6)
        start += step * (shift if abs(shift) < 1 else 1.0 if late > early else -1.0)

        floor, amplitude, _ = measure(start, height, chips, coherent, shape, look)
        if not amplitude > 0:
            return start, 0.0
        refine(floor, amplitude, coherent, look, llr)
        expected_levels(look.pulses, look.overlaps, look.model[:chips])
        floor, amplitude, _ = fit_levels(look.level[:chips], look.model, look.weight)
        if not amplitude > 0:
            return start, 0.0
        refine(floor, amplitude, coherent, look, llr)
    return start, amplitude
