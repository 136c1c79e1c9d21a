"""Folders of recordings, and the pieces of a run."""

import json

import msgspec
import numpy as np
import pytest

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings import sigmf_metadata
from coherer_dsp.recordings.finding import find_recordings
from coherer_dsp.recordings.identification import identify_recording
from coherer_dsp.recordings.iq_recorder import IqRecorder
from coherer_dsp.recordings.recording import Recording, Segment
from coherer_dsp.recordings.sigmf_metadata import CaptureStart
from coherer_dsp.recordings.timeline import arrange_captures
from coherer_dsp.sources import OfflineSource
from tests.dsp.recordings.test_recordings import START_NS, samples_of
from tests.support.frames import SIGNAL

NOISE = np.random.default_rng(0).bytes(300_000)
RATE_HZ = 100


def names(*paths):
    return [found.name for found in find_recordings(paths)]


def piece(folder, number, start_s, samples=1000, rate_hz=RATE_HZ, index=None):
    path = folder / f"coherer-{number:08d}-20260102_0304{5 + int(start_s) % 50:02d}Z.sigmf-meta"
    start = CaptureStart(0, START_NS + round(start_s * 1e9), index)
    path.write_bytes(sigmf_metadata.write(SampleFormat.CU8, rate_hz, 1e9, 0, captures=[start]))
    path.with_suffix(".sigmf-data").write_bytes(NOISE[: 2 * samples])
    return path


def arranged(recording):
    return arrange_captures(recording, recording.rate_hz, lambda _: 0)


def unbroken_runs(recording):
    """Return the start, in seconds, and the samples of each run that a decoder sees unbroken."""
    recording, found, clock = arranged(recording), [], 0
    with recording.open() as file:
        source = OfflineSource(file, RATE_HZ, recording.start_ns, recording.segments, 2)
        while True:
            samples = sum(iter(lambda: source.readinto(memoryview(bytearray(998))), 0)) // 2
            found.append((round((source.clock(clock)[0] - START_NS) * 1e-9, 3), samples))
            if not (pause := source.resume()):
                return found
            clock += samples + pause.samples


def test_a_folder_gives_its_recordings_once_each_and_no_other_file(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    wanted = ["B.CS16", "R.SIGMF-META", "a.cu8", "n.sigmf-meta", "odd.xyz", "sub/a.cu8"]
    others = ["R.Sigmf-Data", "n.dat", "._a.cu8", "a.cu8.truth", "a.cu8.beast", "plot.png"]
    for name in wanted + others:
        (tmp_path / name).write_bytes(NOISE[:100])
    (tmp_path / "README").write_text("Zoë's flights\n")
    (tmp_path / "n.sigmf-meta").write_text(json.dumps({"global": {"core:dataset": "n.dat"}}))
    assert names(tmp_path) == names(tmp_path, tmp_path / "a.cu8") == wanted


def test_equal_names_get_their_folders_and_a_bad_file_fails_alone(tmp_path):
    for name in "xy":
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.cu8").write_bytes(NOISE[:100])
    missing, *good = find_recordings([tmp_path / "b.cu8", tmp_path / "x", tmp_path / "y"])
    assert [(found.name, found.identify().size) for found in good] == [
        ("x/a.cu8", 100),
        ("y/a.cu8", 100),
    ]
    with pytest.raises(InputError, match=r"b\.cu8"):
        missing.identify()
    with pytest.raises(InputError, match="holds 2 recordings"):
        identify_recording(str(tmp_path))


def test_the_recorder_s_pieces_are_one_recording_by_folder_or_by_name(tmp_path):
    recorder = IqRecorder(tmp_path, 100_000, SIGNAL, 1090e6)
    for at in range(0, len(NOISE), 10_000):
        recorder.put(at // 2, START_NS + round(at / 2 / SIGNAL.rate_hz * 1e9), NOISE[at:][:10_000])
    recorder.close()
    recording = identify_recording(str(tmp_path))
    (by_name,) = find_recordings(sorted(tmp_path.iterdir(), reverse=True))
    assert by_name.identify() == recording
    assert len(recording.files) > 2
    assert samples_of(recording) == NOISE[-recording.size :]
    deleted_ns = (len(NOISE) - recording.size) / 2 / SIGNAL.rate_hz * 1e9
    (segment,) = arranged(recording).segments
    assert segment.start_ns - START_NS == pytest.approx(deleted_ns, abs=1000)
    assert msgspec.json.decode(msgspec.json.encode(recording), type=Recording) == recording


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([(7, 0), (8, 10.004), (9, 20.001, 300)], [[(0, 2300)]]),
        ([(1, 0), (2, 1), (3, 2, 300)], [[(0, 2300)]]),
        ([(1, 0, 400), (2, 4.02), (3, 14.02)], [[(0, 400), (4.02, 2000)]]),
        ([(1, 0), (3, 20)], [[(0, 1000), (20, 1000)]]),
        ([(1, 0), (2, 10), (3, 9000), (4, 9010), (5, 9020, 0)], [[(0, 2000)], [(9000, 2000)]]),
        ([(1, 0, 1000, 100, 50), (2, 12, 1000, 100, 1050)], [[(0, 2000)]]),
        ([(1, 0, 1000, 100, 0), (2, 10.01, 1000, 100, 1001)], [[(0, 1000), (10.01, 1000)]]),
    ],
    ids=["drift", "fast replay", "loss", "missing piece", "two runs", "counted", "counted loss"],
)
def test_a_run_breaks_only_where_samples_are_missing(tmp_path, pieces, expected):
    for each in pieces:
        piece(tmp_path, *each)
    assert [unbroken_runs(found.identify()) for found in find_recordings([tmp_path])] == expected


