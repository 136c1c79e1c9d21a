"""Several satellites in one band, against what the simulator sent."""

import io
import re
import signal
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime

import numpy as np
import pytest
from playwright.sync_api import expect

import coherer as api
from coherer_bench.inspection import free_port
from coherer_bench.satellite.encoding import encode
from coherer_bench.satellite.modulation import modulate, white_noise
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.framer import Framer
from coherer_dsp.satellite.demodulator import Demodulator
from coherer_dsp.satellite.downlink import Band
from coherer_dsp.satellite.mode_names import read_mode
from coherer_dsp.satellite.orbits import Orbit
from coherer_dsp.sources import OfflineSource
from coherer_node.satellite.downlink_list import read_downlinks
from tests.decoder.satellite.batches import beacon
from tests.support import orbits
from tests.support.browser import browser
from tests.support.nodes import Node
from tests.support.running import coherer, refusal, until

RATE_HZ, CENTRE_HZ, HEAD = 480e3, 436.5e6, "name,frequency_hz,mode\n"
FLAGS = "--protocol", "satellite", "--rate", RATE_HZ, "--centre", CENTRE_HZ


@pytest.fixture(scope="module")
def band(tmp_path_factory):
    """A recording of five downlinks, each in its own mode, and the sender of each packet."""
    path = tmp_path_factory.mktemp("band") / "band.cs8"
    coherer("synth", path, *FLAGS[:4], "--downlinks", 5, "--seconds", 6, "--snr", 12, 24)
    rows = map(str.split, path.with_suffix(".cs8.truth").read_text().splitlines())
    return path, {data: name for _, data, _, name in rows}


def decode(source, centre_hz=CENTRE_HZ, rate_hz=RATE_HZ, receiver=None, **settings):
    options = {"rate_hz": rate_hz, "centre_hz": centre_hz, "receiver": receiver}
    with api.decode(source, protocol="satellite", settings=settings, **options) as decoding:
        return list(decoding)


def test_a_list_gives_every_packet_once_under_its_satellite_s_name(band):
    path, sent = band
    heard = [(m.data.hex(), m.target_name) for m in decode(path, downlinks=f"{path}.csv")]
    assert sorted(heard) == sorted(sent.items())


def test_with_no_list_the_downlinks_are_found_and_the_written_list_works(band, tmp_path):
    (path, sent), found = band, tmp_path / "found.csv"
    done = coherer("decode", path, *FLAGS, "--found-downlinks", found, "--output", "hex")
    assert sorted(done.stdout.split()) == sorted(sent)
    assert done.stderr.count("found a downlink") == 5
    for ours, true in zip(*map(read_downlinks, (found, path.with_suffix(".cs8.csv"))), strict=True):
        assert ours.downlink.modes == true.downlink.modes
        assert ours.downlink.frequency_hz == pytest.approx(true.downlink.frequency_hz, abs=11e3)
    assert sorted(m.data.hex() for m in decode(path, downlinks=str(found))) == sorted(sent)


def test_a_survey_s_frames_do_not_depend_on_where_blocks_are_cut(band):
    def frames(block_samples):
        signal = Signal("satellite", SampleFormat.CS8, RATE_HZ)
        demodulator = Demodulator(signal, "fast", Band(survey=True))
        source = OfflineSource(io.BytesIO(band[0].read_bytes()), RATE_HZ, 0)
        outputs = Framer(source, demodulator, signal, block_samples, 256)
        names = ["sample", "span_count", "target", "offset_hz", "snr_db"]
        return [row for output in outputs for row in output.batch.frames[names].tolist()]

    assert len(whole := frames(1 << 20)) > 20
    assert frames(33_333) == whole


