"""Yields on real recordings, and on scenes from an independent simulator.

Each floor lies 1% to 2% under today's figure, or equals a figure under 20. That margin is for
processors that round differently. Raise a floor when its yield rises.
"""

import collections
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import coherer as api
from coherer_dsp.satellite.mode_names import read_mode
from tests.support.running import coherer, program, shared

UNSURE_ALL_CALL = "5dad92936265f5"  # the peers give it, but its last byte is as likely to be f7

EFFORTS = "fast", "balanced", "max"


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize(
    ("name", "rate_hz", "floors"),
    [
        ("modes_1_2400k.cs16", 2.4e6, (8, 8, 8)),
        ("modes_2_2400k.cs16", 2.4e6, (9, 10, 10)),
        ("modes_3_2400k.cs16", 2.4e6, (4, 4, 4)),
        ("modes1_2000k.cu8", 2e6, (368, 376, 376)),
        ("adsb_offair_2m.sigmf-meta", None, (72, 85, 87)),
    ],
)
def test_real_recordings_give_what_the_peers_get(name, rate_hz, floors, effort):
    path = shared(f"recordings/{name}")
    decoded = [message.data.hex() for message in api.decode(path, rate_hz=rate_hz, effort=effort)]
    assert len(decoded) >= floors[EFFORTS.index(effort)]
    if rate_hz:
        listed = shared(f"recordings/{name}.peers.txt").read_text().split()
        listed = [message for message in listed if message != UNSURE_ALL_CALL]
        assert len(set(listed) & set(decoded)) >= 0.99 * len(listed)


def test_the_three_short_recordings_joined_give_messages_that_fit_their_aircraft():
    parts = [np.fromfile(shared(f"recordings/modes_{n}_2400k.cs16"), "<i2") for n in (1, 2, 3)]
    messages = list(api.decode(np.concatenate(parts), effort="max"))
    assert len(messages) >= 25
    altitudes = collections.defaultdict(list)  # by recording, since they lie up to 12 minutes apart
    for message in messages:
        assert message.target >> 20 == 0xA  # they were recorded in the United States
        if "altitude_ft" in message.fields:
            part = int(message.captured_ns * 2.4e-3) // (len(parts[0]) // 2)
            altitudes[part, message.target].append(message.fields["altitude_ft"])
    assert max(max(feet) - min(feet) for feet in altitudes.values()) <= 100
    first_feet = {}
    for (_, target), feet in altitudes.items():  # One aircraft climbs at 2,400 ft a minute.
        assert 0 <= feet[0] - first_feet.setdefault(target, feet[0] - 100) <= 12 * 2400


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
    assert baseline > 3900
    for effort, times in zip(EFFORTS, (1.365, 1.785, 1.87), strict=True):
        result = scored(
            scene, coherer("decode", scene, "--output", "avr", "--effort", effort).stdout
        )
        assert result["right"] >= times * baseline
        assert result["false"] <= 0.0005 * result["right"]
        assert result["duplicates"] == 0
        assert result["radar_code_wrong"] < 0.001 * result["right"]
        assert result["median_timing_error_ns"] <= 25


@pytest.mark.long
def test_the_referee_s_empty_sky_gives_nothing(tmp_path):
    scene = make_scene(tmp_path / "empty.cu8", "--seconds", 5, "--aircraft", 0)
    assert coherer("decode", scene, "--effort", "max").stdout == ""


def referee(script, *arguments):
    """Run one of the referee's scripts, and return the counts that it prints."""
    command = [sys.executable, shared(f"referee/{script}"), *map(str, arguments)]
    printed = subprocess.check_output(command, text=True)
    return {name: int(count) for name, count in re.findall(r"(\w+)=(\d+) ", printed)}


@pytest.mark.long
def test_the_referee_finds_more_right_ais_messages_than_ais_catcher_s_1150(tmp_path):
    scene, lines = tmp_path / "ais.cu8", tmp_path / "ais.txt"
    referee("ais_scene.py", "make", scene)
    flags = "--protocol", "ais", "--rate", 288_000, "--output", "nmea"
    for effort, floor in zip(EFFORTS, (1233, 1357, 1412), strict=True):
        lines.write_text(coherer("decode", scene, *flags, "--effort", effort).stdout)
        result = referee("ais_scene.py", "score", f"{scene}.truth", lines)
        assert result["right"] >= floor
        assert (result["false"], result["duplicates"]) == (0, 0)


