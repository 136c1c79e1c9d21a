"""Joint sequence detection of two bursts, with per-survivor tracking of both carriers.

The trellis advances by one bit's samples at each step. Three pulses of each burst overlap that bit,
so a burst's *pattern* there is three symbols, with the earliest in the top bit. A state is the last
two symbols of each burst. The index `u` is the burst, 0 or 1.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais.gmsk import LAURENT_PULSE, OVERSAMPLING, moving_average, power
from coherer_dsp.ais import BIT_SAMPLES, SLOT_BITS

PATTERNS, STATES = 8, 16
PATTERN_SYMBOLS = np.float32(2 * (np.arange(PATTERNS)[:, None] >> [2, 1, 0] & 1) - 1).ravel()
# In the first pass the states start from different phases, this many radians apart, so that some
# survivor starts near the true phases.
FIRST_SPREAD = 0.25
# A burst's gain is averaged twice over this many symbols on each side. A shorter window follows
# the carrier better, and lets more noise in.
GAIN_HALF_WINDOW = 10
TIMING_STEP = 0.1  # samples of delay, over which a waveform's slope is measured
MAX_TIMING_CHANGE = 0.5  # samples, beyond which that slope is a poor guide

Trellis = Record


def new_trellis() -> Trellis:
    """Make the detector's record. A leading dimension of 2 is the burst, except in `metrics`."""
    return record(
        carrier_offset=("f8", 2),  # radians a sample
        timing=("f8", 2),  # the sample within each bit at which the middle pulse peaks
        gains=("c8", (2, SLOT_BITS)),  # the complex gain at each symbol, without `rotations`
        rotations=("c8", (2, SLOT_BITS)),  # from the carrier offset, and 90° for each symbol
        symbols=("f4", (2, SLOT_BITS + 2)),  # expected values, from the one before the first
        waves=("c8", (2, PATTERNS, BIT_SAMPLES)),  # each pattern's samples in one bit
        # The three pulses in one bit: of each burst, and then of one burst TIMING_STEP later.
        pulses=("c8", (3, 3, BIT_SAMPLES)),
        overlaps=("c8", (PATTERNS, PATTERNS)),  # the correlation of the two bursts' waves
        energies=("f4", (2, PATTERNS)),  # each wave's energy
        matches=("c8", (2, PATTERNS)),  # each wave's correlation with this bit's samples
        metrics=("f4", (2, STATES)),  # path metrics, before and after this step
        corrections=("c8", (SLOT_BITS + 1, STATES, 2)),  # each survivor's factors on the gains
        decisions=("u1", (SLOT_BITS, STATES)),  # each state's predecessor
        measured_gains=("c8", SLOT_BITS),
        smoothed_gains=("c8", SLOT_BITS),
    )


@kernel
def make_pulses(timing: float, carrier_offset: float, pulses: Array) -> None:
    """Fill `pulses` with one bit's samples of each of the three pulses that overlap it."""
    for n in range(BIT_SAMPLES):
        rotation = np.exp(1j * carrier_offset * n) * -1j
        for symbol in range(3):
            at = ((n - timing) / BIT_SAMPLES + 3 - symbol) * OVERSAMPLING
            pulse = LAURENT_PULSE[min(max(int(at + 0.5), 0), len(LAURENT_PULSE) - 1)]
            pulses[symbol, n] = pulse * rotation
            rotation *= 1j


@kernel
def wave_at(pulses: Array, n: int, symbols: Array, k: int) -> np.complex64:
    """Return sample `n` of a bit that the three `symbols` from index `k` overlap."""
    a, b, c = pulses[0, n], pulses[1, n], pulses[2, n]
    x, y, z = symbols[k], symbols[k + 1], symbols[k + 2]
    return np.complex64(
        complex(a.real * x + b.real * y + c.real * z, a.imag * x + b.imag * y + c.imag * z)
    )


@kernel
def correlation(wave: Array, samples: Array) -> np.complex64:
    total = np.complex64(0)
    for n in range(BIT_SAMPLES):
        total += samples[n] * wave[n].conjugate()
    return total


@kernel
def make_waves(trellis: Trellis) -> None:
    """Fill in each pattern's wave, with the waves' energies and overlaps."""
    waves = trellis.waves
    for u in range(2):
        make_pulses(trellis.timing[u], trellis.carrier_offset[u], trellis.pulses[u])
        for p in range(PATTERNS):
            for n in range(BIT_SAMPLES):
                waves[u, p, n] = wave_at(trellis.pulses[u], n, PATTERN_SYMBOLS, 3 * p)
            trellis.energies[u, p] = correlation(waves[u, p], waves[u, p]).real
    for p in range(PATTERNS):
        for q in range(PATTERNS):
            trellis.overlaps[p, q] = correlation(waves[0, p], waves[1, q])


