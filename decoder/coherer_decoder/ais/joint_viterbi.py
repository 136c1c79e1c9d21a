"""Joint sequence detection of two bursts, with per-survivor tracking of both carriers.

The samples are taken a bit at a time. Three pulses of each burst reach into that bit, so a burst's
*pattern* there is three symbols, the earliest in the top bit. A state is the last two of each.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais import BIT, SLOT_BITS
from coherer_decoder.ais.gmsk import LAURENT_PULSE, OVERSAMPLING, moving_average, power

PATTERNS, STATES = 8, 16
FIRST_SPREAD = 0.25  # radians between the phases with which the first pass's states start
SMOOTHING = 10  # symbols on each side, averaged twice for a burst's gain
TIMING_STEP = 0.1  # samples

Trellis = Record


def new_trellis() -> Trellis:
    return record(
        # By burst. `timing` is the sample of each bit at which its middle pulse peaks.
        offset=("f8", 2),
        timing=("f8", 2),
        gains=("c8", (2, SLOT_BITS)),  # at each symbol, without the turns of carrier and symbols
        turns=("c8", (2, SLOT_BITS)),
        signs=("i1", (2, SLOT_BITS + 2)),  # from the symbol before the first
        waves=("c8", (3, PATTERNS, BIT)),  # and then those of one burst, a little later
        overlaps=("c8", (PATTERNS, PATTERNS)),
        energies=("f4", (2, PATTERNS)),
        matches=("c8", (2, PATTERNS)),
        metrics=("f4", (2, STATES)),
        corrections=("c8", (SLOT_BITS + 1, STATES, 2)),  # of the gains, along each survivor
        decisions=("u1", (SLOT_BITS, STATES)),
        rows=("c8", (2, SLOT_BITS)),
    )


@kernel
def draw_waves(timing: float, offset: float, waves: Array) -> None:
    """A bit's samples for each pattern."""
    waves[:] = 0
    for n in range(BIT):
        rotation = np.exp(1j * offset * n) * -1j
        for symbol in range(3):
            at = ((n - timing) / BIT + 3 - symbol) * OVERSAMPLING
            pulse = LAURENT_PULSE[min(max(int(at + 0.5), 0), len(LAURENT_PULSE) - 1)] * rotation
            for pattern in range(PATTERNS):
                waves[pattern, n] += pulse if pattern >> 2 - symbol & 1 else -pulse
            rotation *= 1j


@kernel
def correlation(wave: Array, samples: Array) -> np.complex64:
    total = np.complex64(0)
    for n in range(BIT):
        total += samples[n] * wave[n].conjugate()
    return total


