"""What a load test finds, as report.json has it. A load is a multiple of real time."""

from typing import Literal

import msgspec

Limiter = Literal["DSP stage", "decoder", "output", "nothing tried"]


class Moment(msgspec.Struct, kw_only=True):
    at_s: float  # since the first sample was due
    load: float
    depth_frames: int
    pressure: bool
    spill_frames: int
    dropped_frames: int  # so far
    blind_s: float  # of the recording, so far
    messages_lost: float = 0.0  # by the node's estimate, so far, which includes shed work
    unwritten_messages: int = 0  # that an output had no time for, so far
    memory_bytes: int  # resident, of all the node's processes
    open_files: int
    disk_bytes: int
    dsp_cores: float
    decoder_cores: float
    latency_ms: list[float] | None = None  # of the live messages since the last moment


class Kept(msgspec.Struct, kw_only=True):
    """Of the messages that an unhurried decoder gets from the samples played at one load."""

    load: float
    offered: int
    live: int
    late: int
    by_target: dict[str, tuple[int, int]]  # offered, and kept

    @property
    def share(self) -> float:
        return min((self.live + self.late) / max(self.offered, 1), 1.0)

    @property
    def live_share(self) -> float:
        return min(self.live / max(self.offered, 1), 1.0)


class PolicyRun(msgspec.Struct, kw_only=True):
    policy: str
    kept: list[Kept]  # by rising load
    latency_ms: list[float] | None
    recovery_s: float  # from the end of the last overload
    moments: list[Moment]
    ledger: dict[str, object]


class Capacity(msgspec.Struct, kw_only=True):
    load: float  # the highest with no loss; 0 if none was
    failing_load: float
    set_by: Limiter
    queue_peak_frames: int  # at that load


class Check(msgspec.Struct, kw_only=True):
    """A run of the recommended settings at real time."""

    effort: str
    held: bool  # it lost nothing, and did not fall behind


class Report(msgspec.Struct, kw_only=True):
    version: int = 1
    recording: str
    simulated: bool
    protocol: str
    effort: str
    cores: int
    max_frames_per_s: float | None
    seconds: float  # of the recording, that are played round and round
    messages_per_s: float  # at a load of 1
    frames_per_s: float
    latency_percentiles: tuple[int, ...]
    capacity: Capacity
    shape: str
    max_frames: int  # in the runs
    runs: list[PolicyRun]
    outputs: list[str] = []  # that the node wrote
    checks: list[Check] = []  # with less and less effort, until one held
    advice: list[str] = []
    settings: str = ""
