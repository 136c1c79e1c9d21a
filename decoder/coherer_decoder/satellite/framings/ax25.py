"""Deframe AX.25, which is HDLC in NRZI, with or without G3RUH's scrambler.

The CRC alone passes about one false packet in 16 hours of noise at 9,600 baud. A packet therefore
also needs evidence from the signal: clean symbols, and a transmitter that idles, starts or stops
beside it. A packet too weak for that needs a plausible address, or more flags than its own two.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import scramblers
from coherer_decoder.satellite.framings import flags, list_search
from coherer_decoder.satellite.framings.list_search import Events, Limits
from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols
from coherer_dsp.hdlc import FCS_BYTES, FLAG, FLAG_BITS, FLAG_SEQUENCE
from coherer_dsp.satellite.downlink import Mode

# For each framing, the delays of the symbols whose sum is the complement of a data bit.
DELAYS = {"ax25": (0, 1), "ax25-g3ruh": (0, 1, 12, 13, 17, 18)}
# Dire Wolf's longest packet has 2,048 bytes of information, 10 addresses and 3 more bytes.
MAX_BYTES = 2200
# The shortest and the longest packet that is corrected. Stuffing adds at most a bit to every five.
MIN_BITS, MAX_BITS = 8 * (10 + FCS_BYTES), 8 * MAX_BYTES * 6 // 5
MIN_CLEAN_BITS = 8 * (1 + FCS_BYTES)

# A symbol's *doubt* is -ln of the probability that it is right, and is about 0.5 in noise. A clean
# packet's mean is under this limit, which allows for the modest LLRs of a very short burst.
MAX_DOUBT = 0.15
# Errors in a preamble make many packets that are shorter than MIN_BITS. So short a packet needs a
# sign on both sides, and this share of its bits must differ from a run of flags.
MIN_UNLIKE_FLAGS = 0.25
# Another framing's clean data passes the CRC as often as noise does. A packet needs this many of
# the signs that such data seldom shows: another flag, a burst's edge, or more bits than LONG_BITS.
MIN_SIGNS, LONG_BITS = 2, 600
# A transmitter idles if it repeats a byte through this many bits. Random bits do so once in 65,536,
# so idling is enough alone.
IDLE_BITS = 24
# A burst starts or stops within this many bits of a flag, if their doubts add up to this much.
EDGE_BITS, MIN_EDGE_SURPRISAL = 96, 2.0

# Halving the odds gains about 0.1 dB, and doubles the false packets.
LIMITS = {
    "fast": Limits(min_odds=200, max_tries=16, max_candidates=48),
    "balanced": Limits(min_odds=120, max_tries=64, max_candidates=256),
    "max": Limits(min_odds=120, max_tries=64, max_candidates=1024),
}
# These limit the number of searches, and so the CPU, that one span takes.
SYMBOLS_PER_SEARCH, SPARE_SEARCHES = 500, 4

# Random bytes have an address with so few unexpected bytes once in 40 million times.
MAX_UNEXPECTED_BYTES = 3
# A weak packet with no plausible address needs this many more flags within 4 bytes of its own two.
# If it is to be corrected, it needs this much evidence of flags.
MIN_EXTRA_FLAGS, MIN_FLAG_EVIDENCE = 2, 28.0
# A packet with few flags is not searched if its uncorrected address has more unexpected bytes.
MAX_UNCORRECTED_UNEXPECTED_BYTES = 7
# A boundary with less evidence is a lone flag. Errors within a packet often make one, so it has a
# lower prior probability.
RUN_EVIDENCE, LONE_FLAG_PRIOR = 8.0, 0.25
_ADDRESS_BITS = 9 * list_search.ADDRESS_BYTES  # with stuffed bits


class _Extent(NamedTuple):
    """A range of bits between two flags, which may hold a packet."""

    evidence: float  # of the flags at both ends
    start: int
    end: int
    prior: float  # the probability that a packet lies exactly here
    surprisal: float  # -ln of the probability that the hard decisions have no error


def _packet(data: bytes, start: int, end: int, corrected_bits: int, mode: Mode) -> Packet:
    return Packet(data, start - FLAG_BITS, end, corrected_bits, mode)


def _signs(bits: Array, doubts: Array) -> int:
    """Count the signs that a transmitter idles or stops beyond a flag. Arrays run away from it."""
    idle = bits[:IDLE_BITS]
    is_idle = len(idle) == IDLE_BITS and np.array_equal(idle[FLAG_BITS:], idle[:-FLAG_BITS])
    is_flag = np.packbits(bits[:FLAG_BITS]).tolist() == [FLAG]
    is_edge = len(doubts) < EDGE_BITS or bool(doubts.sum() > MIN_EDGE_SURPRISAL)
    return MIN_SIGNS * is_idle + is_flag + is_edge


def _uncorrected(bits: Array, is_flag: Array, doubts: Array, mode: Mode) -> list[Packet]:
    """Return the packets whose hard decisions pass the CRC, and that other evidence supports.

    `doubts` has -ln of the probability that each symbol is right.
    """
    places, passed = np.flatnonzero(is_flag), []
    for n in np.flatnonzero(np.diff(places) >= FLAG_BITS + MIN_CLEAN_BITS):
        start, end = int(places[n]) + FLAG_BITS, int(places[n + 1])
        data = list_search.buffer_for(bits[start:end])
        verdict, count = list_search.unstuff(bits[start:end], data)
        if verdict == list_search.PASSED:
            passed.append((_packet(data[: count - FCS_BYTES].tobytes(), start, end, 0, mode), data))

    def is_supported(packet: Packet, data: Array) -> bool:
        first, after = packet.first, packet.end + FLAG_BITS
        sides = slice(max(first - EDGE_BITS, 0), first), slice(after, after + EDGE_BITS)
        opening = _signs(bits[sides[0]][::-1], doubts[sides[0]])
        closing = _signs(bits[sides[1]], doubts[sides[1]])
        is_clean = doubts[first : packet.end].mean() < MAX_DOUBT
        steps, body = FLAG_BITS * np.arange(1, 5), bits[first + FLAG_BITS : packet.end]
        extra_flags = np.isin([first - steps, packet.end + steps], places).sum()
        if len(body) < MIN_BITS:
            unlike_flags = np.mean(body != np.resize(FLAG_SEQUENCE, len(body)))
            is_sure = is_clean or extra_flags >= 2 * MIN_EXTRA_FLAGS
            return bool(opening and closing and is_sure and unlike_flags > MIN_UNLIKE_FLAGS)
        return bool(
            (is_clean and opening + closing + (len(body) > LONG_BITS) >= MIN_SIGNS)
            or list_search.unexpected_bytes(data) <= MAX_UNEXPECTED_BYTES
            or extra_flags >= MIN_EXTRA_FLAGS
            or any(first == p.end or packet.end == p.first for p, _ in passed)
        )

    return [packet for packet, data in passed if is_supported(packet, data)]


def _extents(llr: Array, is_flag: Array, doubts: Array, limits: Limits) -> Iterator[_Extent]:
    """Yield the extents that have few enough likely errors to be worth a search."""
    starts, ends = flags.boundaries(llr)
    stops = np.append(flags.certain_flags(llr, is_flag), len(llr))
    reach = np.minimum(stops[np.searchsorted(stops, starts.places)], starts.places + MAX_BITS)
    nearest = np.searchsorted(ends.places, starts.places + MIN_BITS)
    surprisals = np.append(0, np.cumsum(doubts, dtype=float))
    max_surprisals = surprisals[starts.places] + list_search.budget(0, 1, limits)
    reach = np.minimum(reach, np.searchsorted(surprisals, max_surprisals) - 1)
    furthest = np.searchsorted(ends.places, reach, "right")
    # Each start `s` is paired with every end `e` from its nearest to its furthest.
    counts = np.maximum(furthest - nearest, 0)
    s = np.repeat(np.arange(len(counts)), counts)
    e = np.arange(len(s)) + (nearest + counts - np.cumsum(counts))[s]
    start, end = starts.places[s], ends.places[e]
    evidence = np.array([starts.evidence[s], ends.evidence[e]])
    prior = np.exp(-starts.shortfall[s] - ends.shortfall[e])
    prior *= LONE_FLAG_PRIOR ** (evidence < RUN_EVIDENCE).sum(axis=0)
    columns = evidence.sum(axis=0), start, end, prior, surprisals[end] - surprisals[start]
    yield from map(_Extent, *(column.tolist() for column in columns))


def _events(costs: Array, masks: Array, extent: _Extent, reach: int) -> Events:
    """Return the cheapest error events that can change the extent's bits."""
    first = max(extent.start - reach, 0)
    cheapest = first + np.argsort(costs[first : extent.end + 2])[: list_search.MAX_EVENTS]
    return Events(
        costs[cheapest].astype(float), cheapest - extent.start, masks[cheapest].astype(int)
    )


