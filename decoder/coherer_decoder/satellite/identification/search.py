"""Receive a span whose modes are not given: in those found before, then in the likeliest others."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from coherer_decoder.satellite.framings.recognition import recognise
from coherer_decoder.satellite.identification.ranking import (
    USUAL_TOLERANCE,
    Candidate,
    nominal_baud,
    rank,
)
from coherer_decoder.satellite.receiver import demodulate, distinct, receive
from coherer_decoder.satellite.symbols import Reception, Span
from coherer_dsp.satellite.downlink import MAX_BAUD, MIN_BAUD, RATE_HZ, Mode

# A line this near a packet is taken to come from its burst. More would hide another transmitter.
BURST_MARGIN_SAMPLES = 0.5 * RATE_HZ
COMMONEST = Mode("fsk", 9600.0, "ax25"), Mode("afsk", 1200.0, "ax25", 500.0)


class Effort(NamedTuple):
    min_strength: float  # of a line: a second of noise reaches 15 once in 20, and 18 once in 400
    waveforms: int  # that are tried in a span
    attempts: int  # of the demodulator at each
    fallback: tuple[Mode, ...]  # for a span with no line, until a mode has been found
    beside_known: bool  # look for another mode even if a known one gave packets


EFFORTS = {
    "fast": Effort(min_strength=20, waveforms=2, attempts=1, fallback=(), beside_known=False),
    "balanced": Effort(min_strength=18, waveforms=3, attempts=2, fallback=(), beside_known=False),
    "max": Effort(min_strength=16, waveforms=4, attempts=6, fallback=COMMONEST, beside_known=True),
}


def _same_waveform(a: Mode, b: Mode) -> bool:
    return a.modulation == b.modulation and abs(a.baud / b.baud - 1) <= USUAL_TOLERANCE


def _explained(candidate: Candidate, found: Sequence[Reception]) -> bool:
    at, margin = candidate.line.middle_sample, BURST_MARGIN_SAMPLES
    return any(
        _same_waveform(candidate.waveform, r.packet.mode)
        or r.first_sample - margin < at < r.end_sample + margin
        for r in found
    )


def _named(reception: Reception, known: Sequence[Mode]) -> Reception:
    """With the rate that its own symbols had, or as a known mode that differs only by a little."""
    packet, samples = reception.packet, reception.end_sample - reception.first_sample
    baud = nominal_baud((packet.end - 1 - packet.first) * RATE_HZ / max(samples, 1))
    mode = replace(packet.mode, baud=min(max(baud, MIN_BAUD), MAX_BAUD))
    for other in known:
        waveform = {n: getattr(other, n) for n in ("baud", "deviation_hz", "af_carrier_hz")}
        if _same_waveform(mode, other) and replace(mode, **waveform) == other:
            mode = other
    return reception._replace(packet=packet._replace(mode=mode))


def _try(span: Span, waveform: Mode, known: Sequence[Mode], effort: str) -> list[Reception]:
    """The packets of any framing, and then all that the modes of those give."""
    for symbols in islice(demodulate(span, waveform, effort), EFFORTS[effort].attempts):
        found: list[Reception] = []
        for packet in recognise(symbols, waveform, effort):
            modes = [*(r.packet.mode for r in found), *known]
            found.append(_named(Reception.of(packet, symbols), modes))
        if found:
            new = dict.fromkeys(r.packet.mode for r in found if r.packet.mode not in known)
            return receive(span, list(new), effort) + found
    return []


def search(span: Span, known: Sequence[Mode], effort: str) -> list[Reception]:
    """`known` has the modes found earlier on the span's channel."""
    limits, found = EFFORTS[effort], receive(span, known, effort)
    if found and not limits.beside_known:
        return found
    candidates = rank(span, limits.min_strength)
    for place, candidate in enumerate(candidates[: limits.waveforms]):
        if _explained(candidate, found):
            continue
        if not any(_same_waveform(candidate.waveform, mode) for mode in known):
            found += _try(span, candidate.waveform, known, effort)
            continue
        # It is a burst too weak for a known mode, unless it has another framing.
        found += _try(span, candidate.waveform, known, "fast")
        if place == 0:
            break
    if not (candidates or known):
        for waveform in limits.fallback:
            found += _try(span, waveform, known, "balanced")
    return distinct(found)
