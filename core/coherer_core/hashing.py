"""Fibonacci hashing, for the hash tables in kernels."""

import numpy as np

from coherer_core.kernels import kernel

FIBONACCI = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


@kernel
def fibonacci_hash(key: int) -> int:
    """Return the key times FIBONACCI, modulo 2^64 and signed. The high bits are well mixed.

    The product is unsigned, since the optimiser assumes that a signed one never overflows.
    """
    return int(np.int64(np.uint64(key) * FIBONACCI))


@kernel
def hash_index(key: int, places: int) -> int:
    """Return a key's home index in a table of `places` entries."""
    return (fibonacci_hash(key) >> 32 & 0xFFFFFFFF) % places
