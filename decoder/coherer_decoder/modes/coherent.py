"""Coherent demodulation of a burst from its samples, with the phase that the slicer ignores."""

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.modes.bits import LONG_BITS
from coherer_decoder.modes.equaliser import (
    expected_levels,
    fit_levels,
    soft_bits,
    weigh_chips,
)
from coherer_dsp.modes import carrier
from coherer_dsp.modes.cancellation import WORK_ROWS
from coherer_dsp.modes.matched_filter import (
    PREAMBLE_CHIPS,
    PREAMBLE_PULSES,
    PulseShape,
    chip_isi,
    expected_pulses,
    match_chips,
)

LONG_CHIPS = PREAMBLE_CHIPS + 2 * LONG_BITS
TIMING_STEP_CHIPS = 0.25  # also the furthest that one step moves a burst
ROW = LONG_CHIPS + 16


ROUGH_NATS = 6.0  # the LLR of a bit whose chips differ by a whole pulse
MARGIN_CHIPS = 4  # on each side of a burst: room for the filter, and for the timing to move
MAX_SAMPLES = 2560  # a long burst and its margins, at 20 Msps

Workspace = Record


def new_workspace() -> Workspace:
    """The workspace for demodulating one burst."""
    return record(
        sample_count="i8",
        span_end="i8",  # silence follows
        cancelling=("f4", (WORK_ROWS, MAX_SAMPLES)),
        # I and Q: as received, without the carrier, and of the carrier.
        samples=("f4", (6, MAX_SAMPLES)),
        chip_i=("f4", ROW),  # by chip: the matched filter's output
        chip_q=("f4", ROW),
        phasors=("f4", (4, ROW)),  # those of the pulses, then those that follow their phase
        level=("f4", ROW),  # the part in phase with the carrier, or the magnitude
        quadrature=("f4", ROW),  # the part in quadrature with the carrier, which is noise
        pulses=("f4", ROW),  # the probability of a pulse
        model=("f4", ROW),
        weight=("f4", ROW),
        isi=("f4", (4, ROW)),
        scratch=("f4", (4, ROW)),
    )


@kernel
def load_span(
    frame: Record, raw: Array, sample_format: int, shape: PulseShape, work: Workspace
) -> float:
    """Unpack the frame's samples, with silence for any that it lacks. Returns the burst's start."""
    lead = int(MARGIN_CHIPS * shape.chip)
    work.sample_count = count = int((LONG_CHIPS + 2 * MARGIN_CHIPS) * shape.chip) + 2
    shift = lead - frame.span_lead
    first = max(shift, 0)
    work.span_end = end = max(min(shift + frame.span_count, count), first)
    i, q = work.samples[0, :count], work.samples[1, :count]
    i[:first], q[:first], i[end:], q[end:] = 0, 0, 0, 0
    unpack_samples(
        raw, sample_format, np.int64(frame.span_at) + first - shift, i[first:end], q[first:end]
    )
    return float(lead + np.float64(frame.fraction))


@kernel
def remove_carrier(
    start: float, amplitude: float, chips: int, shape: PulseShape, work: Workspace
) -> float:
    """Estimate the carrier from the pulses expected, and derotate. Returns radians a sample."""
    samples, real, imag = work.samples, work.chip_i[:chips], work.chip_q[:chips]
    x, y = work.phasors[0, :chips], work.phasors[1, :chips]
    match_chips(samples[0], samples[1], start, shape, real, imag)
    carrier.pulse_phasors(real, imag, work.pulses, amplitude, x, y)
    carrier_offset = carrier.frequency(x, y) / shape.chip
    count = min(int(start + (chips + 4) * shape.chip), work.sample_count)
    carrier.oscillator(carrier_offset, samples[4, :count], samples[5, :count])
    carrier.derotate(samples[0, :count], samples[1], samples[4], samples[5], samples[2], samples[3])
    return carrier_offset


@kernel
def measure(
    start: float, amplitude: float, chips: int, coherent: bool, shape: PulseShape, work: Workspace
) -> tuple[float, float, float]:
    """Take each chip's level at one timing, and fit the expected pulses to them."""
    real = work.chip_i[:chips]
    imag = work.chip_q[:chips]
    level = work.level[:chips]
    quadrature = work.quadrature
    row = 2 if coherent else 0
    match_chips(work.samples[row], work.samples[row + 1], start, shape, real, imag)
    if coherent:
        x, y = work.phasors[0, :chips], work.phasors[1, :chips]
        carrier.pulse_phasors(real, imag, work.pulses, amplitude, x, y)
        carrier.track_phase(x, y, work.scratch[0], work.phasors[2], work.phasors[3])
        carrier.derotate(real, imag, work.phasors[2], work.phasors[3], level, quadrature)
    else:
        for k in range(chips):
            level[k] = np.sqrt(real[k] * real[k] + imag[k] * imag[k])
    chip_isi(start, shape, chips, work.isi)
    expected_levels(work.pulses, work.isi, work.model[:chips])
    return fit_levels(level, work.model, work.weight)


