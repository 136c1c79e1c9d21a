"""Bound the chance that a random word passes for a codeword with errors.

Let q be any distribution over error patterns that is chosen without regard to the syndrome. With r
parity bits, a random word has each syndrome with a probability of 2^-r. The probability that it has
a pattern with q > 2^-r / ε is therefore under ε, however the pattern was searched for. The LLRs
give such a q at any scale, right or wrong. A pattern's *surprisal* is -ln q.
"""

import math

import numpy as np

from coherer_core.kernels import Array


def limit(parity_bits: int, false_chance: float) -> float:
    """Return the surprisal that a random word's pattern is under with at most that chance."""
    return parity_bits * math.log(2) + math.log(false_chance)


def least(sizes: Array, pattern_bits: Array, mean_sizes: tuple[float, ...]) -> float:
    """Return a pattern's least surprisal, with the LLRs' sizes scaled to each of the means."""
    scaled = np.outer(np.array(mean_sizes, np.float32), sizes / max(sizes.mean(), 1e-20))
    surprisals = np.log1p(np.exp(-np.minimum(scaled, 30))).sum(axis=1)
    return float((surprisals + scaled @ pattern_bits).min())
