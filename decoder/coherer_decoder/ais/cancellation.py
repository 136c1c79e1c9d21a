"""Interference cancellation: remodulate a decoded burst and subtract it from the samples."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.ais import BIT, PREAMBLE_BITS
from coherer_decoder.ais.gmsk import (
    OVERSAMPLING,
    PHASE_PULSE,
    PULSE_RADIUS,
    moving_average,
    phasor,
    power,
)
from coherer_dsp.hdlc import FLAG_BITS

# Before the training bits and after the flag, in which the power may come and go. A longer tail
# takes the end of a later burst with it.
RAMP_BITS, TAIL_BITS = 12, 5
# Samples on each side. Fewer follow fading better, and take more of the weaker burst with them.
CARRIER_HALF_WINDOW = 24 * BIT
ITERATIONS = 3
DERIVATIVES = np.array([[0.0, 1, 0], [-1, 0, 1], [1, -2, 1]])


@kernel
def level(symbols: Array, k: int, burst: Record, unmodulated: bool) -> int:
    """The frequency level of bit `k`. Early ones come from the training's period of 4 bits.

    If `unmodulated`, the power ramps carry no bits.
    """
    if unmodulated and not burst.data_at - PREAMBLE_BITS <= k < burst.end_at + FLAG_BITS:
        return 0
    settled = burst.data_at - 2 * FLAG_BITS
    if k < settled:
        k = settled + (k - settled) % 4
    return symbols[k] * symbols[k - 1] if k < len(symbols) else 0


@kernel
def remodulate(
    symbols: Array, burst: Record, unmodulated: bool, first: float, phase: Array
) -> None:
    """The phase at each sample from symbol `first`, in units of 90°. Symbol k ends bit k."""
    whole = 0
    for done in range(int(np.floor(first)) - 3, int(first + len(phase) / BIT) + 1):
        # Bit k has its middle at k - 0.5. Those before `done` have moved the phase all the way.
        a, b = (
            level(symbols, done, burst, unmodulated),
            level(symbols, done + 1, burst, unmodulated),
        )
        c = level(symbols, done + 2, burst, unmodulated)
        begin = int(np.ceil((done + PULSE_RADIUS - 1.5 - first) * BIT))
        for n in range(max(begin, 0), min(begin + BIT, len(phase))):
            index = (first + n / BIT + 0.5 - done + PULSE_RADIUS - 2) * OVERSAMPLING
            low = min(max(int(index), 0), OVERSAMPLING - 1)
            below, above = PHASE_PULSE[low::OVERSAMPLING], PHASE_PULSE[low + 1 :: OVERSAMPLING]
            lower = a * below[2] + b * below[1] + c * below[0]
            upper = a * above[2] + b * above[1] + c * above[0]
            phase[n] = whole + lower + (index - low) * (upper - lower)
        whole += a


@kernel
def fit_phase(samples: Array, ideal: Array, phase: Array, rows: Array) -> None:
    """Fit `phase` to the samples in frequency, deviation, timing and bandwidth."""
    count = len(samples)
    gains, carrier, basis = rows[0, :count], rows[1, :count], rows[2, :count]
    trend = rows[3, :count]
    for n in range(count):
        gains[n] = samples[n] * phasor(-phase[n])
    moving_average(gains, CARRIER_HALF_WINDOW, carrier)
    drift = 0j
    for n in range(CARRIER_HALF_WINDOW, count - 2 * CARRIER_HALF_WINDOW):
        drift += carrier[n + CARRIER_HALF_WINDOW] * carrier[n].conjugate()
    carrier_offset = np.angle(drift) / CARRIER_HALF_WINDOW
    for n in range(count):
        gains[n] = (gains[n] * carrier[n].conjugate()).imag / (power(carrier[n]) + 1e-30)
        phase[n] += carrier_offset * n
    for order in range(3):  # the ideal phase, and its first two derivatives
        a, b, c = DERIVATIVES[order, 0], DERIVATIVES[order, 1], DERIVATIVES[order, 2]
        for n in range(count - 2):
            basis[n + 1] = a * ideal[n] + b * ideal[n + 1] + c * ideal[n + 2]
        basis[0], basis[count - 1] = basis[1], basis[count - 2]
        moving_average(basis, CARRIER_HALF_WINDOW, trend)  # which the carrier estimate has absorbed
        projection = energy = 1e-30
        for n in range(1, count - 1):
            part = (basis[n] - trend[n]).real
            projection, energy = projection + part * gains[n].real, energy + part * part
        for n in range(count):
            phase[n] += projection / energy * basis[n].real
            gains[n] -= projection / energy * (basis[n] - trend[n])


@kernel
def choose_ramp(samples: Array, phase: Array, change: Array, at_body: float) -> None:
    """Some transmitters modulate their power ramps, and some do not. Keep the better fit."""
    modulated_fit = unmodulated_fit = 0j
    for n in range(len(samples)):
        gain = samples[n] * phasor(-phase[n])
        modulated_fit = modulated_fit + gain
        unmodulated_fit = unmodulated_fit + gain * phasor(at_body - change[n])
    if abs(unmodulated_fit) > abs(modulated_fit):
        for n in range(len(samples)):
            phase[n] += change[n] - at_body


@kernel
def cancel_ramp(samples: Array, phase: Array, gains: Array, full: complex) -> None:
    """Subtract a ramp from the body outwards, and stop where its amplitude reaches 0."""
    for n in range(len(samples)):
        fraction = (gains[n] * full.conjugate()).real / (power(full) + 1e-30)
        if not fraction > 0:
            return
        samples[n] -= min(fraction, 1) * full * phasor(phase[n])


@kernel
def cancel(samples: Array, symbols: Array, burst: Record, reals: Array, rows: Array) -> None:
    body_from = max(int(burst.start) + (burst.data_at - PREAMBLE_BITS + 2) * BIT, 0)
    body_to = min(int(burst.start) + (burst.end_at + FLAG_BITS - 1) * BIT, len(samples))
    first, end = max(body_from - RAMP_BITS * BIT, 0), min(body_to + TAIL_BITS * BIT, len(samples))
    whole, ideal, phase = samples[first:end], reals[0, : end - first], reals[1, : end - first]
    unmodulated = reals[2, : end - first]
    remodulate(symbols, burst, False, (first - burst.start) / BIT, ideal)
    remodulate(symbols, burst, True, (first - burst.start) / BIT, unmodulated)
    for n in range(len(whole)):
        phase[n] = (np.pi / 2 + burst.deviation_error) * ideal[n] + burst.carrier_offset * n
    low, high = body_from - first, body_to - first
    before = phase[low], phase[high - 1]
    for _ in range(ITERATIONS):
        fit_phase(whole[low:high], ideal[low:high], phase[low:high], rows)
    for n in range(low):  # the ramps move with their ends of the body
        phase[n] += phase[low] - before[0]
    for n in range(high, len(whole)):
        phase[n] += phase[high - 1] - before[1]
    for n in range(len(whole)):
        unmodulated[n] = np.pi / 2 * (unmodulated[n] - ideal[n])
    choose_ramp(whole[:low], phase[:low], unmodulated[:low], unmodulated[low])
    choose_ramp(whole[high:], phase[high:], unmodulated[high:], unmodulated[high - 1])

    gains = rows[0, : len(whole)]
    carrier = rows[1, : len(whole)]
    short_average = rows[2, : len(whole)]
    for n in range(len(whole)):
        gains[n] = whole[n] * phasor(-phase[n])
    moving_average(gains[low:high], CARRIER_HALF_WINDOW, carrier[low:high])
    moving_average(gains, BIT // 2, short_average)
    for n in range(low, high):
        whole[n] -= carrier[n] * phasor(phase[n])
    cancel_ramp(whole[:low][::-1], phase[:low][::-1], short_average[:low][::-1], carrier[low])
    cancel_ramp(whole[high:], phase[high:], short_average[high:], carrier[high - 1])
