"""Start a node as a child process, and inspect its processes and files from outside."""

import contextlib
import socket
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

COHERER = (sys.executable, "-P", "-m", "coherer_node")  # the `coherer` command of this Python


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
                arguments = child.cmdline()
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


def folder_bytes(folder: Path) -> int:
    """Return the total size of the files under a folder, skipping any that vanish meanwhile."""
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            total += path.stat().st_size * path.is_file()
    return total
