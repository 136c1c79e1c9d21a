"""Chase search: flip a burst's least reliable symbols until its CRC passes."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, trailing_zeros
from coherer_decoder.ais import framing

TEST_POSITIONS = 10  # the least reliable symbols, of which any may be flipped
SURE_NATS = 10.0  # a symbol this reliable adds next to nothing to a pattern's cost


@kernel
def flip(symbols: Array, least_reliable: Array, pattern: int) -> None:
    for n in range(TEST_POSITIONS):
        if pattern >> n & 1:
            symbols[least_reliable[n]] *= -1


@kernel
def search(
    symbols: Array, abs_llr: Array, min_probability: float, least_reliable: Array, burst: Record
) -> bool:
    """Try each test pattern that is the true error pattern with at least `min_probability`.

    A wrong pattern passes the CRC once in 32,768 times, since its bit errors come in pairs. So each
    one tried is at least 32,768 * `min_probability` times as likely to be right as false, and none
    is tried on noise.
    """
    budget = -np.log(min_probability)
    for k in range(burst.data_at, len(abs_llr)):
        if abs_llr[k] < SURE_NATS:
            budget -= np.log1p(np.exp(-abs_llr[k]))
    if not budget > 0:
        return False
    data = abs_llr[burst.data_at - 2 :]
    for n in range(TEST_POSITIONS):
        least_reliable[n] = burst.data_at - 2 + np.argmin(data)
        # Their magnitudes go in the training bits' places, which are not needed.
        abs_llr[n], abs_llr[least_reliable[n]] = (abs_llr[least_reliable[n]], np.inf)
    for pattern in range(1, 1 << TEST_POSITIONS):
        cost, count = 0.0, 0
        rest = pattern
        while rest and cost <= budget:
            cost, count, rest = cost + abs_llr[trailing_zeros(rest)], count + 1, rest & rest - 1
        if cost <= budget:
            flip(symbols, least_reliable, pattern)
            if framing.deframe(symbols, burst) and framing.is_standard(burst):
                burst.corrected = 2 * count
                return True
            flip(symbols, least_reliable, pattern)
    return False
