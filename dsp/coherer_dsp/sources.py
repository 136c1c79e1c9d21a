"""Sources of samples: a recording read on demand, and a recording replayed in real time."""

import bisect
import io
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from coherer_dsp.blocks import Readable
from coherer_dsp.framer import Discontinuity
from coherer_dsp.recordings.recording import Segment
from coherer_dsp.recordings.timeline import MAX_REPLAYED_PAUSE_S
from coherer_dsp.schedule import Schedule

BUFFER_S = 0.8  # how far the stage may fall behind: as far as an RTL-SDR's driver allows
CLOCK_STEP_NS = 10**9  # a replay follows a larger step of the wall clock
TELL_NS = 10**9  # a replay reports the blind time of a pause this often

# Sleeps for up to so many seconds, and returns False once the source should end.
Wait = Callable[[float], bool]


@dataclass(frozen=True)
class Start:
    """Where a live stream began, so that a restarted stage continues it."""

    wall_ns: int
    monotonic_ns: int
    next_sample: int = 0

    @classmethod
    def now(cls) -> "Start":
        return cls(time.time_ns(), time.monotonic_ns())


def _firsts(segments: Sequence[Segment]) -> list[int]:
    """Where each segment starts on the sample clock, which runs on through pauses."""
    firsts, end = [], 0
    for segment in segments:
        firsts.append(end + segment.pause)
        end = firsts[-1] + segment.samples
    return firsts


def shortened(segments: Sequence[Segment], rate_hz: float) -> list[Segment]:
    """With the pauses that a replay keeps."""
    longest = int(MAX_REPLAYED_PAUSE_S * rate_hz)
    return [segment._replace(pause=min(segment.pause, longest)) for segment in segments]


class Offline:
    """A recording that is read on demand, and keeps its own capture times.

    Without `segments` it is one run of samples from `start_ns`.
    """

    def __init__(
        self, stream: Readable, rate_hz: float, start_ns: int, segments: Sequence[Segment] = (),
        sample_bytes: int = 0,
    ) -> None:  # fmt: skip
        self._stream, self._sample_ns, self._size = stream, 1e9 / rate_hz, sample_bytes
        self._segments = segments or [Segment(0, 0, start_ns)]
        self._firsts = _firsts(self._segments)
        self._enter(0)

    def _enter(self, n: int) -> None:
        last = n + 1 == len(self._segments)
        self._n, self._bytes_left = n, math.inf if last else self._segments[n].samples * self._size

    def readinto(self, buffer: memoryview, /) -> int:
        wanted = int(min(len(buffer), self._bytes_left))
        got = self._stream.readinto(buffer[:wanted]) if wanted else 0
        self._bytes_left -= got
        return got

    def resume(self) -> Discontinuity | None:
        if self._bytes_left:
            return None
        self._enter(self._n + 1)
        return Discontinuity(self._segments[self._n].pause, "radio")

    def clock(self, sample: int) -> tuple[int, float]:
        n = bisect.bisect(self._firsts, sample) - 1
        since_ns = round((sample - self._firsts[n]) * self._sample_ns)
        return self._segments[n].start_ns + since_ns, self._sample_ns


class Replay:
    """Loops over `length` samples of a recording, and delivers each when it is due.

    `length` includes the pauses between any `segments`, which are blind time.
    """

    def __init__(
        self, file: io.RawIOBase, sample_bytes: int, length: int, schedule: Schedule, start: Start,
        wait: Wait, segments: Sequence[Segment] = (),
    ) -> None:  # fmt: skip
        self._file, self._size, self._length = file, sample_bytes, length
        self._schedule, self._start, self._wait = schedule, start, wait
        self._segments = segments or [Segment(length, 0, 0)]
        self._firsts = _firsts(self._segments)
        self._in_file = list(itertools.accumulate((s.samples for s in self._segments), initial=0))
        self._end, self._sample = schedule.samples, start.next_sample
        self._ended = False
        self._paused = 0  # samples that have been waited out, and not yet reported
        self._wall_ns = start.wall_ns  # of the start, by the wall clock as it is now set

    def _elapsed_ns(self) -> int:
        return time.monotonic_ns() - self._start.monotonic_ns

    @property
    def waiting_s(self) -> float:
        """For how long the next sample has been due."""
        return (self._elapsed_ns() - self._schedule.due(self._sample)[0]) * 1e-9

    def readinto(self, buffer: memoryview, /) -> int:
        if self._sample >= self._end:
            self._ended = True
            return 0
        offset = self._sample % self._length
        n = bisect.bisect(self._firsts, offset) - 1
        inside = offset - self._firsts[n]
        left = self._segments[n].samples - inside
        if paused := left <= 0:
            most = math.ceil(TELL_NS / self._schedule.due(self._sample)[1])
            count = min(self._firsts[n + 1] - offset, most)
        else:
            count = min(len(buffer) // self._size, left, self._end - self._sample)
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
        if paused:
            self._paused = count
            return 0
        self._file.seek((self._in_file[n] + inside) * self._size)
        got = self._file.readinto(buffer[: count * self._size]) or 0
        self._ended = got == 0  # the file has shrunk
        self._sample += got // self._size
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
        return Discontinuity(lost, "overrun")

    def clock(self, sample: int) -> tuple[int, float]:
        before_ns, now_ns, after_ns = self._elapsed_ns(), time.time_ns(), self._elapsed_ns()
        # Between two readings, so that being frozen here is not taken for a step.
        if not before_ns - CLOCK_STEP_NS <= now_ns - self._wall_ns <= after_ns + CLOCK_STEP_NS:
            self._wall_ns = now_ns - after_ns
        due_ns, sample_ns = self._schedule.due(sample)
        return self._wall_ns + round(due_ns), sample_ns
