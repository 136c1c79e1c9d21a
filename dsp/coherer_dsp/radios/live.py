"""The source of a live radio's samples. A thread always reads the radio, so it never waits.

Samples that are missing become blind time, with one of three causes.

    overrun  The DSP stage was too slow, so this source discarded samples. Their count is exact.
    driver   The samples never arrived. Their count is an estimate.
    radio    The radio was absent or had failed.

Times are on the raw monotonic clock. NTP slews the ordinary clock, which would look like a loss.
"""

import contextlib
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable

from coherer_core.backoff import Backoff
from coherer_core.errors import in_words
from coherer_core.frames.signal import Signal
from coherer_dsp.framer import Discontinuity
from coherer_dsp.radios.sample_loss import SampleLossEstimator
from coherer_dsp.radios.tuning import Device, RadioError
from coherer_dsp.sources import BLIND_REPORT_NS, BUFFER_S, StreamStart, Tap, Wait

log = logging.getLogger(__name__)

BUFFER_BYTES = 128 << 20  # limits memory at sample rates where BUFFER_S would need more
READ_TIMEOUT_S = 0.25  # a shorter timeout notices a stop sooner, and wakes an idle thread more
# The most that the sample clock's rate is steered: ten times a bad crystal's error.
MAX_SLEW = 0.001
STARTUP_TIMEOUT_S = 5.0  # a radio has failed if its first samples take longer
STALL_TIMEOUT_S = 2.0  # a radio has failed if it gives no samples, or a constant, for this long
CLOSE_TIMEOUT_S = 3.0  # long enough for a radio's program to be ended, and then killed
CONSTANT_SAMPLES = 256  # no working radio gives this many equal samples in a row
MAX_FAULT_CHARACTERS = 300  # a fault's text may quote any output of the radio's program

NO_SAMPLES = "nothing arrives from the radio; check its cable and power"
CONSTANT = "the radio is stuck on a constant value; unplug it and plug it in again"
NO_SENDER = "nothing is being sent to the input's port; check the sender's address and port"
PIPE_STALLED = "the input pipe has stalled; check the program that writes to it"


def _raw_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


