"""Give back the memory that only the start needed."""

import ctypes
import mmap
import re
import sys
from pathlib import Path

# A read-only mapping of the compiler's library, in which no page differs from the file.
_COMPILER = re.compile(
    r"^(\w+)-(\w+) r-.p .*/libllvmlite\.so\n(?:[A-Z].*\n)*?Anonymous: +0 kB", re.MULTILINE
)


def release_compiler() -> None:
    """Loading the kernels touches 50 MB of LLVM. If it runs again, its pages come back."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        for mapping in _COMPILER.finditer(Path("/proc/self/smaps").read_text(errors="replace")):
            first, end = int(mapping[1], 16), int(mapping[2], 16)
            libc.madvise(first, end - first, mmap.MADV_DONTNEED)
