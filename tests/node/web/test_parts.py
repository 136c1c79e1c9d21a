import base64
import contextlib
import hashlib
import socket
import subprocess
import sys

import httpx
import msgspec
import numpy as np
import pytest

from coherer_core.browser.files import UPLOT
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.totals import Totals
from coherer_core.uplink.status import Health, Radio, Setup, Status
from coherer_dsp.frontend.levels import measure_levels
from coherer_dsp.frontend.spectrum import measure_spectrum
from coherer_node.ais.declaration import PROTOCOL
from coherer_node.ais.ships import ShipMap
from coherer_node.outputs.statistics import Statistics
from coherer_node.web import metrics
from coherer_node.web.history import History
from coherer_node.web.page import CLIENT_S, MAX_CLIENTS, _static_files
from coherer_node.web.server import Answer, Server, Site
from coherer_queues.link.credit import Hello, Receiver, Sender
from tests.support import ships

SIGNAL = Signal("modes", SampleFormat.CS16, 2.4e6, offset_hz=300e3)


@pytest.mark.parametrize("swapped", [False, True])
def test_a_carrier_is_at_its_frequency_and_the_floor_is_the_noise_that_is_reported(swapped):
    count, random = 48_000, np.random.default_rng(1)
    noise = random.standard_normal(2 * count, np.float32).view(np.complex64) * 0.01 / 2**0.5
    air = noise + 0.002 * np.exp(2j * np.pi * 750e3 / 2.4e6 * np.arange(count))
    air[2000:4000] *= 3  # a burst
    values = quantise(air.astype(np.complex64), SampleFormat.CS16).reshape(-1, 2)
    raw = np.ascontiguousarray(values[:, ::-1] if swapped else values).ravel().view(np.uint8)
    signal = msgspec.structs.replace(SIGNAL, mirrored=swapped)
    spectrum = measure_spectrum(raw, signal, 1090e6)
    share = np.argmax(spectrum.quiet_dbfs) / len(spectrum.quiet_dbfs) - 0.5
    assert spectrum.centre_hz + share * spectrum.rate_hz == pytest.approx(1090.45e6, abs=5e3)
    assert np.median(spectrum.quiet_dbfs) == pytest.approx(-40, abs=0.5)
    assert np.median(spectrum.quiet_dbfs) == pytest.approx(
        measure_levels(raw, signal).noise_dbfs, abs=0.5
    )


def test_a_spectrum_is_measured_only_while_it_is_asked_for():
    sender, receiver, measured = Sender(SIGNAL, "run"), Receiver("boot"), []
    receiver.hello(Hello("run", 0))
    for tenth in range(30):
        receiver.spectrum = 10 <= tenth < 20
        if grant := receiver.grant(4, None):
            sender.receive(grant, 0)
        sender.offer_spectrum(lambda at=tenth: measured.append(at), tenth * 10**8)
    assert measured == [10, 15]


def status(messages=0, blind_s=0.0, silent_s=0.0):
    totals = Totals(messages=messages, blind_seconds=blind_s)
    return Status(totals=totals, health=Health(radio=Radio(-30), no_samples_s=silent_s))


def test_the_history_places_blind_time_when_it_happened_and_counts_it_once():
    history = History(Totals(messages=500), 0)
    for second in range(1, 41):
        silent_s = second - 10 if 10 < second < 25 else 0
        heard = 7 * (min(second, 10) + max(second - 25, 0))
        history.add_status(status(500 + heard, 15.0 * (second >= 25), silent_s), second)
    shown = history.content(40)
    assert (shown["messages"], shown["blind_s"]) == ([70, 0, 35, 70], [0, 10, 5, 0])
    for second in range(41, 4000):
        history.add_status(status(675, 15.0), second)
    assert 3600 <= sum(history.content(4000)["covered_s"]) <= 3610


def test_each_period_of_the_statistics_has_its_own_sums_and_peaks():
    tracker, messages = ShipMap((52.5, 8.5), 1), ships.messages_of(*[bytes(21)] * 4)
    statistics = Statistics(PROTOCOL.map, tracker, 0)
    messages["corrected"] = 0, 0, 1, 5
    for step in range(1, 121):
        messages["level"] = 0.9 if step == 100 else 0.1
        statistics.add_messages(messages, remote=False)
        statistics.add_messages(messages[:1], remote=True)
        statistics.add_status(status())
        tracker._range_m = 200_000 - step
        statistics.mark(10 * step, {"demod": 0.5 * step})
    stats = statistics.content(1203, 5003)
    minute, five, total = stats["last1min"], stats["last5min"], stats["total"]
    assert (minute["start"], minute["end"], total["start"]) == (4940, 5000, 3800)
    assert (minute["local"]["accepted"], minute["remote"]["accepted"]) == ([12, 6, 6], [6, 0, 0])
    assert [minute["local"][name] for name in ("signal", "peak_signal", "noise")] == [-20, -20, -30]
    assert (five["local"]["peak_signal"], five["local"]["strong_signals"]) == (-0.9, 4)
    assert (minute["max_distance"], total["max_distance"]) == (200_000 - 115, 200_000 - 1)
    assert (stats["last15min"]["messages"], total["messages"]) == (450, 600)
    assert minute["cpu"]["demod"] == 3000
    assert "gain_db" not in stats


