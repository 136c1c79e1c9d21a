"""Rank the waveforms that a span may hold, by their cyclic lines and by how common they are.

A *waveform* is a `Mode` whose framing is ignored. Each is sought where its line would be:

    waveform        on IQ                               on audio
    FSK             a discriminator's output, at 0 Hz   at 0 Hz
    BPSK            the strongest band, with a carrier  the same
    Bell 202 AFSK   the carrier and each tone's pair    each tone
    MSK as AFSK     a discriminator's output, at 3R/4   at 3R/4
    FFSK, 1,200 Bd  a discriminator's output, at 5R/4   at 5R/4

One signal also makes lines that look like another's, so the ranking only orders the attempts.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.identification.cyclic import (
    BETWEEN_OCTAVES_BAUD,
    OCTAVES_BAUD,
    SLOW_OCTAVES_BAUD,
    WIDE_OCTAVES_BAUD,
    Line,
    Spectrogram,
)
from coherer_decoder.satellite.symbols import Span
from coherer_decoder.satellite.time_scaling import decimated, steadied
from coherer_dsp.satellite.downlink import MAX_BAUD, MIN_BAUD, RATE_HZ, Mode, Modulation
from coherer_dsp.satellite.mode_names import BELL_202_DEVIATION_HZ, BELL_202_HZ

USUAL_BAUDS = (*SLOW_OCTAVES_BAUD, *OCTAVES_BAUD, *BETWEEN_OCTAVES_BAUD, 20_000, 38_400)
USUAL_TOLERANCE = 0.01  # This covers a clock's error, but not 9,766, which is 1.7% from 9,600.
LOWEST_BAUD = 1100.0  # of the ordinary octaves; the slow ones reach a little higher
# A slow signal is steadied as if it had this mode, and is then ranked at this sample rate.
SLOW_MODE, SLOW_RATE_HZ = Mode("fsk", 400, "ax25"), 8000.0
LEVEL_SAMPLES = 4800  # Audio is levelled over this many, which is 20 of the slowest symbols.
MIN_SLOW_S = 0.4  # A shorter span holds no slow packet.
BELL_202_BAUD, HIGHEST_AFSK_BAUD = 1200, 4800  # Each is one of OCTAVES_BAUD.
MSK_CENTRE_BAUDS = 0.75  # The tones are at half of the baud rate, and at the baud rate.
# FFSK has tones of 1,200 and 1,800 Hz. It is sought only beside a line of this strength at its
# rate, which saves CPU. It takes Bell 202's place if its line is this many times stronger.
FFSK = Mode("afsk", BELL_202_BAUD, "ax25", 300.0, 1500.0)
FFSK_HINT_STRENGTH, FFSK_RATIO, FFSK_WIDTH_HZ = 12.0, 1.5, 8000.0
FSK_WIDTH_BAUDS = 1.4  # A wider filter before the discriminator suits a higher modulation index.
AFSK_WIDTH_HZ = 16_000.0  # the filter of a voice radio
MIN_CARRIER_STRENGTH = 16.0  # Noise reaches 12.
# A line with a carrier gains this strength, since coded BPSK decodes before its line shows.
CARRIER_BONUS = 6.0
# Audio that is strongest below this share of the baud rate holds a baseband signal.
MIN_PASSBAND_CENTRE = 0.6
MIN_BPSK_CENTRE = 0.47  # BPSK may be tuned down to 0.5. Baseband signals reach 0.43.

# A candidate's score is the logarithm of its line's strength, plus each of these that applies.
USUAL_RATE_SCORE = 0.7
NEAR_USUAL_RATE_SCORE, NEAR_TOLERANCE = 0.5, 0.04
# A line is taken for a harmonic if its fundamental has a line at most this many times weaker.
HARMONIC_SCORE, HARMONIC_RATIO = -1.5, 8.0
# The carrier, or the place where the spectrum is strongest, supports or contradicts a modulation.
SUPPORTED_SCORE, CONTRADICTED_SCORE = 1.0, -1.5


class Candidate(NamedTuple):
    waveform: Mode
    line: Line
    score: float


def nominal_baud(baud: float) -> float:
    """Return the usual rate that a measured rate is close to, or else the nearest whole number."""
    usual = min(USUAL_BAUDS, key=lambda usual: abs(baud / usual - 1))
    return float(usual if abs(baud / usual - 1) <= USUAL_TOLERANCE else round(baud))


def _candidate(modulation: Modulation, line: Line, evidence: float = 0.0) -> Candidate:
    baud = nominal_baud(line.baud)
    waveform = Mode(modulation, baud, "ax25")
    if modulation == "afsk" and baud > BELL_202_BAUD * math.sqrt(2):
        waveform = Mode(modulation, baud, "ax25", baud / 4, MSK_CENTRE_BAUDS * baud)
    elif modulation == "afsk":
        waveform = Mode(modulation, baud, "ax25", BELL_202_DEVIATION_HZ)
    error = min(abs(baud / usual - 1) for usual in USUAL_BAUDS)
    prior = USUAL_RATE_SCORE * (error == 0) + NEAR_USUAL_RATE_SCORE * (error < NEAR_TOLERANCE)
    return Candidate(waveform, line, math.log(max(line.strength, 1)) + prior + evidence)


def _bpsk(
    spectra: Spectrogram, centres: Array, line: Line, support: float, min_strength: float
) -> Candidate:
    is_hopeless = line.strength + CARRIER_BONUS < min_strength
    if is_hopeless or spectra.carrier_strength(centres, line.window) < MIN_CARRIER_STRENGTH:
        return _candidate("bpsk", line, CONTRADICTED_SCORE)
    return _candidate("bpsk", line._replace(strength=line.strength + CARRIER_BONUS), support)


def _stronger(*lines: Line) -> Line:
    return max(lines, key=lambda line: line.strength)


def _hints_at_ffsk(*lines: Line) -> bool:
    return any(
        line.strength > FFSK_HINT_STRENGTH and nominal_baud(line.baud) == FFSK.baud
        for line in lines
    )


def _ffsk(audio: Spectrogram, bell_202: Line) -> Candidate | None:
    """Return FFSK's candidate if it is the likelier. BPSK in SSB audio has the same line."""
    line = audio.line(audio.fixed_centres(FFSK.af_carrier_hz))
    if line.strength < FFSK_RATIO * bell_202.strength or not _hints_at_ffsk(line):
        return None
    return _candidate("afsk", line, CONTRADICTED_SCORE / 2)._replace(waveform=FFSK)


