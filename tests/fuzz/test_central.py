"""Central's queries, commands, uploads of version 2 and backups. None gives a server error."""

import json
from urllib.parse import quote

import httpx
import msgspec
import pytest

from coherer_central.fleet.access import issue_token
from coherer_central.storage.backup import back_up, restore
from coherer_central.storage.database import Database
from coherer_core.errors import InputError
from coherer_core.records.kinds import Point, Positions, RawMessages, Reception, Targets
from coherer_core.records.totals import Totals
from coherer_core.uplink.exchange import PATH, DecoderStart, StatusSnapshot, Upload
from coherer_core.uplink.status import Status
from tests.fuzz.mutation import WORDS, chances, damage_bytes, damage_json, damage_text
from tests.harness.fleet_sim.central import Central
from tests.support.servers import SECOND, gap, report

NOW_NS = 1_800_000_000 * SECOND
SPAN = {"from_ns": NOW_NS - 60 * SECOND, "to_ns": NOW_NS - 55 * SECOND}
PAGES = "/", "/alerts", "/drops", "/targets", "/targets/{target}", "/nodes/{name}", "/login"
PAGES += "/passes", "/passes/{satellite}", "/commands", "/commands/{batch}", "/coverage"
VALUES = {
    "name": "north", "node": "north", "target": "abcdef", "satellite": "SAT", "table": "raw",
    "kind": "kiss", "batch": "1", "start": "2027-01-15T07:00:00", "end": "2027-01-15T08:00+00:00",
    **{name: str(at_ns) for name, at_ns in SPAN.items()},
}  # fmt: skip
CHANGE = {"policy": "snr", "max_frames": 50, "watch": ["abcdef"], "mission": "a", "gain_db": 20.5}


def whole_upload(life):
    at_ns, totals = SPAN["from_ns"], Totals(produced=5, pending=5)
    records = (
        report(now_ns=NOW_NS, messages=7, produced=9), gap(now_ns=NOW_NS),
        Targets(tallies={"abcdef": (7, 4)}, **SPAN),
        Positions(tracks={"abcdef": [Point(at_ns // 10**6, 47, 8, 9)]}, **SPAN),
        Targets(protocol="satellite", tallies={"SAT": (1, 1)}, **SPAN),
        RawMessages(
            protocol="satellite", messages=[(at_ns, "c0db")],
            receptions=[Reception("SAT", 9.0, 3000.0, 437e6, False)], **SPAN,
        ),
    )  # fmt: skip
    start = DecoderStart(
        id=f"{life}+",
        at_ns=at_ns,
        number=1,
        totals_found=totals,
        totals_recovered=totals,
        recovery_records=1,
    )
    present = StatusSnapshot(life, 2, Status(totals=totals), {}, start.id)
    lineage, records = [DecoderStart(id=life), start], list(enumerate(records, 1))
    upload = Upload(2, present, records, writer=start.id, sent_ns=NOW_NS, decoder_history=lineage)
    return json.loads(msgspec.json.encode(upload))


def post(central, token, upload):
    headers = {"Authorization": f"Bearer {token}"}
    return central.client.post(PATH, content=json.dumps(upload), headers=headers)


@pytest.fixture(scope="module")
def central(tmp_path_factory):
    central = Central(tmp_path_factory.mktemp("central"), NOW_NS)
    with central.serving():
        post(
            central, issue_token(central.database, "north", True), whole_upload("a")
        ).raise_for_status()
        central.client.post("/api/v1/nodes/north/commands", json=CHANGE).raise_for_status()
        yield central


def test_any_query_is_answered_or_refused(central):
    described = central.client.get("/openapi.json").json()["paths"]
    routes = {path: own["get"] for path, own in described.items() if "get" in own}
    names = {p["name"] for route in routes.values() for p in route.get("parameters", ())}
    statuses = set()
    for chance in chances(40):
        path = chance.choice([*routes, *PAGES])
        own = [p["name"] for p in routes.get(path, {}).get("parameters", ())] or sorted(names)
        values = {name: VALUES.get(name, "1") for name in [*VALUES, *names]}
        asked = chance.sample(own, min(len(own), 3))
        for name in asked[: chance.randint(1, 2)]:
            values[name] = chance.choice([*WORDS, *[damage_text(values[name], chance)] * 30])
        address = path.format(**{name: quote(text, "") for name, text in values.items()})
        answer = central.client.get(address, params={name: values[name] for name in asked})
        assert answer.status_code < 500, answer.url
        statuses.add(answer.status_code)
    assert {200, 400} <= statuses


def test_a_damaged_command_or_login_is_refused_or_taken_and_its_pages_still_open(central):
    form = str(httpx.QueryParams(CHANGE | {"to": "all", "token": "a"}))
    statuses = set()
    for chance in chances(25):
        path = chance.choice(["/api/v1/commands?all=true", "/api/v1/nodes/north/commands"])
        body = json.dumps(damage_json(CHANGE, chance))
        if chance.random() < 0.5:
            path = chance.choice(["/commands", "/nodes/north", "/login", "/api/v1/join"])
            body = damage_text(form, chance)
        statuses.add(status := central.client.post(path, content=body).status_code)
        assert status < 500, (path, body)
        if status < 400:
            assert central.client.get("/commands").status_code == 200, body
    assert {202, 400} <= statuses


def test_a_damaged_lineage_or_packet_is_refused_or_stored_and_its_pages_still_open(central):
    pages = "/passes?", "/passes/SAT?", "/api/v1/frames.kiss?", "/api/v1/frames.csv?", "/drops?"
    statuses = set()
    for n, chance in enumerate(chances(15)):
        token = issue_token(central.database, name := f"n{n}", True)
        upload = whole_upload(name)
        part = chance.choice([upload, upload["lineage"], upload["records"][-1]])
        damaged = damage_json(part, chance)
        part.clear()
        part.update(damaged) if isinstance(part, dict) else part.extend(damaged)
        statuses.add(status := post(central, token, upload).status_code)
        assert status in (200, 400), upload
        for page in chance.sample(pages, 2) if status == 200 else ():
            assert central.client.get(f"{page}node={name}").status_code in (200, 404), upload
    assert statuses == {200, 400}


def test_a_damaged_backup_is_restored_or_refused(tmp_path):
    source = Central(tmp_path, NOW_NS)
    source.add_node("north")
    back_up(source.database, path := tmp_path / "backup")
    sound, empty = path.read_bytes(), tmp_path / "empty.db"
    Database(f"sqlite:///{empty}").engine.dispose()
    for chance in chances(3):
        at = 4096 * chance.randrange(len(sound) // 4096) + chance.choice((0, 3900))
        page = damage_bytes(sound[at : at + 196], chance)
        path.write_bytes(sound[:at] + page + sound[at + len(page) :] * (chance.random() < 0.9))
        (target := tmp_path / "target.db").write_bytes(empty.read_bytes())
        database = Database(f"sqlite:///{target}")
        try:
            assert restore(path, database) <= 1
        except InputError:
            pass
        finally:
            database.engine.dispose()
