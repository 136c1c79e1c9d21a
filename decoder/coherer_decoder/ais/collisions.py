"""Tell whether a slot holds two bursts, and estimate both without their preambles.

Two preambles in one slot are alike, and each hides the other. But GMSK has a constant envelope, so
what varies in a slot's power shows a second burst. And a burst's square has two spectral lines,
half the bit rate on each side of twice its carrier, whose phases give its timing and its own phase.
"""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_decoder.ais import BIT, RATE_HZ
from coherer_decoder.ais.gmsk import parabolic_peak

SHARED_FROM, SHARED_TO = 12 * BIT, 220 * BIT  # after a frame's start, where its bursts are all on
BLOCK = 2 * BIT  # samples to each point of the transform, and one period of the lines
BLOCKS = (SHARED_TO - SHARED_FROM) // BLOCK
CARRIER_OFFSETS = 2 * np.pi * np.arange(-900, 901, 7.5) / RATE_HZ  # radians a sample
_ROTATIONS = np.exp(-2j * np.outer(CARRIER_OFFSETS, BLOCK * np.arange(1, BLOCKS + 1)))
ROTATIONS = np.stack([_ROTATIONS.real, _ROTATIONS.imag], axis=1).astype(np.float32)
# Shifts the upper line to 0, under a triangular window that keeps the rest from aliasing onto it.
WINDOW = np.bartlett(2 * BLOCK + 1)[:-1] * np.exp(-2j * np.pi * np.arange(2 * BLOCK) / BLOCK)

CARRIER = np.dtype(
    [
        ("offset", "f8"),  # radians a sample
        ("timing", "f8"),  # the sample at which a symbol's pulse peaks
        ("phase", "f8"),  # of that symbol, as if the carrier's offset began at sample 0
        ("amplitude", "f8"),
    ]
)


@kernel
def two_powers(samples: Array, noise: float) -> tuple[float, float]:
    """The powers of the stronger and the weaker burst, from the moments of the envelope."""
    values, total, squares = samples.view(np.float32), np.float32(0), np.float32(0)
    for n in range(len(samples)):
        power = values[2 * n] * values[2 * n] + values[2 * n + 1] * values[2 * n + 1]
        total, squares = total + power, squares + power * power
    mean = np.float64(total) / max(len(samples), 1)
    both = max(float(mean - noise), 0.0)
    # The variance is 2 P1 P2 + 2 N (P1 + P2) + N².
    product = (squares / max(len(samples), 1) - mean * mean - 2 * noise * both - noise * noise) / 2
    apart = np.sqrt(max(both * both / 4 - max(product, 0.0), 0.0))
    return both / 2 + apart, both / 2 - apart


@kernel
def square_lines(samples: Array, sums: Array, lines: Array) -> None:
    """Fill `lines` with the upper and the lower line of the square, at each carrier offset."""
    for side in range(2):
        real, imag = sums[0, :BLOCKS], sums[1, :BLOCKS]
        for k in range(BLOCKS):
            total, block = 0j, samples[k * BLOCK :]
            for n in range(1, 2 * BLOCK):
                value = block[n - 1] + block[n] + block[n] + block[n + 1]  # a light low-pass filter
                total += value * value * WINDOW[-n if side else n]
            real[k], imag[k] = total.real, total.imag
        for t in range(len(CARRIER_OFFSETS)):
            cos, sin, x, y = ROTATIONS[t, 0], ROTATIONS[t, 1], np.float32(0), np.float32(0)
            for k in range(BLOCKS):
                x += real[k] * cos[k] - imag[k] * sin[k]
                y += real[k] * sin[k] + imag[k] * cos[k]
            lines[side, t] = complex(x, y)


@kernel
def strongest_carriers(lines: Array, strength: Array, carriers: Array) -> float:
    """Fill `carriers` from the highest peaks. Returns the first's height over the mean."""
    count, mean, first = len(CARRIER_OFFSETS), 1e-30, 0.0
    for t in range(count):
        strength[t] = abs(lines[0, t]) + abs(lines[1, t])
        mean += strength[t] / count
    ceiling = np.inf
    for carrier in carriers:
        best, peak = 0.0, 1
        for t in range(1, count - 1):
            if best < strength[t] < ceiling and strength[t - 1] < strength[t] >= strength[t + 1]:
                best, peak = strength[t], t
        ceiling, first, upper, lower = best, max(first, best), lines[0, peak], lines[1, peak]
        step = CARRIER_OFFSETS[1] - CARRIER_OFFSETS[0]
        moved = step * parabolic_peak(strength[peak - 1], best, strength[peak + 1])
        lag = np.angle(lower * upper.conjugate()) / 2
        carrier.offset, carrier.timing = CARRIER_OFFSETS[peak] + moved, lag * BIT / np.pi
        squared = upper * np.exp(1j * lag) + lower * np.exp(-1j * lag)
        carrier.phase = np.angle(squared) / 2 - moved * BLOCK * (BLOCKS + 1) / 2
    return first / mean
