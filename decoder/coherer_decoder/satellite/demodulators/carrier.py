"""Recover BPSK's carrier. Squaring removes the data, and leaves a line at twice the carrier."""

from typing import NamedTuple

import numpy as np
import scipy.fft

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.lines import PathCosts, follow_line, line_phase
from coherer_dsp.satellite.downlink import RATE_HZ

SAMPLES_PER_SYMBOL = 3  # Timing recovery needs at least this many.
ROLL_OFF = 0.45  # The matched filter assumes this, and the equaliser makes up any difference.
# A carrier drifts with Doppler, and jumps when a station retunes.
CARRIER_COSTS = PathCosts(step_cost=1.0, jump_cost=14.0)
CLEAR_SNR = 9.0  # Noise seldom gives a line this strong in one spectrum.
# The edge and the slope of the filter before squaring. A lower edge squares less noise, and cuts
# into the signal.
EDGE_BAUDS, SLOPE_BAUDS = 0.6, 0.3
PHASE_BLOCK_SYMBOLS = 4  # Smaller blocks follow the phase faster, and cost more CPU.
PHASE_TRIAL_BLOCKS = 40  # Widths compared over more blocks are chosen better, and changed later.
SEARCH_SYMBOLS = 256  # Audio's spectrum is averaged over this many. More would miss a short burst.
SEARCH_BINS = 16  # That spectrum has this many bins in a band as wide as the baud rate.


class Carrier(NamedTuple):
    """A band around the carrier, and the carrier's phase in it."""

    band: bb.Baseband
    cycles: Array  # at each sample
    evidence: float  # the sum of the line's SNR in excess of CLEAR_SNR


def likely_centres_hz(audio: Array, baud: float, count: int) -> list[float]:
    """Return the centres of the strongest bands of the signal's width in audio, the best first.

    Powers are averaged as logarithms, so that a loud tone counts for little.
    """
    size = scipy.fft.next_fast_len(int(SEARCH_BINS * RATE_HZ / baud), real=True)
    rows = np.pad(audio, (0, -len(audio) % size)).reshape(-1, size)
    powers = bb.power(scipy.fft.rfft(rows * np.hanning(size).astype(np.float32)))
    averages = np.add.reduceat(powers, np.arange(0, len(rows), SEARCH_SYMBOLS // SEARCH_BINS))
    levels = bb.moving_mean(np.log(averages / np.float32(bb.TINY) + 1), SEARCH_BINS)
    scores, centres_hz = np.exp(2 * (levels - levels.max())).sum(axis=0), []
    for _ in range(count):
        best = int(scores.argmax())
        if scores[best] < 0:
            break
        centres_hz.append(max(best, 1) * RATE_HZ / size)
        scores[max(best - SEARCH_BINS // 2, 0) : best + SEARCH_BINS // 2 + 1] = -1
    return centres_hz


def acquire(samples: Array, baud: float, centre_hz: float, reach_hz: float, window: int) -> Carrier:
    """Follow the carrier within `reach_hz` of `centre_hz`, in spectra of `window` symbols."""
    band = bb.resampled(
        samples,
        max(SAMPLES_PER_SYMBOL * baud, 1.5 * baud + 4 * reach_hz),
        lambda hz: bb.low_pass(hz, EDGE_BAUDS * baud + reach_hz, SLOPE_BAUDS * baud),
        centre_hz,
    )
    block = max(int(band.rate_hz / (6 * reach_hz)), 1)
    squares = bb.block_sums(band.samples**2, block)
    rate_hz = band.rate_hz / block
    line = follow_line(squares, int(window * rate_hz / baud), 2 * reach_hz / rate_hz, CARRIER_COSTS)
    steps = np.interp(np.arange(len(squares)), line.places, line.frequencies / (2 * block))
    cycles = np.cumsum(np.repeat(steps, block)[: len(band.samples)])
    return Carrier(band, cycles, float(np.maximum(line.snr - CLEAR_SNR, 0).sum()))


def coherent_output(carrier: Carrier, baud: float, widths: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the matched filter's output with the data in its real part, and the carrier's phase.

    The phase is in cycles. It is smoothed over whichever of `widths`, in symbols, suits each place.
    """
    rate_hz = carrier.band.rate_hz
    steady = carrier.band.samples * bb.phasors(-carrier.cycles)
    matched = bb.filtered(steady, rate_hz, lambda hz: bb.low_pass(hz, baud / 2, ROLL_OFF * baud))
    block = round(PHASE_BLOCK_SYMBOLS * rate_hz / baud)
    squares = bb.block_sums(matched**2, block)
    blocks = [width // PHASE_BLOCK_SYMBOLS | 1 for width in widths]
    phase = line_phase(squares, blocks, PHASE_TRIAL_BLOCKS) / 2
    middles = np.arange(len(squares)) * block + (block - 1) / 2
    cycles = np.interp(np.arange(len(matched)), middles, phase)
    return matched * bb.phasors(-cycles), carrier.cycles + cycles
