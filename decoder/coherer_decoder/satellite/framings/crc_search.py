"""Correct a block of known length by list decoding under its CRC.

A CRC is linear, so each of the demodulator's error events changes the syndrome by a fixed value,
and no candidate needs to be parsed. A candidate is tried only if the soft symbols make it far
likelier to be right than to pass by chance.
"""

import math
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.framings.list_search import MAX_EVENTS, cheapest_sets
from coherer_decoder.satellite.symbols import Symbols

# The odds that a candidate is right, once it has passed the CRC. Halving them gains about 0.1 dB,
# and doubles the false packets.
MIN_ODDS = 120
# The most candidates tried at one sync word, under a CRC of 16 bits and under a longer one.
MAX_TRIES = {"fast": (16, 64), "balanced": (64, 256), "max": (64, 2048)}
_MASK_BITS = np.arange(32)


class Correction(NamedTuple):
    flipped: Array  # the channel symbols to flip
    tries: int  # the candidates that were tried, this one included


def false_pass_chance(width: int) -> float:
    """Return the chance that a wrong candidate passes, which errors in pairs make twice 2^-n."""
    return 2.0 ** (1 - width)


def max_tries(width: int, effort: str) -> int:
    return MAX_TRIES[effort][width > 16]


def search(
    symbols: Symbols,
    first: int,
    effects: Array,
    syndrome: int,
    width: int,
    prior: float,
    tries: int,
) -> tuple[Array | None, int]:
    """Return the symbols whose flipping clears the syndrome, or None, and the number of tries.

    `effects` has the change in the syndrome from each symbol, from the symbol `first` on. `prior`
    is the probability that a packet lies here, and `tries` is the most candidates to try.
    """
    costs = symbols.error_costs[first : first + len(effects) + 2]
    surprisal = float(np.log1p(np.exp(-costs)).sum())
    budget = math.log(prior / (MIN_ODDS * false_pass_chance(width))) - surprisal
    if budget <= 0 or tries <= 0:
        return None, 0
    cheapest = np.argsort(costs, kind="stable")[:MAX_EVENTS]
    sets, _ = cheapest_sets(costs[cheapest].astype(float), budget, tries)
    places = cheapest[:, None] - _MASK_BITS
    flips = symbols.error_masks[first + cheapest, None].astype(np.int64) >> _MASK_BITS & 1
    flips *= (places >= 0) & (places < len(effects))
    changes = np.bitwise_xor.reduce(flips * effects.take(places, mode="clip"), axis=1)
    members = sets[:, None] >> np.arange(len(cheapest)) & 1
    passed = np.flatnonzero(np.bitwise_xor.reduce(members * changes, axis=1) == syndrome)
    if len(passed) == 0:
        return None, len(sets)
    counts = np.bincount(places[flips * members[passed[0], :, None] > 0])
    return first + np.flatnonzero(counts & 1), int(passed[0]) + 1
