"""A SigMF capture: a run of samples with its own place in the file, centre and start time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capture:
    offset: int  # the first sample's position in the file, in bytes
    samples: int
    centre_hz: float | None = None
    start_ns: int | None = None
    lost: int | None = None  # samples lost since the previous capture, if the recorder counted them
    shift_cycles: float = 0.0  # the frequency shift to the stream's centre, in cycles a sample
