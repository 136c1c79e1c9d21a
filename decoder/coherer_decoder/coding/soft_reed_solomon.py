"""Decode a Reed-Solomon word from soft bits, with a bound on the chance of a wrong answer.

Let q be any distribution over error patterns that is chosen without regard to the syndrome. A
random word has each syndrome with the chance 2^-256, so the chance that it has a pattern with
q > 2^-256 / ε is under ε, however the pattern was searched for. The LLRs give such a q at any
scale, right or wrong, and so does counting the errors outside the erasures.
"""

import functools
import math

import numpy as np

from coherer_decoder.coding import ordered_statistics, reed_solomon
from coherer_decoder.coding.reed_solomon import FROM_DUAL, LENGTH, PARITY, TO_DUAL
from coherer_queues.kernels import Array

# For each q that is tried, of which a word has under 20. Each tenfold costs about 0.02 dB.
MAX_CHANCE = 1e-9
_MAX_SURPRISE = 8 * PARITY * math.log(2) + math.log(MAX_CHANCE)
# Mean sizes to which the LLRs are scaled, which span those at which a word can be decoded.
_MEAN_SIZES = np.array([[4.0], [6.0], [9.0], [13.0], [20.0]], np.float32)
_ERASURE_COUNTS = range(0, 25, 2)
# The reach and rounds of ordered-statistics decoding, which follows where erasures fail.
SEARCHES = {"balanced": (100, 1), "max": (400, 3)}
# It is skipped unless the LLRs' sizes have this squared mean over variance. Noise has 1.75.
MIN_STEADINESS = 2.2


def _few_enough(length: int, erasures: int, errors: int) -> bool:
    patterns = math.comb(length - erasures, errors) * 256 ** (erasures + errors)
    return math.log(patterns) < _MAX_SURPRISE


def _likely_enough(sizes: Array, pattern: Array) -> bool:
    scaled = _MEAN_SIZES * (sizes / max(sizes.mean(), 1e-20))
    surprise = np.log1p(np.exp(-np.minimum(scaled, 30))).sum(axis=1)
    surprise += scaled @ np.unpackbits(pattern)
    return bool(surprise.min() < _MAX_SURPRISE)


@functools.cache
def _bit_syndromes(dual_basis: bool) -> Array:
    """A row for each bit of a word of full length."""
    bits = np.uint8(128) >> np.arange(8, dtype=np.uint8)
    words = np.repeat((FROM_DUAL[bits] if dual_basis else bits)[:, None], LENGTH, axis=1)
    return reed_solomon.byte_syndromes(words).swapaxes(0, 1).reshape(-1, PARITY)


def decode(llr: Array, dual_basis: bool, effort: str) -> Array | None:
    """The codeword's bytes as they were sent, from their bits' LLRs, high bit first."""
    hard, sizes = np.packbits(llr > 0), np.abs(llr)
    syndrome = reed_solomon.syndromes(FROM_DUAL[hard] if dual_basis else hard)
    if not syndrome.any():
        return hard
    by_reliability = np.argsort(sizes.reshape(-1, 8).min(axis=1))
    for pattern, *counts in reed_solomon.error_patterns(syndrome, by_reliability, _ERASURE_COUNTS):
        sent = TO_DUAL[pattern] if dual_basis else pattern
        if _few_enough(len(hard), *counts) or _likely_enough(sizes, sent):
            return np.asarray(hard ^ sent)
    if effort not in SEARCHES or sizes.mean() ** 2 <= MIN_STEADINESS * sizes.var():
        return None
    checks = _bit_syndromes(dual_basis)[-len(llr) :]
    for bits in ordered_statistics.error_patterns(checks, syndrome, sizes, *SEARCHES[effort]):
        if _likely_enough(sizes, sent := np.packbits(bits)):
            return np.asarray(hard ^ sent)
    return None


def warm_up() -> None:
    llr = np.sign(np.sin(np.arange(400, dtype=np.float32) ** 2))
    decode(llr, False, "balanced")