def test_a_ship_keeps_its_name_as_it_moves_and_goes_when_it_is_silent():
    picture, ship = ShipMap((52.5, 8.5), 1), ships.SHIP
    picture.update(ships.messages_of(ship.identity(), ship.position(0, 0)), 0)
    assert picture.take_range_m() == pytest.approx(111_195, abs=1)  # a degree of latitude
    picture.update(ships.messages_of(ship.position(300, 0)), 300)
    (shown,) = picture.files(302, 0)["ships.json"]["ships"]
    assert (shown["shipname"], shown["speed"], shown["seen_pos"]) == ("EIDER", 12, 2)
    assert shown["lon"] == pytest.approx(8.528, abs=0.001)
    assert picture.files(901, 0)["ships.json"]["ships"] == []


def test_the_server_is_read_only_survives_idle_clients_and_refuses_foreign_hosts():
    async def route(request):
        return Answer(200, request.path.encode())

    with contextlib.ExitStack() as held:
        address = held.enter_context(
            listener := socket.create_server(("127.0.0.1", 0))
        ).getsockname()
        limits = {"max_clients": MAX_CLIENTS, "client_s": CLIENT_S}
        site = Site(listener=listener, route=route, own_host="127.0.0.1", **limits)
        held.enter_context(contextlib.closing(Server([site])))
        client = held.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{address[1]}"))
        idle = [
            held.enter_context(socket.create_connection(address, 10))
            for _ in range(MAX_CLIENTS + 5)
        ]
        assert client.get("/a?b=1").text == "/a"
        assert idle[0].recv(1) == b""
        assert client.head("/abc").headers["content-length"] == "4"
        assert client.post("/a").status_code == 405
        hosts = {
            "localhost:80": 200,
            "[::1]:80": 200,
            "site.example": 403,
            "127.0.0.1.example": 403,
        }
        assert {h: client.get("/", headers={"Host": h}).status_code for h in hosts} == hosts
        idle[-1].sendall(b"\x16\x03 nonsense\r\n\r\n")
        assert idle[-1].recv(100).startswith(b"HTTP/1.1 400")


def test_the_metrics_port_is_on_loopback_keeps_16_clients_and_takes_any_host_name(caplog):
    (site,) = metrics.Metrics(status(messages=7)).sites(0)
    host, port = site.listener.getsockname()
    with contextlib.ExitStack() as held:
        held.enter_context(site.listener)
        held.enter_context(contextlib.closing(Server([site])))
        idle = [held.enter_context(socket.create_connection((host, port), 5)) for _ in range(16)]
        headers = {"Host": "node.example", "Accept": "application/openmetrics-text"}
        answer = httpx.get(f"http://{host}:{port}/metrics", headers=headers)
        assert "coherer_messages_total 7" in answer.text
        assert answer.text.endswith("# EOF\n")
        assert (host, idle[0].recv(1)) == ("127.0.0.1", b"")
        idle[1].sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert idle[1].recv(100).startswith(b"HTTP/1.1 200")
        assert metrics.Metrics(status()).sites(port) == []
    assert f"no metrics on port {port}: Address already in use" in caplog.text


def test_a_node_with_no_page_does_not_load_the_page_s_code():
    code = "import sys, coherer_node.pipeline.decoder_stage; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    web = {name.rpartition(".")[2] for name in loaded if name.startswith("coherer_node.web.")}
    assert web == {"metrics", "server"}


def test_the_map_library_is_as_its_makers_released_it():
    """The hashes are those that Leaflet gives for version 1.9.4."""
    digests = {
        name: base64.b64encode(hashlib.sha256(file.read_bytes()).digest()).decode()
        for name, file in _static_files().items()
        if name.startswith("/leaflet/leaflet")
    }
    assert digests == {
        "/leaflet/leaflet.js": "20nQCchB9co0qIjJZRGuk2/Z9VM+kNiyxNV1lvTlZBo=",
        "/leaflet/leaflet.css": "p4NxAoJBhIIN+hmNHrzRCf9tD/miZyoHS5obTRR9BMY=",
    }


def test_the_chart_library_is_as_its_makers_released_it():
    """The hashes are those of the files in uPlot's own release 1.6.31."""
    files = _static_files()
    digests = [hashlib.sha256(files[f"/uplot/{name}"].read_bytes()).hexdigest() for name in UPLOT]
    assert digests == [
        "2d27e8ad3d228164525ce213f9dc716f39b4e3aee0cc773fb3491c96cf4921a2",
        "df630c6a8d6f8eeaff264b50f73ce5b114f646ffd9a0bb74f049b0a00135fa04",
    ]


def test_the_history_marks_commands_and_changes_of_effort():
    history = History(Totals(), 0)
    setups = Setup(effort="max"), Setup(effort="fast"), Setup(effort="fast", mission="dawn")
    for second, setup in enumerate([*setups, setups[-1]], 1):
        history.add_status(Status(setup=setup), second)
    assert [tuple(mark.values()) for mark in history.content(10)["marks"]] == [
        (8, "effort", "The effort changed from max to fast, by a command"),
        (7, "command", "A command set the mission to dawn"),
    ]
