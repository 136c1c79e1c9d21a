"""Correct an AX.25 packet by list decoding under its CRC, over the demodulator's error events.

Each likely set of events is undone, and the packet is parsed again, since an error can add or
remove a stuffed bit. Candidates that break HDLC's rules are discarded at no risk. Any other
candidate is a *try* if passing the CRC would get it accepted. A wrong candidate passes once in 2^15
times: NRZI makes errors in pairs, so the CRC's parity bit is no help. A packet that is not decoded
therefore turns into a false one with a probability of at most tries / 2^15.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_dsp import hdlc
from coherer_dsp.crc16 import CRC16_INITIAL, CRC16_RESIDUE

FALSE_PASS_CHANCE = 2.0**-15
MAX_EVENTS = 62  # Only the cheapest events are considered. A set of them must fit an int64.
ADDRESS_BYTES = 16  # two addresses, the control byte and the protocol byte
# Each of those bytes that AX.25 does not expect makes a candidate less likely by this factor. There
# is a floor, since some satellites have no valid address at all.
UNEXPECTED_BYTE_FACTOR, MIN_ADDRESS_FACTOR = 0.1, 1e-3
# The probability that a packet has an error that its LLRs do not show, as from a click or a slip.
HIDDEN_ERROR_CHANCE = 0.2
# A candidate's odds may rise this many times when HDLC's rules remove most of its rivals. Allowing
# for more lists more candidates, which costs CPU.
HDLC_GAIN = 10

MALFORMED, WRONG, PASSED = range(3)


def _expected_bytes() -> Array:
    expected = np.zeros((ADDRESS_BYTES, 256), bool)
    expected[:13, [ord(c) << 1 for c in "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 "]] = True
    expected[[6, 13]] = True  # the SSIDs
    expected[14, 0x03] = expected[15, 0xF0] = True  # a UI frame, with no layer 3
    return expected


_EXPECTED = _expected_bytes()


class Limits(NamedTuple):
    min_odds: float  # the odds that a candidate is right, once it has passed the CRC
    max_tries: int
    max_candidates: int  # the number that are parsed, which sets the cost in CPU


class Events(NamedTuple):
    """Error events, the cheapest first."""

    costs: Array
    lasts: Array  # each event's last symbol, counted from the packet's first bit
    masks: Array


class Correction(NamedTuple):
    data: bytes  # without the FCS
    flipped: int  # the number of channel symbols that were changed
    unexpected_bytes: int


@kernel
def unstuff(bits: Array, data: Array) -> tuple[int, int]:
    """Read the bits between two flags into `data`. Return a verdict, and the number of bytes."""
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
def toggle(bits: Array, last: int, mask: int, delays: Array) -> None:
    """Flip the data bits that an error event's symbols reach."""
    while mask:
        for delay in delays:
            if 0 <= last + delay < len(bits):
                bits[last + delay] ^= mask & 1
        last, mask = last - 1, mask >> 1


@kernel
def _parse_all(
    bits: Array, events: Events, delays: Array, sets: Array, data: Array, verdicts: Array,
    addresses: Array,
) -> None:  # fmt: skip
    """Undo each set of events in turn, and record its verdict and its packet's address bytes."""
    undone = 0
    for n in range(len(sets)):
        for e in range(len(events.costs)):
            if (sets[n] ^ undone) >> e & 1:
                toggle(bits, events.lasts[e], events.masks[e], delays)
        undone = sets[n]
        verdicts[n], _ = unstuff(bits, data)
        for i in range(ADDRESS_BYTES):
            addresses[n, i] = data[i]


def unexpected_bytes(data: Array) -> Array:
    """Count the address bytes, along the last axis, that AX.25 does not expect."""
    return np.asarray((~_EXPECTED[np.arange(ADDRESS_BYTES), data[..., :ADDRESS_BYTES]]).sum(-1))


def buffer_for(bits: Array) -> Array:
    return np.zeros(len(bits) // 8 + ADDRESS_BYTES, np.uint8)


def cheapest_sets(costs: Array, budget: float, max_sets: int) -> tuple[Array, Array]:
    """Return the cheapest sets of events within a budget, as bit masks, with their costs."""
    sets, totals = np.zeros(1, np.int64), np.zeros(1)
    for event, cost in enumerate(costs[costs <= budget]):
        fits = totals <= budget - cost
        sets = np.concatenate([sets, sets[fits] | 1 << event])
        totals = np.concatenate([totals, totals[fits] + cost])
        if len(sets) > 2 * max_sets:
            kept = np.argpartition(totals, max_sets)[:max_sets]
            sets, totals, budget = sets[kept], totals[kept], totals[kept].max()
    order = np.argsort(totals, kind="stable")[:max_sets]
    return sets[order], totals[order]


def _tries(
    chances: Array, verdicts: Array, addresses: Array, prior: float, limits: Limits
) -> Array:
    """Return the candidates that are to be accepted if they pass the CRC, the likeliest first."""
    factors = np.maximum(UNEXPECTED_BYTE_FACTOR ** unexpected_bytes(addresses), MIN_ADDRESS_FACTOR)
    fitness = (verdicts != MALFORMED) * factors
    weights = chances * fitness
    # Candidates beyond the list are taken to be as often well formed as those at its end.
    tail = fitness[len(fitness) // 2 :]
    unlisted = max(1 - chances.sum(), 0) * (tail.sum() + fitness.max()) / (len(tail) + 1)
    rivals = unlisted + HIDDEN_ERROR_CHANCE * weights.sum()
    likeliest = np.argsort(-weights, kind="stable")[: limits.max_tries]
    return likeliest[prior * weights[likeliest] > limits.min_odds * FALSE_PASS_CHANCE * rivals]


def budget(surprisal: float, prior: float, limits: Limits) -> float:
    """Return the greatest cost that is worth listing, for hard decisions with this surprisal."""
    return float(np.log(HDLC_GAIN * prior / (limits.min_odds * FALSE_PASS_CHANCE))) - surprisal


def search(
    bits: Array, events: Events, delays: Array, surprisal: float, prior: float, limits: Limits
) -> tuple[Correction | None, int]:
    """Return the packet in `bits`, if one is found, and the number of tries that failed.

    `surprisal` is -ln of the probability that no event happened. `prior` is the probability that a
    packet lies exactly here.
    """
    sets, costs = cheapest_sets(
        events.costs, budget(surprisal, prior, limits), limits.max_candidates
    )
    data, verdicts = buffer_for(bits), np.zeros(len(sets), np.uint8)
    addresses = np.zeros((len(sets), ADDRESS_BYTES), np.uint8)
    _parse_all(bits.copy(), events, delays, sets, data, verdicts, addresses)
    tries = _tries(np.exp(-surprisal - costs), verdicts, addresses, prior, limits)
    passed = np.flatnonzero(verdicts[tries] == PASSED)
    if len(passed) == 0:
        return None, len(tries)
    corrected, flipped = bits.copy(), set[int]()
    for e in np.flatnonzero(sets[tries[passed[0]]] >> np.arange(len(events.costs)) & 1):
        last, mask = int(events.lasts[e]), int(events.masks[e])
        toggle(corrected, last, mask, delays)
        flipped ^= {last - j for j in range(mask.bit_length()) if mask >> j & 1}
    _, count = unstuff(corrected, data)
    packet = data[: count - hdlc.FCS_BYTES].tobytes()
    return Correction(packet, len(flipped), int(unexpected_bytes(data))), int(passed[0])
