"""Clips between a node's own uploader and sender, and a central on a passed-in clock."""

import functools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import sqlalchemy as sa

from coherer_central import maintenance
from coherer_central.fleet import clips
from coherer_central.fleet.access import Role, new_token
from coherer_central.ingest.rows import Retention
from coherer_central.storage import backup, tables
from coherer_central.storage.database import Database
from coherer_core.uplink.clips import MAX_PIECE_BYTES, PIECES_PATH, Clip, WantedClip
from coherer_core.uplink.exchange import Ack, DecoderStart, StatusSnapshot
from coherer_core.uplink.status import Setup, Status
from coherer_node.config.settings import Central
from coherer_node.outbox.clip_sender import MIN_PIECE_BYTES, PIECE_S, ClipSender
from coherer_node.outbox.to_central import ToCentral
from coherer_node.outbox.uploader import UndeliveredError, Uploader
from coherer_node.system.clocks import Clocks
from tests.support.browser import MARKUP
from tests.support.running import until
from tests.support.servers import SECOND
from tests.support.threaded import ThreadedCentral

NOW_NS = 1_900_000_000 * SECOND


class Station:
    """A keeper of made-up clips, with the product's uploader and sender, driven step by step."""

    def __init__(self, central, folder, name="north", stream=None, token=None, seconds=5):
        self.token, self.folder = token or central.add_node(name), folder
        self.listing, self.requests, self.sent_bytes = (), [], 0
        self._link = ToCentral(Central(central.url, self.token))
        self.uploader = Uploader("central", self._link, stream, Clocks())
        self.uploader.decoder_history = [DecoderStart(id="life")]
        self.put = functools.partial(self._link.put_piece, stream)
        self.uploader.clips = self.sender = ClipSender(self, self._put, self.uploader.quiet)
        self._number, self.status = 0, Status(setup=Setup(clip_seconds=seconds))
        self.upload()

    def _put(self, wanted, piece):
        self.sent_bytes += len(piece)
        return self.put(wanted, piece)

    def request(self, request_id):
        self.requests.append(request_id)

    def file(self, name):
        return self.folder / name

    def save(self, name, nbytes=100_000, ago_s=60, **fields):
        self.file(name).write_bytes(data := random.Random(name).randbytes(nbytes))
        at_ns = NOW_NS - ago_s * SECOND
        times = {"at_ns": at_ns, "from_ns": at_ns - 5 * SECOND, "to_ns": at_ns + 3 * SECOND}
        self.listing += (Clip(name=name, nbytes=nbytes, **{"reason": "overload"} | times | fields),)
        self.upload()
        return data

    def upload(self):
        self._number += 1
        self.uploader.post(StatusSnapshot("life", self._number, self.status, {}, "life"), None)
        self.uploader.deliver()
        assert not self.uploader.failing, self.uploader.uplink

    def send(self, pieces=100):
        self.sender._is_wanted.clear()
        self.upload()
        for _ in range(pieces):
            self.sender.send_piece(lambda: 0.0)


@pytest.fixture
def central(db_url):
    with ThreadedCentral(db_url, lambda: server.now_ns) as server:
        server.now_ns = NOW_NS
        yield server


def listed(central, **query):
    return central.get("clips", **query)["clips"]


def want(central, clip):
    headers = {"Origin": central.url}
    assert central.client.post("/clips", data={"clip": clip["id"]}, headers=headers).is_redirect


def pieces_stored(central):
    with central.database.reading() as db:
        return db.scalar(sa.select(sa.func.count()).select_from(tables.clip_pieces))


