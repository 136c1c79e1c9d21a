"""Give back the memory that only the start needed, and keep what each block needs again."""

import ctypes
import mmap
import re
import sys
from pathlib import Path

# A read-only mapping of the compiler's library, in which no page differs from the file.
_COMPILER = re.compile(
    r"^(\w+)-(\w+) r-.p .*/libllvmlite\.so\n(?:[A-Z].*\n)*?Anonymous: +0 kB", re.MULTILINE
)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES = 2 << 20  # more than a block's buffers, whose pages would else be faulted in each time


def settle_memory() -> None:
    """Call it once the kernels are loaded."""
    libc = ctypes.CDLL(None)
    if sys.platform != "linux" or not hasattr(libc, "malloc_trim"):  # which is glibc's
        return
    libc.malloc_trim(0)
    libc.mallopt(M_MMAP_THRESHOLD, KEPT_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, 2 * KEPT_BYTES)
    # Loading them touches 50 MB of LLVM. If it runs again, its pages come back from the file.
    libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    for mapping in _COMPILER.finditer(Path("/proc/self/smaps").read_text(errors="replace")):
        first, end = int(mapping[1], 16), int(mapping[2], 16)
        libc.madvise(first, end - first, mmap.MADV_DONTNEED)