@pytest.mark.parametrize(("effort", "floor"), list(zip(EFFORTS, (119, 120, 120), strict=True)))
def test_the_real_ais_audio_gives_more_than_ais_catcher_s_114(effort, floor):
    path = shared("recordings/ais_long_beach_audio.wav")
    assert len(list(api.decode(path, protocol="ais", effort=effort))) >= floor


@pytest.mark.long
@pytest.mark.parametrize(
    ("mode", "floor"),
    [
        ("fsk9600-ax25", 57),
        ("fsk4800-ax100", 52),
        ("afsk1200-ax25", 38),
        ("bpsk1200-ax25", 45),
        ("bpsk9600-ccsds", 54),
    ],
)
def test_the_referee_s_satellite_ladders_give_their_weak_packets(tmp_path, mode, floor):
    scene, lines = tmp_path / "ladder.cf32", tmp_path / "ladder.txt"
    referee("satellite_scene.py", "ladder", scene, "--mode", mode, "--frames", 60)
    flags = "--protocol", "satellite", "--rate", 48_000, "--satellite", f"{scene}.yml"
    lines.write_text(coherer("decode", scene, *flags, "--output", "hex").stdout)
    result = referee("satellite_scene.py", "score", f"{scene}.truth", lines)
    assert result["right"] >= floor
    assert (result["false"], result["duplicates"]) == (0, 0)


@pytest.mark.long
@pytest.mark.parametrize(("mode", "times"), [("fsk9600-ax25", 1.38), ("afsk1200-ax25", 1.88)])
def test_satellite_ladders_give_more_packets_than_dire_wolf(tmp_path, mode, times):
    program("atest")
    referee("satellite_scene.py", "ladder", scene := tmp_path / "ladder.cf32", "--mode", mode,
            "--frames", 60)  # fmt: skip
    flags = "--protocol", "satellite", "--rounds", 1, "--effort", "balanced", "--live-seconds", 0
    table = coherer("bench", scene, *flags).stdout
    ours, peer = (
        int(re.search(rf"^{name} +(\d+) ", table, re.M)[1])
        for name in ("coherer balanced", "Dire Wolf")
    )
    assert ours >= times * peer > 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("effort", "floor", "shared_floor"), [("fast", 235, 212), ("max", 237, 215)]
)
def test_the_real_satellite_recordings_give_more_than_all_peers_215(effort, floor, shared_floor):
    packets = also_from_peers = 0
    for path in sorted(shared("recordings/satellites").glob("*.wav")):
        ours = {m.data.hex() for m in api.decode(path, protocol="satellite", effort=effort)}
        listed = path.with_suffix(".wav.peers.txt")
        packets += len(ours)
        if listed.exists():
            also_from_peers += len(ours.intersection(listed.read_text().split()))
    assert packets >= floor
    assert also_from_peers >= shared_floor


# Short recordings, which between them have every modulation and most framings.
MODES = {
    "tigrisat": "fsk9600-ax25",
    "ty_2": "fsk9600-ax100",
    "tw_1b": "fsk4800-ax100-rs",
    "trisat": "fsk9766-ccsds-dual-dsn",
    "gomx_1": "afsk4800-u482c-tones2400+4800",
    "tanusha3_pm": "afsk1200-ax25",
    "duchifat_3": "bpsk9600-ax25",
    "gr01": "bpsk1200-ax25",
}


@pytest.mark.parametrize("given", [True, False], ids=["mode given", "mode found"])
@pytest.mark.parametrize("name", MODES)
def test_a_real_satellite_recording_gives_all_that_the_peers_get_once(name, given):
    path = shared(f"recordings/satellites/{name}.wav")
    peers = shared(f"recordings/satellites/{name}.wav.peers.txt").read_text().split()
    settings = {"mode": [MODES[name]]} if given else {}
    with api.decode(path, protocol="satellite", effort="max", settings=settings) as decoding:
        messages = list(decoding)
    assert {message.data.hex() for message in messages} >= set(peers)
    assert len({message.captured_ns // 10**7 for message in messages}) == len(messages)
    for message in messages:
        found, sent = read_mode(message.fields["mode"]), read_mode(MODES[name])
        assert (found.modulation, found.framing) == (sent.modulation, sent.framing)
        assert found.baud == pytest.approx(sent.baud, rel=1e-3)
