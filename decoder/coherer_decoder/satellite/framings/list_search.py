"""List decoding of an AX.25 frame under its CRC, over the demodulator's error events.

Each likely set of events is undone, and the frame is parsed anew, since an error can add or
remove a stuffed bit. Candidates that break HDLC's rules are dropped at no risk. Each of the rest
is a *try* if it would be accepted on passing the CRC, which a wrong one does once in 2^15: NRZI
makes errors in pairs, so the CRC's parity bit is no help. A frame that is not decoded therefore
turns into a false one with a chance of at most tries / 2^15.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_dsp import hdlc
from coherer_dsp.crc16 import CRC16_INITIAL, CRC16_RESIDUE

CHANCE = 2.0**-15
MAX_EVENTS = 62  # the cheapest, of which any may be undone
ADDRESS_BYTES = 16  # two addresses, control and protocol
# Each byte of them that AX.25 does not expect makes a candidate less likely by this factor, down
# to a floor, since some satellites have no valid address at all.
ODD_BYTE, ODD_ADDRESS = 0.1, 1e-3
# The chance that a frame holds an error which its LLRs do not show, as from a click or a slip.
UNFORESEEN = 0.2

MALFORMED, WRONG, PASSED = range(3)


def _expected_bytes() -> Array:
    expected = np.zeros((ADDRESS_BYTES, 256), bool)
    expected[:13, [ord(c) << 1 for c in "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 "]] = True
    expected[[6, 13]] = True  # the SSIDs
    expected[14, 0x03] = expected[15, 0xF0] = True  # a UI frame, with no layer 3
    return expected


_EXPECTED = _expected_bytes()


class Limits(NamedTuple):
    min_odds: float  # that a candidate which passes the CRC is right
    max_tries: int
    max_candidates: int  # parsed, which sets the cost


class Events(NamedTuple):
    """Cheapest first. They are numbered from the frame's first bit."""

    costs: Array
    lasts: Array
    masks: Array


class Correction(NamedTuple):
    data: bytes  # without the FCS
    flipped: int  # channel symbols
    odd_bytes: int


@kernel
def unstuff(bits: Array, data: Array) -> tuple[int, int]:
    """Read what lies between two flags into `data`. Returns a verdict, and the count of bytes."""
    state = hdlc.Deframer(0, 0, 0, CRC16_INITIAL, -1, False)
    for bit in bits:
        state = hdlc.receive(state, bit)
        if state.closed:
            break
        if state.bits & 7 == 0:
            data[(state.bits >> 3) - 1] = state.byte
    if state.closed or state.bits & 7:
        return MALFORMED, state.bits >> 3
    return PASSED if state.crc == CRC16_RESIDUE else WRONG, state.bits >> 3


@kernel
def _toggle(bits: Array, last: int, mask: int, delays: Array) -> None:
    """Flip the data bits that an error event's symbols reach."""
    while mask:
        for delay in delays:
            if 0 <= last + delay < len(bits):
                bits[last + delay] ^= mask & 1
        last, mask = last - 1, mask >> 1


@kernel
def _parse_all(
    bits: Array, events: Events, delays: Array, sets: Array, data: Array, parsed: Array
) -> None:
    """Give each set of events a row of `parsed`: its verdict, and its frame's first bytes."""
    undone = 0
    for n in range(len(sets)):
        for e in range(len(events.costs)):
            if (sets[n] ^ undone) >> e & 1:
                _toggle(bits, events.lasts[e], events.masks[e], delays)
        undone = sets[n]
        parsed[n, 0] = unstuff(bits, data)[0]
        for i in range(ADDRESS_BYTES):
            parsed[n, 1 + i] = data[i]


def odd_bytes(data: Array) -> Array:
    """How many of a frame's first bytes, along the last axis, AX.25 does not expect."""
    return np.asarray((~_EXPECTED[np.arange(ADDRESS_BYTES), data[..., :ADDRESS_BYTES]]).sum(-1))


def buffer_for(bits: Array) -> Array:
    return np.zeros(len(bits) // 8 + ADDRESS_BYTES, np.uint8)


def cheapest_sets(costs: Array, budget: float, most: int) -> tuple[Array, Array]:
    """Sets of events as bit masks, and their costs, which are within the budget. Cheapest first."""
    sets, totals = np.zeros(1, np.int64), np.zeros(1)
    for event, cost in enumerate(costs[costs <= budget]):
        fits = totals <= budget - cost
        sets = np.concatenate([sets, sets[fits] | 1 << event])
        totals = np.concatenate([totals, totals[fits] + cost])
        if len(sets) > 2 * most:
            kept = np.argpartition(totals, most)[:most]
            sets, totals, budget = sets[kept], totals[kept], totals[kept].max()
    order = np.argsort(totals, kind="stable")[:most]
    return sets[order], totals[order]


def _tries(chances: Array, parsed: Array, prior: float, limits: Limits) -> Array:
    """Which candidates to believe if they pass the CRC, likeliest first."""
    odd = odd_bytes(parsed[:, 1:])
    fitness = (parsed[:, 0] != MALFORMED) * np.maximum(ODD_BYTE**odd, ODD_ADDRESS)
    weights = chances * fitness
    # Candidates beyond the list are taken to be as often well formed as those at its end.
    tail = fitness[len(fitness) // 2 :]
    unlisted = max(1 - chances.sum(), 0) * (tail.sum() + fitness.max()) / (len(tail) + 1)
    rivals = unlisted + UNFORESEEN * weights.sum()
    likeliest = np.argsort(-weights, kind="stable")[: limits.max_tries]
    return likeliest[prior * weights[likeliest] > limits.min_odds * CHANCE * rivals]


def budget(surprise: float, prior: float, limits: Limits) -> float:
    """The greatest cost that is worth listing, where the hard decisions have that surprise.

    It allows for a candidate's gain when HDLC's rules remove most of its rivals.
    """
    return float(np.log(10 * prior / (limits.min_odds * CHANCE))) - surprise


def search(
    bits: Array, events: Events, delays: Array, surprise: float, prior: float, limits: Limits
) -> tuple[Correction | None, int]:
    """The frame in `bits`, if one is found, and the number of tries that failed.

    `surprise` is -ln of the chance that no event happened, and `prior` is the chance that a frame
    lies exactly here.
    """
    sets, costs = cheapest_sets(
        events.costs, budget(surprise, prior, limits), limits.max_candidates
    )
    data, parsed = buffer_for(bits), np.zeros((len(sets), 1 + ADDRESS_BYTES), np.uint8)
    _parse_all(bits.copy(), events, delays, sets, data, parsed)
    tries = _tries(np.exp(-surprise - costs), parsed, prior, limits)
    passed = np.flatnonzero(parsed[tries, 0] == PASSED)
    if len(passed) == 0:
        return None, len(tries)
    corrected, flipped = bits.copy(), set[int]()
    for e in np.flatnonzero(sets[tries[passed[0]]] >> np.arange(len(events.costs)) & 1):
        last, mask = int(events.lasts[e]), int(events.masks[e])
        _toggle(corrected, last, mask, delays)
        flipped ^= {last - j for j in range(mask.bit_length()) if mask >> j & 1}
    _, count = unstuff(corrected, data)
    frame = data[: count - hdlc.FCS_BYTES].tobytes()
    return Correction(frame, len(flipped), int(odd_bytes(data))), int(passed[0])
