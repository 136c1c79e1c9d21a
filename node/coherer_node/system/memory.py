"""Free the memory that only the start needed, and keep the buffers that each block reuses."""

import ctypes
import gc
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
# The allocator keeps freed buffers of up to this size. A block's buffers are smaller, and their
# pages would otherwise be faulted in again for every block.
KEPT_BYTES = 2 << 20


def settle_memory(buffer_bytes: int = 0) -> None:
    """Return the start's garbage to the system. Call this once everything is loaded.

    `buffer_bytes` is the size of a block's largest buffer, if that may be over KEPT_BYTES.
    """
    gc.collect()
    gc.freeze()  # Later collections then skip Numba's many objects.
    libc = ctypes.CDLL(None)
    if sys.platform != "linux" or not hasattr(libc, "malloc_trim"):  # Only glibc has it.
        return
    libc.malloc_trim(0)
    libc.mallopt(M_ARENA_MAX, 1)  # A thread's own arena would hold megabytes that are seldom used.
    libc.mallopt(M_MMAP_THRESHOLD, kept_bytes := max(buffer_bytes, KEPT_BYTES))
    libc.mallopt(M_TRIM_THRESHOLD, 2 * kept_bytes)
