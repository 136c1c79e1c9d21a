"""What the node's page, its feeds and its submitter get from the programs at the other end."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from coherer_bench.modes import encoding as modes
from coherer_core.frames.signal import SampleFormat
from coherer_core.uplink.status import Status
from coherer_dsp.recordings.recording import Recording
from coherer_node.config.loading import load
from coherer_node.config.plan import make_plan
from coherer_node.link.intake import Intake
from coherer_node.modes.aggregator import Dialogue
from coherer_node.modes.aircraft import MLAT_CLOCK
from coherer_node.modes.beast import beast
from coherer_node.outputs.feeds import Feeds
from coherer_node.outputs.formats import Formatter
from coherer_node.outputs.map_files import MapFiles
from coherer_node.state.store import Store
from coherer_node.system.clocks import Clocks
from coherer_node.web.page import Page
from coherer_node.web.server import Request
from coherer_queues.queue.dispatcher import Dispatcher
from tests.decoder.satellite.test_fields import messages as packets
from tests.fuzz.mutation import chances, damage_bytes, damage_text
from tests.node.satellite.test_sids import Station
from tests.support import messages
from tests.support.running import until

# These are Beast's settings and heartbeat, an aggregator's commands, KISS's settings, and HTTP.
SAID = (
    b"\x1a1C\x1a1" + bytes(9) + b"\x1aP\x1a\x1a\0\1\x1aWS*0000;\n\xc0\x01\x32\xc0GET / HTTP/1.1\r\n"
)
SQUITTER = modes.squitter(0x4B1234, modes.position_data(47.4, 8.5, 9000, 0))


def plan_of(protocol):
    flags = {"input.protocol": protocol, "decoder.lat": 47.4, "decoder.lon": 8.5}
    return make_plan(load(None, flags), Recording("", SampleFormat.CU8, 2.4e6))


@pytest.mark.parametrize("protocol", ["modes", "ais", "satellite"])
def test_the_page_s_router_gives_only_its_own_files_whatever_the_path(tmp_path, protocol):
    plan = plan_of(protocol)
    queue = Dispatcher(plan.settings.queue, plan.settings.classes)
    link = Intake(plan.protocol.can_decode, queue, "id", Clocks(), lambda *_: None)
    files = MapFiles(plan) if plan.protocol.map else None
    follower = plan.part("follower")() if plan.protocol.follower else None
    paths = [
        "/", "/index.html", f"/protocols/{protocol}/page.js", "/data/streams.json",
        "/data//condition.json", "/data/../page.py", "/%2e%2e/page.py",
        *(f"/data/{name}.json" for name in ("aircraft", "ships", "band", "history", "stats")),
    ]  # fmt: skip

    async def ask(route):
        statuses = set()
        for chance in chances(300):
            path = chance.choice(paths)
            answer = await route(Request(chance.choice([path, damage_text(path, chance)]), {}))
            statuses.add(answer.status)
            assert b"import msgspec" not in answer.body
            if answer.kind == "application/json":
                json.loads(answer.body, parse_constant=pytest.fail)
        return statuses

    with socket.socket() as listener:
        (site,) = Page(plan, [listener], tmp_path, link, files, Status(), follower).sites
        assert asyncio.run(ask(site.route)) == {200, 404}


@pytest.mark.parametrize(
    ("protocol", "form"), [("modes", "beast"), ("modes", "avr"), ("satellite", "kiss")]
)
def test_a_feed_s_client_gets_its_messages_whatever_it_sends(caplog, protocol, form):
    plan = plan_of(protocol)
    heard = messages.heard(SQUITTER) if protocol == "modes" else packets(b"a", captured_ns=10**18)
    wanted = b"".join(chunk.data for chunk in Formatter(plan).chunks(form, heard, False, False))
    listener = socket.create_server(("127.0.0.1", 0))
    feeds = Feeds(plan, [(form, listener)])
    end = socket.create_connection(listener.getsockname(), 30)
    with listener, end, end.makefile("rb") as stream:
        until(lambda: any(feed.consumers for feed in feeds.report()))
        for chance in chances(100):
            end.sendall(damage_bytes(SAID, chance) * chance.choice((1, 1, 1000)))
            feeds.put(heard)
            assert stream.read(len(wanted)) == wanted
        feeds.close(0)
    assert all("a feed only sends" in text for text in caplog.messages)


def test_an_aggregator_s_commands_mean_the_same_however_they_are_split():
    answered = 0
    for chance in chances(500):
        data, whole, split = damage_bytes(SAID, chance), Dialogue(None), Dialogue(None)
        at = chance.randint(0, len(data))
        assert whole.hear(data, 1.0) == split.hear(data[:at], 1.0) | split.hear(data[at:], 1.0)
        assert whole.answer(2.0) == split.answer(2.0)
        answered += bool(whole.answer(2.0))
    assert answered > 20


def test_damaged_multilateration_results_are_mapped_or_named_in_a_warning():
    files, warnings = MapFiles(plan_of("modes")), set()
    read = files.reader("a client")
    for chance in chances(100):
        squitters = (modes.squitter(0x4B1234, f"{chance.getrandbits(56):056b}") for _ in range(4))
        data = damage_bytes(beast(messages.heard(*squitters, clock=MLAT_CLOCK)), chance)
        at = chance.randint(0, len(data))
        warnings |= {read(data[:at])[:8], read(data[at:])[:8]}
    assert warnings == {"", "ignoring"}
    assert "4b1234" in [each["hex"] for each in json.loads(files.read("aircraft.json"))["aircraft"]]


def test_a_database_s_damaged_answer_has_a_cause_and_leaves_every_packet_counted(tmp_path):
    def answer(data):
        with server.accept()[0] as end, suppress(OSError):
            end.sendall(data)
            end.shutdown(socket.SHUT_WR)
            while end.recv(1000):
                pass

    head = "Date: Fri, 02 Jan 2026 03:04:05 +0000\r\nRetry-After: 7\r\nConnection: close\r\n\r\n"
    bodies = {201: "", 200: '{"error": "no"}', 400: '{"frame": ["no"]}', 503: "<p>Later"}
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as thread:
        server.settimeout(30)
        station = Station(tmp_path, f"http://127.0.0.1:{server.getsockname()[1]}/")
        post = station.submitter._post
        for n, chance in enumerate(chances(80), 1):
            status, body = chance.choice(list(bodies.items()))
            data = damage_text(f"HTTP/1.1 {status} OK\r\n{head}{body}", chance).encode()
            thread.submit(answer, damage_bytes(data, chance) if chance.random() < 0.2 else data)
            got = post({"frame": "00"})
            assert 0 <= got.retry_s <= 3600
            station.submitter._post = lambda _, got=got: got
            station.submitter.add(packets(n.to_bytes(4), captured_ns=station.wall_ns), False)
            station.submitter.send()
            counts = station.commit()
            assert (
                counts.sent + counts.waiting + counts.refused + sum(counts.withheld.values()) == n
            )
            with closing(Store(tmp_path, read_only=True)) as store:
                assert store.synced().status.submissions.last_refusal == counts.last_refusal
    assert min(counts.sent, counts.refused) > 0
