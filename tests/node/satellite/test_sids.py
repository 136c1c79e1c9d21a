"""`--submit`, on a simulated clock and through the real command."""

import json
import subprocess
from email.utils import formatdate

import numpy as np
import psutil
import pytest

from coherer_bench.satellite.modulation import white_noise
from coherer_core.errors import InputError
from coherer_core.uplink.status import Uplink
from coherer_decoder.satellite.transports import LinkFrame
from coherer_node.config import loading
from coherer_node.config.plan import plan_stream
from coherer_node.config.settings import Submit
from coherer_node.outbox.to_database import ToDatabase, Verdict
from coherer_node.state.checkpointer import Checkpointer
from coherer_node.system.clocks import Clocks
from coherer_queues.queue.dispatcher import Dispatcher
from tests.decoder.satellite.test_fields import messages
from tests.node.satellite.test_satellite import SATELLITE, downlink, packets
from tests.support.database import Database, accept
from tests.support.nodes import Node
from tests.support.running import coherer, until
from tests.support.satyaml import satyaml

SECOND, START_NS = 10**9, 1_767_323_045_678_000_000  # 2026-01-02T03:04:05.678Z
PAGE = "<!DOCTYPE html><title>Log in</title>"


@pytest.fixture
def database():
    with Database() as server:
        yield server


def plan(folder, url, **changes):
    given = {
        "input.protocol": "satellite", "input.path": "udp://127.0.0.1:7355", "submit.url": url,
        "satellite.satellite": [str(satyaml(folder, "SAT-1", norad=100_123))],
        "submit.callsign": "N0CALL", "decoder.lat": -33.5, "decoder.lon": 8.25,
    }  # fmt: skip
    given |= {name.replace("__", "."): value for name, value in changes.items()}
    return plan_stream(loading.load(None, given), None)


class Station:
    """A checkpointer and its submitter, whose thread's steps the test takes."""

    def __init__(self, folder, url, wall_ns=START_NS, uptime_ns=SECOND, **changes):
        self.wall_ns, self.uptime_ns, made = wall_ns, uptime_ns, plan(folder, url, **changes)
        clocks = Clocks(lambda: self.wall_ns, *[lambda: self.uptime_ns] * 2, "boot")
        self.kept = kept = Checkpointer(folder, made, "id", {}, clocks)
        self.queue = Dispatcher(made.settings.queue, made.settings.classes, ledger=kept.ledger)
        self.submitter = kept.submitter
        self.commit()

    def hear(self, *data, late=False, **columns):
        self.submitter.add(messages(*data, **{"captured_ns": self.wall_ns, **columns}), late)
        return self.commit()

    def commit(self):
        status = self.queue.status(self.uptime_ns, self.wall_ns)
        status.submissions = self.kept.submissions
        self.kept.commit(status, lambda *_: None, lazily=True)
        self.kept.wait(30)
        self.kept.poll(self.queue, "run", lambda *_: None)
        return self.kept.submissions

    def send(self, attempts=10):
        for _ in range(attempts):
            self.submitter.send()
            counts = self.commit()
        return counts


def test_a_form_has_the_fields_that_satnogs_db_reads(tmp_path, database):
    station = Station(tmp_path, database.url, submit__token="secret")
    assert (station.hear(b"\xab\x01").waiting, station.send().sent) == (1, 1)
    (form,) = database.stored
    assert form.pop("version").startswith("coherer ")
    assert form == {
        "noradID": "100123", "source": "N0CALL", "timestamp": "2026-01-02T03:04:05.678Z",
        "frame": "AB01", "locator": "longLat", "latitude": "33.50000S", "longitude": "8.25000E",
    }  # fmt: skip
    assert database.headers["Authorization"] == "Token secret"


