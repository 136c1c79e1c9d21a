"""Take a decoded burst out of the samples, to uncover a weaker one beneath it."""

import numpy as np

from coherer_decoder.ais import BIT, FLAG_BITS, OPENING_BITS
from coherer_decoder.ais.pulses import FINE, REACH, TURNED, smooth
from coherer_queues.kernels import Array, Record, kernel

RAMP_BITS = 12  # before the training bits and after the flag, in which the power may come and go
# Samples on each side. Fewer follow fading better, and take more of the weaker burst with them.
CARRIER_REACH = 24 * BIT
ROUNDS = 3


@kernel
def level(symbols: Array, k: int, data_at: int) -> int:
    """Early levels are noise or before the first symbol, but the training repeats every 4 bits."""
    settled = data_at - 2 * FLAG_BITS
    if k < settled:
        k = settled + (k - settled) % 4
    return symbols[k] * symbols[k - 1] if k < len(symbols) else 0


@kernel
def draw_phase(symbols: Array, data_at: int, first: float, phase: Array) -> None:
    """The phase at each sample from symbol `first`, in quarter turns. Symbol k ends bit k."""
    done, whole = int(np.floor(first)) - 3, 0
    for n in range(len(phase)):
        at = first + n / BIT + 0.5  # so that bit k has its middle at k
        while at - done >= REACH:
            whole, done = whole + level(symbols, done, data_at), done + 1
        turns = float(whole)
        for k in range(done, done + 3):
            place = max((at - k + REACH) * FINE, 0)
            low = min(int(place), len(TURNED) - 2)
            share = TURNED[low] + (place - low) * (TURNED[low + 1] - TURNED[low])
            turns += level(symbols, k, data_at) * share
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
def cancel(samples: Array, symbols: Array, burst: Record, reals: Array, rows: Array) -> None:
    body_from = max(int(burst.start) + (burst.data_at - OPENING_BITS + 2) * BIT, 0)
    body_to = min(int(burst.start) + (burst.end_at + FLAG_BITS - 1) * BIT, len(samples))
    first, end = max(body_from - RAMP_BITS * BIT, 0), min(body_to + RAMP_BITS * BIT, len(samples))
    whole, drawn, phase = samples[first:end], reals[0, : end - first], reals[1, : end - first]
    draw_phase(symbols, burst.data_at, (first - burst.start) / BIT, drawn)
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

    gains, carrier, brief = rows[0, : len(whole)], rows[1, : len(whole)], rows[2, : len(whole)]
    for n in range(len(whole)):
        gains[n] = whole[n] * np.exp(-1j * phase[n])
    smooth(gains[low:high], CARRIER_REACH, carrier[low:high])
    smooth(gains, BIT // 2, brief)
    for n in range(len(whole)):
        gain = np.complex128(carrier[min(max(n, low), high - 1)])
        if not low <= n < high:  # on a ramp, as much of it as is there
            gain *= min(max((brief[n] * gain.conjugate()).real / (abs(gain) ** 2 + 1e-30), 0), 1)
        whole[n] -= gain * np.exp(1j * phase[n])
