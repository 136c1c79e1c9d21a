"""Estimate the powers and the carriers of a slot's bursts without using their preambles.

Two preambles in one slot are alike, so each hides the other. Two other properties of GMSK serve
instead. Its envelope is constant, so any variation in a slot's power reveals a second burst. And a
burst's square has two spectral lines, at half the bit rate on each side of twice the carrier
offset. The phases of those lines give the burst's timing and carrier phase.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais.gmsk import derotate, parabolic_peak
from coherer_decoder.ais.synchronisation import coarse_carrier_offset
from coherer_dsp.ais import BIT_SAMPLES, RATE_HZ, SLOT_SAMPLES

# Between these samples after a frame's start, all the slot's bursts are at full power.
SHARED_FROM, SHARED_TO = 12 * BIT_SAMPLES, 220 * BIT_SAMPLES
BLOCK = 2 * BIT_SAMPLES  # the square is decimated by this factor, which is one period of the lines
BLOCKS = (SHARED_TO - SHARED_FROM) // BLOCK
# The carrier offsets that are searched, in radians a sample. A finer or wider grid costs time.
CARRIER_OFFSETS = 2 * np.pi * np.arange(-900, 901, 7.5) / RATE_HZ
_ROTATIONS = np.exp(-2j * np.outer(CARRIER_OFFSETS, BLOCK * np.arange(1, BLOCKS + 1)))
ROTATIONS = np.stack([_ROTATIONS.real, _ROTATIONS.imag], axis=1).astype(np.float32)
# Shifts the upper line to 0 Hz, under a triangular window that suppresses aliases.
WINDOW = np.bartlett(2 * BLOCK + 1)[:-1] * np.exp(-2j * np.pi * np.arange(2 * BLOCK) / BLOCK)
# A lower threshold for the square's spectral lines spends more time on noise.
MIN_LINE_TO_MEAN = 3.4
MIN_POWER_TO_NOISE = 0.5  # a burst under this, an Eb/N0 of 3 dB, is not worth a search
CARRIERS = 4  # how many of the strongest are estimated

CARRIER = np.dtype(
    [
        ("carrier_offset", "f8"),  # radians a sample
        ("timing", "f8"),  # the sample at which a symbol's pulse peaks
        ("phase", "f8"),  # that symbol's phase, with the carrier offset counted from sample 0
        ("amplitude", "f8"),
    ],
    align=True,
)


def new_slot() -> Record:
    """Make the record for the estimates of one slot, and for the spectrum of its square."""
    return record(
        stronger="f8",  # the two bursts' powers
        weaker="f8",
        coarse_offset="f8",  # radians a sample
        samples=("c8", SLOT_SAMPLES + 3 * BIT_SAMPLES - SHARED_FROM),  # without that offset
        carriers=(CARRIER, CARRIERS),  # in those samples, with the strongest first
        decimated_real=("f4", BLOCKS),  # the square, with one line shifted to 0 Hz
        decimated_imag=("f4", BLOCKS),
        upper=("c8", len(CARRIER_OFFSETS)),  # the upper line, at each carrier offset
        lower=("c8", len(CARRIER_OFFSETS)),
        strength=("f4", len(CARRIER_OFFSETS)),  # the sum of the two lines' magnitudes
    )


@kernel
def burst_powers(samples: Array, noise: float) -> tuple[float, float]:
    """Return the stronger and the weaker burst's power, from the moments of the envelope."""
    values, total, squares = samples.view(np.float32), np.float32(0), np.float32(0)
    for n in range(len(samples)):
        power = values[2 * n] * values[2 * n] + values[2 * n + 1] * values[2 * n + 1]
        total, squares = total + power, squares + power * power
    mean = np.float64(total) / max(len(samples), 1)
    both = max(float(mean - noise), 0.0)
    # With burst powers P1 and P2 and noise N, the power's variance is 2 P1 P2 + 2 N (P1 + P2) + N².
    product = (squares / max(len(samples), 1) - mean * mean - 2 * noise * both - noise * noise) / 2
    half_difference = np.sqrt(max(both * both / 4 - max(product, 0.0), 0.0))
    return both / 2 + half_difference, both / 2 - half_difference


@kernel
def measure_lines(samples: Array, spectrum: Record) -> None:
    """Measure the upper and the lower spectral line of the square, at each carrier offset."""
    real, imag = spectrum.decimated_real, spectrum.decimated_imag
    for is_lower in range(2):
        line = spectrum.lower if is_lower else spectrum.upper
        for k in range(BLOCKS):
            total, block = 0j, samples[k * BLOCK :]
            for n in range(1, 2 * BLOCK):
                value = block[n - 1] + block[n] + block[n] + block[n + 1]  # a light low-pass filter
                total += value * value * WINDOW[-n if is_lower else n]
            real[k], imag[k] = total.real, total.imag
        for t in range(len(CARRIER_OFFSETS)):
            cos, sin, x, y = ROTATIONS[t, 0], ROTATIONS[t, 1], np.float32(0), np.float32(0)
            for k in range(BLOCKS):
                x += real[k] * cos[k] - imag[k] * sin[k]
                y += real[k] * sin[k] + imag[k] * cos[k]
            line[t] = complex(x, y)


@kernel
def strongest_carriers(spectrum: Record, carriers: Array) -> float:
    """Fill `carriers` from the highest peaks. Return the top peak's height over the mean."""
    strength, count, mean, highest = spectrum.strength, len(CARRIER_OFFSETS), 1e-30, 0.0
    for t in range(count):
        strength[t] = abs(spectrum.upper[t]) + abs(spectrum.lower[t])
        mean += strength[t] / count
    ceiling = np.inf
    for carrier in carriers:
        best, peak = 0.0, 1
        for t in range(1, count - 1):
            if best < strength[t] < ceiling and strength[t - 1] < strength[t] >= strength[t + 1]:
                best, peak = strength[t], t
        ceiling, highest = best, max(highest, best)
        upper, lower = spectrum.upper[peak], spectrum.lower[peak]
        step = CARRIER_OFFSETS[1] - CARRIER_OFFSETS[0]
        fine_offset = step * parabolic_peak(strength[peak - 1], best, strength[peak + 1])
        lag = np.angle(lower * upper.conjugate()) / 2
        carrier.carrier_offset = CARRIER_OFFSETS[peak] + fine_offset
        carrier.timing = lag * BIT_SAMPLES / np.pi
        squared = upper * np.exp(1j * lag) + lower * np.exp(-1j * lag)
        carrier.phase = np.angle(squared) / 2 - fine_offset * BLOCK * (BLOCKS + 1) / 2
    return highest / mean


@kernel
def find_carriers(samples: Array, at: int, noise: float, slot: Record) -> bool:
    """Fill in the `slot` that starts at sample `at`, and return whether it holds a carrier."""
    rest, shared = samples[at + SHARED_FROM :], samples[at + SHARED_FROM : at + SHARED_TO]
    if len(rest) < len(slot.samples):
        return False
    slot.stronger, slot.weaker = burst_powers(shared, noise)
    if not slot.stronger > MIN_POWER_TO_NOISE * noise:
        return False
    slot.coarse_offset = coarse_carrier_offset(shared)
    derotate(rest[: len(slot.samples)], slot.coarse_offset, slot.samples)
    measure_lines(slot.samples, slot)
    return strongest_carriers(slot, slot.carriers) > MIN_LINE_TO_MEAN
