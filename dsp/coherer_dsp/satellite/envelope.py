"""Tell a modulated carrier from a hump of noise, by the kurtosis of its envelope.

Noise of any spectrum has random phases. If a share p of its power lies in each bin, its envelope
has a kurtosis of 2 - Σp². FSK and BPSK keep near one amplitude, so their kurtosis falls short of
that, by an amount that grows with the square of their share of the power.
"""

import numpy as np
from scipy import fft

from coherer_core.kernels import Array, kernel
from coherer_dsp.satellite import BINS, CELL
from coherer_dsp.satellite.noise_floor import GROUPS

EVERY_CELLS = 4  # between the cells that are tested. Fewer finds shorter packets, for more CPU.
STEP = 4  # bins that share a gain
STEPS, STEPS_AROUND = CELL // STEP, 2  # the second is on each side, and smooths over 940 Hz
LEAST_RATIO = 2.0  # to the floor, under which the filter passes nothing
# Of the filter's highest power gain, above which it is flat. Less distorts a signal less, and lets
# more of a weaker one in.
FLAT_FROM = 0.2
# The shortfall that a signal with no noise is taken to have. Most have twice as much, which
# leaves room for fading, for interference and for the filter's distortion.
SHORTFALL = 0.35
VARIANCE = 1.4  # of the shortfall of noise, over Σp²
# Of one cell's evidence. A click or a burst's edge looks like noise, so that weighs little.
LEAST_NATS, MOST_NATS = -2.0, 8.0


@kernel
def floor_of(step: int, floor: Array) -> float:
    """The noise power in one of a step's bins. Steps start at 0 Hz, and groups at -RATE_HZ / 2."""
    return float(floor[(step * GROUPS // STEPS + GROUPS // 2) % GROUPS]) * BINS / CELL


@kernel
def match_gains(spectrum: Array, floor: Array, ratios: Array, gains: Array) -> None:
    """The power gains of a filter that passes the strongest signal in a whitened spectrum."""
    for step in range(STEPS):
        power = np.float32(0)
        for k in range(step * STEP, (step + 1) * STEP):
            power += spectrum[k].real ** 2 + spectrum[k].imag ** 2
        ratios[step] = power / (STEP * floor_of(step, floor))
    highest = 0.0
    for step in range(STEPS):
        total = 0.0
        for near in range(step - STEPS_AROUND, step + STEPS_AROUND + 1):
            total += ratios[(near + STEPS) % STEPS]
        gains[step] = max(total / (2 * STEPS_AROUND + 1) - LEAST_RATIO, 0.0)
        highest = max(highest, gains[step])
    for step in range(STEPS):
        gains[step] = min(gains[step] / (FLAT_FROM * highest), 1.0) if highest > 0 else 0.0


@kernel
def filter_spectrum(spectrum: Array, floor: Array, gains: Array) -> tuple[float, float]:
    """Whiten and filter a cell's spectrum in place, and scale it to a power of 1.

    Returns Σp², and the share of the power that can be modulation. That leaves out the floor, and
    the three strongest bins, which may hold a carrier.
    """
    total = squares = noise = first = second = third = 0.0
    for step in range(STEPS):
        if gains[step] == 0:
            for k in range(step * STEP, (step + 1) * STEP):
                spectrum[k] = 0
            continue
        noise += STEP * gains[step]
        amplitude = np.sqrt(gains[step] / floor_of(step, floor))
        for k in range(step * STEP, (step + 1) * STEP):
            value = spectrum[k] * amplitude
            spectrum[k], power = value, value.real**2 + value.imag**2
            total, squares = total + power, squares + power * power
            third = max(third, min(second, power))
            first, second = max(first, power), max(second, min(first, power))
    if not total > 0:
        return 1.0, 0.0
    scale = np.float32(1 / np.sqrt(total))
    for k in range(CELL):
        spectrum[k] *= scale
    return squares / total**2, max(1 - (noise + first + second + third) / total, 0.0)


@kernel
def filter_spectra(
    spectra: Array, floors: Array, ratios: Array, gains: Array, shares: Array
) -> None:
    for n in range(len(spectra)):
        match_gains(spectra[n], floors[n], ratios, gains)
        shares[0, n], shares[1, n] = filter_spectrum(spectra[n], floors[n], gains)


@kernel
def weigh_envelopes(filtered: Array, shares: Array, nats: Array) -> None:
    for n in range(len(filtered)):
        kurtosis = np.float32(0)
        for value in filtered[n]:
            kurtosis += (value.real**2 + value.imag**2) ** 2
        squares, expected = shares[0, n], SHORTFALL * shares[1, n] ** 2
        shortfall = 2 - squares - kurtosis / CELL
        # The log-likelihood ratio of two Gaussians of one variance, whose means are 0 and expected.
        ratio = expected * (shortfall - expected / 2) / (VARIANCE * squares)
        nats[n] = min(max(ratio, LEAST_NATS), MOST_NATS)


def modulation_nats(cells: Array, floors: Array) -> Array:
    """The log-likelihood ratio of modulation to noise, for each cell of samples and its floor."""
    spectra, shares = fft.fft(cells, norm="forward"), np.empty((2, len(cells)))
    filter_spectra(spectra, floors, np.empty(STEPS), np.empty(STEPS), shares)
    nats = np.empty(len(cells), np.float32)
    weigh_envelopes(fft.ifft(spectra, norm="forward", overwrite_x=True), shares, nats)
    return nats
