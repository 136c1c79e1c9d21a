"""Tell a modulated carrier from a hump of noise, by the kurtosis of its envelope.

Noise of any spectrum has random phases. If a share p of its power lies in each bin, its envelope
has a kurtosis of 2 - Σp². FSK and BPSK keep near one amplitude, so their kurtosis is lower. This
*shortfall* grows with the square of the signal's share of the power.
"""

import numpy as np
from scipy import fft

from coherer_core.kernels import Array, kernel
from coherer_dsp.satellite import BINS, CELL_SAMPLES
from coherer_dsp.satellite.noise_floor import GROUPS

TEST_INTERVAL_CELLS = 4  # Testing more of the cells finds shorter packets, and costs more CPU.
STEP_BINS = 4  # The filter has one gain for each step of this many bins.
STEPS = CELL_SAMPLES // STEP_BINS
SMOOTHING_STEPS = 2  # A gain is averaged over this many steps to each side, which is 940 Hz in all.
MIN_RATIO = 2.0  # The filter passes nothing where the power is under this ratio to the floor.
# The filter is flat above this share of its highest power gain. A lower value distorts the
# strongest signal less, and lets more of a weaker one in.
FLAT_GAIN_SHARE = 0.2
# The shortfall that a signal with no noise is taken to have. Most have twice as much, which
# leaves room for fading, for interference and for the filter's distortion.
SIGNAL_SHORTFALL = 0.35
SHORTFALL_VARIANCE = 1.4  # For noise, the shortfall's variance is this many times Σp².
# The limits on one cell's evidence. A click or a burst's edge looks like noise, so evidence of
# noise is limited more tightly.
MIN_NATS, MAX_NATS = -2.0, 8.0


@kernel
def step_floor(step: int, floor: Array) -> float:
    """Return the noise power in a step's bins. Steps start at 0 Hz, and groups at -RATE_HZ / 2."""
    return float(floor[(step * GROUPS // STEPS + GROUPS // 2) % GROUPS]) * BINS / CELL_SAMPLES


@kernel
def match_gains(spectrum: Array, floor: Array, ratios: Array, gains: Array) -> None:
    """Fill `gains` with the power response of a filter that passes the strongest signal."""
    for step in range(STEPS):
        power = np.float32(0)
        for k in range(step * STEP_BINS, (step + 1) * STEP_BINS):
            power += spectrum[k].real ** 2 + spectrum[k].imag ** 2
        ratios[step] = power / (STEP_BINS * step_floor(step, floor))
    highest = 0.0
    for step in range(STEPS):
        total = 0.0
        for near in range(step - SMOOTHING_STEPS, step + SMOOTHING_STEPS + 1):
            total += ratios[(near + STEPS) % STEPS]
        gains[step] = max(total / (2 * SMOOTHING_STEPS + 1) - MIN_RATIO, 0.0)
        highest = max(highest, gains[step])
    for step in range(STEPS):
        gains[step] = min(gains[step] / (FLAT_GAIN_SHARE * highest), 1.0) if highest > 0 else 0.0


@kernel
def filter_spectrum(spectrum: Array, floor: Array, gains: Array) -> tuple[float, float]:
    """Whiten and filter a cell's spectrum in place, and scale it to a power of 1.

    Return Σp², and the share of the power that can be modulation. That share leaves out the noise
    floor, and the three strongest bins, which may hold a carrier.
    """
    total = squares = noise = first = second = third = 0.0
    for step in range(STEPS):
        if gains[step] == 0:
            for k in range(step * STEP_BINS, (step + 1) * STEP_BINS):
                spectrum[k] = 0
            continue
        noise += STEP_BINS * gains[step]
        amplitude = np.sqrt(gains[step] / step_floor(step, floor))
        for k in range(step * STEP_BINS, (step + 1) * STEP_BINS):
            value = spectrum[k] * amplitude
            spectrum[k], power = value, value.real**2 + value.imag**2
            total, squares = total + power, squares + power * power
            third = max(third, min(second, power))
            first, second = max(first, power), max(second, min(first, power))
    if not total > 0:
        return 1.0, 0.0
    scale = np.float32(1 / np.sqrt(total))
    for k in range(CELL_SAMPLES):
        spectrum[k] *= scale
    return squares / total**2, max(1 - (noise + first + second + third) / total, 0.0)


@kernel
def filter_spectra(
    spectra: Array, floors: Array, ratios: Array, gains: Array, square_sums: Array,
    signal_shares: Array,
) -> None:  # fmt: skip
    for n in range(len(spectra)):
        match_gains(spectra[n], floors[n], ratios, gains)
        square_sums[n], signal_shares[n] = filter_spectrum(spectra[n], floors[n], gains)


@kernel
def weigh_envelopes(filtered: Array, square_sums: Array, signal_shares: Array, nats: Array) -> None:
    """Fill `nats` with the evidence of modulation in each cell of filtered samples."""
    for n in range(len(filtered)):
        kurtosis = np.float32(0)
        for value in filtered[n]:
            kurtosis += (value.real**2 + value.imag**2) ** 2
        squares, expected = square_sums[n], SIGNAL_SHORTFALL * signal_shares[n] ** 2
        shortfall = 2 - squares - kurtosis / CELL_SAMPLES
        # The log-likelihood ratio of two Gaussians of one variance, whose means are 0 and expected.
        ratio = expected * (shortfall - expected / 2) / (SHORTFALL_VARIANCE * squares)
        nats[n] = min(max(ratio, MIN_NATS), MAX_NATS)


def modulation_nats(cells: Array, floors: Array) -> Array:
    """Return the log-likelihood ratio of modulation to noise, for each cell and its noise floor."""
    spectra = fft.fft(cells, norm="forward")
    square_sums, signal_shares = np.empty((2, len(cells)))
    filter_spectra(spectra, floors, np.empty(STEPS), np.empty(STEPS), square_sums, signal_shares)
    filtered = fft.ifft(spectra, norm="forward", overwrite_x=True)
    nats = np.empty(len(cells), np.float32)
    weigh_envelopes(filtered, square_sums, signal_shares, nats)
    return nats
