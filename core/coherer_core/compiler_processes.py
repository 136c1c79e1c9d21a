"""Compile kernels in short-lived copies of this process, on a machine that is short of memory.

Numba never frees what it compiles, and a stage's kernels together take 150 MB. So a copy compiles
a few kernels into the cache and exits, and the original loads them from there. Only one copy runs
on the machine at a time.
"""

import contextlib
import gc
import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

import psutil

from coherer_core import kernel_cache

# With this much free memory, two processes can compile all their kernels at once.
AMPLE_BYTES = 700 << 20
# A copy takes no further kernel once it has grown by this much, of which Numba's start takes 30 MB.
# A larger figure needs fewer copies, each of which repeats that start, and raises the peak.
MAX_GROWTH_BYTES = 40 << 20
CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def free_bytes() -> int:
    """Return the machine's free memory, or a container's or a service's limit if that is less."""
    limits = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            for group in (Path(name), *Path(name).parents):
                folder = CGROUPS / controller / group.relative_to("/")
                for limit in ("memory.max", "memory.limit_in_bytes"):  # versions 2 and 1
                    with contextlib.suppress(OSError, ValueError):
                        limits.append(int((folder / limit).read_text()))
    return min(limits)


def has_ample_memory() -> bool:
    return free_bytes() > AMPLE_BYTES


def _heap_bytes() -> int:
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)  # Only Linux counts the pages of files.


class CompilerProcesses:
    """Decides, during one warm-up, which process compiles each kernel that the cache lacks."""

    def __init__(self) -> None:
        self._is_copy = False
        self._max_heap_bytes = 0

    def delegate(self, announce: Callable[[], None]) -> bool:
        """Let a copy compile the kernel, and return True once that copy has exited.

        Return False if the caller is to compile the kernel. That is so in the copy itself, which
        goes on with the warm-up from the same place.
        """
        if self._is_copy:
            if _heap_bytes() > self._max_heap_bytes:
                os._exit(0)
            return False
        if has_ample_memory():
            return False
        announce()
        with kernel_cache.locked("compiler"), warnings.catch_warnings(action="ignore"):
            gc.freeze()  # A collection in the copy would otherwise copy every object's page.
            lifeline, kept_open = os.pipe()
            if copy := os.fork():  # The copy needs none of the threads that Python warns of.
                try:
                    os.waitpid(copy, 0)
                finally:
                    gc.unfreeze()
                    os.close(lifeline)
                    os.close(kept_open)
                return True
        self._is_copy, self._max_heap_bytes = True, _heap_bytes() + MAX_GROWTH_BYTES
        os.close(kept_open)
        threading.Thread(target=_exit_with_original, args=[lifeline], daemon=True).start()
        return False

    def end(self) -> None:
        """End a copy whose warm-up is over."""
        if self._is_copy:
            os._exit(0)


def _exit_with_original(lifeline: int) -> None:
    os.read(lifeline, 1)
    os._exit(1)
