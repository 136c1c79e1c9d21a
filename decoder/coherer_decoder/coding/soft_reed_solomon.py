"""Decode a Reed-Solomon word from soft bits, with a bound on the probability of a wrong answer.

The bound is that of `surprisal`. Counting the errors outside the erasures gives such a bound too.
"""

import functools
import hashlib
import math
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import ordered_statistics, reed_solomon, surprisal
from coherer_decoder.coding.reed_solomon import FROM_DUAL, LENGTH, PARITY, TO_DUAL

# The ε for each q, of which under 20 are tried on a word. Each tenfold cut costs about 0.02 dB.
MAX_FALSE_CHANCE = 1e-9
_MAX_SURPRISAL = surprisal.limit(8 * PARITY, MAX_FALSE_CHANCE)
# The LLRs are scaled to each of these mean sizes, which span those at which a word can be decoded.
_MEAN_SIZES = 4.0, 6.0, 9.0, 13.0, 20.0
_ERASURE_COUNTS = range(0, 25, 2)  # Each two erasures cost the correction of one error.
# The reach and the rounds of ordered-statistics decoding, which is tried if erasures fail.
SEARCHES = {"balanced": (100, 1), "max": (400, 3)}
_MAX_FLIPS = 12  # An error event that flips more bits is cut short.
_EVENT_REACH = 20  # A descrambler spreads a short event over this many bits.
# A bit whose LLR is 0 takes one of these values. Taken for zeros, silence would be a codeword.
_RANDOM_BITS = np.unpackbits(np.frombuffer(hashlib.shake_128().digest(LENGTH), np.uint8))


class Events(NamedTuple):
    """The likeliest error event that ends at each bit. Bit j of mask k flips bit k - j."""

    costs: Array
    masks: Array

    def between(self, first: int, end: int) -> "Events":
        """Return the events that can reach a range of bits, numbered from its first bit."""
        return Events(*(values[first : end + _EVENT_REACH] for values in self))


def _few_enough(length: int, erasures: int, errors: int) -> bool:
    """Return whether a random word would seldom decode with so few erasures and errors."""
    patterns = math.comb(length - erasures, errors) * 256 ** (erasures + errors)
    return math.log(patterns) < _MAX_SURPRISAL


def _likely_enough(sizes: Array, pattern_bits: Array) -> bool:
    """Return whether a random word would seldom have an error pattern that the LLRs fit so well."""
    return surprisal.least(sizes, pattern_bits, _MEAN_SIZES) < _MAX_SURPRISAL


@functools.cache
def _bit_syndromes(dual_basis: bool) -> Array:
    """Return the syndrome of each bit of a word of full length, as a row of 32 bytes."""
    bits = np.uint8(128) >> np.arange(8, dtype=np.uint8)
    words = np.repeat((FROM_DUAL[bits] if dual_basis else bits)[:, None], LENGTH, axis=1)
    return reed_solomon.byte_syndromes(words).swapaxes(0, 1).reshape(-1, PARITY)


def _flipped_bits(events: Events, bits: int) -> Array:
    """Return a column for each event, listing the bits that it flips, padded with `bits`."""
    masks, rows = events.masks.astype(np.uint64), list[Array]()
    while masks.any() and len(rows) < _MAX_FLIPS:
        rest = masks & masks - np.uint64(1)
        places = np.arange(len(masks)) - np.bitwise_count((masks ^ rest) - np.uint64(1))
        rows.append(np.where((masks > 0) & (places >= 0) & (places < bits), places, bits))
        masks = rest
    return np.array(rows, int).reshape(len(rows), len(masks))


def _by_ordered_statistics(
    syndrome: Array, bits: int, events: Events, dual_basis: bool, effort: str
) -> Array | None:
    """Return the errors in the word's bytes, or None if no likely set of events explains them."""
    flips = _flipped_bits(events, bits)
    columns = np.pad(_bit_syndromes(dual_basis)[-bits:], ((0, 1), (0, 0))).view(np.uint64)
    checks = np.bitwise_xor.reduce(columns.take(flips, axis=0), axis=0).view(np.uint8)
    search = ordered_statistics.error_patterns(checks, syndrome, events.costs, *SEARCHES[effort])
    for pattern_bits in search:
        if _likely_enough(events.costs, pattern_bits):
            return np.packbits(
                np.bincount(flips[:, pattern_bits > 0].ravel(), minlength=bits)[:bits] & 1
            )
    return None


def decode(llr: Array, dual_basis: bool, effort: str, events: Events | None = None) -> Array | None:
    """Return the codeword's bytes as they were sent, or None if it cannot be decoded.

    `llr` has each byte's high bit first. Without `events`, the bits' errors are taken to be
    independent.
    """
    hard, sizes = np.packbits(np.where(llr == 0, _RANDOM_BITS[: len(llr)], llr > 0)), np.abs(llr)
    syndrome = reed_solomon.syndromes(FROM_DUAL[hard] if dual_basis else hard)
    if not syndrome.any():
        return hard
    by_reliability = np.argsort(sizes.reshape(-1, 8).min(axis=1))
    for pattern, *counts in reed_solomon.error_patterns(syndrome, by_reliability, _ERASURE_COUNTS):
        sent = TO_DUAL[pattern] if dual_basis else pattern
        if _few_enough(len(hard), *counts) or _likely_enough(sizes, np.unpackbits(sent)):
            return np.asarray(hard ^ sent)
    if effort not in SEARCHES:
        return None
    events = events or Events(sizes, np.ones(len(llr), np.uint64))
    errors = _by_ordered_statistics(syndrome, len(llr), events, dual_basis, effort)
    return None if errors is None else hard ^ errors


def warm_up() -> None:
    llr = np.sign(np.sin(np.arange(400, dtype=np.float32) ** 2))
    decode(llr, False, "balanced")
    reed_solomon.errors_by_length(np.zeros(len(llr) // 8, np.uint8), np.array([len(llr) // 8]))
