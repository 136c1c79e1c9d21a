"""A live source's blind time and capture times, on simulated clocks."""

import contextlib
import os
import threading
import time
from collections import Counter

import pytest

from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.radios import live
from coherer_dsp.radios.streams import Pipe, open_nonblocking
from coherer_dsp.recordings.recording import Recording
from coherer_dsp.sources import StreamStart

SIGNAL = Signal("modes", SampleFormat.CU8, 1000)


class World:
    """A machine's clocks, and a pipe whose every read takes 0.1 s of true time."""

    overruns, CLOCK_MONOTONIC_RAW = 0, time.CLOCK_MONOTONIC_RAW

    def __init__(self, monkeypatch, slew=0.0):
        monkeypatch.setattr(live, "time", self)
        self.true_ns, self._slew = 0, slew
        self._turn, self._done = threading.Semaphore(0), threading.Semaphore(0)

    def clock_gettime_ns(self, _):
        return self.true_ns + 10**12

    def monotonic_ns(self):
        return int(self.true_ns * (1 + self._slew))

    def monotonic(self):
        return self.monotonic_ns() * 1e-9

    def time_ns(self):
        return self.monotonic_ns() + 10**18

    def read(self, _):
        self._done.release()
        self._turn.acquire()
        if (flowing := next(self._reads, None)) is None:
            self._closed = True
            self._done.release()
            raise EOFError
        self.true_ns += 10**8
        return bytes(200 * flowing)

    def close(self):
        pass

    def _wait(self, _):
        """The pipe is read once whenever the source has nothing left."""
        if not self._closed:
            self._turn.release()
            self._done.acquire()
        return True

    def listen(self, *spells_s, start=None):
        """The pipe flows and stalls by turns. Returns the seconds blind, by cause."""
        self._reads = (n % 2 == 0 for n, s in enumerate(spells_s) for _ in range(round(10 * s)))
        self._closed = False
        start = start or StreamStart(self.time_ns(), self.monotonic_ns())
        self.source = source = live.LiveSource(lambda: self, False, SIGNAL, start, self._wait)
        source.max_wait_s = 0
        self._done.acquire()
        self.sample, self.troubles, blind = start.next_sample, [], Counter()
        while True:
            while count := source.readinto(memoryview(bytearray(1000))):
                self.sample += count // 2
                self.captured_ns = source.clock(self.sample)[0]
            if (lost := source.resume()) is None:
                return blind
            self.sample += lost.samples
            self.troubles.append(lost.trouble)
            blind[lost.cause] += lost.samples / SIGNAL.rate_hz


@pytest.mark.parametrize("slew", [-0.08, 0.002, 0.08])
def test_a_slewed_clock_is_no_loss_and_capture_times_follow_it(monkeypatch, slew):
    world = World(monkeypatch, slew)
    assert world.listen(60) == {}
    assert world.captured_ns == pytest.approx(world.time_ns(), abs=2e7)


def test_a_restart_after_a_slew_is_blind_for_as_long_as_it_took(monkeypatch):
    world = World(monkeypatch, 0.08)
    world.listen(60)
    start = StreamStart(0, world.source.origin_ns, world.sample)
    world.true_ns += 10**9
    assert world.listen(1, start=start) == {"radio": pytest.approx(1, abs=0.1)}


@pytest.mark.parametrize(
    ("spells_s", "blind_s"), [((5, 7, 9), 7), ((0, 6, 9), 6), ((5, 3.5), 3.5), ((3, 4, 3, 5, 9), 9)]
)
def test_a_stalled_pipe_is_reported_and_counted_as_blind_time_once(monkeypatch, spells_s, blind_s):
    world = World(monkeypatch)
    assert world.listen(*spells_s) == {"radio": pytest.approx(blind_s, abs=0.01)}
    assert "stalled" in world.troubles[0]
    assert world.sample == pytest.approx(sum(spells_s) * SIGNAL.rate_hz, abs=10)


def test_a_loss_just_before_a_failure_is_blind_time_too(monkeypatch):
    world = World(monkeypatch)
    assert sum(world.listen(5, 1.5, 0.3, 3, 4).values()) == pytest.approx(4.5, abs=0.01)
    assert world.captured_ns == pytest.approx(world.time_ns(), abs=2e7)


def test_a_pipe_may_start_slowly_and_a_short_stall_is_a_driver_loss(monkeypatch):
    world = World(monkeypatch)
    assert world.listen(0, 4.5, 5, 1.5, 9) == {"driver": pytest.approx(1.5, abs=0.01)}
    assert world.troubles == [""]


def test_a_named_pipe_opens_before_its_writer_and_ends_after_it(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with contextlib.closing(Pipe(open_nonblocking(Recording(str(path), SampleFormat.CU8)))) as pipe:
        assert pipe.read(0.01) == b""
        path.write_bytes(b"iq")
        assert pipe.read(1) == b"iq"
        with pytest.raises(EOFError):
            pipe.read(1)


def test_a_radio_s_thread_that_dies_does_not_pass_for_the_end_of_its_samples(monkeypatch):
    died, waits = threading.Event(), iter([True] * 3)
    monkeypatch.setattr(threading, "excepthook", lambda _: died.set())
    source = live.LiveSource(
        lambda: 1 / 0, True, SIGNAL, StreamStart.now(), lambda _: next(waits, False)
    )
    assert died.wait(10)
    assert (source.readinto(memoryview(bytearray(2))), list(waits)) == (0, [])