class LiveSource:
    """A source that buffers a radio's samples, and accounts for every sample that is missing.

    With `reopen`, a radio that fails is opened again. Without it, the stream ends with the radio.
    `start` and `origin_ns` are on the ordinary monotonic clock. `set_gain` is called between reads.
    """

    def __init__(
        self, opener: Callable[[], Device], reopen: bool, signal: Signal, start: StreamStart,
        wait: Wait, set_gain: Callable[[], None] = lambda: None, tap: Tap | None = None,
    ) -> None:  # fmt: skip
        self._opener, self._reopen, self._wait, self._set_gain = opener, reopen, wait, set_gain
        self._sample_bytes, self._rate_hz = signal.sample_format.sample_bytes, signal.rate_hz
        self._sample_ns = 1e9 / signal.rate_hz
        self.max_wait_s = READ_TIMEOUT_S  # the time between calls of `wait`, while no samples come
        self._lock, self._stop = threading.Condition(threading.Lock()), threading.Event()
        # Each item is a run of samples with its arrival time, or a discontinuity.
        self._items: deque[tuple[int, memoryview] | Discontinuity] = deque()
        self._held_bytes = self._wanted_bytes = 0
        self._ended = False  # the radio's thread has finished
        self._abandoned = False  # `wait` has asked the source to end
        self._sample = self._anchor_sample = start.next_sample
        self._tap, self._arriving = tap, start.next_sample  # the number of the next sample to come
        origin_ns = start.monotonic_ns - time.monotonic_ns() + _raw_ns()
        self._anchor_ns = origin_ns + start.next_sample * self._sample_ns
        self._lag_ns = self._ahead_ns = 0.0  # how late, or how early, the latest samples arrived
        # Up to this time, samples have arrived or have been counted as blind.
        self._covered_ns = int(self._anchor_ns)
        # The cause of the present blind time, if any. A restart is blind, and a first start is not.
        self._blind_cause = "radio" if start.next_sample else ""
        self._fault = ""  # describes the radio's present fault, if any
        self._thread = threading.Thread(target=self._run, name="radio", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join(CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        """Open and read the radio until the source is closed, reopening it after each failure."""
        backoff = Backoff()
        while not self._stop.is_set():
            began = time.monotonic()
            try:
                with contextlib.closing(self._opener()) as radio:
                    self._read_radio(radio)
            except EOFError:
                self._report_blind(_raw_ns())
                break
            except (RadioError, OSError) as error:
                self._fail(in_words(error))
                if not self._reopen:
                    break
                backoff.note_duration(time.monotonic() - began)
                retry = time.monotonic() + backoff.next_wait_s()
                while time.monotonic() < retry and not self._stop.wait(READ_TIMEOUT_S):
                    self._report_blind(_raw_ns(), BLIND_REPORT_NS)
        # An unexpected exception skips this, so that a crash does not look like the stream's end.
        with self._lock:
            self._ended = True
            self._lock.notify()

    def _fail(self, fault: str) -> None:
        """Log a new fault of the radio, and start counting blind time."""
        fault = re.sub(r"[\x00-\x1f\x7f]", " ", fault)[:MAX_FAULT_CHARACTERS]
        if fault != self._fault:
            log.warning("the radio gives no samples: %s", fault)
        self._blind_cause, self._fault = "radio", fault
        self._report_blind(_raw_ns())

    def _report_blind(self, until_ns: int, min_ns: int = 0) -> None:
        """Queue any blind time up to `until_ns`, if there is more than `min_ns` of it."""
        if self._blind_cause and until_ns - self._covered_ns > min_ns:
            lost = int((until_ns - self._covered_ns) / self._sample_ns)
            self._covered_ns, self._arriving = until_ns, self._arriving + lost
            with self._lock:
                self._add_discontinuity(Discontinuity(lost, self._blind_cause, self._fault))

    def _read_radio(self, radio: Device) -> None:
        """Read an open radio until the source is closed."""
        size, estimator = self._sample_bytes, SampleLossEstimator(self._rate_hz)
        rest, overruns, dropped = b"", 0, 0
        deadline_ns = _raw_ns() + STARTUP_TIMEOUT_S * 1e9
        listens = getattr(radio, "listens", False)
        reopens_on_stall, fault = self._reopen and not listens, NO_SAMPLES
        if not reopens_on_stall:
            fault = NO_SENDER if listens else PIPE_STALLED
        while not self._stop.is_set():
            # Checked first, as the process may stall after the read.
            overdue = _raw_ns() > deadline_ns
            data, now_ns = rest + radio.read(READ_TIMEOUT_S), _raw_ns()
            count = len(data) // size
            # Samples that are lost during blind time are counted with that time.
            dropped = 0 if self._blind_cause else dropped + getattr(radio, "lost_samples", 0)
            samples, rest = memoryview(data)[: count * size], data[count * size :]
            if reopens_on_stall and count >= CONSTANT_SAMPLES and data.startswith(samples[size:]):
                count, fault = 0, CONSTANT
            if count == 0:
                self._report_blind(now_ns, BLIND_REPORT_NS)
                if overdue and reopens_on_stall:
                    raise RadioError(fault)
                if overdue and not self._fault:
                    self._fail(fault)
                    # The stall is now blind time, which the old estimator would count again.
                    estimator = SampleLossEstimator(self._rate_hz)
                continue
            deadline_ns = now_ns + STALL_TIMEOUT_S * 1e9
            if self._fault:
                log.info("the radio gives samples again")
            self._fault = ""
            self._report_blind(now_ns - int(count * self._sample_ns))
            self._blind_cause = ""
            if radio.overruns != overruns:
                overruns = radio.overruns
                estimator.note_overrun()
            lost, dropped = dropped + estimator.add_arrival(dropped + count, now_ns), 0
            self._add_samples(now_ns, samples, lost)
            self._covered_ns = now_ns - estimator.overdue_ns
            self._set_gain()

    def _add_discontinuity(self, new: Discontinuity) -> None:
        """Queue a discontinuity, merged with the last item if that has the same cause."""
        last = self._items[-1] if self._items else None
        if isinstance(last, Discontinuity) and last.cause == new.cause:
            self._items[-1] = new._replace(samples=last.samples + new.samples)
        else:
            self._items.append(new)
        self._lock.notify()

    def _add_samples(self, now_ns: int, samples: memoryview, lost: int) -> None:
        """Queue samples after `lost` missing samples. Discard the queue if it is too old."""
        count = len(samples) // self._sample_bytes
        if self._tap:
            start_ns = now_ns - int(count * self._sample_ns) + time.time_ns() - _raw_ns()
            self._tap.put(self._arriving + lost, start_ns, samples)
        self._arriving += lost + count
        with self._lock:
            if lost:
                self._add_discontinuity(Discontinuity(lost, "driver"))
            self._items.append((now_ns, samples))
            self._held_bytes += len(samples)
            oldest_ns = next(item[0] for item in self._items if not isinstance(item, Discontinuity))
            if self._held_bytes >= self._wanted_bytes:
                self._lock.notify()
            gathering_ns = self._wanted_bytes // self._sample_bytes * self._sample_ns
            if (
                self._held_bytes > BUFFER_BYTES
                or now_ns - oldest_ns > BUFFER_S * 1e9 + gathering_ns
            ):
                items, self._items, self._held_bytes = self._items, deque(), 0
                for item in items:
                    self._add_discontinuity(
                        item
                        if isinstance(item, Discontinuity)
                        else Discontinuity(len(item[1]) // self._sample_bytes, "overrun")
                    )

    def _can_read(self) -> bool:
        """Return whether the reader has enough samples, a discontinuity or the end to read."""
        has_discontinuity = any(isinstance(item, Discontinuity) for item in self._items)
        return self._held_bytes >= self._wanted_bytes or has_discontinuity or self._ended

    def gather(self, wanted: int) -> int:
        """Sleep until about `wanted` bytes or a discontinuity have come. Return the bytes held."""
        while self._wait(0):
            with self._lock:
                self._wanted_bytes = wanted
                if self._lock.wait_for(self._can_read, self.max_wait_s) or self._items:
                    return self._held_bytes
        self._abandoned = True
        return 0

    def readinto(self, buffer: memoryview, /) -> int:
        if not self._items:
            self.gather(len(buffer))
        if self._abandoned:
            return 0
        done = 0
        with self._lock:
            while self._items and done < len(buffer):
                if isinstance(first := self._items[0], Discontinuity):
                    break
                arrived_ns, chunk = first
                count = min(len(buffer) - done, len(chunk))
                buffer[done : done + count] = chunk[:count]
                done, self._held_bytes = done + count, self._held_bytes - count
                self._sample += count // self._sample_bytes
                if count < len(chunk):
                    self._items[0] = arrived_ns, chunk[count:]
                else:
                    self._items.popleft()
                last = self._sample + (len(chunk) - count) // self._sample_bytes
                self._lag_ns = arrived_ns - self._due_ns(last)
                self._ahead_ns = max(-self._lag_ns, 0)
        return done

    @property
    def waiting_s(self) -> float:
        """Return for how long the oldest unread samples have waited."""
        with self._lock:
            arrivals = (item[0] for item in self._items if not isinstance(item, Discontinuity))
            return (_raw_ns() - next(arrivals, _raw_ns())) * 1e-9

    def resume(self) -> Discontinuity | None:
        with self._lock:
            if not (self._items and isinstance(lost := self._items[0], Discontinuity)):
                return None
            self._items.popleft()
        self._sample, self._lag_ns = self._sample + lost.samples, 0.0
        return lost

    @property
    def origin_ns(self) -> int:
        """Return the time of sample 0, extrapolated from the latest samples.

        A restarted stage counts samples from this time. The true start would not do, since the
        crystal's error and any wrong estimates of loss accumulate.
        """
        return int(self._due_ns(0) - self._ahead_ns) + time.monotonic_ns() - _raw_ns()

    def _due_ns(self, sample: int) -> float:
        return self._anchor_ns + (sample - self._anchor_sample) * self._sample_ns

    def clock(self, sample: int) -> tuple[int, float]:
        """Return a sample's capture time and the sample period.

        The time follows the sample count, and is slewed towards the arrival times without going
        back.
        """
        elapsed_ns = (sample - self._anchor_sample) * self._sample_ns
        steer = min(max(self._lag_ns, -MAX_SLEW * elapsed_ns), MAX_SLEW * elapsed_ns)
        if sample == 0:  # step over the time that the radio took to start
            steer = max(self._lag_ns, 0)
        self._anchor_ns, self._anchor_sample = self._due_ns(sample) + steer, sample
        self._lag_ns -= steer
        return int(self._anchor_ns) + time.time_ns() - _raw_ns(), self._sample_ns
