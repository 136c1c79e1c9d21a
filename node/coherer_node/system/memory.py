"""Give back the memory that only the start needed, and keep what each block needs again."""

import ctypes
import gc
import mmap
import re
import sys
from pathlib import Path

# A read-only mapping of a library, in which no page differs from the file.
_LIBRARY = re.compile(
    r"^(\w+)-(\w+) r-.p .*\.so[.\d]*\n(?:[A-Z].*\n)*?Anonymous: +0 kB", re.MULTILINE
)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 2 << 20  # more than a block's buffers, whose pages would else be faulted in each time


def settle_memory() -> None:
    """Call it once all is loaded."""
    gc.collect()
    gc.freeze()  # so that no later collection walks through Numba's objects
    libc = ctypes.CDLL(None)
    if sys.platform != "linux" or not hasattr(libc, "malloc_trim"):  # which is glibc's
        return
    libc.malloc_trim(0)
    libc.mallopt(M_MMAP_THRESHOLD, KEPT_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, 2 * KEPT_BYTES)
    # The start has touched 60 MB of libraries, most of it LLVM. Pages come back as they are used.
    libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for mapping in _LIBRARY.finditer(Path("/proc/self/smaps").read_text(errors="replace")):
        first, end = int(mapping[1], 16), int(mapping[2], 16)
        libc.madvise(first, end - first, mmap.MADV_DONTNEED)