@kernel
def match_waves(samples: Array, trellis: Trellis) -> None:
    """Correlate each wave with the first bit of `samples`."""
    for u in range(2):
        for pattern in range(PATTERNS // 2):  # the other patterns are the negatives of these
            match = correlation(trellis.waves[u, pattern], samples)
            trellis.matches[u, pattern], trellis.matches[u, PATTERNS - 1 - pattern] = match, -match


@kernel
def detect(
    samples: Array, phase_gain: float, amplitude_gain: float, spread: float, trellis: Trellis
) -> None:
    """Fill the trellis's `symbols` with the best path, and correct its `gains` along that path."""
    count, overlaps = len(samples) // BIT_SAMPLES, trellis.overlaps
    energies, matches, corrections = trellis.energies, trellis.matches, trellis.corrections
    make_waves(trellis)
    for u in range(2):
        for state in range(STATES):
            corrections[0, state, u] = np.exp(1j * spread * ((state >> 2 * u & 3) - 1.5))
    trellis.metrics[:] = 0

    for k in range(count):
        old, new = trellis.metrics[k & 1], trellis.metrics[~k & 1]
        match_waves(samples[k * BIT_SAMPLES :], trellis)
        first = trellis.gains[0, k] * trellis.rotations[0, k]
        second = trellis.gains[1, k] * trellis.rotations[1, k]
        # Add, compare and select. A branch's metric is its squared distance from the samples.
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
        # Each survivor updates both gains, from each burst's match without the other burst.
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
                phase_step = np.float32(phase_gain) * ratio.imag * scale
                growth = np.float32(amplitude_gain) * (ratio.real * scale - np.float32(1))
                change = complex(
                    np.float32(1) + growth - np.float32(0.5) * phase_step * phase_step, phase_step
                )
                corrections[k + 1, state, u] = corrections[k, source, u] * change

    # Trace back from the best state.
    state, last = 0, trellis.metrics[count & 1]
    for other in range(STATES):
        state = other if last[other] < last[state] else state
    for k in range(count - 1, -1, -1):
        for u in range(2):
            trellis.symbols[u, k + 2] = 2 * (state >> 2 * u & 1) - 1
            trellis.symbols[u, k + 1] = (state >> 2 * u & 2) - 1
            trellis.gains[u, k] *= corrections[k + 1, state, u]
        state = int(trellis.decisions[k, state])


@kernel
def refine_estimates(samples: Array, shared: int, u: int, trellis: Trellis) -> float:
    """Estimate burst `u`'s gains and timing again, with the other burst subtracted.

    The amplitude and the timing come from the first `shared` symbols, in which both bursts are at
    full power. Return the power of white noise that would scatter the gains as much as they are.
    """
    count, pulses, gains = len(samples) // BIT_SAMPLES, trellis.pulses, trellis.gains
    for row in range(3):
        v = u if row == 2 else row
        timing = trellis.timing[v] + TIMING_STEP * (row == 2)
        make_pulses(timing, trellis.carrier_offset[v], pulses[row])
    measured, smoothed = trellis.measured_gains[:count], trellis.smoothed_gains[:count]
    symbols, others = trellis.symbols[u], trellis.symbols[1 - u]
    projection, energy, scatter = 0.0, 1e-30, 0.0
    for k in range(count):
        unrotate, own = trellis.rotations[u, k].conjugate(), gains[u, k]
        other = gains[1 - u, k] * trellis.rotations[1 - u, k]
        match = error = np.complex64(0)
        along = steepness = np.float32(0)
        for n in range(BIT_SAMPLES):
            alone = samples[k * BIT_SAMPLES + n] - other * wave_at(pulses[1 - u], n, others, k)
            wave = wave_at(pulses[u], n, symbols, k)
            slope = own * (wave_at(pulses[2], n, symbols, k) - wave)
            residual = alone * unrotate - own * wave
            match, error = match + alone * wave.conjugate(), error + residual
            along, steepness = along + (residual * slope.conjugate()).real, steepness + power(slope)
        measured[k] = match * unrotate
        if k < shared:
            projection, energy, scatter = (
                projection + float(along),
                energy + float(steepness),
                scatter + power(error),
            )
    change = TIMING_STEP * projection / energy
    trellis.timing[u] += (
        change if abs(change) < MAX_TIMING_CHANGE else np.copysign(MAX_TIMING_CHANGE, change)
    )
    moving_average(measured, GAIN_HALF_WINDOW, smoothed)
    moving_average(smoothed, GAIN_HALF_WINDOW, measured)
    amplitude = 0.0
    for k in range(shared):
        amplitude += np.sqrt(power(measured[k])) / (BIT_SAMPLES * shared)
    for k in range(count):
        gains[u, k] = measured[k] * (amplitude / np.sqrt(power(measured[k]) + 1e-30))
    return scatter / (shared * BIT_SAMPLES)
