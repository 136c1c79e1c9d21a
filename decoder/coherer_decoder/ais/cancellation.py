"""Interference cancellation: remodulate a decoded burst and subtract it from the samples.

A burst's *body* runs from its training bits to its closing flag, at full power. The *ramps* are the
bits on either side, in which the transmitter's power rises and falls.
"""

import numpy as np

from coherer_core.kernels import Array, Number, Record, kernel, record
from coherer_decoder.ais import MAX_SAMPLES, MAX_SYMBOLS, PREAMBLE_BITS
from coherer_decoder.ais.bursts import BURST
from coherer_decoder.ais.gmsk import (
    OVERSAMPLING,
    PHASE_PULSE,
    PULSE_RADIUS,
    moving_average,
    phasor,
    power,
)
from coherer_dsp.ais import BIT_SAMPLES
from coherer_dsp.hdlc import FLAG_BITS

# The longest ramps that are subtracted. A longer tail would take the end of a later burst with it.
RAMP_BITS, TAIL_BITS = 12, 5
# The carrier is averaged over this many samples on each side. A shorter window follows fading
# better, but absorbs more of the weaker burst.
CARRIER_HALF_WINDOW = 24 * BIT_SAMPLES
FIT_ITERATIONS = 3  # more leave a smaller residue, and each costs as much as the first
TINY = np.float32(1e-30)  # keeps a divisor over 0
TRAINING_PERIOD_BITS = 4  # the training sequence's levels repeat after this many bits
# Three-point stencils for a value, its first derivative and its second derivative.
DERIVATIVES = np.array([[0.0, 1, 0], [-1, 0, 1], [1, -2, 1]])
RAMP_LENGTHS = np.geomspace(1.5, 8, 7) * BIT_SAMPLES  # the straight ramps that are fitted
# A ramp's deviation from a straight line is subtracted too, as far as its power is over this many
# times what noise and weaker bursts explain. A lower value takes more of a weaker burst with it.
RAMP_EXCESS = 2.0
MIN_RAMP_SHARE = 0.25  # a ramp with less of a burst's power than this leaves its symbols alone
RAMP_LLR = 4.0  # a symbol's mean |LLR| in noise that is as strong as the burst

# A burst, and the samples of it that have been subtracted from a frame.
REPLICA = np.dtype(
    [
        ("burst", BURST),
        ("symbols", "i1", MAX_SYMBOLS),
        ("first", "i8"),  # the frame's first sample that `waveform` covers
        ("end", "i8"),  # the sample after its last
        ("waveform", "c8", MAX_SAMPLES),
    ],
    align=True,
)


def new_scratch() -> Record:
    """Make the scratch arrays of `cancel`, most with one element for each sample of a burst."""
    return record(
        ideal=("f8", MAX_SAMPLES),  # a perfect transmitter's phase, in units of 90°
        phase=("f8", MAX_SAMPLES),  # the phase that is fitted to the samples, in radians
        gains=("c8", MAX_SAMPLES),  # the samples with the modulation removed
        carrier=("c8", MAX_SAMPLES),  # the gains, averaged over the carrier's window
        errors=("f4", MAX_SAMPLES),  # the gains' phase against the carrier
        bases=("f4", (len(DERIVATIVES), MAX_SAMPLES)),  # the functions that are fitted to `errors`
        detrended=("f4", (len(DERIVATIVES), MAX_SAMPLES)),  # without what the carrier absorbs
        bare=("f8", (RAMP_BITS + 1) * BIT_SAMPLES),  # the ideal phase of a ramp without bits
        fractions=("f4", RAMP_BITS * BIT_SAMPLES),  # a ramp's amplitude, over the body's
    )


@kernel
def frequency_level(symbols: Array, k: int, burst: Record, unmodulated: bool) -> int:
    """Return the frequency level of bit `k`, which is +1 or -1, or 0 for a bare carrier.

    The first symbols are unreliable, so early levels are copied from later training bits. With
    `unmodulated`, the ramps carry no bits.
    """
    if unmodulated and not burst.data_start - PREAMBLE_BITS <= k < burst.data_end + FLAG_BITS:
        return 0
    settled = burst.data_start - 2 * FLAG_BITS
    if k < settled:
        k = settled + (k - settled) % TRAINING_PERIOD_BITS
    return symbols[k] * symbols[k - 1] if k < len(symbols) else 0


