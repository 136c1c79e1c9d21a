import io
import json
import struct
import tarfile
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest
import soundfile

from coherer_core.errors import InputError
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.frontend.format_detection import detect_format
from coherer_dsp.recordings import iq_recorder
from coherer_dsp.recordings.file_names import parse_file_name
from coherer_dsp.recordings.identification import identify_recording
from coherer_dsp.recordings.iq_recorder import IqRecorder
from tests.support.frames import SIGNAL
from tests.support.running import shared

META = {
    "global": {"core:datatype": "ci16_le", "core:sample_rate": 2e6, "core:author": "Zoë"},
    "captures": [{"core:sample_start": 0, "core:datetime": "2026-01-02T03:04:05.678901Z"}],
}


def sigmf(folder, data):
    (folder / "é 1.0.sigmf-data").write_bytes(bytes(16))
    (folder / "é 1.0.sigmf-meta").write_bytes(data)
    return str(folder / "é 1.0.sigmf-data")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sigmf_gives_format_rate_and_start_however_it_was_saved(tmp_path, encoding):
    text = json.dumps(META, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    found = identify_recording(sigmf(tmp_path, text.encode(encoding)))
    assert (found.sample_format, found.rate_hz, found.size) == (SampleFormat.CS16, 2e6, 16)
    assert found.start_ns == 1_767_323_045_678_901_000


def test_a_format_that_is_given_overrides_sigmf(tmp_path):
    found = identify_recording(sigmf(tmp_path, json.dumps(META).encode()), "cu8")
    assert found.sample_format is SampleFormat.CU8


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid SigMF"),
        ("[]", "Expected `object`"),
        pytest.param("[" * 100_000, "not valid SigMF", id="deep"),
        ('{"global": {}}', "core:datatype"),
        ('{"global": {"core:datatype": "rf32_le"}}', "rf32_le"),
        ('{"global": {"core:datatype": "cu8", "core:sample_rate": "fast"}}', "core:sample_rate"),
        ('{"global": {"core:datatype": "cu8", "core:num_channels": 2}}', "several channels"),
    ],
)
def test_broken_sigmf_names_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        identify_recording(sigmf(tmp_path, text.encode()))


def test_half_a_sigmf_pair_names_the_missing_file(tmp_path):
    (tmp_path / "a.sigmf-data").touch()
    with pytest.raises(InputError, match=r"a\.sigmf-meta"):
        identify_recording(str(tmp_path / "a.sigmf-data"))


START_NS = 1_767_323_045 * 10**9
PAIRS = np.random.default_rng(0).integers(-3000, 3000, (500, 2)).astype("<i2")
AUXI = b"auxi" + struct.pack("<I8H16xI128x", 164, 2026, 1, 5, 2, 3, 4, 5, 0, 1_089_500_000)
LIST = b"LIST" + struct.pack("<I", 4) + b"INFO"


def samples_of(recording):
    with recording.open() as stream:
        data = io.BufferedReader(stream).read(1 << 22)
    assert len(data) == recording.size
    return data


