"""Read the header of a Mobitex frame, whose bits are neither interleaved nor scrambled.

    [control: 2 bytes][their parity: 4 bits each][callsign: 6 bytes][the callsign's CRC]

No CRC covers the control bytes. A header is therefore read only if the soft symbols leave it in
little doubt. A sequence detector often flips two neighbours together, and the costs allow for that.
"""

import binascii
import string
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import short_codes
from coherer_decoder.satellite.framings import list_search
from coherer_decoder.satellite.symbols import Symbols

CONTROL_BITS, CALLSIGN_BITS, CHARACTERS = 24, 64, 6
BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
# The data bits that each parity bit of the (12, 8) code sums.
CHECKS = BYTE_BITS[[0xEC, 0xD3, 0xBA, 0x75]]
CODEWORDS = np.hstack([BYTE_BITS, BYTE_BITS @ CHECKS.T % 2])
_PARITY = CODEWORDS[:, 8:] @ np.array([8, 4, 2, 1])

# The greatest chance that the control bytes are wrong, and the same for the callsign. A quarter of
# this would lose one frame in nine at an Es/N0 of 4 dB.
MAX_DOUBT = 1 / 120
# The search for the control bytes lists so many sets of error events, up to this cost. That leaves
# room for a wrong bit in each byte, and for its rivals.
MAX_EVENT_SETS, MAX_CONTROL_COST = 4096, 3.2 * short_codes.MAX_LLR
# A bit that is wrong by itself, outside the events, costs this much more than its LLR.
LONE_ERROR_COST = 3.0
_EVENT_REACH = 8  # Events that end further beyond the control bits seldom reach back to them.
# The search for a callsign takes CPU in proportion to both of these. They leave room for any two
# wrong bits.
VALUES_PER_CHARACTER, MAX_CALLSIGNS = 24, 2048
# A character that no callsign should have costs this much more. Beyond ASCII there is none.
ODD_CHARACTER_COST = 8.0
_CHARACTER_COSTS = np.where(np.arange(256) < 128, ODD_CHARACTER_COST, np.inf)
_CHARACTER_COSTS[list((string.ascii_uppercase + string.digits + " ").encode())] = 0
# Each character's share of the CRC, for each place. The CRC starts from 0, so the shares add up.
_CRC_SHARES = np.array(
    [[binascii.crc_hqx(bytes([n]) + bytes(after), 0) for n in range(256)] for after in range(6)]
)[::-1]


class Received(NamedTuple):
    """The soft symbols from a header's first bit on, with their error events."""

    llr: Array
    costs: Array
    masks: Array

    @classmethod
    def of(cls, symbols: Symbols, first: int, sign: int, factor: float = 1.0) -> "Received":
        part = slice(first, first + CONTROL_BITS + CALLSIGN_BITS)
        llr, costs = factor * sign * symbols.llr[part], factor * symbols.error_costs[part]
        return cls(llr, costs, symbols.error_masks[part])


def _number(bits: Array) -> Array:
    return np.asarray(bits @ (1 << np.arange(bits.shape[-1]))[::-1])


def _error_events(received: Received) -> tuple[Array, Array]:
    """Return the events that reach the control bits: their costs in order, and their flips.

    Any bit may also be wrong by itself, whatever the demodulator says.
    """
    part = slice(CONTROL_BITS + _EVENT_REACH)
    masks = received.masks[part].astype(np.int64)
    flips = masks << CONTROL_BITS >> np.arange(1, len(masks) + 1) & (1 << CONTROL_BITS) - 1
    lone = short_codes.limited(np.abs(received.llr[:CONTROL_BITS]) + LONE_ERROR_COST)
    costs = np.append(received.costs[part][flips > 0], lone[::-1])
    order = np.argsort(costs)
    return costs[order], np.append(flips[flips > 0], 1 << np.arange(CONTROL_BITS))[order]


def read_control(received: Received) -> bytes | None:
    """Return the control bytes followed by their parity, or None if they are in doubt."""
    costs, flips = _error_events(received)
    sets, totals = list_search.cheapest_sets(costs, MAX_CONTROL_COST, MAX_EVENT_SETS)
    words = np.full(len(sets), _number(received.llr[:CONTROL_BITS] > 0))
    for event, flipped in enumerate(flips):
        words ^= (sets >> event & 1) * flipped
    chances = np.exp(-totals - np.log1p(np.exp(-costs.astype(float))).sum())
    is_valid = words & 0xFF == _PARITY[words >> 16] << 4 | _PARITY[words >> 8 & 0xFF]
    if not is_valid.any():
        return None
    best = words[is_valid][0]
    rivals = chances[is_valid & (words != best)].sum() + max(1 - chances.sum(), 0) * 2.0**-8
    return (
        int(best).to_bytes(3, "big") if rivals < MAX_DOUBT * chances[words == best].sum() else None
    )


def _byte_costs(llr: Array, costs: Array, masks: Array) -> Array:
    """Return the cost of each value of each byte. Neighbours that err together cost one event."""
    llr = short_codes.limited(llr).reshape(-1, 8)
    sizes, wrong = np.abs(llr), (llr[:, None] > 0) != BYTE_BITS
    pair_costs = np.where(masks == 0b11, costs, np.inf)
    savings = np.maximum(sizes[:, 1:] + sizes[:, :-1] - pair_costs.reshape(-1, 8)[:, 1:], 0)
    pairs = wrong[..., 1:] & wrong[..., :-1]
    return np.asarray(
        np.einsum("bvk,bk->bv", wrong, sizes) - np.einsum("bvk,bk->bv", pairs, savings)
    )


def _likeliest_callsigns(costs: Array) -> tuple[Array, Array, Array]:
    """Return the cheapest runs of characters as numbers, with their CRCs and their costs."""
    callsigns, crcs, totals = np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(1)
    for place, values in enumerate(np.argsort(costs)[:, :VALUES_PER_CHARACTER]):
        totals = np.add.outer(totals, costs[place, values]).ravel()
        kept = np.argpartition(totals, min(MAX_CALLSIGNS, len(totals) - 1))[:MAX_CALLSIGNS]
        earlier, value = kept // len(values), values[kept % len(values)]
        callsigns, crcs = callsigns[earlier] << 8 | value, crcs[earlier] ^ _CRC_SHARES[place, value]
        totals = totals[kept]
    return callsigns, crcs, totals


def read_callsign(received: Received) -> bytes | None:
    """Return the likeliest callsign followed by its CRC, or None if it is in doubt."""
    costs = _byte_costs(*(values[CONTROL_BITS:] for values in received)).astype(float)
    costs[:CHARACTERS] += _CHARACTER_COSTS
    costs = short_codes.normalised(costs)
    callsigns, crcs, totals = _likeliest_callsigns(costs[:CHARACTERS])
    chances = np.exp(-totals)
    unlisted = max(1 - chances.sum(), 0) * 2.0**-16
    chances *= np.exp(-costs[-2, crcs >> 8] - costs[-1, crcs & 0xFF])
    best = chances.argmax()
    if chances[best] <= (1 - MAX_DOUBT) * (chances.sum() + unlisted):
        return None
    return (int(callsigns[best]) << 16 | int(crcs[best])).to_bytes(CALLSIGN_BITS // 8, "big")
