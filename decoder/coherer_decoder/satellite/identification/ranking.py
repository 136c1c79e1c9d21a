"""Rank the waveforms that a span may hold, by their cyclic lines and by how common they are.

A *waveform* is a `Mode` whose framing means nothing. Each is looked for where its line would be:

    waveform        on IQ                               on audio
    FSK             a discriminator's output, at 0 Hz   at 0 Hz
    BPSK            the strongest band, with a carrier  the same
    Bell 202 AFSK   the carrier and each tone's pair    each tone
    MSK as AFSK     a discriminator's output, at 3R/4   at 3R/4

One signal also makes lines that look like another's, so the ranking only orders the tries.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.identification.cyclic import OCTAVES_BAUD, Line, Spectrogram
from coherer_decoder.satellite.symbols import Span
from coherer_dsp.satellite.downlink import MAX_BAUD, Mode, Modulation
from coherer_dsp.satellite.mode_names import BELL_202_HZ

USUAL_BAUDS = (*OCTAVES_BAUD, 20_000)
USUAL_TOLERANCE = 0.01  # a transmitter's clock error; 9,766 is 1.7% from 9,600
LOWEST_BAUD = 1100.0
BELL_202_BAUD, HIGHEST_AFSK_BAUD = 1200, 4800  # as octaves
MSK_CENTRE = 0.75  # of the rate: the tones are at half of it and at all of it
FSK_WIDTH = 1.4  # of the rate, for a discriminator's filter: wider suits a higher index
AFSK_WIDTH_HZ = 16_000.0
MIN_CARRIER_STRENGTH = 16.0  # noise reaches 12
CARRIED_STRENGTH = 6.0  # added to a line with a carrier, since coded BPSK is read before it shows
MIN_PASSBAND_CENTRE = 0.6  # of the rate: below it, audio is strongest where a baseband signal is

# A candidate's score is the logarithm of its line's strength, plus those of these that apply.
USUAL_RATE = 0.7
NEAR_USUAL_RATE, NEAR_TOLERANCE = 0.5, 0.04
HARMONIC, HARMONIC_RATIO = -1.5, 8.0  # its fundamental has a line, weaker by no more than this
SUPPORTED, CONTRADICTED = 1.0, -1.5  # by the carrier, or by where the spectrum is strongest


class Candidate(NamedTuple):
    waveform: Mode
    line: Line
    score: float


def nominal_baud(baud: float) -> float:
    """The usual rate that a measured one is close to, or else the nearest whole number."""
    usual = min(USUAL_BAUDS, key=lambda usual: abs(baud / usual - 1))
    return float(usual if abs(baud / usual - 1) <= USUAL_TOLERANCE else round(baud))


def _candidate(modulation: Modulation, line: Line, evidence: float = 0.0) -> Candidate:
    baud = nominal_baud(line.baud)
    waveform = Mode(modulation, baud, "ax25")
    if modulation == "afsk" and baud > BELL_202_BAUD * math.sqrt(2):
        waveform = Mode(modulation, baud, "ax25", baud / 4, MSK_CENTRE * baud)
    elif modulation == "afsk":
        waveform = Mode(modulation, baud, "ax25", 500.0)
    error = min(abs(baud / usual - 1) for usual in USUAL_BAUDS)
    prior = USUAL_RATE * (error == 0) + NEAR_USUAL_RATE * (error < NEAR_TOLERANCE)
    return Candidate(waveform, line, math.log(max(line.strength, 1)) + prior + evidence)


def _bpsk(spectra: Spectrogram, centres: Array, line: Line, support: float) -> Candidate:
    if spectra.carrier_strength(centres, line.window) < MIN_CARRIER_STRENGTH:
        return _candidate("bpsk", line, CONTRADICTED)
    return _candidate("bpsk", line._replace(strength=line.strength + CARRIED_STRENGTH), support)


def _stronger(*lines: Line) -> Line:
    return max(lines, key=lambda line: line.strength)


def _on_audio(spectra: Spectrogram) -> Iterator[Candidate]:
    centres, at = spectra.strongest_centres(), spectra.fixed_centres

    def centre(line: Line) -> float:
        return float(centres[line.window] * spectra.bin_hz / line.baud)

    baseband = spectra.line(at(0))
    yield _candidate("fsk", baseband, CONTRADICTED * (centre(baseband) > MIN_PASSBAND_CENTRE))
    band = spectra.line(centres)
    if centre(band) > MIN_PASSBAND_CENTRE:
        yield _bpsk(spectra, centres, band, 0)
    if spectra.baud <= HIGHEST_AFSK_BAUD:
        tones = spectra.line(at(MSK_CENTRE * spectra.baud))
        if spectra.baud == BELL_202_BAUD:
            tones = _stronger(tones, spectra.line(*map(at, BELL_202_HZ)))
        yield _candidate("afsk", tones, CONTRADICTED * (centre(tones) < MIN_PASSBAND_CENTRE))


def _on_iq(spectra: Spectrogram, offset_hz: float) -> Iterator[Candidate]:
    centres, at = spectra.strongest_centres(), spectra.fixed_centres
    band = spectra.line(centres)
    yield _bpsk(spectra, centres, band, SUPPORTED)
    audio = spectra.discriminated(centres, FSK_WIDTH * spectra.baud)
    yield _candidate("fsk", _stronger(band, audio.line(at(0))))
    if spectra.baud == BELL_202_BAUD:
        sidebands_hz = 0, *BELL_202_HZ, *(-hz for hz in BELL_202_HZ)
        yield _candidate("afsk", spectra.line(*(at(offset_hz + hz) for hz in sidebands_hz)))
    elif spectra.baud <= HIGHEST_AFSK_BAUD:
        audio = spectra.discriminated(at(offset_hz), AFSK_WIDTH_HZ)
        yield _candidate("afsk", audio.line(at(MSK_CENTRE * spectra.baud)))


def _is_harmonic(line: Line, of: Line) -> bool:
    ratio = line.baud / of.baud
    whole = round(ratio) > 1 and abs(ratio / round(ratio) - 1) < USUAL_TOLERANCE / 4
    return whole and of.strength * HARMONIC_RATIO > line.strength


def rank(span: Span, min_strength: float) -> list[Candidate]:
    """Those whose lines are at least this strong, the likeliest first."""
    peak = float(np.abs(span.samples).max(initial=0))
    if not 1e-30 < peak < 1e30:
        return []
    samples = span.samples * np.float32(1 / peak)
    found: list[Candidate] = []
    for baud in OCTAVES_BAUD:
        spectra = Spectrogram.of(samples, baud)
        found += _on_audio(spectra) if span.audio else _on_iq(spectra, span.offset_hz)
    found = [
        c
        for c in found
        if c.line.strength >= min_strength and LOWEST_BAUD <= c.line.baud <= MAX_BAUD
    ]
    lines = [candidate.line for candidate in found]
    found = [
        c._replace(score=c.score + HARMONIC * any(_is_harmonic(c.line, of) for of in lines))
        for c in found
    ]
    return sorted(found, key=lambda candidate: -candidate.score)
