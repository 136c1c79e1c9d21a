"""SigMF beyond one plain capture."""

import io
import json
import tarfile

import numpy as np
import pytest

from coherer_core.errors import InputError
from coherer_core.frames.samples import complex_samples
from coherer_dsp.recordings.identification import identify_recording
from coherer_dsp.recordings.recording import Segment
from coherer_dsp.recordings.timeline import arrange_captures

DATA = bytes(range(200))
HOUR = "2026-01-02T03:"
START_NS = 1_767_322_800 * 10**9


def core(fields):
    return {f"core:{name}": value for name, value in fields.items()}


def write(folder, captures=(), data=DATA, data_name="a.sigmf-data", **whole):
    meta = {"global": core({"datatype": "cu8"} | whole), "captures": list(map(core, captures))}
    (folder / "a.sigmf-meta").write_text(json.dumps(meta))
    if data is not None:
        (folder / data_name).write_bytes(data)
    return str(folder / "a.sigmf-meta")


def samples_of(recording):
    with recording.open() as stream:
        data = io.BufferedReader(stream).read(1 << 20)
    assert len(data) == recording.size
    return data


@pytest.mark.parametrize("archived", [False, True])
def test_a_named_dataset_is_read_without_its_headers_and_trailer(tmp_path, archived):
    captures = [{"sample_start": 0, "header_bytes": 3}, {"sample_start": 30, "header_bytes": 5}]
    data = b"hdr" + DATA[:60] + b"again" + DATA[60:] + b"the end"
    path = write(tmp_path, captures, data, "é.dat", dataset="é.dat", trailing_bytes=7)
    if archived:
        with tarfile.open(path := tmp_path / "a.sigmf", "w") as archive:
            for name in ("é.dat", "a.sigmf-meta"):
                archive.add(tmp_path / name, f"a/{name}")
    assert samples_of(identify_recording(str(path))) == DATA


@pytest.mark.parametrize("order", ["_le", "_be"])
@pytest.mark.parametrize("number", ["f32", "f64", "i32", "i16", "u32", "u16"])
def test_every_complex_datatype_gives_the_same_values(tmp_path, number, order):
    values, bits = np.array([-1, -0.5, 0, 0.25, 2**-15, 0.75]), int(number[1:])
    stored = values if number[0] == "f" else (values + (number[0] == "u")) * 2 ** (bits - 1)
    data = stored.astype(f"{'<' if order == '_le' else '>'}{number[0]}{bits // 8}").tobytes()
    found = identify_recording(write(tmp_path, data=data, datatype=f"c{number}{order}"))
    raw = np.frombuffer(samples_of(found), np.uint8).copy()
    assert complex_samples(raw, found.sample_format).view("f4").tolist() == values.tolist()


def at(start, time=None, **more):
    return {"sample_start": start, **({"datetime": f"{HOUR}{time}Z"} if time else {}), **more}


