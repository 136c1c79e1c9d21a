"""Search for the modulation index and the carrier, by the likelihood of the best sequence.

Each pair on a grid runs its own two-state trellis, as in `trellis`, with a short memory and no
trace-back. The pairs share one set of correlations, and each has a *lane* in every array, so that
the loop over them vectorises.
"""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_decoder.satellite.demodulators.baseband import phasors

SIDE = 8  # The grid has this many indices, and as many carriers.
LANES = SIDE * SIDE
MEMORY = np.float32(0.7)  # A longer memory tells the pairs apart better, and needs a finer grid.

# MEMORY times the phasor by which the signal turns from one symbol's middle to the next one's.
ROTATION = np.dtype([("re", "f4", LANES), ("im", "f4", LANES)])
SURVIVOR = np.dtype(
    [
        ("re", "f4", LANES),  # the phase reference q
        ("im", "f4", LANES),
        ("metric", "f4", LANES),
        ("base", "f4", LANES),  # metric - MEMORY |q|, to which the next symbol adds
    ]
)
# One record holds all the arrays, so the compiler can see that they do not overlap.
STATE = np.dtype(
    [
        ("falling", ROTATION),  # between two symbols on the low tone
        ("level", ROTATION),  # between symbols on different tones
        ("rising", ROTATION),  # between two symbols on the high tone
        ("low", SURVIVOR),  # the best sequence that ends on the low tone
        ("high", SURVIVOR),
    ]
)


@kernel
def _score(correlations: Array, boxed_state: Array, scores: Array) -> None:
    """Run the trellises. The predecessor a ends on the low tone, and b on the high tone."""
    state = boxed_state[0]
    low, high = state.low, state.high
    for block in range(len(correlations)):
        for at in range(correlations.shape[1]):
            low_z, high_z = correlations[block, at, 0], correlations[block, at, 1]
            for lane in range(LANES):
                a_re, a_im, a_base = low.re[lane], low.im[lane], low.base[lane]
                b_re, b_im, b_base = high.re[lane], high.im[lane], high.base[lane]
                for is_high in range(2):
                    z, survivor = high_z if is_high else low_z, high if is_high else low
                    from_a = state.level if is_high else state.falling
                    from_b = state.rising if is_high else state.level
                    c, s = from_a.re[lane], from_a.im[lane]
                    a_x, a_y = a_re * c - a_im * s + z.real, a_re * s + a_im * c + z.imag
                    c, s = from_b.re[lane], from_b.im[lane]
                    b_x, b_y = b_re * c - b_im * s + z.real, b_re * s + b_im * c + z.imag
                    a_size, b_size = np.sqrt(a_x * a_x + a_y * a_y), np.sqrt(b_x * b_x + b_y * b_y)
                    b_wins = b_base + b_size > a_base + a_size
                    size = b_size if b_wins else a_size
                    survivor.re[lane] = b_x if b_wins else a_x
                    survivor.im[lane] = b_y if b_wins else a_y
                    metric = (b_base if b_wins else a_base) + size
                    survivor.metric[lane], survivor.base[lane] = metric, metric - MEMORY * size
        for lane in range(LANES):
            best = max(low.metric[lane], high.metric[lane])
            scores[block, lane] = best
            low.base[lane] -= best
            high.base[lane] -= best


def score(correlations: Array, indices: Array, carriers: Array) -> Array:
    """Return the metric that each block adds, for each of SIDE indices and SIDE carriers.

    `correlations` is indexed by block, symbol and tone, and has the phase of each symbol's middle.
    `carriers` are in cycles a symbol.
    """
    state = np.zeros(1, STATE)
    for name, mean_sign in ("falling", -1), ("level", 0), ("rising", 1):
        rotations = MEMORY * phasors(np.add.outer(mean_sign * indices / 2, carriers).ravel())
        state[name]["re"], state[name]["im"] = rotations.real, rotations.imag
    scores = np.empty((len(correlations), LANES), np.float32)
    _score(correlations, state, scores)
    return scores.reshape(-1, SIDE, SIDE)
