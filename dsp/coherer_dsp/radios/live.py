"""A live source, which never makes its radio wait.

Blind time has four causes. `overrun`: the stage was too slow, and we discarded samples, whose
count is exact. `driver`: samples never came, and the count is an estimate. `radio`: it was away.
`retune`: its gain was being changed.

Times are on the raw monotonic clock. NTP slews the ordinary one, which would look like a loss.
"""

import contextlib
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable

from coherer_core.backoff import Backoff
from coherer_core.frames.signal import Signal
from coherer_core.records.reasons import RETUNE
from coherer_dsp.framer import Discontinuity
from coherer_dsp.radios.sample_loss import SampleLossEstimator
from coherer_dsp.radios.tuning import Device, RadioError, Tuner
from coherer_dsp.sources import BUFFER_S, Start, Wait

log = logging.getLogger(__name__)

BUFFER_BYTES = 128 << 20
READ_S = 0.25
MAX_SLEW = 0.001  # of the sample clock's rate: ten times the error of a bad crystal
STARTUP_TIMEOUT_S = 5.0  # for the first samples
STALL_TIMEOUT_S = 2.0  # with no samples, or constant ones
TELL_NS = 10**9  # blind time is reported this often while the radio is away
CONSTANT_SAMPLES = 256  # alike in a row, which no working radio gives
RETUNE_NS = 4 * 10**9  # after a command, by when the estimator has found what that cost


def _raw_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