def test_one_request_gives_the_clip_through_a_cut_and_a_restart_of_the_node(central, tmp_path):
    station = Station(central, tmp_path)
    data = station.save("a", 700_000, reason="emergency", targets=("4840d6",))
    (clip,) = listed(central)
    assert (clip["node"], clip["reason"], clip["state"]) == ("north", "emergency", "on the node")
    station.send()
    assert station.sent_bytes == 0
    with ThreadPoolExecutor() as pool:
        download = pool.submit(central.client.get, clip["url"])
        until(lambda: listed(central)[0]["state"] == "being fetched")
        station.send(5)
        put, before = station.put, station.sent_bytes

        def lose_the_answer(wanted, piece):
            put(wanted, piece)
            raise UndeliveredError("the connection was lost")

        station.put = lose_the_answer
        with pytest.raises(UndeliveredError):
            station.send(1)
        assert before < listed(central)[0]["fetched_bytes"] == station.sent_bytes < len(data)
        station.put = put
        station.uploader.clips = station.sender = ClipSender(
            station, station._put, threading.Event()
        )
        station.send()
        answer = download.result()
    assert (answer.content, station.sent_bytes) == (data, len(data))
    assert answer.headers["content-disposition"] == 'attachment; filename="a.sigmf"'
    for asked, part in (("5000-", data[5000:]), ("0-9", data[:10]), ("699999-800000", data[-1:])):
        resumed = central.client.get(clip["url"], headers={"Range": f"bytes={asked}"})
        assert (resumed.status_code, resumed.content) == (206, part)
    assert central.client.get(clip["url"], headers={"Range": "bytes=700000-"}).status_code == 416


def test_a_fetched_clip_outlives_the_node_s_own_and_is_in_a_backup(central, tmp_path):
    station = Station(central, tmp_path)
    data, _ = station.save("kept"), station.save("gone", ago_s=90)
    want(central, kept := listed(central)[0])
    station.send()
    station.listing = ()
    station.upload()
    assert [clip["url"] for clip in listed(central)] == [kept["url"]]
    backup.back_up(central.database, tmp_path / "backup.db")
    backup.restore(tmp_path / "backup.db", Database(tmp_path / "restored.db"))
    with ThreadedCentral(str(tmp_path / "restored.db")) as restored:
        assert restored.client.get(kept["url"]).content == data
    maintenance.prune(central.database, Retention(), NOW_NS + clips.COPY_KEPT_NS - SECOND)
    assert central.client.get(kept["url"]).content == data
    maintenance.prune(central.database, Retention(), NOW_NS + clips.COPY_KEPT_NS + SECOND)
    assert (listed(central), pieces_stored(central)) == ([], 0)


def test_central_s_copies_keep_within_their_limit(central, tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "MAX_COPIES_BYTES", 250_000)
    station = Station(central, tmp_path)
    for name in "abc":
        station.save(name, ago_s=200 - ord(name))
        central.now_ns += 1
        want(central, listed(central)[0])
        station.send()
    assert [clip["state"] for clip in listed(central)] == ["at central"] * 2 + ["on the node"]
    station.save("large", 300_000, ago_s=10)
    assert "copy it from the node" in central.client.get(listed(central)[0]["url"]).text


def test_the_clip_of_a_node_that_is_away_is_fetched_when_it_is_back(central, tmp_path):
    station = Station(central, tmp_path)
    data, (clip,) = station.save("a"), listed(central)
    central.now_ns += 3600 * SECOND
    assert "Fetch when the node is back" in central.client.get("/nodes/north").text
    answer = central.client.get(clip["url"])
    assert (answer.status_code, "when it is back" in answer.text) == (503, True)
    assert central.client.post("/api/v1/clips?node=north").status_code == 409
    station.send()
    assert central.client.get(clip["url"]).content == data


def test_only_an_operator_starts_a_fetch_and_only_the_clip_s_stream_serves_it(central, tmp_path):
    sea = Station(central, tmp_path, stream="sea")
    others = (
        Station(central, tmp_path, stream="air", token=sea.token),
        Station(central, tmp_path, "x"),
    )
    data, (clip,) = sea.save("a"), listed(central)
    with central.database.writing() as db:
        reader = {"Authorization": f"Bearer {new_token(db, Role.READER, 'guest', NOW_NS)}"}
    for headers in (
        reader,
        {"Sec-Fetch-Site": "cross-site"},
        {"Authorization": f"Bearer {sea.token}"},
    ):
        assert central.client.get(clip["url"], headers=headers).status_code == 403
    assert httpx.get(central.url + clip["url"]).status_code == 401
    sea.put(WantedClip("a", 0), b"unasked")
    want(central, clip)
    for other in others:
        assert other.put(WantedClip("a", 0), b"forged") is None
    assert sea.put(WantedClip("a", 1), b"misplaced") == WantedClip("a", 0)
    assert sea.put(WantedClip("a", 0), data + b"surplus") == WantedClip("a", 0)
    with pytest.raises(UndeliveredError, match="413"):
        sea.put(WantedClip("a", 0), bytes(MAX_PIECE_BYTES + 1))
    assert central.client.put(PIECES_PATH, params={"clip": "a", "offset": 0}).status_code == 403
    sea.send()
    assert (clip["node"], central.client.get(clip["url"], headers=reader).content) == (
        "north:sea",
        data,
    )


