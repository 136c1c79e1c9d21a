"""Recover BPSK's suppressed carrier. Squaring removes the data, and leaves a line at twice it."""

from typing import NamedTuple

import numpy as np
import scipy.fft

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.lines import Agility, follow_line, line_phase
from coherer_dsp.satellite.downlink import RATE_HZ

PER_SYMBOL = 3  # samples, which are the fewest that timing needs
ROLL_OFF = 0.45  # of the matched filter; the equaliser makes up the difference
CARRIER = Agility(step_cost=1.0, jump_cost=14.0)  # it drifts, and jumps when a station retunes
CLEAR_SNR = 9.0  # of a line in one spectrum, which noise seldom reaches
PHASE_BLOCK_SYMBOLS = 4  # that share a phase: fewer follow faster, and cost more
PHASE_TRIAL_BLOCKS = 40
SEARCH_SYMBOLS = 256  # in each look for the signal's power in audio: more miss a short burst
SEARCH_BINS = 16  # in a band as wide as the baud rate


class Carrier(NamedTuple):
    """A band, and the carrier's course in it."""

    band: bb.Baseband
    cycles: Array  # at each sample
    evidence: float  # the sum of the line's SNR above what noise gives


def likely_centres_hz(audio: Array, baud: float, count: int) -> list[float]:
    """Where audio has most power in a band as wide as the signal, at any time. The best is first.

    Powers are averaged as logarithms, so that a loud tone counts for little.
    """
    size = scipy.fft.next_fast_len(int(SEARCH_BINS * RATE_HZ / baud), real=True)
    rows = np.pad(audio, (0, -len(audio) % size)).reshape(-1, size)
    powers = bb.power(scipy.fft.rfft(rows * np.hanning(size).astype(np.float32)))
    looks = np.add.reduceat(powers, np.arange(0, len(rows), SEARCH_SYMBOLS // SEARCH_BINS))
    levels = bb.moving_mean(np.log(looks / np.float32(bb.TINY) + 1), SEARCH_BINS)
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
        max(PER_SYMBOL * baud, 1.5 * baud + 4 * reach_hz),
        lambda hz: bb.low_pass(hz, 0.6 * baud + reach_hz, 0.3 * baud),
        centre_hz,
    )
    block = max(int(band.rate_hz / (6 * reach_hz)), 1)
    squares = bb.block_sums(band.samples**2, block)
    rate_hz = band.rate_hz / block
    line = follow_line(squares, int(window * rate_hz / baud), 2 * reach_hz / rate_hz, CARRIER)
    steps = np.interp(np.arange(len(squares)), line.places, line.frequencies / (2 * block))
    cycles = np.cumsum(np.repeat(steps, block)[: len(band.samples)])
    return Carrier(band, cycles, float(np.maximum(line.snr - CLEAR_SNR, 0).sum()))


def coherent(carrier: Carrier, baud: float, widths: tuple[int, ...]) -> tuple[Array, Array]:
    """The matched filter's output with the data in its real part, and the cycles taken out.

    The phase is smoothed over whichever of `widths`, in symbols, suits each place.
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
