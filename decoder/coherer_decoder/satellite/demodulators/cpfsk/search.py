"""Search for the modulation index and the carrier, by the likelihood of the best sequence.

Each pair on a grid runs its own two-state trellis, as in `trellis`, with a short memory and no
trace-back. All share one set of correlations, and lie side by side so that the loop vectorises.
"""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_decoder.satellite.demodulators.baseband import phasors

SIDE = 8  # of the grid
LANES = SIDE * SIDE
MEMORY = np.float32(0.7)  # a longer one tells the pairs apart better, and needs a finer grid


@kernel
def _score(correlations: Array, work: Array, scores: Array) -> None:
    """`work` has rows of LANES: two for each of three rotations, then four for each state."""
    for block in range(len(correlations)):
        for at in range(correlations.shape[1]):
            low, high = correlations[block, at, 0], correlations[block, at, 1]
            for lane in range(LANES):
                a_re, a_im = work[6 * LANES + lane], work[7 * LANES + lane]
                b_re, b_im = work[10 * LANES + lane], work[11 * LANES + lane]
                a_base, b_base = work[9 * LANES + lane], work[13 * LANES + lane]
                for symbol in range(2):
                    z = high if symbol else low
                    c, s = work[2 * symbol * LANES + lane], work[(2 * symbol + 1) * LANES + lane]
                    a_x, a_y = a_re * c - a_im * s + z.real, a_re * s + a_im * c + z.imag
                    c = work[(2 * symbol + 2) * LANES + lane]
                    s = work[(2 * symbol + 3) * LANES + lane]
                    b_x, b_y = b_re * c - b_im * s + z.real, b_re * s + b_im * c + z.imag
                    a_size, b_size = np.sqrt(a_x * a_x + a_y * a_y), np.sqrt(b_x * b_x + b_y * b_y)
                    up = b_base + b_size > a_base + a_size
                    size, row = b_size if up else a_size, (6 + 4 * symbol) * LANES + lane
                    work[row], work[row + LANES] = b_x if up else a_x, b_y if up else a_y
                    metric = (b_base if up else a_base) + size
                    work[row + 2 * LANES], work[row + 3 * LANES] = metric, metric - MEMORY * size
        for lane in range(LANES):
            best = max(work[8 * LANES + lane], work[12 * LANES + lane])
            scores[block, lane] = best
            work[9 * LANES + lane] -= best
            work[13 * LANES + lane] -= best


def score(correlations: Array, indices: Array, carriers: Array) -> Array:
    """The metric that each block adds, for each of SIDE indices and SIDE carriers.

    `correlations` is by block, symbol and tone, each with the phase of the symbol's middle.
    `carriers` are in cycles a symbol.
    """
    work = np.zeros((14, LANES), np.float32)
    for row, mean_sign in enumerate((-1, 0, 1)):
        rotations = MEMORY * phasors(np.add.outer(mean_sign * indices / 2, carriers).ravel())
        work[2 * row], work[2 * row + 1] = rotations.real, rotations.imag
    scores = np.empty((len(correlations), LANES), np.float32)
    _score(correlations, work.ravel(), scores)
    return scores.reshape(-1, SIDE, SIDE)
