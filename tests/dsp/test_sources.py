import io
import os
import time

import numpy as np

from coherer_dsp import sources
from coherer_dsp.sources import Pipe, Replay, Start
from tests.frames import SIGNAL
from tests.running import until


def wait(seconds):
    time.sleep(seconds)
    return True


def read(source, samples):
    buffer = np.zeros(samples, "<u2")
    return buffer[: source.readinto(buffer.view(np.uint8).data) // 2].tolist()


def test_a_replay_loops_and_its_clock_keeps_rising(tmp_path):
    (tmp_path / "a").write_bytes(np.arange(3, dtype="<u2").tobytes() + b"x")
    with io.FileIO(tmp_path / "a") as file:
        source = Replay(file, SIGNAL, 2, 2, Start(1000, time.monotonic_ns()), wait)
        assert [read(source, 5) for _ in range(3)] == [[0, 1, 2], [0, 1, 2], []]
    assert source.resume() is None
    assert source.clock(4_800_000)[0] == 1000 + 10**9


def test_a_replay_does_not_wait_for_a_stage_that_stalls(tmp_path):
    (tmp_path / "a").write_bytes(bytes(2 * 24_000))
    with io.FileIO(tmp_path / "a") as file:
        source = Replay(file, SIGNAL, 1, 10**6, Start(0, time.monotonic_ns() - 2 * 10**9), wait)
        assert read(source, 100) == []
        assert source.resume() >= 2 * SIGNAL.rate_hz
        assert len(read(source, 1)) == 1


def test_a_pipe_is_always_drained_and_what_is_discarded_is_counted(monkeypatch):
    monkeypatch.setattr(sources, "PIPE_BUFFER_BYTES", 300_000)
    reader, writer = os.pipe()
    with io.FileIO(reader) as file:
        source = Pipe(file, SIGNAL, Start.now(), wait)
        with os.fdopen(writer, "wb") as radio:
            radio.write(bytes(2_000_001))
        until(lambda: source._closed)
        assert read(source, 10) == []
        lost, kept = source.resume(), 0
        while got := read(source, 70_000):
            kept += len(got)
    assert (lost + kept, source.resume()) == (1_000_000, None)
    assert kept <= 150_000
