"""Parts of a recording, by sample and by time."""

import random

import numpy as np
import pytest
import soundfile

from coherer_core.errors import InputError
from coherer_dsp.recordings import parts
from coherer_dsp.recordings.identification import identify_recording
from coherer_dsp.recordings.recording import Segment
from coherer_dsp.recordings.timeline import arrange_captures
from tests.dsp.recordings.test_recordings import samples_of
from tests.dsp.recordings.test_sigmf import START_NS, at, write

SOUND = np.random.default_rng(0).normal(0, 0.1, (60_000, 2))


def check_parts(recording):
    whole, size = samples_of(recording), recording.sample_format.sample_bytes
    chance, count = random.Random(0), parts.sample_count(recording)
    for _ in range(5):
        first, stop = sorted(chance.sample(range(count + 1), 2))
        part = parts.part(recording, 48_000, first, stop)
        assert samples_of(part) == whole[first * size : stop * size]
        assert samples_of(parts.part(part, 48_000, 1)) == whole[(first + 1) * size : stop * size]
    assert samples_of(parts.part(recording, 48_000, count, count + 9)) == b""


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    "kind", ["WAV PCM_16", "WAV PCM_24", "FLAC PCM_16", "OGG VORBIS", "OGG OPUS"]
)
def test_a_part_of_a_sound_file_equals_the_same_range_of_the_whole(tmp_path, kind, channels):
    container, subtype = kind.split()
    soundfile.write(tmp_path / "a", SOUND[:, :channels], 48_000, subtype, format=container)
    check_parts(identify_recording(str(tmp_path / "a")))


def test_a_part_of_shifted_captures_equals_the_same_range_of_the_whole(tmp_path):
    found = identify_recording(write(tmp_path, [at(0, frequency=1), at(40, frequency=8)]))
    check_parts(arrange_captures(found, 100, lambda centre_hz: centre_hz))


def test_a_part_has_its_own_times_and_pauses(tmp_path):
    found = identify_recording(write(tmp_path, [at(0, "00:00"), at(40, "01:00")]))
    whole = arrange_captures(found, 100, lambda _: 0)
    assert parts.part(whole, 100, 30, 50).segments == (
        Segment(10, 0, START_NS + 300_000_000),
        Segment(10, 5960, START_NS + 60 * 10**9),
    )
    assert parts.part(whole, 100, 40).segments == (Segment(60, 0, START_NS + 60 * 10**9),)
    offsets_s = [-1, 0, 0.1, 0.101, 30, 60.2, 99]
    assert [parts.sample_at_offset(whole, 100, s) for s in offsets_s] == [0, 0, 10, 11, 40, 60, 100]
    assert [parts.clock_sample(whole, n) for n in (39, 40)] == [39, 6000]


def test_a_sample_s_time_leads_back_to_that_sample(tmp_path):
    (tmp_path / "a.cu8").write_bytes(bytes(2000))
    whole = identify_recording(str(tmp_path / "a.cu8"))
    for sample in range(1000):
        assert parts.sample_at_time(whole, 2.4e6, parts.time_of(whole, 2.4e6, sample)) == sample


def test_a_pipe_has_no_parts():
    with pytest.raises(InputError, match="pipe"):
        parts.part(identify_recording("-"), 100, 1)
