"""Chase search: flip a burst's least reliable symbols until its CRC passes."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, trailing_zeros
from coherer_decoder.ais import framing

# How many of the least reliable symbols may be flipped. Each one more doubles the patterns.
TEST_POSITIONS = 10
BITS_PER_FLIP = 2  # one wrong symbol makes two wrong bits

TEST_POSITION = np.dtype([("symbol", "i8"), ("abs_llr", "f8")], align=True)


@kernel
def flip(symbols: Array, least_reliable: Array, pattern: int) -> None:
    """Invert the symbols at the test positions whose bits are set in `pattern`."""
    for n in range(TEST_POSITIONS):
        if pattern >> n & 1:
            symbols[least_reliable[n].symbol] *= -1


@kernel
def surprisal(abs_llr: Array) -> float:
    """Return -ln of the probability that all these symbols are right."""
    nats = 0.0
    for size in abs_llr:
        if size < framing.SURE_NATS:
            nats += np.log1p(np.exp(-size))
    return nats


@kernel
def search(
    symbols: Array, abs_llr: Array, min_probability: float, least_reliable: Array, burst: Record
) -> bool:
    """Try each error pattern that has at least `min_probability`. Return whether one passed.

    A wrong pattern passes the CRC once in 32,768 times, because its bit errors come in pairs. So
    each pattern that is tried is at least 32,768 * `min_probability` times as likely to give a true
    message as a false one, and no pattern is tried on noise.
    """
    # A pattern's probability is P(no error) * exp(-sum of the flipped symbols' |LLR|).
    data = abs_llr[burst.data_start : framing.likely_end(burst, len(abs_llr))]
    max_cost = -np.log(min_probability) - surprisal(data)
    if not max_cost > 0:
        return False
    for position in least_reliable:
        k = burst.data_start + np.argmin(data)
        position.symbol, position.abs_llr, abs_llr[k] = k, abs_llr[k], np.inf
    for position in least_reliable:
        abs_llr[position.symbol] = position.abs_llr
    for pattern in range(1 << TEST_POSITIONS):
        cost, flips = 0.0, 0
        rest = pattern
        while rest and cost <= max_cost:
            cost += least_reliable[trailing_zeros(rest)].abs_llr
            flips, rest = flips + 1, rest & rest - 1
        if cost <= max_cost:
            flip(symbols, least_reliable, pattern)
            if (
                framing.deframe(symbols, burst)
                and framing.is_standard(burst)
                and framing.has_closing_flag(symbols, abs_llr, burst)
            ):
                burst.corrected_bits = BITS_PER_FLIP * flips
                return True
            flip(symbols, least_reliable, pattern)
    return False
