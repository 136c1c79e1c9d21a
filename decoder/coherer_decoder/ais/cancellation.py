"""Take a decoded burst out of the samples, to uncover a weaker one beneath it."""

import numpy as np

from coherer_decoder.ais import BIT, FLAG_BITS, OPENING_BITS
from coherer_decoder.ais.pulses import FINE, REACH, TURNED, smooth
from coherer_queues.kernels import Array, Record, kernel

# Before the training bits and after the flag, in which the power may come and go. A longer tail
# takes the end of a later burst with it.
RAMP_BITS, TAIL_BITS = 12, 5
# Samples on each side. Fewer follow fading better, and take more of the weaker burst with them.
CARRIER_REACH = 24 * BIT
ROUNDS = 3


@kernel
def level(symbols: Array, k: int, burst: Record, bare: bool) -> int:
    """Early levels are noise or before the first symbol, but the training repeats every 4 bits.

    If `bare`, the ramps carry no bits.
    """
    if bare and not burst.data_at - OPENING_BITS <= k < burst.end_at + FLAG_BITS:
        return 0
    settled = burst.data_at - 2 * FLAG_BITS
    if k < settled:
        k = settled + (k - settled) % 4
    return symbols[k] * symbols[k - 1] if k < len(symbols) else 0


@kernel
def draw_phase(symbols: Array, burst: Record, bare: bool, first: float, phase: Array) -> None:
    """The phase at each sample from symbol `first`, in quarter turns. Symbol k ends bit k."""
    done, whole = int(np.floor(first)) - 3, 0
    for n in range(len(phase)):
        at = first + n / BIT + 0.5  # so that bit k has its middle at k
        while at - done >= REACH:
            whole, done = whole + level(symbols, done, burst, bare), done + 1
        turns = float(whole)
        for k in range(done, done + 3):
            place = max((at - k + REACH) * FINE, 0)
            low = min(int(place), len(TURNED) - 2)
            share = TURNED[low] + (place - low) * (TURNED[low + 1] - TURNED[low])
            turns += level(symbols, k, burst, bare) * share
        phase[n] = turns


@kernel
def fit(samples: Array, drawn: Array, phase: Array, rows: Array) -> None:
    """Move `phase` towards the samples' in frequency, deviation, timing and sharpness."""
    count = len(samples)
    gains, carrier, basis = rows[0, :count], rows[1, :count], rows[2, :count]
    trend = rows[3, :count]
    for n in range(count):
        gains[n] = samples[n] * np.exp(-1j * phase[n])
    smooth(gains, CARRIER_REACH, carrier)
    drift = 0j
    for n in range(CARRIER_REACH, count - 2 * CARRIER_REACH):
        drift += carrier[n + CARRIER_REACH] * carrier[n].conjugate()
    turn = np.angle(drift) / CARRIER_REACH
    for n in range(count):
        gains[n] = (gains[n] * carrier[n].conjugate()).imag / (abs(carrier[n]) ** 2 + 1e-30)
        phase[n] += turn * n
    for order in range(3):  # the drawn phase, and its first two derivatives
        for n in range(count):
            before, here, after = drawn[max(n - 1, 0)], drawn[n], drawn[min(n + 1, count - 1)]
            basis[n] = (here, after - before, after - 2 * here + before)[order]
        smooth(basis, CARRIER_REACH, trend)  # which the carrier has followed already
        along = size = 1e-30
        for n in range(1, count - 1):
            part = (basis[n] - trend[n]).real
            along, size = along + part * gains[n].real, size + part * part
        for n in range(count):
            phase[n] += along / size * basis[n].real
            gains[n] -= along / size * (basis[n] - trend[n])


@kernel
def choose_ramp(samples: Array, phase: Array, change: Array, at_body: float) -> None:
    """Some transmitters send bits on a ramp, and some a bare carrier. Keep what fits better."""
    as_drawn = changed = 0j
    for n in range(len(samples)):
        gain = samples[n] * np.exp(-1j * phase[n])
        as_drawn, changed = as_drawn + gain, changed + gain * np.exp(-1j * (change[n] - at_body))
    if abs(changed) > abs(as_drawn):
        for n in range(len(samples)):
            phase[n] += change[n] - at_body


@kernel
def cancel_ramp(samples: Array, phase: Array, gains: Array, full: complex) -> None:
    """From the body outwards, take as much as is there. What follows the end is another's."""
    for n in range(len(samples)):
        share = (gains[n] * full.conjugate()).real / (abs(full) ** 2 + 1e-30)
        if not share > 0:
            return
        samples[n] -= min(share, 1) * full * np.exp(1j * phase[n])


@kernel
def cancel(samples: Array, symbols: Array, burst: Record, reals: Array, rows: Array) -> None:
    body_from = max(int(burst.start) + (burst.data_at - OPENING_BITS + 2) * BIT, 0)
    body_to = min(int(burst.start) + (burst.end_at + FLAG_BITS - 1) * BIT, len(samples))
    first, end = max(body_from - RAMP_BITS * BIT, 0), min(body_to + TAIL_BITS * BIT, len(samples))
    whole, drawn, phase = samples[first:end], reals[0, : end - first], reals[1, : end - first]
    bare = reals[2, : end - first]
    draw_phase(symbols, burst, False, (first - burst.start) / BIT, drawn)
    draw_phase(symbols, burst, True, (first - burst.start) / BIT, bare)
    for n in range(len(whole)):
        phase[n] = (np.pi / 2 + burst.skew) * drawn[n] + burst.turn * n
    low, high = body_from - first, body_to - first
    before = phase[low], phase[high - 1]
    for _ in range(ROUNDS):
        fit(whole[low:high], drawn[low:high], phase[low:high], rows)
    for n in range(low):  # the ramps move with their ends of the body
        phase[n] += phase[low] - before[0]
    for n in range(high, len(whole)):
        phase[n] += phase[high - 1] - before[1]
    for n in range(len(whole)):
        bare[n] = np.pi / 2 * (bare[n] - drawn[n])
    choose_ramp(whole[:low], phase[:low], bare[:low], bare[low])
    choose_ramp(whole[high:], phase[high:], bare[high:], bare[high - 1])

    gains, carrier, brief = rows[0, : len(whole)], rows[1, : len(whole)], rows[2, : len(whole)]
    for n in range(len(whole)):
        gains[n] = whole[n] * np.exp(-1j * phase[n])
    smooth(gains[low:high], CARRIER_REACH, carrier[low:high])
    smooth(gains, BIT // 2, brief)
    for n in range(low, high):
        whole[n] -= carrier[n] * np.exp(1j * phase[n])
    cancel_ramp(whole[:low][::-1], phase[:low][::-1], brief[:low][::-1], carrier[low])
    cancel_ramp(whole[high:], phase[high:], brief[high:], carrier[high - 1])
