"""Sources of samples: a recording read on demand, and a recording replayed in real time."""

import bisect
import io
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from coherer_dsp.blocks import Readable
from coherer_dsp.framer import Discontinuity
from coherer_dsp.recordings.recording import Segment
from coherer_dsp.recordings.timeline import MAX_REPLAYED_PAUSE_S
from coherer_dsp.schedule import Schedule

BUFFER_S = 0.8  # the DSP stage may fall this far behind, as with an RTL-SDR's driver
CLOCK_STEP_NS = 10**9  # a replay's capture times follow any larger step of the wall clock
BLIND_REPORT_NS = 10**9  # a replay reports a pause's blind time this often
TAP_BYTES = 1 << 20  # read at a time for a tap, from the samples that a replay skips

# A function that sleeps for up to the given seconds, and returns False once the source should end.
Wait = Callable[[float], bool]


class Tap(Protocol):
    """Keeps a live source's latest samples, including those that an overrun discards."""

    capacity: int  # in samples

    def put(self, first_sample: int, start_ns: int, data: memoryview, /) -> None:
        """Copy some samples, without waiting."""


@dataclass(frozen=True)
class StreamStart:
    """When a live stream began and how far it has come, so that a restarted stage continues it."""

    wall_ns: int
    monotonic_ns: int
    next_sample: int = 0

    @classmethod
    def now(cls) -> "StreamStart":
        return cls(time.time_ns(), time.monotonic_ns())


def _first_samples(segments: Sequence[Segment]) -> list[int]:
    """Return each segment's first sample on the sample clock, which runs on through pauses."""
    firsts, end = [], 0
    for segment in segments:
        firsts.append(end + segment.pause_samples)
        end = firsts[-1] + segment.samples
    return firsts


def shorten_pauses(segments: Sequence[Segment], rate_hz: float) -> list[Segment]:
    """Return the segments with each pause cut to the longest that a replay waits for."""
    longest = int(MAX_REPLAYED_PAUSE_S * rate_hz)
    return [
        segment._replace(pause_samples=min(segment.pause_samples, longest)) for segment in segments
    ]


class OfflineSource:
    """A source that reads a recording on demand, with the recording's own capture times.

    Without `segments`, the recording is one run of samples from `start_ns`.
    """

    def __init__(
        self, stream: Readable, rate_hz: float, start_ns: int, segments: Sequence[Segment] = (),
        sample_bytes: int = 0,
    ) -> None:  # fmt: skip
        self._stream, self._sample_ns, self._sample_bytes = stream, 1e9 / rate_hz, sample_bytes
        self._segments = segments or [Segment(0, 0, start_ns)]
        self._first_samples = _first_samples(self._segments)
        self._start_segment(0)

    def _start_segment(self, n: int) -> None:
        """Begin the samples from segment `n` up to the next break."""
        segments, samples = self._segments, self._segments[n].samples
        while n + 1 < len(segments) and segments[n + 1].seamless:
            n += 1
            samples += segments[n].samples
        self._segment = n
        self._bytes_left = math.inf if n + 1 == len(segments) else samples * self._sample_bytes

    def readinto(self, buffer: memoryview, /) -> int:
        wanted = int(min(len(buffer), self._bytes_left))
        got = self._stream.readinto(buffer[:wanted]) if wanted else 0
        self._bytes_left -= got
        return got

    def resume(self) -> Discontinuity | None:
        if self._bytes_left:
            return None
        following = self._segment + 1
        self._start_segment(following)
        return Discontinuity(self._segments[following].pause_samples, "radio")

    def clock(self, sample: int) -> tuple[int, float]:
        n = bisect.bisect(self._first_samples, sample) - 1
        since_ns = round((sample - self._first_samples[n]) * self._sample_ns)
        return self._segments[n].start_ns + since_ns, self._sample_ns


