"""Test the waterfall and its list, for several downlinks of a satellite or on a frequency."""

import csv
import signal

import numpy as np
import pytest
from playwright.sync_api import expect

from coherer_bench.inspection import free_port
from coherer_core.frames.header import new_frames
from coherer_core.records.targets import target_key
from coherer_decoder.satellite.decoder import MESSAGE
from coherer_dsp.satellite.downlink import Band, Downlink, merged_downlink
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.satellite.follower import Follower
from tests.node.satellite.test_band import HEAD, air_of
from tests.support.browser import browser
from tests.support.nodes import Node
from tests.support.running import until

FSK, BPSK, MHZ_436 = "fsk4800-ax25", "bpsk1200-ax25", 436_000_000


def follower_of(*rows, **options):
    listed = tuple(Downlink(name, MHZ_436 + hz, (read_mode(mode),)) for name, hz, mode in rows)
    return Follower(Band(listed=listed, **options))


def hear(follower, at_s, name, channel_hz, offset_hz, mode=FSK):
    (message,) = messages = np.zeros(1, MESSAGE)
    message["name"], message["target"], message["mode"] = name, target_key(name), read_mode(mode)
    message["frequency_hz"], message["offset_hz"] = MHZ_436 + channel_hz, offset_hz
    message["captured_ns"] = at_s * 10**9
    return [event.event for event in follower.hear(new_frames(0), messages, late=False)]


def rows(follower, *keys):
    downlinks = follower.shown(0)["downlinks"]
    return [(d["name"], d["frequency_hz"] - MHZ_436, *map(d.get, keys)) for d in downlinks]


def test_each_downlink_of_a_satellite_has_its_own_packets_lock_and_found_row(tmp_path):
    found = tmp_path / "found.csv"
    follower = follower_of(("A", 0, FSK), ("A", 200_000, FSK), found_path=str(found))
    assert rows(follower, "packets") == [("A", 0, 0), ("A", 200_000, 0)]
    events = hear(follower, 1, "A", 0, -500) + hear(follower, 29, "A", 200_000, 900)
    assert events == ["lock acquired in 0.0 s"]
    assert follower.tick(40 * 10**9) == []
    assert rows(follower, "packets", "offset_hz", "locked") == [
        ("A", 0, 1, -500, False),
        ("A", 200_000, 1, 900, True),
    ]
    listed = [row["frequency_hz"] for row in csv.DictReader(found.read_text().splitlines())]
    assert listed == ["436000000", "436201000"]


def test_downlinks_in_one_channel_keep_their_own_frequencies_and_offsets():
    follower = follower_of(("A", 0, FSK), ("A", 5000, BPSK), ("B", 8000, "fsk9600-ax25"))
    hear(follower, 1, "A", 0, 1000, BPSK)
    hear(follower, 2, "B", 0, 8300, "fsk9600-ax25")
    assert rows(follower, "packets", "offset_hz")[1:] == [
        ("A", 5000, 1, -4000),
        ("B", 8000, 1, 300),
    ]


@pytest.mark.parametrize("count", [2, 12])
def test_a_packet_of_an_unknown_sender_is_shared_and_makes_no_downlink_of_its_own(count):
    names = [f"FLEET-{n:02}" for n in range(count)]
    follower = follower_of(*((name, 0, FSK) for name in names), ("OTHER", 0, BPSK))
    either = merged_downlink([Downlink(name) for name in names]).name.strip()
    hear(follower, 1, either, 0, 100)
    assert rows(follower, "packets", "shared_packets", "locked", "shared_as") == [
        *((name, 0, 0, 1, False, either) for name in names),
        ("OTHER", 0, 0, 0, False, None),
    ]
    assert len(follower.shown(0)["packets"]) == 1


@pytest.mark.long
def test_the_waterfall_marks_and_names_every_downlink_where_it_is(tmp_path):
    listed = [("TWO", -28, FSK), ("A", 0, FSK), ("B", 0, FSK), ("C", 0, BPSK), ("TWO", 28, FSK)]
    (path := tmp_path / "list.csv").write_text(
        HEAD + "".join(f"{name},{MHZ_436 + 1000 * khz},{mode}\n" for name, khz, mode in listed)
    )
    parts = []
    for number, (khz, mode) in enumerate([(-28, FSK), (0, FSK), (0, BPSK), (28, FSK)]):
        spectrum = np.fft.fft(air_of(1, (0.15, number, mode, 20, 0)))
        wide = np.fft.ifft(np.insert(spectrum, 24_000, np.zeros(48_000)))
        parts.append(wide * np.exp(2j * np.pi * khz / 96 * np.arange(96_000)))
    noise = np.random.default_rng(1).standard_normal(8 * 96_000).view(complex)
    (0.04 * np.concatenate(parts) + 0.03 * noise).astype("c8").tofile(air := tmp_path / "air.cf32")
    flags = "--protocol", "satellite", "--rate", 96e3, "--centre", MHZ_436, "--downlinks", path
    flags += "--loop", 100, "--http-port", (port := free_port()), "--effort", "fast"
    with Node(tmp_path, "replay", air, *flags, rate=()) as node, browser() as page:
        until(lambda: "lock acquired" in node.log, 200)
        page.on("pageerror", (errors := []).append)
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator(".band td:nth-child(2)")).to_have_text(
            ["locked", "hearing A or B", "hearing A or B", "locked", "locked"], timeout=60_000
        )
        marks = page.evaluate("""() => [...document.querySelectorAll(".plot svg > *")].map((it) => {
            const { x, width } = it.getBoundingClientRect();
            const whole = it.ownerSVGElement.getBoundingClientRect();
            const khz = ((x + width / 2 - whole.x) / whole.width - 0.5) * 96;
            return [it.classList[0], it.textContent, Math.round(khz), x];
        })""")
        node.finish(signal.SIGTERM)

    def placed(kind):
        return {(name, khz) for each, name, khz, *_ in marks if each == kind}

    assert placed("downlink") == {(name, khz) for name, khz, _ in listed}
    assert placed("packet") == {("TWO", -28), ("A or B", 0), ("C", 0), ("TWO", 28)}
    names = [(name, left) for kind, name, _, left in marks if kind == "name"]
    assert [name for name, _ in names] == [name for name, *_ in listed]
    assert np.diff([left for _, left in names]).min() > 11
    assert not errors
