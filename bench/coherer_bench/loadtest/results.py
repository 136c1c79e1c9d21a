"""The results of a load test. The names of the fields are the keys of report.json.

A load is a multiple of real time.
"""

from typing import Literal

import msgspec

Bottleneck = Literal["DSP stage", "decoder", "output", "nothing tried"]


class Reading(msgspec.Struct, kw_only=True):
    """The state of the node under test at one moment."""

    at_s: float  # time since the first sample was due
    load: float
    depth_frames: int  # frames in the queue
    pressure: bool  # whether the queue is under pressure
    spill_frames: int
    dropped_frames: int  # total so far
    blind_s: float  # seconds of the recording that the DSP stage has missed so far
    messages_lost: float = 0.0  # the node's estimate so far, which includes shed work
    unwritten_messages: int = 0  # messages that an output has missed so far
    memory_bytes: int  # the sum of PSS over the node's processes
    open_files: int
    disk_bytes: int  # the size of the state folder
    dsp_cores: float
    decoder_cores: float
    latency_ms: list[float] | None = None  # percentiles of live messages since the last reading


class KeptMessages(msgspec.Struct, kw_only=True):
    """The messages that the node kept from the samples played at one load."""

    load: float
    offered: int  # messages that an unloaded decoder gets from those samples
    live: int  # messages decoded on time
    late: int  # messages decoded from the spill
    by_target: dict[str, tuple[int, int]]  # each target's messages offered and kept

    @property
    def share(self) -> float:
        return min((self.live + self.late) / max(self.offered, 1), 1.0)

    @property
    def live_share(self) -> float:
        return min(self.live / max(self.offered, 1), 1.0)


class PolicyRun(msgspec.Struct, kw_only=True):
    """The overload of one node under one policy."""

    policy: str
    kept: list[KeptMessages]  # in order of rising load
    latency_ms: list[float] | None  # percentiles over the whole run
    recovery_s: float  # time from the end of the last overload until the node is calm again
    moments: list[Reading]
    ledger: dict[str, object]  # the node's summary


class Capacity(msgspec.Struct, kw_only=True):
    """The load at which the node starts to lose messages."""

    load: float  # the highest load with no loss, or 0 if every load lost something
    failing_load: float  # the lowest load with a loss, or 0 if none had a loss
    set_by: Bottleneck
    queue_peak_frames: int  # the queue's greatest depth up to the lossless load


class Check(msgspec.Struct, kw_only=True):
    """A run of the recommended settings at real time."""

    effort: str
    held: bool  # whether the node lost nothing and did not fall behind


class Report(msgspec.Struct, kw_only=True):
    """The whole of report.json."""

    version: int = 1
    recording: str
    simulated: bool  # whether the recording was simulated
    protocol: str
    effort: str
    cores: int
    max_frames_per_s: float | None
    seconds: float  # the length of the recording that is played in a loop
    messages_per_s: float  # at a load of 1
    frames_per_s: float  # at a load of 1
    latency_percentiles: tuple[int, ...]
    capacity: Capacity
    shape: str
    max_frames: int  # the queue's size in the policies' runs
    runs: list[PolicyRun]
    outputs: list[str] = []  # the outputs that the node wrote
    checks: list[Check] = []  # in order of falling effort, until a check held
    advice: list[str] = []
    settings: str = ""  # the recommended settings, as TOML