def test_each_piece_keeps_its_own_time_when_the_clock_drifts(tmp_path):
    piece(tmp_path, 1, 0)
    piece(tmp_path, 2, 10.004)
    later = arranged(identify_recording(str(tmp_path))).segments[1]
    assert later == Segment(1000, 0, START_NS + 10_004_000_000, seamless=True)


def test_another_rate_or_a_count_that_starts_again_is_another_recording(tmp_path):
    firsts = [piece(tmp_path, 1, 0), piece(tmp_path, 2, 10, 1000, 200, 0)]
    firsts.append(piece(tmp_path, 3, 20, 1000, 200, 0))
    assert names(tmp_path) == [path.name for path in firsts]


@pytest.mark.parametrize("metadata", [None, b"", b'{"global": {'])
def test_a_torn_last_piece_gives_its_whole_samples(tmp_path, caplog, metadata):
    piece(tmp_path, 1, 0.5)
    last = piece(tmp_path, 2, 10.5)
    last.unlink() if metadata is None else last.write_bytes(metadata)
    last.with_suffix(".sigmf-data").write_bytes(NOISE[:601])
    assert unbroken_runs(identify_recording(str(tmp_path))) == [(0.5, 1300)]
    assert "lost its metadata" in caplog.text
    assert "middle of a sample" in caplog.text


def test_written_settings_and_captures_are_read_back(tmp_path):
    settings = {"input": {"protocol": "ais"}, "decoder": {"lat": 1, "lon": 2}}
    text = sigmf_metadata.write(
        SampleFormat.CU8, RATE_HZ, 1e9, START_NS, settings=settings, description="é",
        annotations=[{"core:sample_start": 9}, {"core:sample_start": 2}],
        captures=[CaptureStart(0, START_NS, 700), CaptureStart(40, START_NS + 10**9, 800)],
    )  # fmt: skip
    (tmp_path / "a.sigmf-meta").write_bytes(text)
    (tmp_path / "a.sigmf-data").write_bytes(NOISE[:200])
    recording = identify_recording(str(tmp_path))
    assert (recording.settings, unbroken_runs(recording)) == (settings, [(0, 40), (1, 60)])
    assert [each["core:sample_start"] for each in json.loads(text)["annotations"]] == [2, 9]