@kernel
def remodulate(
    symbols: Array, burst: Record, unmodulated: bool, first: float, phase: Array
) -> None:
    """Fill `phase` with the ideal phase at each sample from symbol `first`, in units of 90°.

    Symbol k ends bit k.
    """
    settled_phase = 0
    for done in range(int(np.floor(first)) - 3, int(first + len(phase) / BIT_SAMPLES) + 1):
        # Bit k is centred at k - 0.5. The bits before `done` have moved the phase all the way.
        a = frequency_level(symbols, done, burst, unmodulated)
        b = frequency_level(symbols, done + 1, burst, unmodulated)
        c = frequency_level(symbols, done + 2, burst, unmodulated)
        begin = int(np.ceil((done + PULSE_RADIUS - 1.5 - first) * BIT_SAMPLES))
        for n in range(max(begin, 0), min(begin + BIT_SAMPLES, len(phase))):
            index = (first + n / BIT_SAMPLES + 0.5 - done + PULSE_RADIUS - 2) * OVERSAMPLING
            low = min(max(int(index), 0), OVERSAMPLING - 1)
            below, above = PHASE_PULSE[low::OVERSAMPLING], PHASE_PULSE[low + 1 :: OVERSAMPLING]
            lower = a * below[2] + b * below[1] + c * below[0]
            upper = a * above[2] + b * above[1] + c * above[0]
            phase[n] = settled_phase + lower + (index - low) * (upper - lower)
        settled_phase += a


@kernel
def make_bases(ideal: Array, low: int, high: int, scratch: Record) -> None:
    """Fill in the phase errors that errors of deviation, timing and bandwidth would cause.

    They are in proportion to the ideal phase, its first derivative and its second derivative.
    """
    count, values, trend = len(ideal), scratch.gains[low:high], scratch.carrier[low:high]
    for order in range(len(DERIVATIVES)):
        a, b, c = DERIVATIVES[order, 0], DERIVATIVES[order, 1], DERIVATIVES[order, 2]
        basis, detrended = scratch.bases[order], scratch.detrended[order]
        for n in range(count - 2):
            basis[n + 1] = a * ideal[n] + b * ideal[n + 1] + c * ideal[n + 2]
        basis[0], basis[count - 1] = basis[1], basis[count - 2]
        body = basis[low:high]
        for n in range(len(body)):
            values[n] = body[n]
        moving_average(values, CARRIER_HALF_WINDOW, trend)
        for n in range(len(body)):
            detrended[n] = body[n] - trend[n].real


@kernel
def measure_carrier(samples: Array, phase: Array, gains: Array, carrier: Array) -> None:
    """Fill `gains` with the samples after removing `phase`, and `carrier` with their average."""
    for n in range(len(samples)):
        gains[n] = samples[n] * phasor(-phase[n])
    moving_average(gains, CARRIER_HALF_WINDOW, carrier)


@kernel
def fit_phase(body: Array, low: int, phase: Array, scratch: Record) -> None:
    """Adjust `phase` to the carrier offset, and to each basis by least squares.

    The `body` begins at index `low` of `phase`.
    """
    count = len(body)
    gains, carrier, errors = scratch.gains[:count], scratch.carrier[:count], scratch.errors
    measure_carrier(body, phase[low:], gains, carrier)
    drift, later = np.complex64(0), carrier[2 * CARRIER_HALF_WINDOW :]
    for n in range(count - 3 * CARRIER_HALF_WINDOW):
        drift += later[n] * carrier[n + CARRIER_HALF_WINDOW].conjugate()
    carrier_offset = np.angle(drift) / CARRIER_HALF_WINDOW
    for n in range(count):
        errors[n] = (gains[n] * carrier[n].conjugate()).imag / (power(carrier[n]) + TINY)
    for n in range(len(phase)):
        phase[n] += carrier_offset * n
    for order in range(len(DERIVATIVES)):
        basis, detrended = scratch.bases[order], scratch.detrended[order]
        projection = energy = TINY
        for n in range(count):
            projection += detrended[n] * errors[n]
            energy += detrended[n] * detrended[n]
        for n in range(count):
            errors[n] -= projection / energy * detrended[n]
        for n in range(len(phase)):
            phase[n] += projection / energy * basis[n]


@kernel
def choose_ramp(samples: Array, phase: Array, gain: complex, ideal: Array, bare: Array) -> None:
    """Make a ramp's `phase` that of a bare carrier, if that fits the samples better.

    Some transmitters modulate their ramps, and some do not. Each array runs outwards, from the
    outermost sample of a body with this `gain`.
    """
    at_body, improvement = bare[0] - ideal[0], 0.0
    for n in range(1, len(samples)):
        fit = samples[n] * (gain * phasor(phase[n])).conjugate()
        improvement += (fit * phasor(np.pi / 2 * (at_body + ideal[n] - bare[n])) - fit).real
    if improvement > 0:
        for n in range(1, len(samples)):
            phase[n] -= np.pi / 2 * (at_body + ideal[n] - bare[n])


@kernel
def straight_ramp(n: int, zero_at: float, slope: float) -> Number:
    """Return the amplitude at sample `n` of a ramp that falls from 1 to 0."""
    amplitude = (np.float32(zero_at) - np.float32(n)) * np.float32(slope)
    return min(max(amplitude, np.float32(0)), np.float32(1))


