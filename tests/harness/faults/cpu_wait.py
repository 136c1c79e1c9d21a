"""Measure how long a node's threads waited for a CPU, from the kernel's scheduler statistics.

On an oversubscribed machine, a node's output is late through no fault of the node's.
Time for which a thread was blocked, or was running, is not counted.
"""

import contextlib
import threading
import time
from collections.abc import Iterable
from pathlib import Path

SAMPLE_S = 0.5


class CpuWait:
    """Samples the waiting times of some processes' threads, until it is closed."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._pids, self._closed = list(pids), threading.Event()
        self._samples = [self._sample()]
        threading.Thread(target=self._run, daemon=True).start()

    def _sample(self) -> tuple[float, dict[str, int]]:
        waited_ns = {}
        for pid in self._pids:
            with contextlib.suppress(OSError):
                for task in Path(f"/proc/{pid}/task").iterdir():
                    waited_ns[task.name] = int((task / "schedstat").read_text().split()[1])
        return time.monotonic(), waited_ns

    def _run(self) -> None:
        while not self._closed.wait(SAMPLE_S):
            self._samples.append(self._sample())

    def between(self, from_s: float, to_s: float) -> float:
        """Return the longest wait of any one thread, between the samples around these times."""
        samples = [*self._samples, self._sample()]
        first = next((ns for at, ns in reversed(samples) if at <= from_s), samples[0][1])
        last = next((ns for at, ns in samples if at >= to_s), samples[-1][1])
        return max((last[task] - first[task] for task in last.keys() & first), default=0) * 1e-9

    def close(self) -> None:
        self._closed.set()
