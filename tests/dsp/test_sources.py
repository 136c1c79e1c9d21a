import io
import time

import numpy as np
import pytest

from coherer_dsp.recordings.recording import Segment
from coherer_dsp.schedule import Schedule, Step
from coherer_dsp.sources import ReplaySource, StreamStart
from tests.support.frames import SIGNAL


def wait(seconds):
    time.sleep(seconds)
    return True


def read(source, samples):
    buffer = np.zeros(samples, "<u2")
    return buffer[: source.readinto(buffer.view(np.uint8).data) // 2].tolist()


def test_a_replay_loops_and_its_clock_keeps_rising(tmp_path):
    (tmp_path / "a").write_bytes(np.arange(3, dtype="<u2").tobytes() + b"x")
    with io.FileIO(tmp_path / "a") as file:
        source = ReplaySource(
            file,
            2,
            3,
            Schedule([Step(6, 2)], SIGNAL.rate_hz),
            start := StreamStart.now(),
            wait,
        )
        assert [read(source, 5) for _ in range(3)] == [[0, 1, 2], [0, 1, 2], []]
    assert source.resume() is None
    assert source.clock(4_800_000)[0] == start.wall_ns + 10**9


def test_a_replay_does_not_wait_for_a_stage_that_stalls(tmp_path):
    (tmp_path / "a").write_bytes(bytes(2 * 24_000))
    with io.FileIO(tmp_path / "a") as file:
        source = ReplaySource(
            file,
            2,
            24_000,
            Schedule([Step(10**10, 1)], SIGNAL.rate_hz),
            StreamStart(0, time.monotonic_ns() - 2 * 10**9),
            wait,
        )
        assert read(source, 100) == []
        assert source.resume().samples >= 2 * SIGNAL.rate_hz
        assert len(read(source, 1)) == 1


def test_a_schedule_says_when_each_sample_is_due():
    schedule = Schedule([Step(1000, 1), Step(4000, 4), Step(500, 0.5)], 1000)
    assert (schedule.samples, schedule.length_ns) == (5500, 3e9)
    for sample, seconds in ((0, 0), (500, 0.5), (3000, 1.5), (5250, 2.5), (6000, 4)):
        assert schedule.due(sample)[0] == seconds * 1e9
        assert schedule.samples_due(seconds * 1e9) == sample


def test_a_replay_follows_a_step_of_the_wall_clock_but_not_a_small_one(monkeypatch):
    start, wall_ns = StreamStart.now(), time.time_ns
    source = ReplaySource(io.BytesIO(), 2, 1, Schedule([Step(1, 1)], SIGNAL.rate_hz), start, wait)
    moved_s = []
    for step_s in (0.9, -0.9, 3600, 3600.5, -2):
        monkeypatch.setattr(time, "time_ns", lambda s=step_s: wall_ns() + int(s * 1e9))
        moved_s.append((source.clock(0)[0] - start.wall_ns) * 1e-9)
    assert moved_s == pytest.approx([0, 0, 3600, 3600, -2], abs=0.1)
    assert moved_s[:2] == [0, 0]


def test_a_tap_gets_the_latest_samples_that_a_replay_skips_but_no_pause():
    class Tap:
        capacity, found = 9, {}

        def put(self, first, _, data):
            self.found |= dict(enumerate(np.frombuffer(data, "<u2").tolist(), first))

    file = io.BytesIO(np.arange(5, dtype="<u2").tobytes())
    start, segments = StreamStart(0, time.monotonic_ns() - 9 * 10**9), [(3, 0, 0), (2, 2, 0)]
    schedule, segments = Schedule([Step(21, 1)], 10), [Segment(*each) for each in segments]
    source = ReplaySource(file, 2, 7, schedule, start, wait, segments, Tap())
    assert (read(source, 2), source.resume()[:2]) == ([], (21, "overrun"))
    assert Tap.found == {12: 3, 13: 4, 14: 0, 15: 1, 16: 2, 19: 3, 20: 4}