@pytest.mark.parametrize(
    ("status", "body", "verdict"),
    [
        (200, "OK", "ACCEPTED"), (200, PAGE, "UNDELIVERED"), (200, "Log in", "UNDELIVERED"),
        (302, "", "UNDELIVERED"), (401, "", "UNDELIVERED"), (404, PAGE, "UNDELIVERED"),
        (429, "", "UNDELIVERED"), (400, '{"lat": ["no"]}', "REFUSED"), (400, PAGE, "DOUBTFUL"),
        (200, "Error: no", "DOUBTFUL"), (500, PAGE, "DOUBTFUL"),
    ],
)  # fmt: skip
def test_only_a_database_s_success_counts_as_delivered(database, status, body, verdict):
    database.answer = lambda _: (status, body, {"Retry-After": 7})
    answer = ToDatabase(Submit(url=database.url))({"frame": "00"})
    assert (answer.verdict, answer.retry_s) == (Verdict[verdict], 7)


@pytest.mark.parametrize("status", [500, 503])
def test_an_outage_a_crash_and_a_run_without_the_flag_lose_nothing(tmp_path, database, status):
    database.answer, station = lambda _: (status, "", {}), Station(tmp_path, database.url)
    station.hear(b"a", b"b", b"c")
    assert str(status) in station.send().trouble
    assert Station(tmp_path, None).commit().waiting == 3
    database.answer = accept
    counts = Station(tmp_path, database.url).send()
    assert (database.frames, counts.sent, counts.waiting) == ([b"a", b"b", b"c"], 3, 0)


def test_a_crash_repeats_only_the_packet_that_was_being_sent(tmp_path, database):
    (station := Station(tmp_path, database.url)).hear(b"a", b"b", b"c", b"d")
    station.send(1)
    for _ in range(3):
        station.submitter.send()
    assert Station(tmp_path, database.url).send().sent == 4
    assert database.frames == [b"a", b"b", b"b", b"c", b"d"]


@pytest.mark.parametrize("status", [400, 500])
def test_a_packet_that_is_always_refused_does_not_block_the_rest(tmp_path, database, status):
    database.answer = lambda form: (status, "no", {}) if form["frame"] == "61" else accept(form)
    (station := Station(tmp_path, database.url)).hear(b"a", b"b", b"c")
    counts = station.send()
    assert (sorted(database.frames), counts.refused, counts.waiting) == ([b"b", b"c"], 1, 0)
    assert (counts.last_refusal, counts.trouble) == (f"it answered {status} no", "")


def test_a_full_outbox_counts_what_it_gives_up(tmp_path, database, caplog):
    station = Station(tmp_path, database.url, outbox__max_bytes=1_000_000)
    counts = station.hear(*(n.to_bytes(200) for n in range(1000)))
    assert 0 < counts.given_up == 1000 - counts.waiting
    station.send(1)
    assert database.frames == [counts.given_up.to_bytes(200)]
    assert "giving up" in caplog.text


def test_doubtful_packets_are_withheld_and_counted_by_cause(tmp_path, database):
    station = Station(tmp_path, database.url)
    station.hear(b"a", b"b", name=["unknown", "SAT-1 or SAT-2"])
    station.hear(b"c", corrected=1)
    station.hear(b"coded", corrected=9, mode="fsk9600-ax100")
    station.hear(b"from an earlier replay's spill", late=True, captured_ns=START_NS - SECOND)
    station.hear(b"from a file in a pipe", clock=600 * 12_000_000)
    station.submitter.times.note_uplinks([Uplink("central", clock_error_s=100)])
    station.hear(b"d")
    station.submitter.times.note_uplinks([Uplink("central", clock_error_s=1)])
    assert station.send().withheld == {
        "no catalogue number": 2, "a repair under a 16-bit CRC": 1, "no known time": 2,
        "a wrong clock": 1,
    }  # fmt: skip
    assert database.frames == [b"coded"]


def test_the_spill_of_an_earlier_live_run_is_submitted(tmp_path, database):
    Station(tmp_path, database.url)
    station = Station(tmp_path, database.url, START_NS + 100 * SECOND, 101 * SECOND)
    assert station.hear(b"a", late=True, captured_ns=START_NS + SECOND).waiting == 1


def test_packets_are_withheld_once_their_clock_proves_wrong(tmp_path, database):
    (station := Station(tmp_path, database.url)).hear(b"before the step")
    station.wall_ns += 3600 * SECOND
    station.hear(b"first", b"second")
    database.answer = lambda _: (201, "", {"Date": formatdate(START_NS / SECOND + 7200)})
    assert station.send().withheld == {"a wrong clock": 2}
    station.wall_ns += 3600 * SECOND
    station.hear(b"right")
    station.send()
    assert database.frames == [b"first", b"right"]


