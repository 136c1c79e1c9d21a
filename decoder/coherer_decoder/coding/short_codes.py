"""Decode short block codes by maximum likelihood, and search a run of their words under a CRC.

Each received word is compared with every codeword. A codeword's *cost* is -ln of the probability
that it was sent.
"""

import heapq
import math
from collections.abc import Callable

import numpy as np

from coherer_core.kernels import Array

# A click or a fade can flip a symbol whatever its LLR, so none counts for more than this. A lower
# limit would leave the correction of one such symbol in doubt.
MAX_LLR = 10.0
# The most candidates that are put to a CRC after the likeliest. Each can pass by chance.
MAX_TRIES = {"fast": 8, "balanced": 31, "max": 31}
# A candidate is tried only if, should it pass, it is this many times as likely to be right as
# wrong. Lower odds repair more words, and let more wrong ones through.
MIN_ODDS = 1000.0
_FACTORS = np.geomspace(1, 0.03, 20, dtype=np.float32)


def limited(llr: Array) -> Array:
    return np.clip(llr, -MAX_LLR, MAX_LLR)


def calibration(llr: Array, codewords: Array) -> float:
    """Return the factor, up to 1, that makes the LLRs fit the errors that the code corrects.

    Some demodulators overstate their LLRs several times, as when FM audio is modulated again.
    """
    signs = 2 * codewords.astype(np.float32) - 1
    margins = llr * signs[(limited(llr) @ signs.T).argmax(axis=-1)]
    return float(_FACTORS[np.logaddexp(0, -np.outer(_FACTORS, margins)).sum(axis=1).argmin()])


def normalised(costs: Array) -> Array:
    """Shift the costs along the last axis, so that their probabilities sum to 1."""
    costs = costs - costs.min(axis=-1, keepdims=True)
    return np.asarray(costs + np.log(np.exp(-costs).sum(axis=-1, keepdims=True)))


def word_costs(llr: Array, codewords: Array) -> Array:
    """Return every codeword's cost for each word. Both arguments have a word's bits in a row."""
    return normalised(-llr @ codewords.T.astype(np.float32))


def search(
    costs: Array, passes: Callable[[list[int]], bool], crc_bits: int, effort: str
) -> list[int] | None:
    """Return the likeliest run of codewords that passes a CRC, as their numbers, or None.

    The likeliest run of all is always tried, as it is by a decoder that does not search. The other
    runs follow in order of cost, while they have odds of `MIN_ODDS` against the untried runs.
    """
    if passes(best := costs.argmin(axis=1).tolist()):
        return list(best)
    tries = MAX_TRIES[effort]
    order = np.argsort(costs, axis=1)[:, : tries + 2]
    steps = np.diff(np.take_along_axis(costs, order, axis=1)).tolist()
    # A run's successors change only the last changed word or a later one, so each is listed once.
    runs, untried = [(float(costs.min(axis=1).sum()), 0, [0] * len(costs))], 1.0
    for number in range(tries + 1):
        cost, last, ranks = heapq.heappop(runs)
        chance = math.exp(-cost)
        untried -= chance
        if chance < MIN_ODDS * 2.0**-crc_bits * untried:
            break
        if number and passes(run := order[np.arange(len(ranks)), ranks].tolist()):
            return list(run)
        for word in range(last, len(ranks)):
            if (rank := ranks[word]) < len(steps[word]):
                changed = [*ranks[:word], rank + 1, *ranks[word + 1 :]]
                heapq.heappush(runs, (cost + steps[word][rank], word, changed))
    return None
