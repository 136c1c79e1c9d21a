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
    memory_bytes: int = 0  # the sum of PSS over the node's processes, or 0 on a simulated clock
    open_files: int = 0
    disk_bytes: int  # the size of the state folder
    dsp_cores: float  # This and the next are in cores of the machine that is forecast.
    decoder_cores: float
    latency_ms: list[float] | None = None  # percentiles of live messages since the last reading


class KeptMessages(msgspec.Struct, kw_only=True):
    """The messages that the node kept from the samples played at one load."""

    load: float
    seconds: float  # of the recording
    offered: int  # messages that an unloaded decoder gets from those samples
    live: int  # messages decoded on time
    late: int  # messages decoded from the spill
    by_target: dict[str, tuple[int, int]]  # each target's messages offered and kept
    stretches: int  # of all the targets' tracks, in which an unloaded decoder gets a position
    stretches_kept: int  # those in which the node got a position on time

    @property
    def share(self) -> float:
        return min((self.live + self.late) / self.offered, 1.0) if self.offered else 1.0

    @property
    def live_share(self) -> float:
        return min(self.live / self.offered, 1.0) if self.offered else 1.0

    @property
    def track_share(self) -> float:
        return self.stretches_kept / self.stretches if self.stretches else 1.0

    @property
    def targets_lost(self) -> int:
        return sum(kept == 0 for _, kept in self.by_target.values())


class PolicyRun(msgspec.Struct, kw_only=True):
    """The overload of one node under one policy."""

    policy: str
    effort: str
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
    other_cores: float = 0.0  # as in `Outcome`


class Outcome(msgspec.Struct, kw_only=True):
    """What one trial's settings kept at one load.

    The shares are from 0 to 1, of what an unloaded node gets at the same effort.
    """

    load: float
    effort: str
    policy: str
    max_frames: int
    messages_per_s: float  # on time, in a second of the recording
    messages_kept: float
    messages_on_time: float  # This leaves out the messages from the spill.
    tracks_kept: float
    targets: int
    targets_lost: int  # the targets that kept no message
    dropped_frames: int  # This and the next are for the whole trial.
    blind_s: float
    backlog: bool  # whether frames piled up that may wait for longer than the trial lasted
    held: bool  # whether the node kept up
    other_cores: float  # the cores that other programs used, or 0 if cores were left to spare
    settings: str  # all the trial's settings, as TOML


class Report(msgspec.Struct, kw_only=True):
    """The whole of report.json."""

    version: int = 1
    recording: str
    simulated: bool  # whether the recording was simulated
    protocol: str
    simulated_clock: bool  # whether the node was simulated
    effort: str  # as it was given
    cores: int
    slower: (
        float  # Each core is this many times slower than those of the machine that ran the test.
    )
    denser: float
    limits: list[str]  # the settings that cap the node's work
    max_frames_per_s: float | None
    seconds: float  # the length of the recording that is played in a loop
    messages_per_s: float  # at a load of 1
    frames_per_s: float  # at a load of 1
    stretch_s: float  # the usual length of a stretch of a track
    latency_percentiles: tuple[int, ...]
    capacity: Capacity
    shape: str
    max_frames: int  # the queue's size in the policies' runs
    runs: list[PolicyRun]
    outputs: list[str]  # the outputs that the node wrote
    checks: list[Outcome]  # at real time, from the given effort down, until a check held
    sweep: list[Outcome]  # every trial, at its highest load
    forecast: Outcome  # the recommended settings at real time
    advice: list[str] = []
    settings: str  # those of `forecast`