@pytest.mark.parametrize(
    ("captures", "whole", "segments"),
    [
        ([at(0, "00:00"), at(40, "01:00")], {}, [(40, 0, 0), (60, 5960, 60)]),
        ([at(40, "01:00"), at(0, "00:00")], {}, [(40, 0, 0), (60, 5960, 60)]),
        ([at(500, "00:00"), at(540, "01:00")], {"offset": 500}, [(40, 0, 0), (60, 5960, 60)]),
        ([at(0, "00:00"), at(40, "01:00")], {"offset": 30}, [(40, 0, 0), (60, 5960, 60)]),
        ([at(0, "00:00"), at(40, "00:00.4004"), at(50)], {}, [(100, 0, 0)]),
        ([at(40, "00:01")], {}, [(100, 0, 0.6)]),
        ([at(40, "00:01", global_index=9000)], {}, [(100, 0, 0.6)]),
        ([at(0), at(40, "00:01")], {}, [(100, 0, 0.6)]),
        ([at(0, "00:00"), at(40, global_index=90)], {}, [(40, 0, 0), (60, 50, 0.9)]),
        (
            [at(0, "00:00", global_index=700), at(40, "00:01", global_index=790), at(50)],
            {},
            [(40, 0, 0), (60, 50, 1)],
        ),
        ([at(0, "00:00"), at(40, "00:09"), at(40, "00:05")], {}, [(40, 0, 0), (60, 460, 5)]),
        ([at(0, "00:10"), at(40, "00:00")], {}, [(40, 0, 10), (60, 1040, 0)]),
        ([at(0, "00:00"), at(400, "01:00")], {}, [(100, 0, 0)]),
        ([at(0, "00:00"), at(10, frequency=9), at(40, frequency=1)], {},
         [(10, 0, 0), (60, 30, 0.4)]),
    ],
    ids=[
        "pause", "unsorted", "offset", "relative to the dataset", "rounded", "late first capture",
        "late first index", "first undated", "lost", "lost and dated", "empty", "backwards", "cut",
        "tuned away",
    ],
)  # fmt: skip
def test_each_capture_has_its_own_time(tmp_path, captures, whole, segments):
    """At 100 samples a second, each segment is its samples, the pause before it, and its start."""
    found = identify_recording(write(tmp_path, captures, **whole))
    arranged = arrange_captures(found, 100, lambda centre_hz: None if centre_hz == 9 else 0)
    assert arranged.segments == tuple(
        Segment(samples, pause, START_NS + round(start_s * 1e9))
        for samples, pause, start_s in segments
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"data": None, "metadata_only": True}, "core:metadata_only"),
        ({"data": None, "dataset": "b.dat"}, "core:dataset 'b.dat'"),
        ({"data": None, "dataset": "../a.dat"}, "no file of that name is in its folder"),
        ({"datatype": "ri16_le"}, "real and not I and Q"),
        ({"datatype": "ci12_le"}, "does not define"),
        ({"num_channels": 2}, "core:num_channels 2"),
        ({"trailing_bytes": 200}, "leaves no samples"),
        ({"trailing_bytes": -1}, "core:trailing_bytes"),
        ({"captures": [at(0), {"frequency": 1}]}, "without core:sample_start"),
        ({"captures": [at(0), at(5, "61:00")]}, r"captures\[1\].core:datetime"),
    ],
)
def test_an_unreadable_recording_gives_an_error_that_names_the_cause(tmp_path, given, cause):
    with pytest.raises(InputError, match=cause):
        identify_recording(write(tmp_path, **given))


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ({"dataset": "renamed.sigmf-data"}, "reading a.sigmf-data"),
        ({"extensions": [{"name": "x", "version": "1.0.0", "optional": False}]}, "extension 'x'"),
        ({"captures": [at(0), at(101)]}, "end before the last 1 of the captures"),
    ],
)
def test_ignored_metadata_gets_a_warning(tmp_path, caplog, given, warning):
    assert samples_of(identify_recording(write(tmp_path, **given))) == DATA
    assert warning in caplog.text


def test_numbers_may_be_written_with_a_point_or_as_text(tmp_path):
    found = identify_recording(write(tmp_path, [at(0.0), at("40")], sample_rate="2400000"))
    assert (found.rate_hz, [capture.samples for capture in found.captures]) == (2.4e6, [40, 60])


def test_several_recordings_or_a_compressed_archive_are_refused(tmp_path):
    with tarfile.open(tmp_path / "two.sigmf", "w") as archive:
        for name in "ab":
            archive.add(write(tmp_path), f"{name}.sigmf-meta")
    causes = {"two.sigmf": "2 recordings", "a.sigmf-collection": "a SigMF collection"}
    for name, cause in (causes | {"a.sigmf.gz": "compressed"}).items():
        (tmp_path / name).touch()
        with pytest.raises(InputError, match=cause):
            identify_recording(str(tmp_path / name))
