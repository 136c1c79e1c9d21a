"""Every container of sound, whole, cut short and damaged."""

import io
import re

import numpy as np
import pytest
import soundfile

from coherer_core.frames.samples import complex_samples
from coherer_dsp.recordings.identification import identify_recording
from tests.dsp.recordings.test_parts import check_parts
from tests.dsp.recordings.test_recordings import samples_of

RATE_HZ, FRAMES = 48_000, 120_000
SOUND = np.random.default_rng(0).integers(-100, 100, (FRAMES, 2)) / 128
EXACT = [
    "wav WAV PCM_16 BIG", "w64 W64 PCM_16", "au AU PCM_16", "au AU FLOAT LITTLE", "au AU PCM_S8",
    "aif AIFF PCM_24", "aifc AIFF PCM_16 LITTLE", "aifc AIFF FLOAT", "caf CAF PCM_16",
    "caf CAF DOUBLE LITTLE", "flac FLAC PCM_16", "flac FLAC PCM_24", "voc VOC PCM_16",
]  # fmt: skip
LOSSY = ["mp3 MP3 MPEG_LAYER_III", "ogg OGG VORBIS", "opus OGG OPUS", "wav WAV IMA_ADPCM"]


def kinds(names):
    return [name for name in names if soundfile.check_format(*name.split()[1:])]


def encoded(kind, closed=True):
    _, container, subtype, *endian = kind.split()
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", RATE_HZ, 2, subtype, *endian, format=container) as sound:
        sound.write(SOUND)
        unclosed = file.getvalue()
    return file.getvalue() if closed else unclosed


def read(folder, kind, data):
    (path := folder / f"A.{kind.split()[0].upper()}").write_bytes(data)
    recording = identify_recording(str(path))
    assert recording.rate_hz == RATE_HZ
    check_parts(recording)
    raw = np.frombuffer(samples_of(recording), np.uint8).copy()
    return complex_samples(raw, recording.sample_format).view("f4").reshape(-1, 2)


