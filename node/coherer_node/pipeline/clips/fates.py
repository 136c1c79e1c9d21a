"""Remember what became of the latest frames, and describe that as SigMF annotations."""

import threading
from typing import NamedTuple

import numpy as np

from coherer_core.frames.header import burst_samples
from coherer_core.kernels import Array

# This many frames are two minutes of a busy sky. They take 7 MB here, and 30 MB as annotations.
MAX_FRAMES = 1 << 18
DECODED, REJECTED = "decoded", "rejected"

ROW = np.dtype([("first", "i8"), ("count", "i8"), ("snr_db", "f4"), ("fate", "i4")])


class Fate(NamedTuple):
    """One frame's place among the stream's samples, and its fate."""

    first: int
    samples: int
    snr_db: float
    label: str  # such as "decoded" or "dropped: snr"


class FateLog:
    """The fates of the last `MAX_FRAMES` frames. One thread may add while another reads.

    `decimation` is the stream's sample rate over the rate of the frames' own samples.
    """

    def __init__(self, decimation: float) -> None:
        self._decimation = decimation
        self._rows, self._count = np.zeros(MAX_FRAMES, ROW), 0
        self._numbers: dict[str, int] = {}  # of the labels
        self._lock = threading.Lock()

    def first_samples(self, frames: Array) -> Array:
        """Return the stream's sample at which each frame's burst starts."""
        return np.rint(frames["sample"] * self._decimation).astype(np.int64)

    def add(self, frames: Array, label: str) -> None:
        """Note the same fate for all these frames."""
        rows = np.empty(len(frames := frames[-MAX_FRAMES:]), ROW)
        rows["first"], rows["snr_db"] = self.first_samples(frames), frames["snr_db"]
        rows["count"] = burst_samples(frames) * self._decimation
        with self._lock:
            rows["fate"] = self._numbers.setdefault(label, len(self._numbers))
            self._rows[np.arange(self._count, self._count + len(rows)) % MAX_FRAMES] = rows
            self._count += len(rows)

    def add_tried(self, frames: Array, message_frames: Array) -> None:
        """Note a job's frames. `message_frames` has the index of each message's frame."""
        decoded = np.bincount(message_frames, minlength=len(frames)) > 0
        self.add(frames.compress(decoded), DECODED)
        self.add(frames.compress(~decoded), REJECTED)

    def between(self, first: int, end: int) -> list[Fate]:
        """Return the fates of the frames that start in a range of samples.

        A frame whose length is not known is given the usual length of the others.
        """
        with self._lock:
            rows, labels = self._rows[: self._count], list(self._numbers)
            rows = rows[(rows["first"] >= first) & (rows["first"] < end)]
        known = rows["count"] > 0
        rows["count"][~known] = np.median(rows["count"][known]) if known.any() else 1
        return [
            Fate(start, count, round(snr_db, 1), labels[fate])
            for start, count, snr_db, fate in rows.tolist()
        ]
