"""Encode and decode the rate 1/2 convolutional code of constraint length 7, with soft output.

The decoder is max-log-MAP: the Viterbi algorithm run forwards and backwards. Its decisions are
those of the likeliest path. Each decision's LLR is that path's margin over the likeliest path that
differs in that bit.
"""

import functools

import numpy as np

from coherer_core.kernels import Array, kernel

MEMORY = 6
STATES = 1 << MEMORY
_HALF = STATES // 2
KNOWN = 1e3  # the prior LLR of a bit that is known to be 1
_G1, _G2 = 0b1001111, 0b1101101  # with the newest bit lowest
# For each convention, each symbol's polynomial and whether the symbol is inverted.
CONVENTIONS = {
    "CCSDS": ((_G1, 0), (_G2, 1)),
    "NASA-DSN": ((_G2, 1), (_G1, 0)),
    "CCSDS uninverted": ((_G1, 0), (_G2, 0)),
    "NASA-DSN uninverted": ((_G2, 0), (_G1, 0)),
}
# The branch from each state j to state 2j: half the sign of its two symbols, and of its data bit.
_SIGNS = np.dtype([("first", "f4", _HALF), ("second", "f4", _HALF), ("data", "f4", _HALF)])


@functools.cache
def _outputs(convention: str) -> Array:
    """Return the two symbols for each content of the register."""
    pair = CONVENTIONS[convention]
    return np.array([[(n & g).bit_count() + i & 1 for g, i in pair] for n in range(2 * STATES)])


def encode(bits: Array, convention: str) -> Array:
    """Return the symbols of all but the first `MEMORY` bits, which only fill the register."""
    registers = np.convolve(bits, 1 << np.arange(MEMORY + 1), "valid")
    return np.asarray(_outputs(convention)[registers].ravel())


@kernel
def _best_paths(llr: Array, priors: Array, boxed_signs: Array, metrics: Array) -> None:
    """Give each state, before each bit, the metric of the best path from the start to that state.

    States j and j + 32 lead to 2j and 2j + 1. Both polynomials have their first and last taps, so
    the metrics of the four branches differ only in sign.
    """
    signs = boxed_signs[0]
    for k in range(len(priors)):
        before, after = metrics[k], metrics[k + 1]
        first, second, prior, level = llr[2 * k], llr[2 * k + 1], priors[k], before[0]
        for j in range(_HALF):
            branch = signs.first[j] * first + signs.second[j] * second
            known = signs.data[j] * prior
            low, high = before[j] - level, before[j + _HALF] - level
            after[2 * j] = max(low + branch, high - branch) + known
            after[2 * j + 1] = max(low - branch, high + branch) - known


@functools.cache
def _signs(convention: str, differential: bool) -> Array:
    """Return the branches' signs, as an array of one record."""
    first, second = _outputs(convention)[:STATES:2].T
    data = np.arange(_HALF) & differential
    return np.array([(first - 0.5, second - 0.5, data - 0.5)], _SIGNS)


@kernel
def _margins(
    llr: Array, priors: Array, boxed_signs: Array, metrics: Array, onward: Array, bits: Array
) -> None:
    """Run backwards, and set `bits[j, k]` to the best whole path whose bits k - 1 and k spell j.

    The rows of `onward` take turns to hold each state's best path to the end.
    """
    signs = boxed_signs[0]
    for k in range(len(priors) - 1, -1, -1):
        before, after = onward[k % len(onward)], onward[(k + 1) % len(onward)]
        reached = metrics[k + 1]
        first, second, prior, level = llr[2 * k], llr[2 * k + 1], priors[k], after[0]
        for j in range(_HALF):
            branch = signs.first[j] * first + signs.second[j] * second
            known = signs.data[j] * prior
            even, odd = after[2 * j] - level + known, after[2 * j + 1] - level - known
            before[j] = max(even + branch, odd - branch)
            before[j + _HALF] = max(even - branch, odd + branch)
        for j in range(4):  # j is the state's newest two bits.
            best = reached[j] + after[j]
            for i in range(1, STATES // 4):
                best = max(best, reached[4 * i + j] + after[4 * i + j])
            bits[j, k] = best


def _both_ways(llr: Array, priors: Array, signs: Array, onward: Array) -> tuple[Array, Array]:
    """Return the `metrics` of `_best_paths` and the `bits` of `_margins`, and fill `onward`."""
    count = len(priors)
    if len(llr) != 2 * count:
        raise ValueError("there must be two symbols for each prior")
    llr, priors = np.array(llr, np.float32), np.array(priors, np.float32)
    metrics, best = np.empty((count + 1, STATES), np.float32), np.empty((4, count), np.float32)
    metrics[0] = 0
    _best_paths(llr, priors, signs, metrics)
    _margins(llr, priors, signs, metrics, onward, best)
    return metrics, best


def decode(llr: Array, priors: Array, convention: str, differential: bool = False) -> Array:
    """Return each data bit's LLR, from the LLRs of its two symbols and from its prior LLR.

    If `differential` is true, a data bit is the sum of two successive bits at the encoder's input.
    """
    onward = np.zeros((2, STATES), np.float32)
    _, best = _both_ways(llr, priors, _signs(convention, differential), onward)
    one, zero = (2, 3) if differential else (3, 2)
    return np.asarray(np.maximum(best[1], best[one]) - np.maximum(best[0], best[zero]))


def extrinsic(llr: Array, priors: Array, convention: str) -> Array:
    """Return each symbol's LLR, from the priors and from the LLRs of all the other symbols."""
    onward = np.zeros((len(priors) + 1, STATES), np.float32)
    metrics, _ = _both_ways(llr, priors, _signs(convention, False), onward)
    # Row n is the best path through the branch whose register holds n, without its two symbols.
    registers = np.arange(2 * STATES)
    paths = metrics[:-1].T[registers >> 1] + onward[1:].T[registers % STATES]
    paths[1::2] += np.asarray(priors, np.float32)
    pairs = _outputs(convention) @ (2, 1)
    p00, p01, p10, p11 = (paths[pairs == pair].max(axis=0) for pair in range(4))
    first, second = llr[::2], llr[1::2]
    firsts = np.maximum(p10, p11 + second) - np.maximum(p00, p01 + second)
    seconds = np.maximum(p01, p11 + first) - np.maximum(p00, p10 + first)
    return np.column_stack([firsts, seconds]).ravel()
