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
from coherer_decoder.satellite.symbols import Symbols

CONTROL_BITS, CALLSIGN_BITS, CHARACTERS = 24, 64, 6
BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
# The data bits that each parity bit of the (12, 8) code sums.
CHECKS = BYTE_BITS[[0xEC, 0xD3, 0xBA, 0x75]]
CODEWORDS = np.hstack([BYTE_BITS, BYTE_BITS @ CHECKS.T % 2])
_CONTROL_PLACES = np.r_[0:8, 16:20], np.r_[8:16, 20:24]

# The greatest chance that the control bytes are wrong, and the same for the callsign. Each tenfold
# cut costs about 0.5 dB.
MAX_DOUBT = 1e-3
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


class SoftBits(NamedTuple):
    llr: Array
    savings: Array  # how much less it costs to flip a bit with the one before than the two apart

    @classmethod
    def of(cls, symbols: Symbols, first: int, count: int, sign: int) -> "SoftBits":
        part = slice(first, first + count)
        llr = short_codes.limited(sign * symbols.llr[part])
        apart = np.abs(llr) + np.abs(np.roll(llr, 1))
        is_pair = symbols.error_masks[part] == 0b11
        return cls(llr, np.maximum(apart - symbols.error_costs[part], 0) * is_pair)

    def costs(self, places: Array, candidates: Array) -> Array:
        """Return the cost of each row of `candidates`, as the value of the bits at `places`."""
        wrong = candidates != (self.llr[places] > 0)
        savings = self.savings[places[1:]] * (np.diff(places) == 1)
        return np.asarray(
            wrong @ np.abs(self.llr[places]) - (wrong[:, 1:] & wrong[:, :-1]) @ savings
        )


def read_control(bits: SoftBits) -> tuple[bytes, Array] | None:
    """Return the control bytes and their bits on the air, or None if they are in doubt."""
    costs = short_codes.normalised(np.array([bits.costs(p, CODEWORDS) for p in _CONTROL_PLACES]))
    if costs.min(axis=1).sum() > MAX_DOUBT:
        return None
    control = costs.argmin(axis=1)
    words = CODEWORDS[control]
    return bytes(control.tolist()), np.append(words[:, :8], words[:, 8:])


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


def read_callsign(bits: SoftBits) -> bytes | None:
    """Return the likeliest callsign followed by its CRC, or None if it is in doubt."""
    costs = np.array([bits.costs(places, BYTE_BITS) for places in np.arange(64).reshape(8, 8)])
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
