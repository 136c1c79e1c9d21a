"""Demodulate BPSK, from IQ or from an SSB receiver's audio.

    carrier's frequency → matched filter → carrier's phase → timing → equaliser → LLRs

Each estimate uses the samples both before and after its place, so none needs a preamble.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.carrier import (
    Carrier,
    acquire,
    coherent_output,
    likely_centres_hz,
)
from coherer_decoder.satellite.demodulators.equaliser import equalised, twice_a_symbol
from coherer_decoder.satellite.demodulators.timing import Clock
from coherer_decoder.satellite.symbols import MIN_SYMBOLS, Quality, Span, Symbols
from coherer_dsp.satellite.downlink import DRIFT_HZ_PER_S, RATE_HZ, Mode

# The error allowed in the estimated centre frequency. A wider search admits more noise.
OFFSET_ERROR_BAUDS, OFFSET_ERROR_HZ = 0.1, 300.0
# The length of each spectrum of the carrier. A longer one finds weaker carriers, unless they drift.
WINDOW_S, MIN_WINDOW_SYMBOLS = 0.05, 80
ENOUGH_EVIDENCE = 100.0  # With this much evidence of a carrier, no other centre is tried.
MAX_EFFORT_CENTRES = 3  # `max` tries this many centres in audio, at the cost of a search for each.
LEVEL_SYMBOLS = 192  # Longer means of signal and noise are steadier, and follow a fade later.
ABSENT_SNR, PRESENT_SNR = 0.2, 0.4  # The LLRs fade in between these Es/N0, where no code works.
MAX_LLR = 40.0
MIN_VARIANCE = 1e-3  # It keeps the LLRs of a noiseless signal finite.
RATE_SYMBOLS = 2048  # The baud rate is measured over this many. More find a weaker clock.
EQUALISER_REACH = 3  # More symbols to each side undo a longer smear, and need more training.
MAX_WEIGHT_SNR = 4  # Above this Es/N0, a symbol gets no more weight in training the equaliser.


class Attempt(NamedTuple):
    window_scale: float  # a factor on the length of the carrier's spectra
    phase_widths: tuple[int, ...]  # the smoothing widths to choose among, in symbols
    clock_widths: tuple[int, ...]
    equaliser_passes: int


ATTEMPTS = {
    "fast": (Attempt(1, (24, 120), (200, 1200), 1),),
    "balanced": (Attempt(1, (12, 40, 160), (200, 1200), 1),),
    "max": (
        Attempt(1, (12, 32, 80, 200), (120, 400, 1400), 3),
        Attempt(3, (100, 300), (2400,), 0),  # for a weak and steady signal
        Attempt(0.4, (8, 20, 60), (60, 200, 600), 3),  # for a short or unsteady signal
    ),
}


def _best_carrier(span: Span, baud: float, centres_hz: list[float], window_scale: float) -> Carrier:
    """Return the carrier with the most evidence, among those near each of the centres."""
    duration_s = len(span.samples) / RATE_HZ
    reach_hz = OFFSET_ERROR_BAUDS * baud + OFFSET_ERROR_HZ + DRIFT_HZ_PER_S * duration_s / 2
    window = int(window_scale * max(WINDOW_S * baud, MIN_WINDOW_SYMBOLS))
    found = []
    for centre_hz in centres_hz:
        found.append(acquire(span.samples, baud, centre_hz, reach_hz, window))
        if found[-1].evidence > ENOUGH_EVIDENCE:
            break
    return max(found, key=lambda carrier: carrier.evidence)


def _estimate_llrs(values: Array, snr: Array) -> tuple[Array, Array]:
    """Return the LLRs and Es/N0 after two steps of expectation maximisation from `snr`."""
    values = bb.levelled(values, LEVEL_SYMBOLS)
    level = np.sqrt(snr / (snr + 0.5))
    for _ in range(2):
        soft = np.tanh(values * level / np.maximum(1 - level**2, MIN_VARIANCE))
        level = np.clip(bb.local_mean(values * soft, LEVEL_SYMBOLS), 0, 1)
    variance = np.maximum(1 - level**2, MIN_VARIANCE)
    return 2 * level / variance * values, level**2 / (2 * variance)


def _symbols(carrier: Carrier, baud: float, attempt: Attempt) -> Symbols:
    rate_hz = carrier.band.rate_hz
    matched, cycles = coherent_output(carrier, baud, attempt.phase_widths)
    matched = bb.levelled(matched, LEVEL_SYMBOLS * rate_hz / baud)
    centres = Clock(matched.real**2, rate_hz / baud, RATE_SYMBOLS).centres(*attempt.clock_widths)
    halves = twice_a_symbol(matched, centres)
    values, quadrature = halves.real[::2], halves.imag[::2]

    # The quadrature component holds only noise, with the same power as the noise on the data.
    noise = np.maximum(bb.local_mean(quadrature**2, LEVEL_SYMBOLS), 1e-4)
    snr = np.maximum(bb.local_mean(values**2, LEVEL_SYMBOLS) / noise - 1, 0) / 2
    presence = np.clip((snr - ABSENT_SNR) / (PRESENT_SNR - ABSENT_SNR), 0, 1)
    llr, snr = _estimate_llrs(values, snr)
    for _ in range(attempt.equaliser_passes):
        weights = presence * np.minimum(snr, MAX_WEIGHT_SNR)
        branches, decisions = (halves.real, halves.imag), np.tanh(llr / 2)
        values = equalised(branches, values, decisions, weights, EQUALISER_REACH)
        llr, snr = _estimate_llrs(values, snr)
    llr = np.clip(llr, -MAX_LLR, MAX_LLR) * presence

    def measure(first: int, end: int) -> Quality:
        points = halves[2 * first : 2 * end : 2]
        if len(points) < 2:
            return Quality(np.nan, np.nan)
        start, stop = centres[first : first + len(points)][[0, -1]].astype(int)
        offset_hz = (cycles[stop] - cycles[start]) / (stop - start) * rate_hz
        noise = float(np.mean(points.imag**2)) + bb.TINY
        ratio = (float(np.mean(points.real**2)) / noise - 1) / 2
        snr_db = float(10 * np.log10(ratio)) if ratio > 0 else np.nan
        return Quality(carrier.band.centre_hz + float(offset_hz), snr_db)

    positions = centres * (RATE_HZ / rate_hz) - RATE_HZ / baud / 2
    return Symbols(llr, np.abs(llr), np.ones(len(llr), np.uint32), positions, measure)


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    if len(span.samples) < MIN_SYMBOLS * RATE_HZ / mode.baud:
        return
    span = span._replace(samples=bb.normalised(span.samples))
    centres_hz = [float(np.clip(np.nan_to_num(span.offset_hz), -RATE_HZ / 2, RATE_HZ / 2))]
    if span.audio:
        count = MAX_EFFORT_CENTRES if effort == "max" else 1
        centres_hz = likely_centres_hz(span.samples, mode.baud, count)
    for attempt in ATTEMPTS[effort]:
        carrier = _best_carrier(span, mode.baud, centres_hz, attempt.window_scale)
        yield _symbols(carrier, mode.baud, attempt)
