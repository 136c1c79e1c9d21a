"""Decode a binary linear code with 256 parity checks by ordered statistics (OSD).

Gaussian elimination solves for the 256 least reliable bits, so errors among them cost nothing. The
few errors among the other bits are found by meeting in the middle, as in Stern's algorithm: two
guesses of up to three bits each must together explain the most reliable of the solved bits.
"""

import functools
from collections.abc import Iterator

import numpy as np

from coherer_core.kernels import Array, kernel

CHECKS, WORDS = 256, 4  # A column of the check matrix is packed into four 64-bit words.
MAX_BITS = 1280  # Beyond this many of the least reliable bits, errors are too rare to pay for.
_SOLVED_BITS_IN_KEY = 18  # A longer key makes fewer chance matches, and more often holds an error.
_MAX_WEIGHT = 72  # the most errors in the solved bits. A wrong guess gives 128 ± 8.


@kernel
def _eliminate(columns: Array, pivots: Array) -> None:
    """Express each column in terms of the first independent columns, by Gaussian elimination.

    `columns` is indexed by word and then by column, so that the inner loop vectorises. `pivots`
    receives each row's pivot column.
    """
    w0, w1, w2, w3 = columns[0], columns[1], columns[2], columns[3]
    for c in range(len(w0) - 1):
        row = -1
        for r in range(CHECKS):
            if pivots[r] < 0 and columns[r >> 6, c] >> (r & 63) & 1:
                row = r
                break
        if row < 0:
            continue
        pivots[row] = c
        word, shift = columns[row >> 6], row & 63
        word[c] ^= 1 << shift
        p0, p1, p2, p3 = w0[c], w1[c], w2[c], w3[c]
        word[c] ^= 1 << shift
        for n in range(len(w0)):
            has_row = -(word[n] >> shift & 1)
            w0[n] ^= p0 & has_row
            w1[n] ^= p1 & has_row
            w2[n] ^= p2 & has_row
            w3[n] ^= p3 & has_row


@functools.cache
def _guesses(reach: int) -> Array:
    """Return the guesses at which bits are wrong, as columns of three ranks.

    Ranks count from 1 for the least reliable bit, and 0 means no bit. A single bit may have any
    rank. Pairs and triples must have low ranks, within `reach`.
    """
    low, high = np.triu_indices(reach, 1)
    pairs = np.stack([0 * low, low, high])[:, (low > 0) & (low + high < reach)]
    a, b, c = np.indices((reach // 4,) * 3, np.int16).reshape(3, -1)
    triples = np.stack([a, b, c])[:, (a > 0) & (a < b) & (b < c) & (a + b + c < reach // 4)]
    singles = np.outer([0, 0, 1], np.arange(MAX_BITS - CHECKS + 1))
    return np.hstack([singles, pairs, triples]).astype(np.int16)


def _weights(words: Array) -> Array:
    return np.asarray(np.bitwise_count(words.view(np.uint64)))


def _match(free: Array, target: Array, rows: Array, guesses: Array) -> Array | None:
    """Return the free columns whose sum with the target has few ones, and none in `rows`."""

    def key(columns: Array) -> Array:
        bits = columns[rows >> 6] >> (rows & 63)[:, None] & 1
        return np.asarray((1 << np.arange(len(rows))) @ bits, np.int32)

    def sums(values: Array, chosen: Array) -> Array:
        return np.asarray(np.bitwise_xor.reduce(values.take(chosen), axis=0))

    keys, table = sums(key(free), guesses), np.full(1 << len(rows), -1, np.int32)
    # Of two guesses with one key, the simpler stays.
    table[keys[::-1]] = np.arange(len(keys))[::-1]
    partners = table[keys ^ key(target[:, None])]
    matched = np.flatnonzero(partners >= 0)
    both = np.vstack([guesses.take(matched, axis=1), guesses.take(partners[matched], axis=1)])
    both = both[:, _weights(sums(free[0], both) ^ target[0]) <= _MAX_WEIGHT // 3]
    weights = sum(_weights(sums(free[w], both) ^ target[w]).astype(int) for w in range(WORDS))
    return both[:, np.argmin(weights)] if np.any(weights <= _MAX_WEIGHT) else None


def error_patterns(
    checks: Array, syndrome: Array, sizes: Array, reach: int, rounds: int
) -> Iterator[Array]:
    """Yield error patterns that have the given syndrome, and that mostly flip unreliable bits.

    `checks` has each bit's syndrome as a row of 32 bytes, and `sizes` has each bit's |LLR|. The
    time taken is proportional to `rounds` * `reach`².
    """
    order = np.argsort(sizes)[:MAX_BITS]
    columns = np.vstack([checks[order], syndrome]).view("<i8").T.copy()
    pivots = np.full(CHECKS, -1)
    _eliminate(columns, pivots)
    if pivots.min() < 0:
        return
    unsolved = np.delete(np.arange(len(order)), pivots)
    free, target = np.pad(columns[:, unsolved], ((0, 0), (1, 0))), columns[:, -1]
    guesses = _guesses(reach)
    guesses = guesses.compress(guesses[2] <= len(unsolved), axis=1).astype(np.intp)
    for rows in np.argsort(-pivots)[: rounds * _SOLVED_BITS_IN_KEY].reshape(rounds, -1):
        if (ranks := _match(free, target, rows, guesses)) is not None:
            solved = np.bitwise_xor.reduce(free[:, ranks], axis=1) ^ target
            pattern = np.zeros(len(sizes), np.uint8)
            pattern[order[pivots]] = np.unpackbits(solved.view(np.uint8), bitorder="little")
            np.bitwise_xor.at(pattern, order[unsolved[ranks[ranks > 0] - 1]], 1)
            yield pattern
