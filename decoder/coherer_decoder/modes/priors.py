"""Learn how likely each bit of each kind of message is to be 1, among a station's aircraft.

Flags, type codes and the high bits of many fields are much the same in all aircraft. Added to the
soft bits, these priors rank the words that the Chase search tests. The parity must still pass.
"""

import math

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes.bits import read_field
from coherer_dsp.modes.formats import LONG_BITS, PARITY_BITS

# A kind is a reply's downlink format, or SQUITTERS plus a squitter's group of type codes.
SQUITTERS, SQUITTER_GROUPS = 22, 7
KINDS = SQUITTERS + SQUITTER_GROUPS
# The groups are the rest, identification, surface position, airborne position, velocity, target
# state and operational status.
GROUP_BY_TYPE_CODE = np.array([0] + [1] * 4 + [2] * 4 + [3] * 10 + [4] + [0] * 9 + [5, 0, 6])
MAX_COUNT = 200  # At this many messages of a kind the counts are halved, which forgets old traffic.
MAX_PRIOR_NATS = 4.0  # A rare value, such as an alert, is never held against a word by more.
UNSEEN_COUNT = 1.0  # Each value is counted this often from the start, as in Laplace's rule.
SURE_NATS = np.float32(4)  # In choosing a squitter's group, no soft bit counts for more than this.

PRIOR = np.dtype([("count", "f4"), ("ones", "f4", LONG_BITS), ("llr", "f4", LONG_BITS)])


@kernel
def kind_of(bits: Array) -> int:
    df = read_field(bits, 0, 5)
    return SQUITTERS + int(GROUP_BY_TYPE_CODE[read_field(bits, 32, 5)]) if df == 17 else df


@kernel
def learn(prior: Record, bits: Array) -> None:
    """Count a message's bits, other than its format, its address and its parity."""
    share = 0.5 if prior.count >= MAX_COUNT else 1.0
    prior.count = share * prior.count + 1
    has_address = read_field(bits, 0, 5) == 17
    for b in range(5, len(bits) - PARITY_BITS):
        if has_address and 8 <= b < 32:
            continue
        ones = prior.ones[b] = share * prior.ones[b] + bits[b]
        llr = math.log((ones + UNSEEN_COUNT) / (prior.count - ones + UNSEEN_COUNT))
        prior.llr[b] = min(max(llr, -MAX_PRIOR_NATS), MAX_PRIOR_NATS)


@kernel
def likeliest_kind(priors: Array, df: int, llr: Array) -> int:
    """Return the kind of message of format `df` whose prior agrees best with the soft bits."""
    best, best_agreement = df, np.float32(0)
    for kind in range(SQUITTERS, KINDS if df == 17 else 0):
        agreement, expected = np.float32(0), priors[kind].llr
        for b in range(32, LONG_BITS - PARITY_BITS):
            sure = llr[b] if llr[b] < SURE_NATS else SURE_NATS
            agreement += expected[b] * (sure if sure > -SURE_NATS else -SURE_NATS)
        if agreement > best_agreement:
            best, best_agreement = kind, agreement
    return best
