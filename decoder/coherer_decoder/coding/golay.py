"""The extended Golay code (24, 12), as GomSpace's radios send it: parity first, high bit first."""

import functools

import numpy as np

from coherer_core.kernels import Array

BITS = 24
_CHECKS = (0x8ED, 0x1DB, 0x3B5, 0x769, 0xED1, 0xDA3, 0xB47, 0x68F, 0xD1D, 0xA3B, 0x477, 0xFFE)


@functools.cache
def codewords() -> Array:
    """Return a row of 24 bits for each of the 4,096 data words."""
    shifts = np.arange(12)[::-1]
    data, checks = (np.array(words)[:, None] >> shifts & 1 for words in (range(4096), _CHECKS))
    return np.hstack([data @ checks.T % 2, data]).astype(np.float32)


def costs(llr: Array) -> Array:
    """Return, for each codeword, the log of how much less likely it is than the hard decisions."""
    return np.asarray(np.maximum(llr, 0).sum() - codewords() @ llr)
