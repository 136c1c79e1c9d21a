"""Test AIS through the whole node."""

import json
import socket
import subprocess

import numpy as np
import pytest
import soundfile

import coherer as api
from coherer_bench.ais import scoring
from coherer_bench.ais.scene import Scene
from coherer_bench.sim.scenes import read_truth
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from coherer_core.records.reasons import Policy
from tests.support.nodes import Node
from tests.support.running import coherer, program, refusal, shared
from tests.support.servers import Central
from tests.support.ships import OTHER, SHIP, air_of, beacon

pytestmark = pytest.mark.long

AIS = "--protocol", "ais"
RATE = "--rate", 288_000


@pytest.fixture(scope="module")
def harbour(tmp_path_factory):
    path = tmp_path_factory.mktemp("harbour") / "harbour.cu8"
    coherer("synth", path, *AIS, "--seconds", 8, "--ships", 160)
    return path


def count_correct(path, *flags):
    lines = coherer("decode", path, *AIS, "--output", "nmea", *flags).stdout
    result = scoring.score(read_truth(path, "ais"), lines)
    assert (result.false, result.duplicates) == ([], 0)
    return len(result.right)


def test_more_effort_decodes_more_messages(harbour):
    fast, balanced, most = (
        count_correct(harbour, "--effort", e) for e in ("fast", "balanced", "max")
    )
    assert 0.6 * len(read_truth(harbour, "ais")) < fast < balanced <= most


@pytest.mark.parametrize(("rate_hz", "ppm"), [(96e3, 0), (250e3, 50), (1536e3, -50), (10e6, 0)])
def test_other_rates_and_tuning_errors_decode_about_as_many_messages(tmp_path, rate_hz, ppm):
    seconds = 1 if rate_hz > 2e6 else 4
    Scene(seconds, 160).write(tmp_path / "usual.cu8")
    Scene(seconds, 160, rate_hz, ppm=ppm).write(tmp_path / "other.cu8")
    assert (
        count_correct(tmp_path / "other.cu8", "--rate", rate_hz)
        >= 0.93 * count_correct(tmp_path / "usual.cu8") - 1
        > 10
    )


def test_gpsdecode_reads_all_of_the_real_audio_s_messages_and_places_them_at_long_beach():
    lines = coherer(
        "decode", shared("recordings/ais_long_beach_audio.wav"), *AIS, "--output", "nmea"
    )
    read = subprocess.check_output([program("gpsdecode")], input=lines.stdout, text=True)
    messages = list(map(json.loads, read.splitlines()))
    assert len(messages) == len(scoring.read_output(lines.stdout))
    places = [(m["lat"], m["lon"]) for m in messages if m.get("lat", 91) != 91]
    assert np.abs(np.array(places) - (33.75, -118.2)).max() < 1.2


@pytest.mark.parametrize("name", ["audio.wav", "audio.flac"])
def test_a_discriminator_s_audio_is_decoded(tmp_path, name):
    sent = [SHIP.position(0, 0), SHIP.identity()]
    air = air_of((0.1, sent[0], 30), (0.3, sent[1], 30))
    air *= np.exp(2j * np.pi * 25 / 288 * np.arange(len(air)))
    narrow = np.convolve(air, np.hanning(31), "same")[::6]
    soundfile.write(tmp_path / name, np.angle(narrow[1:] * narrow[:-1].conj()) / 4, 48_000)
    assert [message.data for message in api.decode(tmp_path / name, protocol="ais")] == sent
    assert "--protocol ais" in refusal("decode", tmp_path / name)


@pytest.mark.parametrize("policy", Policy)
def test_every_policy_keeps_the_ledger(harbour, tmp_path, policy):
    flags = "--policy", policy.value, "--speed", 4, "--max-frames-per-s", 60
    with Node(tmp_path, "replay", harbour, *AIS, *flags, rate=RATE) as node:
        summary = node.finish()
        node.snapshot()
    assert summary["messages"] == len(node.records("message")) > 20
    assert bool(summary["frames"]["dropped"]) == (policy is not Policy.SPILL)


def test_a_watched_ship_and_a_beacon_outlast_an_overload_and_reach_central_beside_aircraft(
    sky, tmp_path
):
    bursts = [(0.1 + n / 30, SHIP.position(n, n), 28) for n in range(120)]
    for n in range(50, 120, 20):
        bursts[n] = bursts[n][0], OTHER.position(n, n), 18
    bursts[100] = bursts[100][0], beacon(), 18
    quantise(air_of(*bursts), SampleFormat.CS16).tofile(tmp_path / "sea.cs16")
    with (
        Central(f"sqlite:///{tmp_path}/c.db") as central,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        (tmp_path / "node.toml").write_text(f"""
            node.metrics_port = 0
            [streams.air]
            input.path = '{sky}'
            output = {{beast_port = 0, avr_port = 0, sbs_port = 0}}
            [streams.sea]
            input = {{path = '{tmp_path}/sea.cs16', protocol = 'ais'}}
            decoder = {{watch = ['{OTHER.mmsi}'], max_frames_per_s = 12}}
            output = {{nmea_port = 0, connect = ['nmea+udp://127.0.0.1:{udp.getsockname()[1]}']}}
        """)
        flags = "--config", tmp_path / "node.toml", "--central", central.url
        with Node(tmp_path, "run", *flags, "--token", central.add_node("n"), rate=()) as node:
            streams = node.finish()["streams"]
        assert udp.recv(1000).startswith(b"!AIVDM,1,1,,A,1")
        assert central.get("nodes/n:sea/ledger") == streams["sea"]
        assert central.get(f"targets/{OTHER.mmsi}")["track"][0]["lat"] == pytest.approx(53.6)
        assert "man overboard active" in central.client.get("/api/v1/export/events.csv").text
    assert streams["air"]["messages"] > 1000
    assert streams["sea"]["frames"]["dropped"]["snr"] > 30
    ships = [message.get("mmsi") for message in node.records("message")]
    assert (ships.count(OTHER.mmsi), ships.count(972_000_001)) == (4, 1)


SLOW_IMPORT = """
import sys, time
class Slow:
    def find_spec(self, name, *_):
        time.sleep(1.5 * (name == "coherer_decoder.ais.fields"))
sys.meta_path.insert(0, Slow())
"""


def test_a_parser_that_is_slow_to_load_costs_no_frame(harbour, tmp_path, monkeypatch):
    """On a small machine, loading the parser can take longer than the queue's age limit."""
    (tmp_path / "sitecustomize.py").write_text(SLOW_IMPORT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Node(tmp_path, "replay", harbour, *AIS, "--speed", 3, rate=RATE) as node:
        frames = node.finish()["frames"]
    assert frames["decoded"] > 100
    assert "age" not in frames["dropped"]
