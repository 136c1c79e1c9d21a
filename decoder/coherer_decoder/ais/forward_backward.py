"""Soft joint detection of two bursts whose gains are known, on the trellis of `joint_viterbi`.

The detector is max-log-MAP: the Viterbi algorithm run forwards and backwards. A branch is a pattern
p of burst 0 and a pattern q of burst 1. It leads from the state (p >> 1, q >> 1) to (p & 3, q & 3).
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais.framing import SURE_NATS
from coherer_decoder.ais.gmsk import power
from coherer_decoder.ais.joint_viterbi import PATTERNS, Trellis, make_waves, match_waves
from coherer_dsp.ais import BIT_SAMPLES, SLOT_BITS

HALF = PATTERNS // 2  # the number of one burst's states


def new_metrics() -> Record:
    """Make the scratch arrays of `detect`. Each metric is a squared distance, less a constant."""
    return record(
        branches=("f4", (SLOT_BITS, PATTERNS, PATTERNS)),
        forward=("f4", (SLOT_BITS + 1, HALF, HALF)),  # of the best path up to each state
        backward=("f4", (SLOT_BITS + 1, HALF, HALF)),  # of the best path from each state on
        alone=("f4", (2, PATTERNS)),  # the part of a branch's metric that one burst decides
    )


@kernel
def measure_branches(samples: Array, trellis: Trellis, metrics: Record) -> None:
    make_waves(trellis)
    alone = metrics.alone
    for k in range(len(samples) // BIT_SAMPLES):
        match_waves(samples[k * BIT_SAMPLES :], trellis)
        a = trellis.gains[0, k] * trellis.rotations[0, k]
        b = trellis.gains[1, k] * trellis.rotations[1, k]
        for u in range(2):
            gain = b if u else a
            for p in range(PATTERNS):
                fit = (gain.conjugate() * trellis.matches[u, p]).real
                alone[u, p] = power(gain) * trellis.energies[u, p] - fit - fit
        cross = (a + a).conjugate() * b
        for p in range(PATTERNS):
            for q in range(PATTERNS):
                overlap = (cross * trellis.overlaps[p, q]).real
                metrics.branches[k, p, q] = alone[0, p] + alone[1, q] + overlap


@kernel
def detect(samples: Array, noise: float, trellis: Trellis, metrics: Record, llrs: Array) -> None:
    """Fill `llrs` with ln(P(+1) / P(-1)), and the trellis's `symbols` with the expected values."""
    measure_branches(samples, trellis, metrics)
    count, branches = len(samples) // BIT_SAMPLES, metrics.branches
    forward, backward = metrics.forward, metrics.backward
    forward[0] = backward[count] = 0
    for k in range(count):
        m = count - 1 - k
        for s in range(HALF):
            for t in range(HALF):
                into = onward = np.float32(np.inf)
                for choice in range(4):
                    p, q = s + HALF * (choice & 1), t + HALF * (choice >> 1)
                    into = min(into, forward[k, p >> 1, q >> 1] + branches[k, p, q])
                    p, q = 2 * s + (choice & 1), 2 * t + (choice >> 1)
                    onward = min(onward, backward[m + 1, p & 3, q & 3] + branches[m, p, q])
                forward[k + 1, s, t], backward[m, s, t] = into, onward
    for k in range(count + 1):  # the top bit of each burst's state before step k is symbol k
        for u in range(2):
            minus = plus = np.float32(np.inf)
            for own in range(HALF // 2):
                for other in range(HALF):
                    s, t = (other, own) if u else (own, other)
                    minus = min(minus, forward[k, s, t] + backward[k, s, t])
                    s, t = (other, own + 2) if u else (own + 2, other)
                    plus = min(plus, forward[k, s, t] + backward[k, s, t])
            llr = llrs[u, k] = (minus - plus) / noise
            trellis.symbols[u, k] = np.tanh(llr / 2) if abs(llr) < SURE_NATS else np.sign(llr)
