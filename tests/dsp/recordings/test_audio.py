"""Ogg files, and audio with no header."""

import io
from datetime import UTC, datetime

import numpy as np
import pytest
import soundfile

from coherer_core.errors import InputError
from coherer_dsp.recordings.identification import identify_recording
from coherer_dsp.recordings.mono import MonoPipe

RATE_HZ = 48_000
CHIRP = 0.5 * np.sin(np.cumsum(np.linspace(0.05, 0.4, 4 * RATE_HZ)))


def samples(recording, first=0):
    with recording.open() as file:
        file.seek(first * recording.sample_format.sample_bytes)
        return np.frombuffer(file.read(), recording.sample_format.dtype).reshape(-1, 2)


@pytest.mark.parametrize("subtype", soundfile.available_subtypes("OGG"))
def test_ogg_is_read_from_any_place_with_the_time_in_satnogs_s_name(tmp_path, subtype):
    path = tmp_path / "satnogs_1234567_2026-01-02T03-04-05.ogg"
    soundfile.write(path, CHIRP, RATE_HZ, subtype)
    recording = identify_recording(str(path))
    assert (recording.rate_hz, recording.channels, recording.size) == (RATE_HZ, 1, 8 * len(CHIRP))
    assert recording.start_ns == datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC).timestamp() * 1e9
    for first in (0, 100_000):
        assert np.std(samples(recording, first)[:, 0] - CHIRP[first:]) < 0.03


def test_an_ogg_whose_recorder_died_gives_what_it_holds(tmp_path):
    noise = np.random.default_rng(1).normal(0, 0.1, 4 * RATE_HZ)
    soundfile.write(path := tmp_path / "pass.ogg", noise, RATE_HZ)
    path.write_bytes((data := path.read_bytes())[: 2 * len(data) // 3])
    recording = identify_recording(str(path))
    assert RATE_HZ < len(samples(recording)) == recording.size // 8 < 3 * RATE_HZ
    path.write_bytes(data[:40])
    with pytest.raises(InputError, match="cannot read"):
        identify_recording(str(path))


def test_audio_with_no_header_is_the_same_from_a_file_and_from_a_pipe(tmp_path):
    sent = np.arange(-9000, 9000, dtype="<i2")
    (path := tmp_path / "pass.raw").write_bytes(data := sent.tobytes() + b"\1")
    wanted, pipe = np.column_stack([sent, 0 * sent]), MonoPipe(io.BytesIO(data))
    assert np.array_equal(samples(identify_recording(str(path), audio=True).as_audio()), wanted)
    assert b"".join(iter(lambda: pipe.read(1003), b"")) == wanted.tobytes()