def _may_be_addressed(bits: Array) -> bool:
    data = list_search.buffer_for(bits)
    list_search.unstuff(bits[:_ADDRESS_BITS], data)
    return bool(list_search.unexpected_bytes(data) <= MAX_UNCORRECTED_UNEXPECTED_BYTES)


def deframe_with_risk(symbols: Symbols, mode: Mode, effort: str) -> tuple[list[Packet], float]:
    """Return the packets, and a bound on the expected number of false ones from the searches."""
    if len(symbols.llr) < MIN_BITS:
        return [], 0.0
    delays, limits, costs = DELAYS[mode.framing], LIMITS[effort], symbols.error_costs
    llr = -scramblers.descramble(symbols.llr, delays)
    bits = (llr > 0).astype(np.uint8)
    is_flag, doubts = flags.hard_flags(bits), np.log1p(np.exp(-costs))
    packets, tries = _uncorrected(bits, is_flag, doubts, mode), 0
    searches_left = SPARE_SEARCHES + len(bits) // SYMBOLS_PER_SEARCH
    addressed: dict[tuple[int, int], bool] = {}  # Many extents share their first bits.

    def may_be_addressed(start: int, end: int) -> bool:
        if (key := (start, min(end - start, _ADDRESS_BITS))) not in addressed:
            addressed[key] = _may_be_addressed(bits[start:end])
        return addressed[key]

    for extent in sorted(_extents(llr, is_flag, doubts, limits), reverse=True):
        evidence, start, end, prior, surprisal = extent
        has_flags = evidence >= MIN_FLAG_EVIDENCE
        if (
            any(start < packet.end and packet.first + FLAG_BITS < end for packet in packets)
            or list_search.budget(surprisal, prior, limits) <= 0
            or not (has_flags or may_be_addressed(start, end))
        ):
            continue
        events = _events(costs, symbols.error_masks, extent, max(delays))
        found, tried = list_search.search(
            bits[start:end], events, np.array(delays), surprisal, prior, limits
        )
        if found and (has_flags or found.unexpected_bytes <= MAX_UNEXPECTED_BYTES):
            packets.append(_packet(found.data, start, end, found.flipped, mode))
        tries += tried
        if (searches_left := searches_left - 1) == 0:
            break
    return sorted(packets, key=lambda packet: packet.first), tries * list_search.FALSE_PASS_CHANCE


def warm_up() -> None:
    events = Events(np.ones(1), np.zeros(1, int), np.ones(1, int))
    bits, delays = np.zeros(MIN_BITS, np.uint8), np.array(DELAYS["ax25"])
    list_search.search(bits, events, delays, 0, 1, LIMITS["fast"])
    list_search.toggle(bits, 0, 0, delays)


def deframe(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    return deframe_with_risk(symbols, mode, effort)[0]


DEFRAMER = Deframer(
    deframe, deframe, LIMITS["max"].max_tries * list_search.FALSE_PASS_CHANCE, warm_up
)