def wav(before=b"", stated=PAIRS.nbytes, after=b""):
    form = b"fmt " + struct.pack("<IHHIIHH", 16, 1, 2, 2_400_000, 9_600_000, 4, 16)
    body = b"WAVE" + form + before + b"data" + struct.pack("<I", stated) + PAIRS.tobytes() + after
    return b"RIFF" + struct.pack("<I", len(body) if stated else 0) + body


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gqrx_20260102_030405_1090000000_2400000_fc.raw", (3, 2.4e6, 1090e6, START_NS)),
        ("SDRSharp_20260102_030405Z_1090000000Hz_IQ.wav", (None, None, 1090e6, START_NS)),
        ("HDSDR_20260102_030405Z_162000kHz_RF.wav", (None, None, 162e6, START_NS)),
        ("baseband_1089500000Hz_04-04-05_02-01-2026.wav", (None, None, 1089.5e6, START_NS)),
        ("g001_1090M_2400k.cu8", (0, 2.4e6, 1090e6, 0)),
        ("sky_2.4M.CS8", (1, None, 2.4e6, 0)),
        ("sky_1.09GHz_8Msps_20261399_030405Z.cs16", (2, 8e6, 1090e6, 0)),
        ("2026-01-02_03-04-05_48000SPS_437500000Hz.s16", (2, 48e3, 437.5e6, START_NS)),
        ("2026-01-02_03-04-05-007_48000SPS_5Hz.ziq", (None, 48e3, 5, START_NS + 7 * 10**6)),
        ("sigdigger_20260102_030405Z_48000_162000000_float32_iq.raw", (3, 48e3, 162e6, START_NS)),
        ("gqrx_20260102_030405_145800000.wav", (None, None, 145.8e6, START_NS)),
        ("SDRconnect_IQ_20260102_040405_162000000HZ.wav", (None, None, 162e6, START_NS)),
        ("02-Jan-2026 040405.000 162.550MHz 000.wav", (None, None, 162.55e6, START_NS)),
        ("rec0_2026-01-02T03_04_05_000.sdriq", (None, None, None, START_NS)),
        ("ISS_2026-01-02_04-04-05.wav", (None, None, None, START_NS)),
        ("HackRF-20260102_040405-1_090GHz-2_400MSps-2MHz.complex16s", (1, 2.4e6, 1090e6, START_NS)),
        ("r820k_take 2.cu8", (0, None, None, 0)),
    ],
)
def test_a_recorder_s_name_gives_format_rate_centre_and_start(name, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        named = parse_file_name(Path(name))
    time.tzset()
    assert named == expected


@pytest.mark.parametrize(
    "data",
    [wav(), wav(AUXI), wav(after=LIST), wav(stated=0), wav(stated=400), wav(stated=2**32 - 1)],
    ids=["plain", "auxi", "trailer", "size 0", "stale size", "streamed"],
)
def test_a_wav_gives_all_its_samples_and_nothing_else_whatever_its_size_says(tmp_path, data):
    (tmp_path / "é.wav").write_bytes(data)
    found = identify_recording(str(tmp_path / "é.wav"))
    assert (samples_of(found), found.rate_hz) == (PAIRS.tobytes(), 2.4e6)
    assert (found.centre_hz, found.start_ns) == (
        (1089.5e6, START_NS) if AUXI in data else (None, 0)
    )


def test_a_wav_whose_size_has_wrapped_is_read_whole(tmp_path):
    with (tmp_path / "a.wav").open("wb") as file:
        file.write(wav())
        file.seek(2**32, io.SEEK_CUR)
        file.write(LIST)
    assert identify_recording(str(tmp_path / "a.wav")).size == 2**32 + PAIRS.nbytes


@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        ("RF64", "PCM_16"),
        ("WAVEX", "PCM_24"),
        ("WAV", "FLOAT"),
        ("WAV", "DOUBLE"),
        ("FLAC", "PCM_16"),
    ],
)
def test_every_coding_gives_the_same_values(tmp_path, container, subtype):
    soundfile.write(tmp_path / "a.bin", PAIRS / 32768, 288_000, subtype, format=container)
    found = identify_recording(str(tmp_path / "a.bin"))
    values = np.frombuffer(samples_of(found), found.sample_format.dtype)
    scale = 32768 if found.sample_format is SampleFormat.CF32 else 1
    assert (values * scale).tolist() == PAIRS.ravel().tolist()


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.wav", b"", "convert it to WAV"),
        ("a.wav", wav()[:30], "convert it to WAV"),
        ("a.sigmf", b"\x1f\x8b" + bytes(range(256)) * 9, "plain tar"),
    ],
    ids=["empty", "cut", "compressed"],
)
def test_a_broken_container_names_its_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=cause):
        identify_recording(str(tmp_path / name))