@pytest.mark.parametrize(
    ("name", "times"),
    [("pass", []), ("satnogs_1_2024-05-06T07-08-09", ["2024-05-06T07:08:11.000Z"])],
)
def test_a_file_s_packets_get_the_recording_s_time_or_none(tmp_path, database, name, times):
    (path := tmp_path / f"{name}.cf32").write_bytes(bytes(800))
    station = Station(tmp_path, database.url, input__path=str(path))
    station.hear(b"a", clock=2 * 12_000_000)
    assert station.send().withheld == ({} if times else {"no known time": 1})
    assert [form["timestamp"] for form in database.stored] == times


def test_a_transport_s_frames_are_submitted_once_each(tmp_path, database):
    one, two = (LinkFrame(START_NS, n, data, 0) for n, data in enumerate([b"one", b"two"]))
    (packed := messages(b"a", b"b"))["link_frames"] = [[one], [one, two]]
    (station := Station(tmp_path, database.url)).submitter.add(packed, False)
    station.commit()
    station.send()
    assert database.frames == [b"one", b"two"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"decoder__lat": None, "decoder__lon": None}, "--lat and --lon"),
        ({"submit__callsign": None}, "give --callsign"),
        ({"submit__callsign": " "}, "1 to 45"),
        ({"submit__url": "127.0.0.1/api"}, "https://HOST"),
        ({"input__protocol": "ais"}, "is for --protocol satellite"),
        ({"link__listen": "tcp://127.0.0.1:7000"}, "one machine"),
    ],
)
def test_settings_that_cannot_submit_are_refused(tmp_path, database, changes, cause):
    with pytest.raises(InputError, match=cause):
        plan(tmp_path, database.url, **changes)


def test_a_file_on_standard_input_is_not_taken_for_live_samples(tmp_path, database):
    (path := tmp_path / "pass.cf32").write_bytes(bytes(800))
    flags = "--input", "-", "--submit", database.url, "--callsign", "A", "--lat", 1, "--lon", 2
    with path.open() as file:
        assert "start time" in coherer("run", *SATELLITE, *flags, stdin=file, status=2).stderr


@pytest.mark.long
def test_a_node_that_is_killed_in_an_outage_submits_everything_later(tmp_path, database):
    rng, sent = np.random.default_rng(1), packets("A")[:3]
    air = np.append(downlink("A", rng)[:108_000], np.zeros(48_000))
    flags = [
        "run", *SATELLITE, "--satellite", satyaml(tmp_path, "A", norad=90_001), "--input", "-",
        "--format", "cf32", "--submit", database.url, "--callsign", "N0CALL", "--lat", 1,
        "--lon", -2, "--kiss-port", 0, "--metrics-port", 0,
    ]  # fmt: skip
    options = {"rate": ("--rate", 48_000), "stdin": subprocess.PIPE}
    database.answer = lambda _: (200, PAGE, {})
    with Node(tmp_path, *flags, **options) as node, node.process.stdin as pipe:
        pipe.write((air + 0.05 * white_noise(len(air), rng)).astype("c8").tobytes())
        until(lambda: (c := node.snapshot().submissions) and c.waiting == 3 and c.trouble, 200)
        text = coherer("status", "--state", node.state).stdout
        assert "0 sent, 3 waiting, 0 withheld, 0 refused; failing: the answer is not" in text
        heard, stages = node.records("message"), psutil.Process(node.process.pid).children()
        for process in (node.process, *stages):
            process.kill()
    database.answer = accept
    with Node(tmp_path, *flags, **options) as node:
        until(lambda: database.frames == sent, 200)
        node.process.stdin.close()
        node.finish()
    assert [form["timestamp"] for form in database.stored] == [each["time"] for each in heard]
    counts = json.loads(coherer("status", "--state", node.state, "--json").stdout)["submissions"]
    assert (counts["sent"], counts["waiting"]) == (3, 0)
