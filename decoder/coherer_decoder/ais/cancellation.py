"""Interference cancellation: remodulate a decoded burst and subtract it from the samples.

A burst's *body* runs from its training bits to its closing flag, at full power. The *ramps* are the
bits on either side, in which the transmitter's power rises and falls.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais import MAX_SAMPLES, PREAMBLE_BITS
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
TRAINING_PERIOD_BITS = 4  # the training sequence's levels repeat after this many bits
# Three-point stencils for a value, its first derivative and its second derivative.
DERIVATIVES = np.array([[0.0, 1, 0], [-1, 0, 1], [1, -2, 1]])


def new_scratch() -> Record:
    """Make the scratch arrays of `cancel`, each with one element for each sample of a burst."""
    return record(
        ideal=("f8", MAX_SAMPLES),  # a perfect transmitter's phase, in units of 90°
        unmodulated=("f8", MAX_SAMPLES),  # the phase if the ramps carry no bits
        phase=("f8", MAX_SAMPLES),  # the phase that is fitted to the samples, in radians
        gains=("c8", MAX_SAMPLES),  # the samples with the modulation removed
        carrier=("c8", MAX_SAMPLES),  # the gains, averaged over the carrier's window
        envelope=("c8", MAX_SAMPLES),  # the gains, averaged over one bit
        basis=("c8", MAX_SAMPLES),  # the function that is being fitted to the phase error
        trend=("c8", MAX_SAMPLES),  # the basis, averaged over the carrier's window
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
def fit_phase(samples: Array, ideal: Array, phase: Array, scratch: Record) -> None:
    """Adjust `phase` to the samples' carrier offset, deviation, timing and bandwidth.

    Errors of deviation, timing and bandwidth add phase errors in proportion to the ideal phase, its
    first derivative and its second derivative. Each is fitted by least squares.
    """
    count = len(samples)
    gains, carrier = scratch.gains[:count], scratch.carrier[:count]
    basis, trend = scratch.basis[:count], scratch.trend[:count]
    for n in range(count):
        gains[n] = samples[n] * phasor(-phase[n])
    moving_average(gains, CARRIER_HALF_WINDOW, carrier)
    drift = 0j
    for n in range(CARRIER_HALF_WINDOW, count - 2 * CARRIER_HALF_WINDOW):
        drift += carrier[n + CARRIER_HALF_WINDOW] * carrier[n].conjugate()
    carrier_offset = np.angle(drift) / CARRIER_HALF_WINDOW
    for n in range(count):  # each gain becomes the phase error against the carrier
        gains[n] = (gains[n] * carrier[n].conjugate()).imag / (power(carrier[n]) + 1e-30)
        phase[n] += carrier_offset * n
    for order in range(3):
        a, b, c = DERIVATIVES[order, 0], DERIVATIVES[order, 1], DERIVATIVES[order, 2]
        for n in range(count - 2):
            basis[n + 1] = a * ideal[n] + b * ideal[n + 1] + c * ideal[n + 2]
        basis[0], basis[count - 1] = basis[1], basis[count - 2]
        moving_average(basis, CARRIER_HALF_WINDOW, trend)  # the carrier has absorbed this part
        projection = energy = 1e-30
        for n in range(1, count - 1):
            part = (basis[n] - trend[n]).real
            projection, energy = projection + part * gains[n].real, energy + part * part
        for n in range(count):
            phase[n] += projection / energy * basis[n].real
            gains[n] -= projection / energy * (basis[n] - trend[n])


@kernel
def choose_ramp(samples: Array, phase: Array, change: Array, at_body: float) -> None:
    """Make a ramp's `phase` that of a bare carrier, if that fits the samples better.

    Some transmitters modulate their ramps, and some do not. `change` is the unmodulated phase minus
    the modulated phase, and `at_body` is its value where the ramp meets the body.
    """
    modulated_fit = unmodulated_fit = 0j
    for n in range(len(samples)):
        gain = samples[n] * phasor(-phase[n])
        modulated_fit = modulated_fit + gain
        unmodulated_fit = unmodulated_fit + gain * phasor(at_body - change[n])
    if abs(unmodulated_fit) > abs(modulated_fit):
        for n in range(len(samples)):
            phase[n] += change[n] - at_body


@kernel
def cancel_ramp(samples: Array, phase: Array, envelope: Array, body_gain: complex) -> None:
    """Subtract a ramp, working outwards from the body until the ramp's amplitude reaches 0."""
    for n in range(len(samples)):
        fraction = (envelope[n] * body_gain.conjugate()).real / (power(body_gain) + 1e-30)
        if not fraction > 0:
            return
        samples[n] -= min(fraction, 1) * body_gain * phasor(phase[n])


@kernel
def cancel(samples: Array, symbols: Array, burst: Record, scratch: Record) -> None:
    """Subtract the burst with these `symbols` from `samples`, in place."""
    body_from = max(int(burst.start) + (burst.data_start - PREAMBLE_BITS + 2) * BIT_SAMPLES, 0)
    body_to = min(int(burst.start) + (burst.data_end + FLAG_BITS - 1) * BIT_SAMPLES, len(samples))
    first = max(body_from - RAMP_BITS * BIT_SAMPLES, 0)
    end = min(body_to + TAIL_BITS * BIT_SAMPLES, len(samples))
    span, ideal = samples[first:end], scratch.ideal[: end - first]
    phase, unmodulated = scratch.phase[: end - first], scratch.unmodulated[: end - first]
    remodulate(symbols, burst, False, (first - burst.start) / BIT_SAMPLES, ideal)
    remodulate(symbols, burst, True, (first - burst.start) / BIT_SAMPLES, unmodulated)
    for n in range(len(span)):
        phase[n] = (np.pi / 2 + burst.deviation_error) * ideal[n] + burst.carrier_offset * n
    low, high = body_from - first, body_to - first
    unfitted_ends = phase[low], phase[high - 1]
    for _ in range(FIT_ITERATIONS):
        fit_phase(span[low:high], ideal[low:high], phase[low:high], scratch)
    for n in range(low):  # shift each ramp's phase as far as its end of the body has moved
        phase[n] += phase[low] - unfitted_ends[0]
    for n in range(high, len(span)):
        phase[n] += phase[high - 1] - unfitted_ends[1]
    for n in range(len(span)):
        unmodulated[n] = np.pi / 2 * (unmodulated[n] - ideal[n])
    choose_ramp(span[:low], phase[:low], unmodulated[:low], unmodulated[low])
    choose_ramp(span[high:], phase[high:], unmodulated[high:], unmodulated[high - 1])

    gains, carrier = scratch.gains[: len(span)], scratch.carrier[: len(span)]
    envelope = scratch.envelope[: len(span)]
    for n in range(len(span)):
        gains[n] = span[n] * phasor(-phase[n])
    moving_average(gains[low:high], CARRIER_HALF_WINDOW, carrier[low:high])
    moving_average(gains, BIT_SAMPLES // 2, envelope)
    for n in range(low, high):
        span[n] -= carrier[n] * phasor(phase[n])
    cancel_ramp(span[:low][::-1], phase[:low][::-1], envelope[:low][::-1], carrier[low])
    cancel_ramp(span[high:], phase[high:], envelope[high:], carrier[high - 1])