def test_a_sigmf_archive_is_read_in_place(tmp_path):
    (tmp_path / "é").mkdir()
    Path(sigmf(tmp_path / "é", json.dumps(META).encode())).write_bytes(PAIRS.tobytes())
    with tarfile.open(tmp_path / "a.sigmf", "w") as archive:
        archive.add(tmp_path / "é", "é")
    found = identify_recording(str(tmp_path / "a.sigmf"))
    assert (samples_of(found), found.rate_hz) == (PAIRS.tobytes(), 2e6)


@pytest.mark.parametrize("sample_format", SampleFormat)
@pytest.mark.parametrize("noise", [0.006, 0.03, 0.15])
def test_the_sample_format_is_detected(sample_format, noise):
    air = np.random.default_rng(0).normal(0.01, noise, 40_000).astype("f4").view("c8")
    assert detect_format(quantise(air, sample_format).view(np.uint8)) is sample_format


@pytest.mark.parametrize("sample_format", SampleFormat)
def test_no_level_carrier_or_clipping_passes_for_another_format(sample_format):
    noise = np.random.default_rng(0).normal(0, 1, 20_000).astype("f4").view("c8")
    carrier = np.exp(0.37j * np.arange(len(noise)))
    for level in (0.001, 0.01, 0.1, 0.3, 0.6, 1, 2, 10, 100):
        for amplitude in (0, 0.5, 0.9, 1, 1.2, 3, 30):
            air = (level * noise + amplitude * carrier).astype("c8")
            found = detect_format(quantise(air, sample_format).view(np.uint8))
            assert found in (None, sample_format), (level, amplitude)


def test_the_iq_recorder_writes_i_before_q(tmp_path):
    signal = msgspec.structs.replace(SIGNAL, sample_format=SampleFormat.CS16, mirrored=True)
    recorder = IqRecorder(tmp_path, 100_000, signal, 1088e6)
    recorder.put(0, START_NS, PAIRS[:, ::-1].tobytes())
    recorder.close()
    assert samples_of(identify_recording(str(*tmp_path.glob("*-meta")))) == PAIRS.tobytes()


@pytest.mark.parametrize(
    "name", ["modes1_2000k.cu8", "modes_1_2400k.cs16", "adsb_offair_2m.sigmf-data"]
)
def test_the_sample_format_of_a_real_recording_is_detected(name):
    found = identify_recording(str(shared(f"recordings/{name}")))
    assert detect_format(np.fromfile(found.path, np.uint8)) is found.sample_format


def test_the_iq_recorder_keeps_the_latest_samples_in_its_limit_and_splits_at_a_loss(tmp_path):
    (tmp_path / "mine.sigmf-data").write_bytes(b"kept")
    stream = np.random.default_rng(0).bytes(300_000)
    recorder = IqRecorder(tmp_path, 100_000, SIGNAL, 1090e6)
    for at in range(0, 290_000, 10_000):
        recorder.put(at // 2, START_NS + at, stream[at : at + 10_000])
    recorder.put(10**6, START_NS + 10**9, stream[290_000:])
    recorder.close()
    parts = [identify_recording(str(path)) for path in sorted(tmp_path.glob("coherer*-meta"))]
    kept = b"".join(map(samples_of, parts))
    assert stream.endswith(kept)
    assert 50_000 < len(kept) < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000
    assert (parts[-1].size, parts[-1].start_ns) == (10_000, START_NS + 10**9)
    assert (parts[-1].centre_hz, (tmp_path / "mine.sigmf-data").read_bytes()) == (1090e6, b"kept")


def test_the_recorder_logs_any_error_and_its_thread_goes_on(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(iq_recorder, "RETRY_S", 0)
    recorder = IqRecorder(tmp_path, 100_000, SIGNAL, 1090e6)
    recorder.put(0, 10**21, bytes(100))  # a time that has no date
    recorder.put(50, 0, bytes(200))
    recorder.close()
    assert "cannot record" in caplog.text
    assert [path.stat().st_size for path in tmp_path.glob("*-data")] == [200]