class ReplaySource:
    """A source that loops over a recording, and delivers each sample when it is due.

    `length` is the recording's samples, including the pauses between any `segments`. A pause is
    reported as blind time.
    """

    def __init__(
        self, file: io.RawIOBase, sample_bytes: int, length: int, schedule: Schedule,
        start: StreamStart, wait: Wait, segments: Sequence[Segment] = (), tap: Tap | None = None,
    ) -> None:  # fmt: skip
        self._file, self._sample_bytes, self._length = file, sample_bytes, length
        self._schedule, self._start, self._wait, self._tap = schedule, start, wait, tap
        self._segments = segments or [Segment(length, 0, 0)]
        self._first_samples = _first_samples(self._segments)
        self._first_samples_in_file = list(
            itertools.accumulate((s.samples for s in self._segments), initial=0)
        )
        self._end, self._sample = schedule.samples, start.next_sample
        self._ended = False
        self._paused = 0  # samples of a pause that have passed, and are not yet reported
        self._wall_ns = start.wall_ns  # the start's time on the wall clock as that is now set

    def _elapsed_ns(self) -> int:
        return time.monotonic_ns() - self._start.monotonic_ns

    @property
    def waiting_s(self) -> float:
        """Return for how long the next sample has been due."""
        return (self._elapsed_ns() - self._schedule.due(self._sample)[0]) * 1e-9

    def _locate(self, sample: int) -> tuple[int | None, int]:
        """Return a sample's index in the file, or None in a pause, and how many more follow it."""
        offset = sample % self._length
        n = bisect.bisect(self._first_samples, offset) - 1
        inside = offset - self._first_samples[n]
        if (left := self._segments[n].samples - inside) <= 0:
            return None, self._first_samples[n + 1] - offset
        return self._first_samples_in_file[n] + inside, left

    def _read(self, sample: int, in_file: int, buffer: memoryview) -> int:
        self._file.seek(in_file * self._sample_bytes)
        got = self._file.readinto(buffer) or 0
        if self._tap and got >= self._sample_bytes:
            whole = buffer[: got - got % self._sample_bytes]
            self._tap.put(sample, self.clock(sample)[0], whole)
        return got

    def _tap_skipped(self, sample: int, end: int) -> None:
        buffer = memoryview(bytearray(TAP_BYTES))
        while sample < end:
            in_file, count = self._locate(sample)
            if in_file is not None:
                count = min(count, end - sample, TAP_BYTES // self._sample_bytes)
                self._read(sample, in_file, buffer[: count * self._sample_bytes])
            sample += count

    def readinto(self, buffer: memoryview, /) -> int:
        if self._sample >= self._end:
            self._ended = True
            return 0
        in_file, left = self._locate(self._sample)
        if paused := in_file is None:
            count = min(left, math.ceil(BLIND_REPORT_NS / self._schedule.due(self._sample)[1]))
        else:
            count = min(len(buffer) // self._sample_bytes, left, self._end - self._sample)
        due_ns = self._schedule.due(self._sample + count)[0]
        if not paused and self._elapsed_ns() - due_ns > BUFFER_S * 1e9:
            return 0
        while True:
            early_s = (due_ns - self._elapsed_ns()) * 1e-9
            if not self._wait(max(early_s, 0)):
                self._ended = True
                return 0
            if early_s <= 0:
                break
        if in_file is None:
            self._paused = count
            return 0
        got = self._read(self._sample, in_file, buffer[: count * self._sample_bytes])
        self._ended = got == 0  # the file has shrunk
        self._sample += got // self._sample_bytes
        return got

    def resume(self) -> Discontinuity | None:
        if self._ended:
            return None
        if self._paused:
            lost, self._paused = self._paused, 0
            self._sample += lost
            return Discontinuity(lost, "radio")
        lost = min(self._schedule.samples_due(self._elapsed_ns()), self._end) - self._sample
        self._sample += lost
        if self._tap:
            self._tap_skipped(self._sample - min(lost, self._tap.capacity), self._sample)
        return Discontinuity(lost, "overrun")

    def clock(self, sample: int) -> tuple[int, float]:
        before_ns, now_ns, after_ns = self._elapsed_ns(), time.time_ns(), self._elapsed_ns()
        # The wall clock is read between two monotonic times, so a stall is not taken for a step.
        if not before_ns - CLOCK_STEP_NS <= now_ns - self._wall_ns <= after_ns + CLOCK_STEP_NS:
            self._wall_ns = now_ns - after_ns
        due_ns, sample_ns = self._schedule.due(sample)
        return self._wall_ns + round(due_ns), sample_ns
