"""The same samples, however they were recorded."""

import json
import tarfile

import numpy as np
import pytest
import soundfile

from coherer_bench.modes.scene import Scene
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from tests.support.running import coherer, refusal, shared

pytestmark = pytest.mark.long

RATE = 2_400_000


def heard(*arguments):
    return coherer("decode", *arguments, "--output", "avr").stdout


def test_every_container_gives_the_same_messages(tmp_path):
    Scene(seconds=0.3).write(tmp_path / "a.cs16", SampleFormat.CS16)
    pairs = np.fromfile(tmp_path / "a.cs16", "<i2").reshape(-1, 2)
    meta = {"global": {"core:datatype": "ci16_le", "core:sample_rate": RATE}}
    (tmp_path / "a.sigmf-meta").write_text(json.dumps(meta))
    pairs.tofile(tmp_path / "a.sigmf-data")
    with tarfile.open(tmp_path / "a.sigmf", "w") as archive:
        for name in ("a.sigmf-meta", "a.sigmf-data"):
            archive.add(tmp_path / name, f"a/{name}")
    soundfile.write(tmp_path / "a.wav", pairs, RATE)
    soundfile.write(tmp_path / "a.rf64", pairs, RATE, "PCM_24", format="RF64")
    soundfile.write(tmp_path / "a.flac", pairs, RATE // 1000)  # FLAC cannot hold the true rate
    pairs[:, ::-1].tofile(tmp_path / "swapped.cs16")
    expected = heard(tmp_path / "a.cs16")
    assert len(expected.split()) > 100
    for name in ("a.sigmf-meta", "a.sigmf", "a.wav", "a.rf64"):
        assert heard(tmp_path / name) == expected
    assert heard(tmp_path / "a.flac", "--rate", RATE) == expected
    swapped = heard(tmp_path / "swapped.cs16", "--swap-iq").split()
    assert len(set(swapped) & set(expected.split())) > 0.98 * len(swapped) > 100


@pytest.mark.parametrize("swap", [False, True])
def test_a_recording_that_is_off_centre_is_heard_or_refused(tmp_path, swap):
    air = np.concatenate([part for part, _ in Scene(seconds=0.3, rate_hz=10e6).render()])
    quantise(air, SampleFormat.CS16).tofile(tmp_path / "centred.cs16")
    air *= np.exp(2j * np.pi * 0.25 * np.arange(len(air)))
    path, flags = tmp_path / "a_1087.5M_10000k.cs16", ["--swap-iq"] * swap
    quantise(1j * air.conj() if swap else air, SampleFormat.CS16).tofile(path)
    centred = len(heard(tmp_path / "centred.cs16", "--rate", 10e6).split())
    assert len(heard(path, *flags).split()) > 0.95 * centred > 100
    assert "leaves out Mode S" in refusal("decode", path, "--centre", 1080e6)


def test_samples_that_look_like_another_format_get_a_warning(sky):
    assert "give --format cu8" in coherer("decode", sky, "--format", "cs8").stderr


def test_sbs_lines_have_the_layout_of_a_real_log(sky):
    def layouts(text):
        rows = [line.split(",") for line in text.splitlines() if line.startswith("MSG")]
        assert {len(row) for row in rows} == {22}
        return {(row[1], n) for row in rows for n, value in enumerate(row[:18]) if value}

    theirs = layouts(shared("recordings/ulss7.sbs").read_text())
    ours = layouts(coherer("decode", sky, "--output", "sbs").stdout)
    assert {(kind, n) for kind, n in ours if kind in "3478"} <= theirs
    assert {("1", 10), ("3", 14), ("4", 12), ("5", 11), ("6", 17)} <= ours & theirs
