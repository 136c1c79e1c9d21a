"""Sources of samples: a recording read at leisure, a recording played as a radio, and a live pipe.

A live source never makes its radio wait. What the stage is too slow for is discarded here,
where the count is exact, and shows as a break.
"""

import io
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from coherer_dsp.blocks import Readable
from coherer_queues.batch import Signal

BUFFER_S = 0.8  # how far the stage may fall behind: as far as an RTL-SDR's driver allows
PIPE_BUFFER_BYTES = 128 << 20
PIPE_POLL_S = 0.005
SLEW = 0.001  # the share by which a pipe's clock may be hurried or slowed: ten times a bad crystal

# Sleeps for up to so many seconds, and returns False once the source should end.
Wait = Callable[[float], bool]


@dataclass(frozen=True)
class Start:
    """Where a live stream began, so that a restarted stage carries it on."""

    wall_ns: int
    monotonic_ns: int
    next_sample: int = 0

    @classmethod
    def now(cls) -> "Start":
        return cls(time.time_ns(), time.monotonic_ns())


class Offline:
    """A recording that waits for its reader, with its own capture times."""

    def __init__(self, stream: Readable, rate_hz: float, start_ns: int) -> None:
        self.readinto = stream.readinto
        self._start_ns, self._sample_ns = start_ns, 1e9 / rate_hz

    def resume(self) -> None:
        return None

    def clock(self, sample: int) -> tuple[int, float]:
        return self._start_ns + round(sample * self._sample_ns), self._sample_ns


class Replay:
    """A file whose samples come when the clock says that they are due."""

    def __init__(
        self, file: io.FileIO, signal: Signal, speed: float, loops: int, start: Start, wait: Wait
    ) -> None:
        self._file, self._start, self._wait = file, start, wait
        self._size = signal.sample_format.sample_bytes
        self._sample_ns = 1e9 / (signal.rate_hz * speed)
        self._length = file.seek(0, io.SEEK_END) // self._size
        self._end = self._length * loops
        self._sample = start.next_sample
        self._ended = False

    def _due(self) -> int:
        return int((time.monotonic_ns() - self._start.monotonic_ns) / self._sample_ns)

    def readinto(self, buffer: memoryview, /) -> int:
        if self._sample >= self._end:
            self._ended = True
            return 0
        offset = self._sample % self._length
        count = min(len(buffer) // self._size, self._length - offset)
        if (self._due() - self._sample - count) * self._sample_ns > BUFFER_S * 1e9:
            return 0
        while True:
            early_s = (self._sample + count - self._due()) * self._sample_ns * 1e-9
            if not self._wait(max(early_s, 0)):
                self._ended = True
                return 0
            if early_s <= 0:
                break
        self._file.seek(offset * self._size)
        got = self._file.readinto(buffer[: count * self._size]) or 0
        self._ended = got == 0  # the file has shrunk
        self._sample += got // self._size
        return got

    def resume(self) -> int | None:
        if self._ended:
            return None
        lost = min(self._due(), self._end) - self._sample
        self._sample += lost
        return lost

    def clock(self, sample: int) -> tuple[int, float]:
        return self._start.wall_ns + round(sample * self._sample_ns), self._sample_ns


class Pipe:
    """A radio's pipe, drained by a thread of its own."""

    def __init__(self, file: io.FileIO, signal: Signal, start: Start, wait: Wait) -> None:
        self._size, self._wait = signal.sample_format.sample_bytes, wait
        self._sample_ns = 1e9 / signal.rate_hz
        self._lock = threading.Lock()
        self._chunks: deque[tuple[int, memoryview]] = deque()  # with their times of arrival
        self._held = self._lost = 0  # bytes; those lost came before the first chunk
        self._closed = False
        self._sample = self._anchor_sample = start.next_sample
        self._anchor_ns = start.monotonic_ns + start.next_sample * self._sample_ns
        self._lag_ns = 0.0
        if start.next_sample:  # the radio went on while no stage was there to read it
            away = int((time.monotonic_ns() - self._anchor_ns) / self._sample_ns)
            self._lost = max(away, 0) * self._size
        threading.Thread(target=self._drain, args=(file,), name="pipe", daemon=True).start()

    def _drain(self, file: io.FileIO) -> None:
        rest = b""
        try:
            while data := file.read(1 << 18):
                data, now_ns = rest + data, time.monotonic_ns()
                whole = len(data) - len(data) % self._size
                rest = data[whole:]
                with self._lock:
                    self._chunks.append((now_ns, memoryview(data)[:whole]))
                    self._held += whole
                    if (
                        self._held > PIPE_BUFFER_BYTES
                        or now_ns - self._chunks[0][0] > BUFFER_S * 1e9
                    ):
                        self._chunks.clear()
                        self._held, self._lost = 0, self._lost + self._held
        finally:
            self._closed = True

    def readinto(self, buffer: memoryview, /) -> int:
        delay_s = 0.0
        while self._wait(delay_s):
            closed = self._closed
            with self._lock:
                if self._lost:
                    return 0
                if self._chunks:
                    arrived_ns, chunk = self._chunks.popleft()
                    count = min(len(buffer), len(chunk))
                    buffer[:count] = chunk[:count]
                    self._held -= count
                    self._sample += count // self._size
                    if count < len(chunk):
                        self._chunks.appendleft((arrived_ns, chunk[count:]))
                    else:
                        self._lag_ns = arrived_ns - self._monotonic_ns(self._sample)
                    if count:
                        return count
                elif closed:
                    break
            delay_s = PIPE_POLL_S
        return 0

    def resume(self) -> int | None:
        with self._lock:
            lost, self._lost = self._lost // self._size, 0
        self._sample += lost
        return lost or None

    def _monotonic_ns(self, sample: int) -> float:
        return self._anchor_ns + (sample - self._anchor_sample) * self._sample_ns

    def clock(self, sample: int) -> tuple[int, float]:
        """The sample count keeps time, steered to when samples arrive. It never runs back."""
        elapsed_ns = (sample - self._anchor_sample) * self._sample_ns
        steer = min(max(self._lag_ns, -SLEW * elapsed_ns), SLEW * elapsed_ns)
        if self._lag_ns > BUFFER_S * 1e9:  # the radio started late, or stalled
            steer = self._lag_ns
        self._anchor_ns, self._anchor_sample = self._monotonic_ns(sample) + steer, sample
        self._lag_ns -= steer
        return int(self._anchor_ns) + time.time_ns() - time.monotonic_ns(), self._sample_ns
