"""Demodulate one burst from its samples, coherently or by magnitude.

The estimates improve each other in turn. The soft bits say where the pulses are, the pulses give
the carrier and the timing, and those give better soft bits. The matched filter takes the most CPU,
so it is applied again only if the timing or the carrier has moved far.
"""

import math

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
from coherer_dsp.modes.waveform import CHIP_S, LONG_CHIPS, PREAMBLE_CHIPS, PREAMBLE_PULSES

RAD_PER_HZ = 2 * math.pi * CHIP_S  # the turn of a carrier's phase in a chip
UNTUNED_HZ = 150e3  # Up to this offset the filter need not be tuned, since it loses under 0.2 dB.
MAX_SHIFT_CHIPS = 0.25  # the furthest that one iteration moves a burst
CHIPS_PER_LEAKAGE = 1.5  # A burst this late would leak a whole pulse more into the next chip.
ROUGH_NATS = 6.0  # the first LLR given to a bit whose chips differ by a whole pulse
MIN_R_SQUARED = 0.2  # If the pulses explain less of the levels, no more CPU is spent on the burst.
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
        filtered_at="f8",  # the start that `chip_i` and `chip_q` are for, or NaN
        filtered_chips="i8",
        filtered_rad="f8",  # the carrier that was removed before that filter, in radians a chip
        derotated_i=by_sample,  # with the carrier's offset removed
        derotated_q=by_sample,
        oscillator_i=by_sample,
        oscillator_q=by_sample,
        chip_i=by_chip,  # the matched filter's output
        chip_q=by_chip,
        pulse_i=by_chip,  # that output, weighted by the probability of a pulse
        pulse_q=by_chip,
        turned_i=by_chip,  # either of those, with the carrier's offset removed
        turned_q=by_chip,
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
    work.filtered_at = math.nan
    return float(lead + np.float64(frame.fraction))


@kernel
def filter_chips(
    start: float, chips: int, carrier_rad: float, shape: PulseShape, work: Workspace
) -> None:
    """Apply the matched filter, tuned to `carrier_rad` a chip, unless that is already done."""
    if (
        start == work.filtered_at
        and carrier_rad == work.filtered_rad
        and chips <= work.filtered_chips
    ):
        return
    i, q = work.i[:], work.q[:]
    if carrier_rad:
        count = min(int(start + (chips + MARGIN_CHIPS) * shape.chip_samples), work.sample_count)
        by_i, by_q = work.oscillator_i[:count], work.oscillator_q[:count]
        carrier.oscillator(carrier_rad / shape.chip_samples, by_i, by_q)
        i, q = work.derotated_i[:], work.derotated_q[:]
        carrier.derotate(work.i[:count], work.q[:], by_i, by_q, i, q)
    match_chips(i, q, start, shape, work.chip_i[:chips], work.chip_q[:chips])
    if start != work.filtered_at or chips > work.filtered_chips:
        chip_gains(start, shape, chips, work.gains)
    work.filtered_at, work.filtered_rad, work.filtered_chips = start, carrier_rad, chips


@kernel
def filter_tuning(carrier_rad: float) -> float:
    """Return the offset that the filter must be tuned to, for a carrier in radians a chip."""
    return carrier_rad if abs(carrier_rad) > UNTUNED_HZ * RAD_PER_HZ else 0.0


@kernel
def measure_magnitudes(chips: int, work: Workspace) -> None:
    """Take each filtered chip's magnitude as its level."""
    real, imag, level = work.chip_i, work.chip_q, work.level
    for k in range(chips):
        level[k] = np.sqrt(real[k] * real[k] + imag[k] * imag[k])


@kernel
def measure_in_phase(amplitude: float, chips: int, carrier_rad: float, work: Workspace) -> None:
    """Track the carrier's phase, and take the part of each chip in that phase as its level."""
    real, imag = work.chip_i[:chips], work.chip_q[:chips]
    if carrier_rad != work.filtered_rad:
        by_i, by_q = work.oscillator_i[:chips], work.oscillator_q[:chips]
        carrier.oscillator(carrier_rad - work.filtered_rad, by_i, by_q)
        carrier.derotate(real, imag, by_i, by_q, work.turned_i[:], work.turned_q[:])
        real, imag = work.turned_i[:chips], work.turned_q[:chips]
    x, y = work.pulse_i[:chips], work.pulse_q[:chips]
    phase_i, phase_q = work.phase_i[:], work.phase_q[:]
    carrier.pulse_phasors(real, imag, work.pulses, amplitude, x, y)
    carrier.track_phase(x, y, work.segment_sums, phase_i, phase_q)
    carrier.derotate(real, imag, phase_i, phase_q, work.level[:chips], work.quadrature[:])


@kernel
def find_carrier(amplitude: float, chips: int, work: Workspace) -> float:
    """Return the carrier's offset in radians a chip, from the expected pulses."""
    x, y = work.pulse_i[:chips], work.pulse_q[:chips]
    carrier.pulse_phasors(work.chip_i[:chips], work.chip_q[:chips], work.pulses, amplitude, x, y)
    return work.filtered_rad + carrier.frequency(x, y)


@kernel
def coherence(amplitude: float, chips: int, work: Workspace) -> float:
    """Return the mean cosine of the pulses' phase about the carrier's, after `measure_in_phase`."""
    level, quadrature, pulses = work.level, work.quadrature, work.pulses
    limit = np.float32(carrier.MAX_PULSE_POWER * amplitude * amplitude)
    in_phase = total = np.float32(1e-30)
    for k in range(chips):
        power = level[k] * level[k] + quadrature[k] * quadrature[k]
        weight = pulses[k] * limit / (power if power > limit else limit)
        in_phase, total = in_phase + weight * level[k], total + weight * np.sqrt(power)
    return float(in_phase / total)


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
def rough_soft_bits(shape: PulseShape, work: Workspace, llr: Array) -> float:
    """Fill `llr` with rough soft bits from the filtered chips. Return the preamble's amplitude."""
    measure_magnitudes(PREAMBLE_CHIPS + 2 * len(llr), work)
    level, amplitude = work.level, 1e-20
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
def demodulate(coherent: bool, work: Workspace, llr: Array) -> float:
    """Improve the soft bits from the levels. Return the amplitude, or 0 if there is no burst."""
    chips = PREAMBLE_CHIPS + 2 * len(llr)
    expected_levels(work.pulses, work.gains, work.model[:chips])
    floor, amplitude, r_squared = fit_levels(work.level[:chips], work.model, work.weight)
    if not (amplitude > 0 and r_squared > MIN_R_SQUARED):
        return 0.0
    update_soft_bits(floor, amplitude, coherent, work, llr)
    return amplitude


@kernel
def timing_error(amplitude: float, chips: int, work: Workspace) -> float:
    """Return how many chips later than the filter's start the burst begins.

    This is Mueller and Müller's detector: a late pulse leaks more into the next chip than into the
    chip before.
    """
    level, pulses, weight = work.level, work.pulses, work.weight
    first, own = work.gains.next, work.gains.own
    along = total = np.float32(1e-30)
    height = np.float32(amplitude)
    for k in range(chips - 2):
        side = pulses[k] - pulses[k + 2]
        model = first[k] * pulses[k] + first[k + 1] * pulses[k + 2]
        along += weight[k + 1] * side * (level[k + 1] - height * model)
        total += weight[k + 1] * side * side * own[k + 1]
    shift = CHIPS_PER_LEAKAGE * float(along) / (float(total) * amplitude)
    return min(max(shift, -MAX_SHIFT_CHIPS), MAX_SHIFT_CHIPS)
