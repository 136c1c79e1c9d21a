"""The machine's clocks, gathered in one object that a simulation can replace."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


def _boot_id() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def _uptime_ns() -> int:
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


@dataclass(frozen=True)
class Clocks:
    """The functions that read each clock, and the id that the kernel gave to this boot."""

    wall_ns: Callable[[], int] = time.time_ns  # It may be wrong, or be stepped at any moment.
    monotonic_ns: Callable[[], int] = time.monotonic_ns
    uptime_ns: Callable[[], int] = _uptime_ns  # Readings are comparable only within one boot.
    boot_id: str = field(default_factory=_boot_id)
