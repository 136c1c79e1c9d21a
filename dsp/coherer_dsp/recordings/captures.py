"""A capture: a run of samples with its own place in a file, centre and start time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capture:
    offset: int  # the first sample's position in the file, in bytes
    samples: int
    centre_hz: float | None = None
    start_ns: int | None = None
    lost: int | None = None  # samples lost since the previous capture, if the recorder counted them
    shift_cycles: float = 0.0  # the frequency shift to the stream's centre, in cycles a sample
    gain: float = 1.0  # brings values that do not fill their type to full scale
    path: str = ""  # the file that holds the samples, if the recording has several files
    seamless: bool = False  # No sample is missing before this capture, whatever its time says.