def _on_audio(spectra: Spectrogram, min_strength: float) -> Iterator[Candidate]:
    centres, at = spectra.strongest_centres(), spectra.fixed_centres

    def centre(line: Line) -> float:
        return float(centres[line.window] * spectra.bin_hz / line.baud)

    baseband = spectra.line(at(0))
    yield _candidate("fsk", baseband, CONTRADICTED_SCORE * (centre(baseband) > MIN_PASSBAND_CENTRE))
    band = spectra.line(centres)
    if centre(band) > MIN_BPSK_CENTRE:
        yield _bpsk(spectra, centres, band, 0, min_strength)
    if BELL_202_BAUD <= spectra.baud <= HIGHEST_AFSK_BAUD:
        tones = spectra.line(at(MSK_CENTRE_BAUDS * spectra.baud))
        if spectra.baud == BELL_202_BAUD:
            bell_202 = spectra.line(*map(at, BELL_202_HZ))
            if _hints_at_ffsk(band, tones) and (ffsk := _ffsk(spectra, bell_202)):
                yield ffsk
                return
            tones = _stronger(tones, bell_202)
        yield _candidate("afsk", tones, CONTRADICTED_SCORE * (centre(tones) < MIN_PASSBAND_CENTRE))


def _on_iq(spectra: Spectrogram, offset_hz: float, min_strength: float) -> Iterator[Candidate]:
    centres, at = spectra.strongest_centres(), spectra.fixed_centres
    band = spectra.line(centres)
    bpsk = [_bpsk(spectra, centres, band, SUPPORTED_SCORE, min_strength)]
    # A slow signal has been centred. Manchester's strongest band is only one of its two lobes.
    if spectra.baud in SLOW_OCTAVES_BAUD:
        bpsk.append(_bpsk(spectra, at(0), spectra.line(at(0)), SUPPORTED_SCORE, min_strength))
    yield max(bpsk, key=lambda candidate: candidate.score)
    audio = spectra.discriminated(centres, FSK_WIDTH_BAUDS * spectra.baud)
    fsk = _stronger(band, audio.line(at(0)))
    yield _candidate("fsk", fsk)
    if spectra.baud == BELL_202_BAUD:
        sidebands_hz = 0, *BELL_202_HZ, *(-hz for hz in BELL_202_HZ)
        bell_202, ffsk = spectra.line(*(at(offset_hz + hz) for hz in sidebands_hz)), None
        if _hints_at_ffsk(fsk, bell_202):
            ffsk = _ffsk(spectra.discriminated(at(offset_hz), FFSK_WIDTH_HZ), bell_202)
        yield ffsk or _candidate("afsk", bell_202)
    elif BELL_202_BAUD < spectra.baud <= HIGHEST_AFSK_BAUD:
        audio = spectra.discriminated(at(offset_hz), AFSK_WIDTH_HZ)
        yield _candidate("afsk", audio.line(at(MSK_CENTRE_BAUDS * spectra.baud)))


