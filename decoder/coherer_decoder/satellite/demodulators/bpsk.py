"""BPSK, on IQ or on an SSB receiver's audio.

    carrier's frequency → matched filter → carrier's phase → timing → equaliser → LLRs

Each estimate is made from the samples on both sides of its place, so none needs a preamble.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.carrier import (
    Carrier,
    acquire,
    coherent,
    likely_centres_hz,
)
from coherer_decoder.satellite.demodulators.equaliser import equalised, twice_a_symbol
from coherer_decoder.satellite.demodulators.timing import Clock
from coherer_decoder.satellite.symbols import MIN_SYMBOLS, Quality, Span, Symbols
from coherer_dsp.satellite.downlink import DRIFT_HZ_PER_S, RATE_HZ, Mode

OFFSET_ERROR_BAUDS, OFFSET_ERROR_HZ = 0.1, 300.0  # of a guessed centre; more admits more noise
WINDOW_S, MIN_WINDOW_SYMBOLS = 0.05, 80  # of a spectrum: longer hears more, and drift smears it
CONVINCING = 100.0  # evidence of a carrier, with which no other place in the audio is tried
LEVEL_SYMBOLS = 192  # for signal and noise: more are steadier, and follow a fade later
ABSENT_SNR, PRESENT_SNR = 0.2, 0.4  # Es/N0, between which the LLRs fade in; no code works there
MAX_LLR = 40.0


class Attempt(NamedTuple):
    window_scale: float  # of the carrier's spectra
    phase_widths: tuple[int, ...]  # in symbols
    clock_widths: tuple[int, ...]
    equaliser_passes: int


ATTEMPTS = {
    "fast": (Attempt(1, (24, 120), (200, 1200), 1),),
    "balanced": (Attempt(1, (12, 40, 160), (200, 1200), 1),),
    "max": (
        Attempt(1, (12, 32, 80, 200), (120, 400, 1400), 3),
        Attempt(3, (100, 300), (2400,), 0),  # a weak and steady signal
        Attempt(0.4, (8, 20, 60), (60, 200, 600), 3),  # a short or unsteady one
    ),
}


def _carrier(span: Span, baud: float, centres_hz: list[float], window_scale: float) -> Carrier:
    duration_s = len(span.samples) / RATE_HZ
    reach_hz = OFFSET_ERROR_BAUDS * baud + OFFSET_ERROR_HZ + DRIFT_HZ_PER_S * duration_s / 2
    window = int(window_scale * max(WINDOW_S * baud, MIN_WINDOW_SYMBOLS))
    found = []
    for centre_hz in centres_hz:
        found.append(acquire(span.samples, baud, centre_hz, reach_hz, window))
        if found[-1].evidence > CONVINCING:
            break
    return max(found, key=lambda carrier: carrier.evidence)


def _refined(values: Array, snr: Array) -> tuple[Array, Array]:
    """The LLRs and Es/N0 after two steps of expectation maximisation from a guess of `snr`."""
    values = bb.levelled(values, LEVEL_SYMBOLS)
    level = np.sqrt(snr / (snr + 0.5))
    for _ in range(2):
        soft = np.tanh(values * level / np.maximum(1 - level**2, 1e-3))
        level = np.clip(bb.local_mean(values * soft, LEVEL_SYMBOLS), 0, 1)
    variance = np.maximum(1 - level**2, 1e-3)
    return 2 * level / variance * values, level**2 / (2 * variance)


def _symbols(carrier: Carrier, baud: float, attempt: Attempt) -> Symbols:
    rate_hz = carrier.band.rate_hz
    matched, cycles = coherent(carrier, baud, attempt.phase_widths)
    matched = bb.levelled(matched, LEVEL_SYMBOLS * rate_hz / baud)
    centres = Clock(matched.real**2, rate_hz / baud, 2048).centres(*attempt.clock_widths)
    halves = twice_a_symbol(matched, centres)
    values, quadrature = halves.real[::2], halves.imag[::2]

    # The quadrature holds only noise, and as much of it as lies on the data.
    noise = np.maximum(bb.local_mean(quadrature**2, LEVEL_SYMBOLS), 1e-4)
    snr = np.maximum(bb.local_mean(values**2, LEVEL_SYMBOLS) / noise - 1, 0) / 2
    presence = np.clip((snr - ABSENT_SNR) / (PRESENT_SNR - ABSENT_SNR), 0, 1)
    llr, snr = _refined(values, snr)
    for _ in range(attempt.equaliser_passes):
        weights = presence * np.minimum(snr, 4)
        values = equalised((halves.real, halves.imag), values, np.tanh(llr / 2), weights, 3)
        llr, snr = _refined(values, snr)
    llr = np.clip(llr, -MAX_LLR, MAX_LLR) * presence

    def measure(first: int, end: int) -> Quality:
        own = halves[2 * first : 2 * end : 2]
        if len(own) < 2:
            return Quality(np.nan, np.nan)
        start, stop = centres[first : first + len(own)][[0, -1]].astype(int)
        offset_hz = (cycles[stop] - cycles[start]) / (stop - start) * rate_hz
        noise = float(np.mean(own.imag**2)) + bb.TINY
        ratio = (float(np.mean(own.real**2)) / noise - 1) / 2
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
        centres_hz = likely_centres_hz(span.samples, mode.baud, 3 if effort == "max" else 1)
    for attempt in ATTEMPTS[effort]:
        carrier = _carrier(span, mode.baud, centres_hz, attempt.window_scale)
        yield _symbols(carrier, mode.baud, attempt)
