"""A dataset's capture: a run of samples with its own place in the file, centre and time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capture:
    offset: int  # of its first sample in the file, in bytes
    samples: int
    centre_hz: float | None = None
    start_ns: int | None = None
    lost: int | None = None  # samples since the capture before, if the recorder counted them
    shift: float = 0.0  # cycles a sample, that move it to the stream's centre