def air_of(seconds, *bursts):
    """Return samples at 48 ksps, given each burst's start, number, mode, SNR and offset."""
    rng = np.random.default_rng(0)
    air = white_noise(round(seconds * 48e3), rng)
    for at_s, number, name, snr_db, offset_hz in bursts:
        mode = read_mode(name)
        sent = modulate(encode(beacon(number), mode, 300, rng), mode, rng, offset_hz=offset_hz)
        gain = (10 ** (snr_db / 10) * mode.baud / 48e3) ** 0.5
        air[round(at_s * 48e3) :][: len(sent)] += gain * sent
    return air


def tone(air, hz, amplitude):
    return (amplitude * np.exp(2j * np.pi * hz / 48e3 * np.arange(len(air)))).astype("c8")


@pytest.mark.parametrize(
    ("name", "snr_db", "carrier_hz"),
    [("fsk9600-ax25", 10, 731.3), ("bpsk1200-ax25", 9, -2222), ("afsk1200-ax25", 16, 1850)],
)
def test_carriers_and_dc_inside_a_downlink_are_notched_and_give_no_frame(name, snr_db, carrier_hz):
    air = air_of(5, *((0.5 + 1.5 * n, n, name, snr_db, 300) for n in range(3)))
    air = 0.02 * (air + tone(air, 0, 2) + tone(air, carrier_hz, 4))
    options = {"protocol": "satellite", "rate_hz": 48e3, "settings": {"mode": [name]}}
    with api.decode(air, **options) as decoding:
        assert [m.data for m in decoding] == list(map(beacon, range(3)))
    assert decoding.summary()["frames"]["produced"] == 3


def test_an_fm_transmitter_s_own_idle_carrier_is_not_notched():
    air = air_of(6, (4, 0, "afsk1200-ax25", 14, 500))
    air[: 4 * 48_000] += tone(air, 500, 0.8)[: 4 * 48_000]
    assert [m.data for m in decode(0.02 * air, rate_hz=48e3, mode=["afsk1200-ax25"])] == [beacon()]


def test_neighbours_give_each_packet_once_under_every_name_that_it_may_have(tmp_path, caplog):
    rows = "A,436492000,fsk4800-ax25\nB,436508000,fsk4800-ax25\nC,436509000,bpsk1200-ax25"
    (listed := tmp_path / "list.csv").write_text(HEAD + rows)
    offsets_hz = -14e3, -3e3, 0, 100, 3e3, 14e3
    bursts = [(0.5 + n, n, "fsk4800-ax25", 20, hz) for n, hz in enumerate(offsets_hz)]
    air = 0.02 * air_of(8, *bursts, (6.5, 6, "bpsk1200-ax25", 20, 9e3))
    heard = decode(air, rate_hz=48e3, downlinks=str(listed))
    assert [m.data for m in heard] == list(map(beacon, range(7)))
    assert [m.target_name for m in heard] == ["A", *["A or B"] * 4, "B", "C"]
    heard_hz = [m.fields["frequency_hz"] + m.fields["offset_hz"] - CENTRE_HZ for m in heard]
    assert heard_hz == pytest.approx([*offsets_hz, 9e3], abs=50)
    assert "cannot always be told apart: A on 436.492 MHz; B on 436.508 MHz" in caplog.text


