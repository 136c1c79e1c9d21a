"""Find out whether other programs took CPU that the node under test needed."""

import os
import sys
import time
from collections.abc import Iterable
from typing import NamedTuple

import psutil

from coherer_bench.inspection import cpu_s

# Other programs competed if they used this many cores, and left fewer than this many idle.
LEAST_OTHER_CORES, LEAST_IDLE_CORES = 0.25, 0.6


class CpuUse(NamedTuple):
    """The seconds that the cores which this process may use have spent so far."""

    at_s: float
    total_s: float
    idle_s: float
    own_s: float  # on the test and its node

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