class Live:
    """With `reopen`, a radio that fails is opened again. Without, its end is the stream's.

    `start` and `origin_ns` are on the ordinary monotonic clock. `retune` is called between reads,
    and returns the radio if it has changed its gain.
    """

    def __init__(
        self, opener: Callable[[], Device], reopen: bool, signal: Signal, start: Start, wait: Wait,
        retune: Callable[[], Tuner | None] = lambda: None,
    ) -> None:  # fmt: skip
        self._opener, self._reopen, self._wait, self._retune = opener, reopen, wait, retune
        self._size, self._rate_hz = signal.sample_format.sample_bytes, signal.rate_hz
        self._sample_ns = 1e9 / signal.rate_hz
        self.patience_s = READ_S  # between calls of `wait`, while no samples come
        self._lock, self._stop = threading.Condition(threading.Lock()), threading.Event()
        # Samples go with their arrival time.
        self._items: deque[tuple[int, memoryview] | Discontinuity] = deque()
        self._held = self._wanted = 0  # bytes
        self._ended = self._abandoned = False  # by the radio, and by the reader
        self._sample = self._anchor_sample = start.next_sample
        origin_ns = start.monotonic_ns - time.monotonic_ns() + _raw_ns()
        self._anchor_ns = origin_ns + start.next_sample * self._sample_ns
        self._lag_ns = self._ahead_ns = 0.0
        # Up to when samples have come or been counted as blind. A first start owes none.
        self._covered_ns = int(self._anchor_ns)
        self._away, self._trouble = "radio" if start.next_sample else "", ""  # each is a cause
        self._thread = threading.Thread(target=self._run, name="radio", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join(3.0)

    def _run(self) -> None:
        backoff = Backoff()
        while not self._stop.is_set():
            began = time.monotonic()
            try:
                with contextlib.closing(self._opener()) as radio:
                    while not self._stop.is_set():
                        self._drain(radio)
            except EOFError:
                self._tell_blind(_raw_ns())
                break
            except (RadioError, OSError) as error:
                self._fail(str(error))
                if not self._reopen:
                    break
                backoff.lasted(time.monotonic() - began)
                retry = time.monotonic() + backoff.failed()
                while time.monotonic() < retry and not self._stop.wait(READ_S):
                    self._tell_blind(_raw_ns(), TELL_NS)
        with self._lock:  # not after any other exception, which must not pass for the end
            self._ended = True
            self._lock.notify()

    def _fail(self, cause: str) -> None:
        cause = re.sub(r"[\x00-\x1f\x7f]", " ", cause)[:300]
        if cause != self._trouble:
            log.warning("the radio gives no samples: %s", cause)
        self._away, self._trouble = "radio", cause
        self._tell_blind(_raw_ns())

    def _tell_blind(self, until_ns: int, least_ns: int = 0) -> None:
        if self._away and until_ns - self._covered_ns > least_ns:
            lost = int((until_ns - self._covered_ns) / self._sample_ns)
            self._covered_ns = until_ns
            with self._lock:
                self._add_discontinuity(Discontinuity(lost, self._away, self._trouble))

    def _drain(self, radio: Device) -> None:
        """Until we stop, or the radio restarts for a new gain."""
        size, estimator, rest, overruns = self._size, SampleLossEstimator(self._rate_hz), b"", 0
        deadline_ns, retuned_ns = _raw_ns() + STARTUP_TIMEOUT_S * 1e9, -RETUNE_NS
        listens = getattr(radio, "listens", False)
        fails, fault = self._reopen and not listens, "it delivers nothing"
        if not fails:
            fault = "nothing is being sent to it" if listens else "the input pipe has stalled"
        while not self._stop.is_set():
            overdue = _raw_ns() > deadline_ns  # before the read, as we may be frozen after it
            data, now_ns = rest + radio.read(READ_S), _raw_ns()
            count = len(data) // size
            samples, rest = memoryview(data)[: count * size], data[count * size :]
            if fails and count >= CONSTANT_SAMPLES and data.startswith(samples[size:]):
                count, fault = 0, "it is stuck on a constant"
            if count == 0:
                self._tell_blind(now_ns, TELL_NS)
                if overdue and fails:
                    raise RadioError(fault)
                if overdue and not self._trouble:
                    self._fail(fault)
                    # A new one, or it would count the stall again.
                    estimator = SampleLossEstimator(self._rate_hz)
                continue
            deadline_ns = now_ns + STALL_TIMEOUT_S * 1e9
            if self._trouble:
                log.info("the radio gives samples again")
            self._trouble = ""
            self._tell_blind(now_ns - int(count * self._sample_ns))
            self._away = ""
            if radio.overruns != overruns:
                overruns = radio.overruns
                estimator.overrun()
            cause = RETUNE if now_ns - retuned_ns < RETUNE_NS else "driver"
            self._add(now_ns, samples, estimator.arrived(count, now_ns), cause)
            self._covered_ns = now_ns - estimator.owed_ns
            if tuner := self._retune():
                retuned_ns = now_ns
                if tuner.restarts:
                    self._away = RETUNE
                    return

    def _add_discontinuity(self, new: Discontinuity) -> None:
        last = self._items[-1] if self._items else None
        if isinstance(last, Discontinuity) and last.cause == new.cause:
            self._items[-1] = new._replace(samples=last.samples + new.samples)
        else:
            self._items.append(new)
        self._lock.notify()

    def _add(self, now_ns: int, samples: memoryview, lost: int, cause: str) -> None:
        with self._lock:
            if lost:
                self._add_discontinuity(Discontinuity(lost, cause))
            self._items.append((now_ns, samples))
            self._held += len(samples)
            oldest_ns = next(item[0] for item in self._items if not isinstance(item, Discontinuity))
            if self._held >= self._wanted:
                self._lock.notify()
            gathering_ns = self._wanted // self._size * self._sample_ns
            if self._held > BUFFER_BYTES or now_ns - oldest_ns > BUFFER_S * 1e9 + gathering_ns:
                items, self._items, self._held = self._items, deque(), 0
                for item in items:
                    self._add_discontinuity(
                        item
                        if isinstance(item, Discontinuity)
                        else Discontinuity(len(item[1]) // self._size, "overrun")
                    )

    def _has_news(self) -> bool:
        broken = any(isinstance(item, Discontinuity) for item in self._items)
        return self._held >= self._wanted or broken or self._ended

    def gather(self, wanted: int) -> int:
        """Sleep until about so many bytes have come, or a discontinuity. Returns how many have."""
        while self._wait(0):
            with self._lock:
                self._wanted = wanted
                if self._lock.wait_for(self._has_news, self.patience_s) or self._items:
                    return self._held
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
                done, self._held = done + count, self._held - count
                self._sample += count // self._size
                if count < len(chunk):
                    self._items[0] = arrived_ns, chunk[count:]
                else:
                    self._items.popleft()
                last = self._sample + (len(chunk) - count) // self._size
                self._lag_ns = arrived_ns - self._due_ns(last)
                self._ahead_ns = max(-self._lag_ns, 0)
        return done

    @property
    def waiting_s(self) -> float:
        """For how long the oldest samples that have not been read have waited."""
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
        """When sample 0 would have come, judging by the latest. A restarted stage counts from it.

        The true start will not do, since a crystal's error and any wrong estimate add up.
        """
        return int(self._due_ns(0) - self._ahead_ns) + time.monotonic_ns() - _raw_ns()

    def _due_ns(self, sample: int) -> float:
        return self._anchor_ns + (sample - self._anchor_sample) * self._sample_ns

    def clock(self, sample: int) -> tuple[int, float]:
        """Time by the sample count, slewed towards the arrival times. It is monotonic."""
        elapsed_ns = (sample - self._anchor_sample) * self._sample_ns
        steer = min(max(self._lag_ns, -MAX_SLEW * elapsed_ns), MAX_SLEW * elapsed_ns)
        if sample == 0:  # the radio took a while to start
            steer = max(self._lag_ns, 0)
        self._anchor_ns, self._anchor_sample = self._due_ns(sample) + steer, sample
        self._lag_ns -= steer
        return int(self._anchor_ns) + time.time_ns() - _raw_ns(), self._sample_ns