def test_orbits_tell_apart_satellites_on_one_frequency_even_if_they_send_at_once(tmp_path):
    sets = [orbits.elements(name, 90001 + n, (0, 12, 180)[n]) for n, name in enumerate("ABC")]
    start_s = round(orbits.highest_peak_s(sets[0]) - 95)
    a_hz, b_hz = (CENTRE_HZ * orbits.sighting(own, start_s + 1)[2] + 400 for own in sets[:2])
    assert a_hz - b_hz > 12e3
    mode, name = "fsk4800-ax25", f"{datetime.fromtimestamp(start_s, UTC):%Y-%m-%dT%H-%M-%S}"
    sent = (0.5, 0, a_hz), (1.5, 1, b_hz), (2.5, 2, a_hz), (2.55, 3, b_hz)
    air = air_of(3.5, *((at_s, number, mode, 18, hz) for at_s, number, hz in sent))
    (0.02 * air).astype("c8").tofile(path := tmp_path / f"satnogs_1_{name}.cf32")
    (listed := tmp_path / "list.csv").write_text(
        HEAD + "".join(f"{n},436.5e6,{mode}\n" for n in "ABC")
    )
    options = {"rate_hz": 48e3, "downlinks": str(listed), "receiver": orbits.PLACE}
    heard = decode(path, tle=str(orbits.write_tle(tmp_path / "tle", *sets)), **options)
    assert {m.data: m.target_name for m in heard} == dict(
        zip(map(beacon, range(4)), "ABAB", strict=True)
    )
    assert {m.target_name for m in decode(path, **options)} == {"A or B or C"}
    sets[0] = orbits.elements("A", 90001, 0, 16.3, drag=3e-2, later_days=-20)  # It has decayed.
    heard = decode(path, tle=str(orbits.write_tle(tmp_path / "tle", *sets)), **options)
    assert "A" in next(m.target_name for m in heard if m.data == beacon(0))
    assert "--lat" in refusal(
        "decode", path, *FLAGS, "--downlinks", listed, "--tle", tmp_path / "tle"
    )


def test_a_running_node_names_packets_by_the_latest_good_file_of_elements(tmp_path):
    def write(*anomalies_deg):
        """Write geostationary orbits, so that one satellite is always up and the other never."""
        days = (time.time() - orbits.EPOCH_S) / 86_400
        sets = [
            orbits.elements(name, 90001 + n, anomaly_deg, 1.0027, 0, later_days=days)
            for n, (name, anomaly_deg) in enumerate(zip("AB", anomalies_deg, strict=True))
        ]
        orbits.write_tle(tmp_path / "new", *sets).replace(tle)
        return sets

    def sender(number):
        air = air_of(2, (0.5, number, "fsk4800-ax25", 18, 0))
        node.process.stdin.write((0.02 * air).astype("c8").tobytes())
        node.process.stdin.flush()
        until(lambda: len(node.records("message")) > number)
        return node.records("message")[number]["satellite"]

    tle, listed = tmp_path / "tle", tmp_path / "list.csv"
    listed.write_text(HEAD + "".join(f"{name},436.5e6,fsk4800-ax25\n" for name in "AB"))
    first = write(0, 180)[0]
    lon = max(range(-180, 180, 30), key=lambda lon: Orbit([first.read()], (0, lon)).at(time.time()))
    flags = "--input", "-", "--format", "cf32", "--downlinks", listed, "--tle", tle
    flags += "--protocol", "satellite", "--centre", CENTRE_HZ, "--lat", 0, "--lon", lon
    with Node(tmp_path, "run", *flags, rate=("--rate", 48e3), stdin=subprocess.PIPE) as node:
        assert sender(0) == "A"
        write(180, 0)
        until(lambda: "with elements for 2 of 2 satellites" in node.log)
        assert sender(1) == "B"
        tle.write_text("")
        until(lambda: "keeping the orbital elements" in node.log)
        assert sender(2) == "B"
        node.process.stdin.close()
        node.finish()


def test_passes_are_listed_as_a_second_library_predicts_them(tmp_path):
    own, (lat, lon) = orbits.elements("A-1"), orbits.PLACE
    flags = "--tle", orbits.write_tle(tmp_path / "tle", own), "--lat", lat, "--lon", lon
    done = coherer("passes", *flags, "--start", "2026-03-21", "--min-elevation", 10)
    start_s = orbits.EPOCH_S + 20 * 86_400
    true = [
        (rise_s, elevation_deg)
        for rise_s, peak_s, _ in orbits.passes(own, start_s, start_s + 86_400)
        if (elevation_deg := orbits.sighting(own, peak_s)[0]) > 10
    ]
    rows = [line.split() for line in done.stdout.splitlines()[1:]]
    ours = [(datetime.fromisoformat(f"{r[0]}T{r[1]}Z").timestamp(), float(r[4])) for r in rows]
    assert np.array(ours) == pytest.approx(np.array(true), abs=1.5)
    assert "stale, being 20 days" in done.stderr