@kernel
def fit_ramp(
    samples: Array, phase: Array, gain: complex, disturbance: float, fractions: Array, out: Array
) -> None:
    """Fill `out` with a ramp, whose arrays run outwards from a body with this `gain`.

    A free fit would absorb half of a weaker burst. So a straight ramp is fitted, and the samples
    change it only as far as they differ by more than the `disturbance`, which is a power.
    """
    count, scale = len(samples), 1 / (power(gain) + 1e-30)
    for n in range(count):
        fractions[n] = (samples[n] * (gain * phasor(phase[n])).conjugate()).real * scale
    least, zero_at, slope = np.inf, 0.0, 1.0
    for length in RAMP_LENGTHS:
        for half_samples in range(int(length), 2 * count + int(length)):
            error = np.float32(0)
            for n in range(count):
                error += (fractions[n] - straight_ramp(n, half_samples / 2, 1 / length)) ** 2
            if error < least:
                least, zero_at, slope = float(error), half_samples / 2, 1 / length
    excess = max(1 - RAMP_EXCESS * count * disturbance * scale / 2 / (least + 1e-30), 0)
    for n in range(count):
        amplitude = straight_ramp(n, zero_at, slope)
        if n < zero_at + BIT_SAMPLES:
            amplitude = min(max(amplitude + excess * (fractions[n] - amplitude), 0), 1)
        out[n] = amplitude * gain * phasor(phase[n])


@kernel
def cancel(samples: Array, replica: Record, scratch: Record) -> None:
    """Fit the replica's waveform to its burst in `samples`, and subtract it in place."""
    burst = replica.burst
    symbols = replica.symbols[: burst.symbol_count]
    body_from = max(int(burst.start) + (burst.data_start - PREAMBLE_BITS + 2) * BIT_SAMPLES, 0)
    body_to = min(int(burst.start) + (burst.data_end + FLAG_BITS - 1) * BIT_SAMPLES, len(samples))
    replica.first = max(body_from - RAMP_BITS * BIT_SAMPLES, 0)
    replica.end = min(body_to + TAIL_BITS * BIT_SAMPLES, len(samples))
    span, low, high = (
        samples[replica.first : replica.end], body_from - replica.first, body_to - replica.first
    )  # fmt: skip
    ideal, phase = scratch.ideal[: len(span)], scratch.phase[: len(span)]
    first_symbol, waveform = (replica.first - burst.start) / BIT_SAMPLES, replica.waveform
    remodulate(symbols, burst, False, first_symbol, ideal)
    for n in range(len(span)):
        phase[n] = (np.pi / 2 + burst.deviation_error) * ideal[n] + burst.carrier_offset * n
    make_bases(ideal, low, high, scratch)
    for _ in range(FIT_ITERATIONS):
        fit_phase(span[low:high], low, phase, scratch)

    gains, carrier, disturbance = scratch.gains[low:high], scratch.carrier[low:high], 0.0
    measure_carrier(span[low:high], phase[low:], gains, carrier)
    for n in range(high - low):
        waveform[low + n] = carrier[n] * phasor(phase[low + n])
        disturbance += power(gains[n] - carrier[n]) / (high - low)
    for edge, step in ((low, -1), (high - 1, 1)):
        ramp, ramp_phase = span[edge::step], phase[edge::step]
        bare = scratch.bare[: len(ramp)]
        remodulate(symbols, burst, True, first_symbol + edge * (step > 0) / BIT_SAMPLES, bare)
        choose_ramp(ramp, ramp_phase, carrier[edge - low], ideal[edge::step], bare[::step])
        fit_ramp(
            ramp[1:], ramp_phase[1:], carrier[edge - low], disturbance, scratch.fractions[:],
            waveform[edge::step][1:],
        )  # fmt: skip
    for n in range(len(span)):
        span[n] -= waveform[n]


@kernel
def doubt_ramps(replica: Record, burst: Record, abs_llr: Array) -> None:
    """Lower the reliability of the burst's symbols that lie under the replica's ramps.

    No CRC covers a ramp's bits, and no standard gives its shape. So its residue may be as strong as
    the burst, over too few symbols for an estimate of the noise to show that.
    """
    count, total = replica.end - replica.first, 1e-30
    for size in abs_llr:
        total += size
    for k in range(len(abs_llr)):
        n = int(burst.start) + k * BIT_SAMPLES - replica.first
        in_tail = count - TAIL_BITS * BIT_SAMPLES <= n < count
        if in_tail or 0 <= n < RAMP_BITS * BIT_SAMPLES:
            # A tail's last bit is often misread, and the fitted tail then ends a bit too early.
            ramp = replica.waveform[n - BIT_SAMPLES * in_tail]
            if power(ramp) > MIN_RAMP_SHARE * burst.amplitude**2:
                abs_llr[k] *= min(RAMP_LLR * len(abs_llr) / total, 1.0)


@kernel
def restore(samples: Array, replica: Record) -> None:
    """Add a cancelled burst back to `samples`."""
    span = samples[replica.first : replica.end]
    for n in range(len(span)):
        span[n] += replica.waveform[n]
