"""A ring of a stream's latest samples, in memory that both stages map.

The DSP stage writes and the decoder stage reads, with no lock, so the reader can never hold up the
radio. A sample's place in the ring is its number modulo the capacity. The reader checks after each
copy that the writer has not come round meanwhile.
"""

import ctypes
import mmap
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_node.config.clipping import RingShape

MFD_CLOEXEC = 1  # Child processes do not inherit the ring.
LINK = "samples"  # in the scratch folder: a symbolic link to the DSP stage's ring
MAX_RUNS = 4096  # Beyond this many runs in the ring, the samples of the oldest are out of reach.
RUN_NS = 1e9  # A new run begins this often, which keeps capture times true to the node's clock.

HEAD = np.dtype(
    [
        ("claimed", "i8"),  # Samples up to this number are written, or are being written.
        ("run_count", "i8"),
        ("runs", [("first", "i8"), ("end", "i8"), ("start_ns", "i8")], MAX_RUNS),
    ]
)


class Run(NamedTuple):
    """Consecutive samples, by their numbers in the stream, and the capture time of the first."""

    first: int
    end: int
    start_ns: int


def _size(shape: RingShape) -> int:
    return HEAD.itemsize + shape.capacity * shape.sample_bytes


class Ring:
    """One stage's view of the ring. Use `create` or `attach`."""

    def __init__(self, descriptor: int, shape: RingShape) -> None:
        self.capacity, self.sample_ns = shape.capacity, shape.sample_ns
        memory = mmap.mmap(descriptor, _size(shape))
        self._head = np.frombuffer(memory, HEAD, 1)[0]
        samples = np.frombuffer(memory, np.uint8, offset=HEAD.itemsize)
        self._samples = samples.reshape(shape.capacity, shape.sample_bytes)
        self.inode = os.fstat(descriptor).st_ino

    @classmethod
    def create(cls, scratch: Path, shape: RingShape) -> "Ring":
        """Make a ring that has no file on any disk, and that ends with its last user."""
        # Some builds of Python, such as conda's, lack `os.memfd_create`.
        descriptor = ctypes.CDLL(None).memfd_create(b"coherer-samples", MFD_CLOEXEC)
        os.ftruncate(descriptor, _size(shape))
        (scratch / LINK).unlink(missing_ok=True)
        (scratch / LINK).symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
        return cls(descriptor, shape)

    @classmethod
    def attach(cls, scratch: Path, shape: RingShape, present: "Ring | None") -> "Ring | None":
        """Return the running DSP stage's ring, or else `present`, which is the one in use."""
        try:
            status = (scratch / LINK).stat()
            if status.st_size != _size(shape) or (present and present.inode == status.st_ino):
                return present
            with (scratch / LINK).open("r+b") as file:
                return cls(file.fileno(), shape)
        except OSError:
            return present

    def put(self, first_sample: int, start_ns: int, data: memoryview | bytes) -> None:
        """Add a block of samples."""
        head, capacity = self._head, self.capacity
        samples = np.frombuffer(data, np.uint8).reshape(-1, self._samples.shape[1])
        head["claimed"] = end = first_sample + len(samples)
        samples = samples[-capacity:]
        at = (end - len(samples)) % capacity
        before_wrap = min(len(samples), capacity - at)
        self._samples[at : at + before_wrap] = samples[:before_wrap]
        self._samples[: len(samples) - before_wrap] = samples[before_wrap:]
        count, runs = int(head["run_count"]), head["runs"]
        last = runs[(count - 1) % MAX_RUNS]
        is_long = (first_sample - last["first"]) * self.sample_ns >= RUN_NS
        if count and last["end"] == first_sample and not is_long:
            last["end"] = end
        else:
            runs[count % MAX_RUNS] = first_sample, end, start_ns
            head["run_count"] = count + 1

    @property
    def end(self) -> int:
        """The number of the sample after the newest."""
        return int(self._head["runs"][(self._head["run_count"] - 1) % MAX_RUNS]["end"])

    @property
    def oldest(self) -> int:
        """The number of the oldest sample that the ring can still hold."""
        return int(self._head["claimed"]) - self.capacity

    def _runs(self) -> Array:
        """Return a copy of the runs, less the oldest entry, which the writer may be replacing."""
        count = int(self._head["run_count"])
        return self._head["runs"][np.arange(max(count - MAX_RUNS + 1, 0), count) % MAX_RUNS]

    def run_from(self, sample: int) -> Run | None:
        """Return the rest of a run, from the first held sample that has at least this number."""
        runs, sample = self._runs(), max(sample, self.oldest)
        if not len(later := runs[runs["end"] > sample]):
            return None
        first, end, start_ns = later[0].tolist()
        skipped = max(sample - first, 0)
        return Run(first + skipped, end, start_ns + round(skipped * self.sample_ns))

    def sample_at(self, at_ns: int) -> int:
        """Return the number of the sample with this capture time, judged by the nearest run."""
        if not len(runs := self._runs()):
            return 0
        first, _, start_ns = runs[np.abs(runs["start_ns"] - at_ns).argmin()].tolist()
        return first + round((at_ns - start_ns) / self.sample_ns)

    def read(self, first: int, end: int) -> bytes | None:
        """Return a copy of some of a run's samples, or None if they were overwritten."""
        at, count = first % self.capacity, end - first
        parts = self._samples[at : at + count], self._samples[: max(at + count - self.capacity, 0)]
        data = b"".join(part.data for part in parts)
        return data if first >= self.oldest else None
