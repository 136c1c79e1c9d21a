"""Demodulate one burst from its samples, coherently or by magnitude.

The estimates improve each other in turn. The soft bits say where the pulses are, the pulses give
the carrier and the timing, and those give better soft bits.
"""

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.modes import equaliser
from coherer_decoder.modes.equaliser import expected_levels, fit_levels
from coherer_dsp.modes import cancellation, carrier
from coherer_dsp.modes.matched_filter import (
    PulseShape,
    chip_gains,
    expected_pulses,
    match_chips,
    new_chip_gains,
)
from coherer_dsp.modes.waveform import LONG_CHIPS, PREAMBLE_CHIPS, PREAMBLE_PULSES

TIMING_STEP_CHIPS = 0.25  # This is also the furthest that one step moves a burst.
ROUGH_NATS = 6.0  # the first LLR given to a bit whose chips differ by a whole pulse
MIN_R_SQUARED = 0.1  # If the pulses explain less of the levels, no more CPU is spent on the burst.
MARGIN_CHIPS = 4  # on each side of a burst: room for the filter, and for the timing to move
MAX_SAMPLES = 2560  # enough for a long burst and its margins at 20 Msps

Workspace = Record


def new_workspace() -> Workspace:
    """Make the workspace for demodulating one burst."""
    by_sample, by_chip = ("f4", MAX_SAMPLES), ("f4", equaliser.MAX_CHIPS)
    return record(
        sample_count="i8",
        span_end="i8",  # The frame's samples end here, and zeros follow.
        cancellation=cancellation.new_workspace(MAX_SAMPLES).dtype,
        i=by_sample,  # as received, less any bursts that have been subtracted
        q=by_sample,
        derotated_i=by_sample,  # with the carrier's offset removed
        derotated_q=by_sample,
        oscillator_i=by_sample,
        oscillator_q=by_sample,
        chip_i=by_chip,  # the matched filter's output
        chip_q=by_chip,
        pulse_i=by_chip,  # that output, weighted by the probability of a pulse
        pulse_q=by_chip,
        phase_i=by_chip,  # unit phasors that follow the carrier's phase
        phase_q=by_chip,
        level=by_chip,  # the part in phase with the carrier, or else the magnitude
        quadrature=by_chip,  # the part in quadrature with the carrier, which is noise
        pulses=by_chip,  # the probability of a pulse
        model=by_chip,  # the level that those pulses would give, at amplitude 1
        weight=by_chip,  # the inverse of the level's variance
        squared_error=by_chip,
        gains=new_chip_gains(equaliser.MAX_CHIPS).dtype,
        equaliser=equaliser.new_workspace().dtype,
        interferer_llr=by_chip,  # the bits of a message that is being subtracted
        segment_sums=(carrier.PHASOR, equaliser.MAX_CHIPS // carrier.SEGMENT_LENGTH),
    )


@kernel
def load_span(
    frame: Record, raw: Array, sample_format: int, shape: PulseShape, work: Workspace
) -> float:
    """Unpack the frame's samples, with zeros for any that it lacks. Return the burst's start."""
    lead = int(MARGIN_CHIPS * shape.chip_samples)
    work.sample_count = count = int((LONG_CHIPS + 2 * MARGIN_CHIPS) * shape.chip_samples) + 2
    shift = lead - frame.span_lead
    first = max(shift, 0)
    work.span_end = end = max(min(shift + frame.span_count, count), first)
    i, q = work.i[:count], work.q[:count]
    i[:first], q[:first], i[end:], q[end:] = 0, 0, 0, 0
    unpack_samples(
        raw, sample_format, np.int64(frame.span_at) + first - shift, i[first:end], q[first:end]
    )
    return float(lead + np.float64(frame.fraction))


@kernel
def remove_carrier(
    start: float, amplitude: float, chips: int, shape: PulseShape, work: Workspace
) -> None:
    """Estimate the carrier's offset from the expected pulses, and derotate the samples by it."""
    real, imag = work.chip_i[:chips], work.chip_q[:chips]
    x, y = work.pulse_i[:chips], work.pulse_q[:chips]
    match_chips(work.i, work.q, start, shape, real, imag)
    carrier.pulse_phasors(real, imag, work.pulses, amplitude, x, y)
    step_rad = carrier.frequency(x, y) / shape.chip_samples
    count = min(int(start + (chips + MARGIN_CHIPS) * shape.chip_samples), work.sample_count)
    by_i, by_q = work.oscillator_i[:count], work.oscillator_q[:count]
    carrier.oscillator(step_rad, by_i, by_q)
    carrier.derotate(
        work.i[:count], work.q[:], by_i, by_q, work.derotated_i[:], work.derotated_q[:]
    )


@kernel
def measure_levels(
    start: float, amplitude: float, chips: int, coherent: bool, shape: PulseShape, work: Workspace
) -> tuple[float, float, float]:
    """Measure each chip's level at one timing, and fit the expected pulses to the levels.

    Return the fit's floor, amplitude and R².
    """
    real, imag, level = work.chip_i[:chips], work.chip_q[:chips], work.level[:chips]
    i, q = (work.derotated_i, work.derotated_q) if coherent else (work.i, work.q)
    match_chips(i, q, start, shape, real, imag)
    if coherent:
        x, y = work.pulse_i[:chips], work.pulse_q[:chips]
        phase_i, phase_q = work.phase_i[:], work.phase_q[:]
        carrier.pulse_phasors(real, imag, work.pulses, amplitude, x, y)
        carrier.track_phase(x, y, work.segment_sums, phase_i, phase_q)
        carrier.derotate(real, imag, phase_i, phase_q, level, work.quadrature[:])
    else:
        for k in range(chips):
            level[k] = np.sqrt(real[k] * real[k] + imag[k] * imag[k])
    chip_gains(start, shape, chips, work.gains)
    expected_levels(work.pulses, work.gains, work.model[:chips])
    return fit_levels(level, work.model, work.weight)


@kernel
def update_soft_bits(
    floor: float, amplitude: float, coherent: bool, work: Workspace, llr: Array
) -> None:
    """Weight each chip by how well it and the chips around it fit, and compute new soft bits."""
    chips = PREAMBLE_CHIPS + 2 * len(llr)
    level, squared_error = work.level[:chips], work.squared_error[:chips]
    model, quadrature, pulses, own = work.model, work.quadrature, work.pulses, work.gains.own
    base, pulse_height = np.float32(floor), np.float32(amplitude)
    for k in range(chips):
        error = level[k] - base - pulse_height * model[k]
        # An unsure bit lets the model follow the noise, so its own variance counts as error too.
        decision_variance = (
            pulse_height * pulse_height * own[k] * own[k] * pulses[k] * (np.float32(1) - pulses[k])
        )
        in_phase = error * error + np.float32(0.5) * decision_variance
        both = np.float32(0.5) * (in_phase + quadrature[k] * quadrature[k])
        squared_error[k] = (both if coherent else in_phase) / own[k]
    equaliser.weight_chips(squared_error, amplitude, work.equaliser, work.weight)
    equaliser.soft_bits(level, floor, amplitude, work.weight, work.gains, work.equaliser, llr)
    expected_pulses(llr, work.pulses)


@kernel
def rough_soft_bits(start: float, shape: PulseShape, work: Workspace, llr: Array) -> float:
    """Fill `llr` with rough soft bits from magnitudes alone. Return the preamble's amplitude."""
    chips = PREAMBLE_CHIPS + 2 * len(llr)
    real, imag, level = work.chip_i[:chips], work.chip_q[:chips], work.level
    match_chips(work.i, work.q, start, shape, real, imag)
    for k in range(chips):
        level[k] = np.sqrt(real[k] * real[k] + imag[k] * imag[k])
    amplitude = 1e-20
    for k in PREAMBLE_PULSES:
        amplitude += level[k] / len(PREAMBLE_PULSES)
    data, scale = level[PREAMBLE_CHIPS:], np.float32(ROUGH_NATS / amplitude)
    for b in range(len(llr)):
        llr[b] = scale * (data[2 * b] - data[2 * b + 1])
    return amplitude / shape.gains[0].own


@kernel
def set_first_estimate(amplitude: float, work: Workspace, llr: Array) -> None:
    """Take `llr` as the first estimate of the loaded burst's bits, and weight all chips alike."""
    expected_pulses(llr, work.pulses)
    work.weight[:] = 1 / (amplitude * amplitude)


@kernel
def demodulate(
    start: float, amplitude: float, coherent: bool, shape: PulseShape, work: Workspace, llr: Array
) -> float:
    """Improve the soft bits at this timing. Return the amplitude, or 0 if there is no burst."""
    chips = PREAMBLE_CHIPS + 2 * len(llr)
    if coherent:
        remove_carrier(start, amplitude, chips, shape, work)
    floor, amplitude, r_squared = measure_levels(start, amplitude, chips, coherent, shape, work)
    if not (amplitude > 0 and r_squared > MIN_R_SQUARED):
        return 0.0
    update_soft_bits(floor, amplitude, coherent, work, llr)
    return amplitude


@kernel
def refine_timing(
    start: float, amplitude: float, coherent: bool, shape: PulseShape, work: Workspace, llr: Array
) -> tuple[float, float]:
    """Improve the timing and then the soft bits, after `demodulate`.

    Return the new start and the amplitude, which is 0 if there is no burst.
    """
    # 1. Interpolate a parabola through the fit's R² at three timings.
    chips, step = PREAMBLE_CHIPS + 2 * len(llr), TIMING_STEP_CHIPS * shape.chip_samples
    expected_levels(work.pulses, work.gains, work.model[:chips])
    _, _, centre = fit_levels(work.level[:chips], work.model, work.weight)
    _, _, early = measure_levels(start - step, amplitude, chips, coherent, shape, work)
    _, _, late = measure_levels(start + step, amplitude, chips, coherent, shape, work)
    shift = (late - early) / max(2 * (2 * centre - early - late), 1e-6)
    start += step * (shift if abs(shift) < 1 else 1.0 if late > early else -1.0)

    # 2. Fit the levels and update the soft bits, twice.
    floor, amplitude, _ = measure_levels(start, amplitude, chips, coherent, shape, work)
    if not amplitude > 0:
        return start, 0.0
    update_soft_bits(floor, amplitude, coherent, work, llr)
    expected_levels(work.pulses, work.gains, work.model[:chips])
    floor, amplitude, _ = fit_levels(work.level[:chips], work.model, work.weight)
    if not amplitude > 0:
        return start, 0.0
    update_soft_bits(floor, amplitude, coherent, work, llr)
    return start, amplitude
