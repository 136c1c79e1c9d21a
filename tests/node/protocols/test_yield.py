"""Real recordings, and scenes from a simulator that is not ours."""

import collections
import json
import subprocess
import sys

import numpy as np
import pytest

import coherer as api
from tests.support.running import coherer, program, shared

UNSURE_ALL_CALL = "5dad92936265f5"  # the peers give it, but its last byte is as likely to be f7


@pytest.mark.parametrize("effort", ["fast", "balanced", "max"])
@pytest.mark.parametrize(
    ("name", "rate_hz", "least"),
    [
        ("modes_1_2400k.cs16", 2.4e6, 4),
        ("modes_2_2400k.cs16", 2.4e6, 6),
        ("modes_3_2400k.cs16", 2.4e6, 4),
        ("modes1_2000k.cu8", 2e6, 345),
        ("adsb_offair_2m.sigmf-meta", None, 17),
    ],
)
def test_real_recordings_give_what_the_peers_get(name, rate_hz, least, effort):
    path = shared(f"recordings/{name}")
    decoded = [message.data.hex() for message in api.decode(path, rate_hz=rate_hz, effort=effort)]
    assert len(decoded) >= least
    if rate_hz:
        listed = shared(f"recordings/{name}.peers.txt").read_text().split()
        listed = [message for message in listed if message != UNSURE_ALL_CALL]
        assert len(set(listed) & set(decoded)) >= 0.9 * len(listed)


def test_the_three_short_recordings_joined_give_messages_that_fit_their_aircraft():
    parts = [np.fromfile(shared(f"recordings/modes_{n}_2400k.cs16"), "<i2") for n in (1, 2, 3)]
    messages = list(api.decode(np.concatenate(parts), effort="max"))
    assert len(messages) >= 22
    altitudes = collections.defaultdict(list)
    for message in messages:
        assert message.target >> 20 == 0xA  # they were recorded in the United States
        if "altitude_ft" in message.fields:
            altitudes[message.target].append(message.fields["altitude_ft"])
    assert max(max(feet) - min(feet) for feet in altitudes.values()) <= 100


@pytest.mark.parametrize(
    ("ci", "folder_is_there", "outcome"),
    [
        ("true", True, pytest.fail),
        ("true", False, pytest.skip),
        ("", True, pytest.skip),
        ("", False, pytest.skip),
    ],
)
def test_a_missing_recording_fails_in_ci_unless_the_whole_folder_is_missing(
    tmp_path, monkeypatch, ci, folder_is_there, outcome
):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="gone") as raised:
        shared("recordings/gone.cu8", tmp_path if folder_is_there else tmp_path / "absent")
    assert raised.type is outcome.Exception


def make_scene(path, *flags):
    subprocess.run(
        [sys.executable, shared("referee/modes_scene.py"), path, *map(str, flags)], check=True
    )
    return path


def scored(scene, lines):
    scene.with_suffix(".txt").write_text(lines)
    command = [
        sys.executable,
        shared("referee/modes_score.py"),
        f"{scene}.truth",
        scene.with_suffix(".txt"),
        "--json",
    ]
    return json.loads(subprocess.check_output(command))


@pytest.mark.long
def test_the_referee_finds_more_right_than_from_the_baseline(tmp_path):
    scene = make_scene(tmp_path / "busy.cu8", "--seconds", 5, "--seed", 11)
    command = [program("dump1090-mutability"), "--ifile", scene, "--raw", "--mlat", "--fix"]
    baseline = scored(scene, subprocess.check_output(command, text=True))["right"]
    for effort, times in (("fast", 1.15), ("balanced", 1.4), ("max", 1.5)):
        result = scored(
            scene, coherer("decode", scene, "--output", "avr", "--effort", effort).stdout
        )
        assert result["right"] >= times * baseline
        assert result["false"] <= 0.0005 * result["right"]
        assert result["duplicates"] == 0
        assert result["radar_code_wrong"] < 0.001 * result["right"]
        assert result["median_timing_error_ns"] <= 25


def test_the_referee_s_empty_sky_gives_nothing(tmp_path):
    scene = make_scene(tmp_path / "empty.cu8", "--seconds", 5, "--aircraft", 0)
    assert coherer("decode", scene, "--effort", "max").stdout == ""
