"""Start a node as a child process, and inspect its processes, files and CPU from outside."""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

COHERER = (sys.executable, "-P", "-m", "coherer_node")  # the `coherer` command of this Python
# Other programs competed if they used this many cores, and left fewer than this many idle.
LEAST_OTHER_CORES, LEAST_IDLE_CORES = 0.25, 0.6


def free_port() -> int:
    """Return a TCP port on loopback that is not in use at this moment."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def node_processes(supervisor: int, stream: str | None = None) -> dict[str, psutil.Process]:
    """Return a node's running processes, under the keys `supervisor`, `dsp` and `decoder`.

    `supervisor` is a process id. In a node with several streams, `stream` selects the stages.
    """
    found = {}
    with contextlib.suppress(psutil.Error):
        found["supervisor"] = psutil.Process(supervisor)
        for child in found["supervisor"].children():
            with contextlib.suppress(psutil.Error):
                arguments = " ".join(child.cmdline()).split()  # such as "coherer dsp STREAM"
                if stream is None or stream in arguments:
                    found |= {name: child for name in ("dsp", "decoder") if name in arguments}
    return found


def memory_bytes(family: Iterable[psutil.Process]) -> int:
    """Return the sum of the processes' proportional set sizes (PSS).

    PSS divides each resident page among the processes that map it, so a page that the family
    shares counts once. A page that is also mapped by another program counts only in part. Only
    Linux reports PSS. On other systems this returns the sum of the resident set sizes.
    """
    if sys.platform == "linux":
        return sum(process.memory_full_info().pss for process in family)
    return sum(process.memory_info().rss for process in family)


def cpu_s(process: psutil.Process) -> float:
    """Return the CPU time that a process has used. On Linux it is exact, and not in clock ticks."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return time.clock_gettime(~process.pid << 3 | 2)  # as from clock_getcpuclockid(3)
    return float(sum(process.cpu_times()[:2]))


class CpuUse(NamedTuple):
    """The seconds that the cores which this process may use have spent so far."""

    at_s: float
    total_s: float
    idle_s: float
    own_s: float  # on the processes that are measured

    @classmethod
    def now(cls, own: Iterable[psutil.Process]) -> "CpuUse":
        cores = psutil.cpu_times(percpu=True)
        if sys.platform == "linux":
            cores = [each for n, each in enumerate(cores) if n in os.sched_getaffinity(0)]
        idle_s = sum(each.idle + getattr(each, "iowait", 0) for each in cores)
        own_s = sum(map(cpu_s, own))
        return cls(now_s := time.monotonic(), now_s * len(cores), idle_s, own_s)


def competing_cores(before: CpuUse, after: CpuUse) -> float:
    """Return the cores that other programs used between two times, or 0 if cores were to spare."""
    seconds, total_s, idle_s, own_s = (b - a for a, b in zip(before, after, strict=True))
    other_s = total_s - idle_s - own_s
    competed = other_s > LEAST_OTHER_CORES * seconds > 0 and idle_s < LEAST_IDLE_CORES * seconds
    return round(other_s / seconds, 2) if competed else 0.0


def folder_bytes(folder: Path) -> int:
    """Return the total size of the files under a folder, skipping any that vanish meanwhile."""
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            total += path.stat().st_size * path.is_file()
    return total