@pytest.mark.alone
@pytest.mark.parametrize("policy", ["snr", "spill"])
def test_the_pass_report_of_an_overloaded_node_agrees_with_the_truth(
    central, band, tmp_path, policy
):
    (path, sent), listed = band, tmp_path / "list.csv"
    listed.write_text(path.with_suffix(".cs8.csv").read_text() + "MUTE,436500000,fsk9600-ax25\n")
    rate = len(sent) / 3
    flags = "--speed", 2, "--max-frames-per-s", rate / 3, "--max-frames", 8, "--policy", policy
    flags += "--central", central.url, "--token", central.add_node("roof"), "--watch", "SAT-2"
    with Node(tmp_path, "replay", path, *FLAGS, "--downlinks", listed, *flags, rate=()) as node:
        summary = node.finish()
    messages, report = node.records("message"), central.get("passes")
    heard, true = Counter(m["satellite"] for m in messages), Counter(sent.values())
    late = Counter(m["satellite"] for m in messages if m.get("late"))
    assert heard["SAT-2"] == true["SAT-2"]
    assert (heard == true and late) if policy == "spill" else summary["frames"]["dropped"]
    assert report["silent"] == [{"satellite": "MUTE", "stations": ["roof"]}]
    names = "heard", "recovered", "frames_dropped_at_least", "not_at_central"
    assert {p["satellite"]: [p["stations"][0][n] for n in names] for p in report["passes"]} == {
        name: [heard[name], late[name], true[name] - heard[name], 0] for name in true
    }
    events = [event["text"] for event in central.get("passes/SAT-2")["events"]]
    assert re.fullmatch(r"lock acquired in 0\.\d s;lock lost, as the node .*", ";".join(events))


def test_the_page_s_waterfall_shows_each_downlink_and_its_packets_where_they_are(band, tmp_path):
    port, listed = free_port(), tmp_path / "list.csv"
    listed.write_text(band[0].with_suffix(".cs8.csv").read_text().replace("SAT-1", "<b id=evil>"))
    flags = "--downlinks", listed, "--loop", 100, "--http-port", port, "--effort", "fast"
    with Node(tmp_path, "replay", band[0], *FLAGS, *flags, rate=()) as node, browser() as page:
        until(lambda: "lock acquired" in node.log, 200)
        page.on("pageerror", (errors := []).append)
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator(".band tr.locked")).to_have_count(5, timeout=60_000)
        expect(page.locator("path.downlink.locked")).to_have_count(5, timeout=60_000)
        expect(page.locator(".band td").first).to_have_text("<b id=evil>")
        true = [(d.frequency_hz - CENTRE_HZ) / RATE_HZ + 0.5 for d, *_ in read_downlinks(listed)]
        marks = page.evaluate("""() => [...document.querySelectorAll("path.packet")].map((mark) => {
            const { x, width } = mark.getBBox();
            return (x + width / 2) / mark.ownerSVGElement.clientWidth;
        })""")
        assert {round(mark / 0.104) for mark in marks} == {round(at / 0.104) for at in true}

        def bright():
            columns = page.evaluate("""() => {
                const canvas = document.querySelector(".band canvas"), { width, height } = canvas;
                const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
                return [...data.keys()].filter((n) => n % 4 === 0 && data[n] > 150)
                    .map((n) => ((n / 4) % width) / width);
            }""")
            assert all(min(abs(at - each) for each in true) < 0.04 for at in columns)
            return {np.abs(np.subtract(true, at)).argmin() for at in columns}

        until(lambda: len(bright()) >= 4, 60)
        node.finish(signal.SIGTERM)
    assert not errors