@kernel
def detect(
    samples: Array, phase_gain: float, amplitude_gain: float, spread: float, trellis: Trellis
) -> None:
    """Fill `signs`, and correct `gains` along the best path."""
    count, waves, overlaps = len(samples) // BIT, trellis.waves, trellis.overlaps
    energies, matches, corrections = trellis.energies, trellis.matches, trellis.corrections
    for u in range(2):
        draw_waves(trellis.timing[u], trellis.offset[u], waves[u])
        for pattern in range(PATTERNS):
            energies[u, pattern] = correlation(waves[u, pattern], waves[u, pattern]).real
        for state in range(STATES):
            corrections[0, state, u] = np.exp(1j * spread * ((state >> 2 * u & 3) - 1.5))
    for p in range(PATTERNS):
        for q in range(PATTERNS):
            overlaps[p, q] = correlation(waves[0, p], waves[1, q])
    trellis.metrics[:] = 0

    for k in range(count):
        old, new = trellis.metrics[k & 1], trellis.metrics[~k & 1]
        for u in range(2):
            for pattern in range(PATTERNS // 2):  # the other half are their opposites
                match = correlation(waves[u, pattern], samples[k * BIT :])
                matches[u, pattern], matches[u, PATTERNS - 1 - pattern] = match, -match
        first, second = (
            trellis.gains[0, k] * trellis.turns[0, k],
            trellis.gains[1, k] * trellis.turns[1, k],
        )
        new[:] = np.inf
        for source in range(STATES):
            a, b = first * corrections[k, source, 0], second * corrections[k, source, 1]
            a_power, b_power, cross = power(a), power(b), a.conjugate() * b
            for step in range(4):
                p, q = (source & 3) << 1 | step & 1, (source >> 2) << 1 | step >> 1
                fit = (
                    a.conjugate() * matches[0, p]
                    + b.conjugate() * matches[1, q]
                    - cross * overlaps[p, q]
                )
                metric = (
                    old[source]
                    + a_power * energies[0, p]
                    + b_power * energies[1, q]
                    - fit.real
                    - fit.real
                )
                state = p & 3 | (q & 3) << 2
                is_better = metric < new[state]
                trellis.decisions[k, state] = source if is_better else trellis.decisions[k, state]
                new[state] = metric if is_better else new[state]
        for state in range(STATES):
            source = trellis.decisions[k, state]
            p, q = (source & 3) << 1 | state & 1, (source >> 2) << 1 | state >> 2 & 1
            a, b = first * corrections[k, source, 0], second * corrections[k, source, 1]
            alone = (
                matches[0, p] - b * overlaps[p, q],
                matches[1, q] - a * overlaps[p, q].conjugate(),
            )
            for u in range(2):
                gain = b if u else a
                ratio = alone[u] * gain.conjugate()
                scale = np.float32(1) / (power(gain) * energies[u, q if u else p])
                turn = np.float32(phase_gain) * ratio.imag * scale
                growth = np.float32(amplitude_gain) * (ratio.real * scale - np.float32(1))
                change = complex(np.float32(1) + growth - np.float32(0.5) * turn * turn, turn)
                corrections[k + 1, state, u] = corrections[k, source, u] * change

    state, last = 0, trellis.metrics[count & 1]
    for other in range(STATES):
        state = other if last[other] < last[state] else state
    for k in range(count - 1, -1, -1):
        for u in range(2):
            trellis.signs[u, k + 2] = 2 * (state >> 2 * u & 1) - 1
            trellis.signs[u, k + 1] = (state >> 2 * u & 2) - 1
            trellis.gains[u, k] *= corrections[k + 1, state, u]
        state = int(trellis.decisions[k, state])


@kernel
def pattern_at(signs: Array, k: int) -> int:
    return 4 * (signs[k] > 0) + 2 * (signs[k + 1] > 0) + (signs[k + 2] > 0)


@kernel
def estimate(samples: Array, shared: int, u: int, trellis: Trellis) -> None:
    """Estimate burst `u`'s gains and timing anew, with the other's symbols taken out.

    Its amplitude and timing come from the first `shared` symbols, which both bursts fill.
    """
    count, waves, gains = len(samples) // BIT, trellis.waves, trellis.gains
    draw_waves(trellis.timing[u] + TIMING_STEP, trellis.offset[u], waves[2])
    by_symbol, smoothed = trellis.rows[0, :count], trellis.rows[1, :count]
    projection, energy = 0.0, 1e-30
    for k in range(count):
        p, q = pattern_at(trellis.signs[u], k), pattern_at(trellis.signs[1 - u], k)
        own, other = gains[u, k] * trellis.turns[u, k], gains[1 - u, k] * trellis.turns[1 - u, k]
        by_symbol[k] = 0
        for n in range(BIT):
            alone = samples[k * BIT + n] - other * waves[1 - u, q, n]
            by_symbol[k] += alone * (trellis.turns[u, k] * waves[u, p, n]).conjugate()
            if k < shared:
                slope = own * (waves[2, p, n] - waves[u, p, n])
                projection += ((alone - own * waves[u, p, n]) * slope.conjugate()).real
                energy += power(slope)
    trellis.timing[u] += min(max(TIMING_STEP * projection / energy, -0.5), 0.5)
    moving_average(by_symbol, SMOOTHING, smoothed)
    moving_average(smoothed, SMOOTHING, by_symbol)
    amplitude = 0.0
    for k in range(shared):
        amplitude += np.sqrt(power(by_symbol[k])) / (BIT * shared)
    for k in range(count):
        gains[u, k] = by_symbol[k] * (amplitude / np.sqrt(power(by_symbol[k]) + 1e-30))
