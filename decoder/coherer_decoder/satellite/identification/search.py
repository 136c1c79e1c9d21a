"""Receive a span with no mode given. Try the modes found earlier, and then the likeliest others."""

from collections.abc import Sequence
from itertools import islice, tee
from typing import NamedTuple

from msgspec.structs import replace

from coherer_decoder.satellite.demodulators import line_codes
from coherer_decoder.satellite.framings.deframing import recognise
from coherer_decoder.satellite.identification.ranking import (
    USUAL_TOLERANCE,
    Candidate,
    nominal_baud,
    rank,
    rank_slow,
)
from coherer_decoder.satellite.receiver import demodulate, distinct, receive
from coherer_decoder.satellite.symbols import Reception, Span, Symbols
from coherer_dsp.satellite.downlink import MAX_BAUD, MIN_BAUD, RATE_HZ, Mode
from coherer_dsp.satellite.layouts import Layout
from coherer_dsp.satellite.mode_names import BELL_202_DEVIATION_HZ

# A line this near a packet is taken to come from its burst. More would hide another transmitter.
BURST_MARGIN_SAMPLES = 0.5 * RATE_HZ
# A packet's rate that is this near a multiple of 250, such as 5,000, is taken to be that multiple.
ROUND_BAUD, ROUND_TOLERANCE = 250.0, 0.001
MAX_BAUD_SHARE = 0.6  # of an ordinary channel's sample rate, at the top of its highest octave
COMMONEST = Mode("fsk", 9600.0, "ax25"), Mode("afsk", 1200.0, "ax25", BELL_202_DEVIATION_HZ)


class Effort(NamedTuple):
    min_strength: float  # A second of noise gives a line of 15 once in 20, and of 18 once in 400.
    waveforms: int  # the most that are tried in a span
    attempts: int  # the most that the demodulator makes at each waveform
    fallback: tuple[Mode, ...]  # These are tried on a span with no line, until a mode is found.
    exhaustive: bool  # whether to look for another mode even if a known one gave packets


EFFORTS = {
    "fast": Effort(min_strength=20, waveforms=2, attempts=1, fallback=(), exhaustive=False),
    "balanced": Effort(min_strength=18, waveforms=3, attempts=2, fallback=(), exhaustive=False),
    "max": Effort(min_strength=16, waveforms=4, attempts=6, fallback=COMMONEST, exhaustive=True),
}


def _same_waveform(a: Mode, b: Mode) -> bool:
    a, b = a.chip_waveform, b.chip_waveform
    return a.modulation == b.modulation and abs(a.baud / b.baud - 1) <= USUAL_TOLERANCE


def _is_explained(candidate: Candidate, found: Sequence[Reception]) -> bool:
    """Return whether a packet that was already received accounts for the candidate's line."""
    at, margin = candidate.line.middle_sample, BURST_MARGIN_SAMPLES
    return any(
        _same_waveform(candidate.waveform, r.packet.mode)
        or r.first_sample - margin < at < r.end_sample + margin
        for r in found
    )


def _with_measured_baud(reception: Reception, known: Sequence[Mode]) -> Reception:
    """Give a packet's mode the baud rate of its symbols, or make it a nearly equal known mode."""
    packet, samples = reception.packet, reception.end_sample - reception.first_sample
    baud = nominal_baud((packet.end - 1 - packet.first) * RATE_HZ / max(samples, 1))
    if abs((round_baud := ROUND_BAUD * round(baud / ROUND_BAUD)) - baud) <= ROUND_TOLERANCE * baud:
        baud = round_baud
    mode = replace(packet.mode, baud=min(max(baud, MIN_BAUD), MAX_BAUD))
    for other in known:
        waveform = {n: getattr(other, n) for n in ("baud", "deviation_hz", "af_carrier_hz")}
        if _same_waveform(mode, other) and replace(mode, **waveform) == other:
            mode = other
    return reception._replace(packet=packet._replace(mode=mode))


def recognised(
    chips: Symbols, waveform: Mode, known: Sequence[Mode], effort: str,
    described: Sequence[Layout] = (), only_stitched: bool = False,
) -> list[Reception]:  # fmt: skip
    """Return the packets of any line code and framing in one attempt's symbols."""
    found: list[Reception] = []
    for form, symbols in line_codes.readings(chips, waveform):
        for packet in recognise(symbols, form, effort, described, only_stitched):
            modes = [*(r.packet.mode for r in found), *known]
            found.append(_with_measured_baud(Reception.of(packet, symbols), modes))
    return found


def try_waveform(span: Span, waveform: Mode, known: Sequence[Mode], effort: str) -> list[Reception]:
    """Find packets of any framing in a waveform, and then receive the span in their modes."""
    attempts, again = tee(demodulate(span, waveform, effort))
    for chips in islice(attempts, EFFORTS[effort].attempts):
        if found := recognised(chips, waveform, known, effort, span.layouts):
            new = dict.fromkeys(r.packet.mode for r in found if r.packet.mode not in known)
            return receive(span, list(new), effort, {waveform: again}) + found
    return []


def _suits(span: Span, mode: Mode) -> bool:
    """Return whether the search in a channel of the span's width can have found a mode."""
    return mode.baud < RATE_HZ * MAX_BAUD_SHARE if span.rate_hz == RATE_HZ else mode.is_wide


def _search_slow(span: Span, known: Sequence[Mode], effort: str) -> list[Reception]:
    limits = EFFORTS[effort]
    for candidate in rank_slow(span, limits.min_strength)[: limits.waveforms]:
        if found := try_waveform(span, candidate.waveform, known, effort):
            return found
        if any(_same_waveform(candidate.waveform, mode) for mode in known):
            break
    return []


def search(span: Span, known: Sequence[Mode], effort: str) -> list[Reception]:
    """Return a span's packets. `known` holds the modes found earlier on the span's channel."""
    known = [mode for mode in known if _suits(span, mode)]
    limits, found = EFFORTS[effort], receive(span, known, effort)
    if found and not limits.exhaustive:
        return found
    candidates = rank(span, limits.min_strength)
    for place, candidate in enumerate(candidates[: limits.waveforms]):
        if _is_explained(candidate, found):
            continue
        if not any(_same_waveform(candidate.waveform, mode) for mode in known):
            found += try_waveform(span, candidate.waveform, known, effort)
            continue
        # The burst is too weak for a known mode, unless it has another framing.
        found += try_waveform(span, candidate.waveform, known, "fast")
        if place == 0:
            break
    else:
        found = found or _search_slow(span, known, effort)
    if not (candidates or known or found) and span.rate_hz == RATE_HZ:
        for waveform in limits.fallback:
            found += try_waveform(span, waveform, known, "balanced")
    return distinct(found)
