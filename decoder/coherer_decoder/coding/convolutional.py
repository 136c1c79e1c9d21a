"""The rate 1/2 convolutional code of constraint length 7, with a soft-output decoder.

The decoder is max-log-MAP: the Viterbi algorithm run forwards and backwards. Its decisions are
those of the likeliest path, and each has the margin over the likeliest path that differs there.
"""

import functools

import numpy as np

from coherer_core.kernels import Array, kernel

MEMORY = 6
STATES = 1 << MEMORY
_HALF = STATES // 2
KNOWN = 1e3  # the prior LLR of a bit that is known to be 1
_G1, _G2 = 0b1001111, 0b1101101  # with the newest bit lowest
# Each symbol's polynomial, and whether the symbol is inverted.
CONVENTIONS = {
    "CCSDS": ((_G1, 0), (_G2, 1)),
    "NASA-DSN": ((_G2, 1), (_G1, 0)),
    "CCSDS uninverted": ((_G1, 0), (_G2, 0)),
    "NASA-DSN uninverted": ((_G2, 0), (_G1, 0)),
}


@functools.cache
def _outputs(convention: str) -> Array:
    """The two symbols for each content of the register."""
    pair = CONVENTIONS[convention]
    return np.array([[(n & g).bit_count() + i & 1 for g, i in pair] for n in range(2 * STATES)])


def encode(bits: Array, convention: str) -> Array:
    """The symbols of all but the first `MEMORY` bits, which fill the register."""
    registers = np.convolve(bits, 1 << np.arange(MEMORY + 1), "valid")
    return np.asarray(_outputs(convention)[registers].ravel())


@kernel
def _best_paths(llr: Array, priors: Array, signs: Array, metrics: Array) -> None:
    """Give each state, before each bit, the metric of the best path from the start to it.

    States j and j + 32 lead to 2j and 2j + 1. Both polynomials have their first and last taps,
    so the four branches have one metric but for its sign.
    """
    for k in range(len(priors)):
        before, after = metrics[k], metrics[k + 1]
        first, second, prior, level = llr[2 * k], llr[2 * k + 1], priors[k], before[0]
        for j in range(_HALF):
            branch = signs[0, j] * first + signs[1, j] * second
            known = signs[2, j] * prior
            low, high = before[j] - level, before[j + _HALF] - level
            after[2 * j] = max(low + branch, high - branch) + known
            after[2 * j + 1] = max(low - branch, high + branch) - known


@functools.cache
def _signs(convention: str, differential: bool) -> Array:
    """Half the sign of each symbol, and of the data bit, on the branch from state j to 2j."""
    data = np.arange(_HALF) & differential
    return np.vstack([_outputs(convention)[:STATES:2].T, data]).astype(np.float32) - np.float32(0.5)


@kernel
def _margins(
    llr: Array, priors: Array, signs: Array, metrics: Array, onward: Array, bits: Array
) -> None:
    """Go backwards, and compare the best whole paths that have a 1 and a 0 for each bit."""
    for k in range(len(priors) - 1, -1, -1):
        before, after, reached = onward[k & 1], onward[~k & 1], metrics[k + 1]
        first, second, prior, level = llr[2 * k], llr[2 * k + 1], priors[k], after[0]
        for j in range(_HALF):
            branch = signs[0, j] * first + signs[1, j] * second
            known = signs[2, j] * prior
            even, odd = after[2 * j] - level + known, after[2 * j + 1] - level - known
            before[j] = max(even + branch, odd - branch)
            before[j + _HALF] = max(even - branch, odd + branch)
        for j in range(4):  # by the newest two bits of the state
            best = reached[j] + after[j]
            for i in range(1, STATES // 4):
                best = max(best, reached[4 * i + j] + after[4 * i + j])
            bits[j, k] = best


def decode(llr: Array, priors: Array, convention: str, differential: bool = False) -> Array:
    """The LLR of each data bit, from its two symbols' and what is known of it already.

    If `differential`, a data bit is the sum of two successive bits at the encoder's input.
    """
    count, signs = len(priors), _signs(convention, differential)
    if len(llr) != 2 * count:
        raise ValueError("each bit has two symbols")
    llr, priors = np.array(llr, np.float32), np.array(priors, np.float32)
    metrics, best = np.empty((count + 1, STATES), np.float32), np.empty((4, count), np.float32)
    metrics[0] = 0
    _best_paths(llr, priors, signs, metrics)
    _margins(llr, priors, signs, metrics, np.zeros((2, STATES), np.float32), best)
    one, zero = (2, 3) if differential else (3, 2)
    return np.asarray(np.maximum(best[1], best[one]) - np.maximum(best[0], best[zero]))