def _is_harmonic(line: Line, of: Line) -> bool:
    ratio = line.baud / of.baud
    whole = round(ratio) > 1 and abs(ratio / round(ratio) - 1) < USUAL_TOLERANCE / 4
    return whole and of.strength * HARMONIC_RATIO > line.strength


def _ranked(found: list[Candidate], min_strength: float, lowest_baud: float) -> list[Candidate]:
    found = [
        c
        for c in found
        if c.line.strength >= min_strength and lowest_baud <= c.waveform.baud <= MAX_BAUD
    ]
    lines = [candidate.line for candidate in found]
    found = [
        c._replace(score=c.score + HARMONIC_SCORE * any(_is_harmonic(c.line, of) for of in lines))
        for c in found
    ]
    return sorted(found, key=lambda candidate: -candidate.score)


def _candidates(
    band: bb.Baseband, offset_hz: float, octaves: Sequence[int], min_strength: float
) -> Iterator[Candidate]:
    for baud in octaves:
        spectra = Spectrogram.of(band.samples, baud, band.rate_hz)
        if band.samples.dtype.kind == "f":
            yield from _on_audio(spectra, min_strength)
        else:
            yield from _on_iq(spectra, offset_hz, min_strength)


def rank(span: Span, min_strength: float) -> list[Candidate]:
    """Return the candidates whose lines are at least this strong, the likeliest first.

    Slow waveforms are left to `rank_slow`.
    """
    peak = float(np.abs(span.samples).max(initial=0))
    if not 1e-30 < peak < 1e30:
        return []
    band = bb.Baseband(span.samples * np.float32(1 / peak), span.rate_hz, 0.0)
    octaves = OCTAVES_BAUD if span.rate_hz == RATE_HZ else WIDE_OCTAVES_BAUD
    found = _candidates(band, span.offset_hz, octaves, min_strength)
    return _ranked(list(found), min_strength, LOWEST_BAUD)


def rank_slow(span: Span, min_strength: float) -> list[Candidate]:
    """Return the slow candidates. They are sought only if the spectrum has a narrow hump."""
    if span.rate_hz != RATE_HZ or span.duration_s < MIN_SLOW_S:
        return []
    samples = bb.normalised(span.samples)
    if span.audio:  # An FM receiver's noise is far louder than a slow signal's small deviation.
        samples = bb.levelled(samples - samples.mean(), LEVEL_SAMPLES)
    hump_hz = Spectrogram.of(samples, OCTAVES_BAUD[0], RATE_HZ).hump_hz()
    if hump_hz is None:
        return []
    bands = [bb.Baseband(samples, RATE_HZ, 0.0)] if span.audio else []
    if not span.audio or hump_hz > SLOW_MODE.baud:
        bands.append(steadied(samples, hump_hz, SLOW_MODE)[0].band)
    found = (
        c
        for b in bands
        for c in _candidates(decimated(b, SLOW_RATE_HZ), 0, SLOW_OCTAVES_BAUD, min_strength)
    )
    return _ranked(list(found), min_strength, MIN_BAUD * (1 - NEAR_TOLERANCE))