def test_a_request_reaches_the_node_until_it_is_answered_or_stale(central, tmp_path):
    station = Station(central, tmp_path)
    Station(central, tmp_path, "plain", seconds=0)
    assert "--clip-seconds" in central.client.post("/api/v1/clips?node=plain").text
    for _ in range(2):
        assert central.client.post("/api/v1/clips?node=north").json() == {"nodes": ["north"]}
        station.upload()
    (request,) = set(station.requests)
    station.save("a", reason="request", request=request, trouble=f"of {MARKUP}", text=MARKUP)
    page = central.client.get("/nodes/north").text
    assert ("Not saved, because of &lt;img" in page, MARKUP in page) == (True, False)
    assert (listed(central), len(central.get("clips")["not_saved"])) == ([], 1)
    central.client.post("/api/v1/clips?node=north")
    central.now_ns += clips.REQUEST_NS
    station.upload()
    assert station.requests == [request] * 2


def test_clips_are_listed_by_range_node_and_target(central, tmp_path):
    north, south = Station(central, tmp_path), Station(central, tmp_path, "south")
    north.save("old", ago_s=90_000)
    south.save("new", mission="trial", targets=("4840d6", "a_c"))
    recent = {"from_ns": NOW_NS - 600 * SECOND}
    for query, nodes in (
        ({}, ["south", "north"]), (recent, ["south"]), ({"node": "north"}, ["north"]),
        ({"mission": "trial"}, ["south"]),
    ):  # fmt: skip
        assert [clip["node"] for clip in listed(central, **query)] == nodes
    assert ["new.sigmf" in (page := central.client.get("/drops").text), "old.sigmf" in page] == [
        True,
        False,
    ]
    assert "old.sigmf" in central.client.get("/nodes/north").text


@pytest.mark.parametrize("bytes_per_s", [8_000, 100_000, 10_000_000])
def test_a_piece_holds_a_link_of_any_speed_only_briefly(tmp_path, bytes_per_s):
    class Keeper:
        listing = (Clip(name="a", reason="request", at_ns=0, from_ns=0, to_ns=0),)
        file = tmp_path.joinpath

    def put(wanted, piece):
        times_s.append(times_s[-1] + 0.6 + len(piece) / bytes_per_s)
        sizes.append(len(piece))
        return WantedClip("a", 0)

    (tmp_path / "a").write_bytes(bytes(MAX_PIECE_BYTES))
    times_s, sizes, sender = [0.0], [], ClipSender(Keeper(), put, threading.Event())
    sender.take(Ack("life", 0, wanted_clip=WantedClip("a", 0)))
    for _ in range(20):
        sender.send_piece(lambda: times_s[-1])
    ideal = min(PIECE_S * bytes_per_s + MIN_PIECE_BYTES, MAX_PIECE_BYTES)
    assert 0.7 * ideal <= sizes[-1] <= max(sizes) <= 1.4 * ideal


def test_no_piece_begins_while_a_report_is_being_sent_or_the_uplink_fails():
    seen = []

    def transport(_):
        seen.append(uploader.quiet.is_set())
        raise UndeliveredError("no route")

    uploader = Uploader("central", transport, None, Clocks())
    uploader.quiet.set()
    uploader.post(StatusSnapshot("life", 1, Status()), None)
    uploader.deliver_if_due(lambda: 0.0)
    assert (seen, uploader.quiet.is_set()) == ([False], False)
