"""Count the symbols across a fade, in which a demodulator's clock may gain or lose some.

A transmitter's clock runs on through a fade. Its rate and phase are fitted to the times of the
reliable symbols on both sides, and each symbol is then numbered by its time.
"""

import numpy as np
import scipy.fft

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb

BLOCK_SYMBOLS = 32  # The clock's phase is summed over these. More narrow the range of rates.
PADDING = 8  # The spectrum that gives the rate has this many bins for each block.
# The phase is smoothed over this many symbols. More bridge a longer fade, and follow less wander.
PHASE_SYMBOLS = 2400
# A block is faded if its LLRs, limited to SURE_LLR, are under this share of the best block's.
FADED_SHARE, SURE_LLR = 0.4, 4.0


def has_fade(llr: Array) -> bool:
    """Return whether some symbols are faded, between reliable ones that could bridge them."""
    levels = bb.block_sums(np.minimum(np.abs(llr), SURE_LLR), 2 * BLOCK_SYMBOLS)
    steps = np.diff(np.flatnonzero(levels > FADED_SHARE * levels.max()))
    return bool(((steps > 1) & (steps * 2 * BLOCK_SYMBOLS < PHASE_SYMBOLS)).any())


def numbers(llr: Array, positions: Array) -> Array:
    """Return each symbol's number on a steady clock, from 0. Numbers may repeat or be skipped."""
    weights = bb.local_mean(np.tanh(llr / SURE_LLR) ** 2, 4 * BLOCK_SYMBOLS) ** 2 + np.float32(
        bb.TINY
    )
    count = positions / np.average(np.diff(positions), weights=weights[1:])
    blocks = bb.block_sums(weights * bb.phasors(count), BLOCK_SYMBOLS)
    size = scipy.fft.next_fast_len(PADDING * len(blocks))
    drift = scipy.fft.fftfreq(size)[np.abs(scipy.fft.fft(blocks, size)).argmax()]
    turned = drift * np.arange(len(blocks))
    line = bb.smoothed(blocks * bb.phasors(-turned), PHASE_SYMBOLS / BLOCK_SYMBOLS)
    cycles = turned + np.unwrap(np.angle(line)) / (2 * np.pi)
    count -= np.interp(np.arange(len(llr)) / BLOCK_SYMBOLS - 0.5, np.arange(len(blocks)), cycles)
    whole = np.rint(count).astype(np.int64)
    return np.asarray(whole - whole.min())
