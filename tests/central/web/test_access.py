import gzip
import ssl
import subprocess

import httpx
import msgspec
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from coherer_central.storage import tables
from coherer_central.storage.database import Database
from coherer_core.records.kinds import Targets
from coherer_core.records.totals import Totals
from coherer_core.uplink.status import Status
from tests.support.running import coherer, program, refusal
from tests.support.servers import Central, report, upload


def pass_of(name):
    span = {"from_ns": report().from_ns, "to_ns": report().to_ns}
    return Targets(**span, protocol="satellite", tallies={name: (1, 0)})


def test_the_migrations_make_the_declared_tables(db_url):
    with Database(db_url).reading() as db:
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []


def test_nothing_is_read_without_an_operator_s_token_and_a_node_writes_only_as_itself(central):
    north, south = (
        coherer("central", "add-node", name, "--db", central.db).stdout.strip()
        for name in ("north", "south")
    )
    heard = Targets(protocol="modes", from_ns=1, to_ns=2, tallies={"abc": (1, 0)})
    central.upload(north, heard, status=Status(totals=Totals(produced=5, pending=5)))
    assert [
        central.get(f"nodes/{name}/ledger")["frames"]["produced"] for name in ("north", "south")
    ] == [5, 0]
    described = central.client.get("/openapi.json").json()["paths"]
    central.upload(north, pass_of("SAT"), first=2)
    central.client.post("/api/v1/nodes/north/commands", json={"effort": "max"})
    values = {"name": "north", "target": "abc", "satellite": "SAT", "table": "gaps"}
    values |= {"kind": "kiss", "batch": 1}
    paths = [path.format(**values) for path in described if "get" in described[path]]
    assert len(paths) > 8
    for path in [
        *paths,
        "/",
        "/alerts",
        "/commands",
        "/commands/1",
        "/passes",
        "/passes/SAT",
        "/drops",
        "/coverage",
        "/targets",
        "/targets/abc",
        "/nodes/north",
        "/openapi.json",
    ]:
        assert central.client.get(path).status_code == 200, path
        assert httpx.get(central.url + path).status_code == 401, path
        assert (
            central.client.get(path, headers={"Authorization": f"Bearer {south}"}).status_code
            == 403
        ), path
    body = gzip.compress(msgspec.json.encode(upload()))
    assert [central.post(token, body).status_code for token in (central.operator, "nobody")] == [
        403,
        401,
    ]

    with central.database.reading() as db:
        assert north not in str(db.execute(sa.select(tables.tokens)).all())
    for name in ("north", "operator"):
        coherer("central", "revoke", name, "--db", central.db)
    assert (central.post(north, body).status_code, central.client.get("/").status_code) == (
        401,
        401,
    )


def test_bad_and_oversized_bodies_are_refused_and_store_nothing(central):
    token, good = central.add_node("north"), msgspec.json.encode(upload(report(messages=7)))
    cases = [
        (gzip.compress(b" " * (17 << 20)), "gzip", 413),
        (b" " * (5 << 20), "identity", 413),
        (gzip.compress(good)[:-9], "gzip", 400),
        (good.replace(b'"version":2', b'"version":3'), "identity", 400),
        (good.replace(b'"messages":7', b'"messages":-7'), "identity", 400),
        (good.replace(b'"mission":""', b'"mission":"\\u0000"'), "identity", 400),
        (b'{"x":' + b"[" * 10**6, "identity", 400),
    ]
    assert [central.post(token, body, encoding).status_code for body, encoding, _ in cases] == [
        c[2] for c in cases
    ]
    assert central.get("drops")["total"]["messages"] == 0
    assert central.client.get("/api/v1/nodes/a%00b/ledger").status_code == 400


def test_a_form_from_another_site_is_refused(tmp_path):
    with (
        Central(f"sqlite:///{tmp_path}/c.db") as central,
        httpx.Client(base_url=central.url) as browser,
    ):
        central.add_node("north")
        browser.post("/login", data={"token": central.operator})
        origins = ("http://127.0.0.1:1", central.url)
        sent = [
            browser.post("/nodes/north", data={"effort": "max"}, headers={"Origin": origin})
            for origin in origins
        ]
        assert [response.status_code for response in sent] == [403, 303]
        assert len(central.get("nodes/north/commands")["commands"]) == 1


def test_central_serves_tls_and_a_node_can_trust_its_certificate(sky, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = "-subj", "/CN=central", "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [program("openssl"), "req", "-x509", "-nodes", "-out", cert, "-keyout", key, *subject],
        check=True,
    )
    with Central(f"sqlite:///{tmp_path}/c.db", "--tls-cert", cert, "--tls-key", key) as central:
        url, token = central.url.replace("http", "https"), central.add_node("north")
        (tmp_path / "node.toml").write_text(
            f"[central]\nurl = '{url}'\ntoken = '{token}'\nca_file = '{cert}'"
        )
        coherer("replay", sky, "--config", tmp_path / "node.toml")
        trusting = ssl.create_default_context(cafile=cert)
        answer = httpx.get(
            f"{url}/api/v1/nodes/north/ledger", headers=central.client.headers, verify=trusting
        )
        assert answer.json()["messages"] > 1000


def test_a_database_that_cannot_be_used_is_named_in_one_line(tmp_path):
    (tmp_path / "text.db").write_text("not a database, " * 100)
    for url in (
        "sqlite:/central.db",
        f"sqlite:///{tmp_path}/text.db",
        f"sqlite:///{tmp_path}/no/c.db",
        "mysql://u@127.0.0.1/x",
    ):
        assert "cannot use the database" in refusal("central", "serve", "--db", url)