@pytest.mark.parametrize("kind", kinds([*EXACT, *LOSSY]))
def test_a_cut_file_gives_the_start_of_the_whole_file_and_a_warning(tmp_path, caplog, kind):
    whole = read(tmp_path, kind, data := encoded(kind))
    assert np.array_equal(whole, SOUND) if kind in EXACT else len(whole) >= FRAMES
    assert not caplog.text
    cut = read(tmp_path, kind, data[: len(data) * 9 // 10])
    # Ogg loses the page that is cut, which lasts up to a second, and FLAC loses a block.
    lost = RATE_HZ if "OGG" in kind else 4096 if "FLAC" in kind or kind in LOSSY else 1000
    assert 0.9 * FRAMES - lost < len(cut) < FRAMES
    kept = len(cut) - (2048 if "ADPCM" in kind else 0)  # its last block is filled up
    assert np.array_equal(cut[:kept], whole[:kept])
    assert "cut short" in caplog.text


@pytest.mark.parametrize("kind", [kind for kind in EXACT if "VOC" not in kind])
def test_a_file_whose_recorder_died_gives_all_that_was_written(tmp_path, caplog, kind):
    found = read(tmp_path, kind, encoded(kind, closed=False))
    assert len(found) == (FRAMES // 4096 * 4096 if "FLAC" in kind else FRAMES)
    assert np.array_equal(found, SOUND[: len(found)])
    assert "never closed" in caplog.text


@pytest.mark.parametrize("place", [0.01, 0.3, 0.5, 0.8])
def test_damage_in_a_flac_is_silence_and_the_rest_keeps_its_time(tmp_path, caplog, place):
    data = bytearray(encoded(kind := "flac FLAC PCM_16"))
    at = int(place * len(data))
    data[at : at + 500] = bytes(500)
    found = read(tmp_path, kind, data)
    wrong = (found != SOUND).any(axis=1)
    assert 0 < wrong.sum() <= 2 * 4096
    assert not found[wrong].any()
    assert "damaged" in caplog.text


@pytest.mark.parametrize("places", [[0.3, 0.6, 0.7], []])
@pytest.mark.parametrize("kind", kinds(LOSSY[1:3]))
def test_damage_in_an_ogg_is_silence_and_the_rest_keeps_its_time(tmp_path, caplog, kind, places):
    """With no place given, the first page of samples is damaged."""
    file = io.BytesIO()
    soundfile.write(file, np.tile(SOUND, (3, 1)), RATE_HZ, kind.split()[2], format="OGG")
    whole = read(tmp_path, kind, data := bytearray(file.getvalue()))
    starts = [page.start() for page in re.finditer(b"OggS", data)]
    for at in [int(place * len(data)) for place in places] or [starts[2] + 500]:
        data[at : at + 100] = bytes(100)
    found = read(tmp_path, kind, data)
    assert len(found) == len(whole)
    assert 0 < (~found.any(axis=1)).sum() <= 1.05 * RATE_HZ * max(len(places), 1)
    # If Opus's first page is lost, libsndfile takes its pre-skip of 6.5 ms from the end instead.
    late = 312 if "OPUS" in kind and not places else 0
    assert np.allclose(found[-20_000:], whole[-20_000 - late : len(whole) - late], atol=1e-3)
    assert "read as silence" in caplog.text


@pytest.mark.parametrize("subtype", soundfile.available_subtypes("OGG"))
def test_an_ogg_of_silence_is_read_whole_though_it_has_few_bytes(tmp_path, caplog, subtype):
    file = io.BytesIO()
    soundfile.write(file, np.zeros(300_001), RATE_HZ, subtype, format="OGG")
    assert len(read(tmp_path, f"ogg OGG {subtype}", file.getvalue())) == 300_001
    assert not caplog.text


def test_an_ogg_that_joined_a_broadcast_gets_no_silence(tmp_path, caplog):
    data = encoded(kind := "ogg OGG VORBIS")
    starts = [page.start() for page in re.finditer(b"OggS", data)]
    assert read(tmp_path, kind, data[: starts[2]] + data[starts[4] :]).any(axis=1).all()
    assert not caplog.text


@pytest.mark.parametrize("kind", kinds(LOSSY[:1]))
def test_an_mp3_with_no_stated_length_is_read_to_its_end(tmp_path, caplog, kind):
    file = io.BytesIO()
    soundfile.write(file, SOUND * (np.arange(FRAMES) < 9000)[:, None], RATE_HZ, format="MP3")
    data = file.getvalue()
    assert len(read(tmp_path, kind, data[data.index(b"\xff\xfb", 4) :])) >= FRAMES
    assert not caplog.text


def mp3_of(rate_hz, mode, has_count=True):
    file = io.BytesIO()
    options = {"format": "MP3", "bitrate_mode": mode, "compression_level": 0.5}
    soundfile.write(file, SOUND, rate_hz, **options)
    data = file.getvalue()
    return data if has_count else data[data.index(data[:2], 4) :]


def mp3_samples(folder, data):
    (path := folder / "a.mp3").write_bytes(data)
    recording = identify_recording(str(path))
    raw = np.frombuffer(samples_of(recording), np.uint8).copy()
    return complex_samples(raw, recording.sample_format)


@pytest.mark.skipif(not kinds(LOSSY[:1]), reason="this libsndfile has no MP3")
@pytest.mark.parametrize("rate_hz", [48_000, 44_100, 22_050])
@pytest.mark.parametrize(
    ("mode", "has_count", "places", "is_removed"),
    [
        ("CONSTANT", True, 3, False), ("CONSTANT", False, 3, False), ("CONSTANT", True, 1, True),
        ("VARIABLE", True, 1, False), ("VARIABLE", True, 1, True),
    ],
)  # fmt: skip
def test_samples_after_damage_in_an_mp3_keep_their_times(
    tmp_path, caplog, rate_hz, mode, has_count, places, is_removed
):
    data, rng = bytearray(mp3_of(rate_hz, mode, has_count)), np.random.default_rng(rate_hz)
    clean = mp3_samples(tmp_path, data)
    assert not caplog.text
    for place in range(places):
        at, size = len(data) * (place + 1) // 5, int(rng.integers(900, 3000))
        data[at : at + size] = b"" if is_removed else rng.bytes(size)
    mended = mp3_samples(tmp_path, data)
    assert len(mended) == len(clean)
    assert np.mean(abs(mended - clean) < 1e-3) > 0.65
    assert abs(mended - clean)[-15_000:].max() < 1e-3
    assert caplog.messages == ["the recording has damaged parts, which are read as silence"]


@pytest.mark.parametrize("kind", kinds(LOSSY[:1]))
def test_tags_between_joined_mp3s_are_no_damage(tmp_path, caplog, kind):
    data, tag = mp3_of(RATE_HZ, "CONSTANT", has_count=False), b"TAG".ljust(128)
    assert len(read(tmp_path, kind, 2 * (data + tag))) == 2 * len(mp3_samples(tmp_path, data))
    assert not caplog.text