@kernel
def refine(floor: float, amplitude: float, coherent: bool, work: Workspace, llr: Array) -> None:
    """Weigh each chip by how well it and its neighbours fit, and decide the bits again."""
    chips = PREAMBLE_CHIPS + 2 * len(llr)
    level = work.level[:chips]
    model = work.model
    quadrature = work.quadrature
    squared_error = work.scratch[1, :chips]
    base = np.float32(floor)
    pulse_height = np.float32(amplitude)
    own = work.isi[0]
    pulses = work.pulses
    for k in range(chips):
        error = level[k] - base - pulse_height * model[k]
        decision_variance = (
            pulse_height * pulse_height * own[k] * own[k] * pulses[k] * (np.float32(1) - pulses[k])
        )
        in_phase = error * error + np.float32(0.5) * decision_variance
        both = np.float32(0.5) * (in_phase + quadrature[k] * quadrature[k])
        squared_error[k] = (both if coherent else in_phase) / own[k]
    weigh_chips(squared_error, amplitude, work.scratch[0], work.weight)
    soft_bits(level, floor, amplitude, work.weight, work.isi, work.scratch, llr)
    expected_pulses(llr, work.pulses)


@kernel
def initial_soft_bits(start: float, shape: PulseShape, work: Workspace, llr: Array) -> float:
    """Rough soft bits from the magnitudes alone. Returns the amplitude of the preamble."""
    chips = PREAMBLE_CHIPS + 2 * len(llr)
    real, imag, level = work.chip_i[:chips], work.chip_q[:chips], work.level
    match_chips(work.samples[0], work.samples[1], start, shape, real, imag)
    for k in range(chips):
        level[k] = np.sqrt(real[k] * real[k] + imag[k] * imag[k])
    amplitude = 1e-20
    for k in PREAMBLE_PULSES:
        amplitude += level[k] / len(PREAMBLE_PULSES)
    data, scale = level[PREAMBLE_CHIPS:], np.float32(ROUGH_NATS / amplitude)
    for b in range(len(llr)):
        llr[b] = scale * (data[2 * b] - data[2 * b + 1])
    return amplitude / shape.isi[0, 0]


@kernel
def begin(amplitude: float, work: Workspace, llr: Array) -> None:
    """Take `llr` as the first estimate of the burst in `work.samples`."""
    expected_pulses(llr, work.pulses)
    work.weight[:] = 1 / (amplitude * amplitude)


@kernel
def demodulate(
    start: float, amplitude: float, coherent: bool, shape: PulseShape, work: Workspace, llr: Array
) -> float:
    """Improve the soft bits at this timing. Returns the amplitude, or 0 if there is no burst."""
    chips = PREAMBLE_CHIPS + 2 * len(llr)
    if coherent:
        remove_carrier(start, amplitude, chips, shape, work)
    floor, amplitude, explained = measure(start, amplitude, chips, coherent, shape, work)
    if not (amplitude > 0 and explained > 0.1):
        return 0.0
    refine(floor, amplitude, coherent, work, llr)
    return amplitude


@kernel
def retime(
    start: float, amplitude: float, coherent: bool, shape: PulseShape, work: Workspace, llr: Array
) -> tuple[float, float]:
    """After `demodulate`, improve the timing and then the bits. Returns the start and amplitude."""
    chips, step = PREAMBLE_CHIPS + 2 * len(llr), TIMING_STEP_CHIPS * shape.chip
    expected_levels(work.pulses, work.isi, work.model[:chips])
    centre = fit_levels(work.level[:chips], work.model, work.weight)[2]
    early = measure(start - step, amplitude, chips, coherent, shape, work)[2]
    late = measure(start + step, amplitude, chips, coherent, shape, work)[2]
    shift = (late - early) / max(2 * (2 * centre - early - late), 1e-6)
    start += step * (shift if abs(shift) < 1 else 1.0 if late > early else -1.0)

    floor, amplitude, _ = measure(start, amplitude, chips, coherent, shape, work)
    if not amplitude > 0:
        return start, 0.0
    refine(floor, amplitude, coherent, work, llr)
    expected_levels(work.pulses, work.isi, work.model[:chips])
    floor, amplitude, _ = fit_levels(work.level[:chips], work.model, work.weight)
    if not amplitude > 0:
        return start, 0.0
    refine(floor, amplitude, coherent, work, llr)
    return start, amplitude
