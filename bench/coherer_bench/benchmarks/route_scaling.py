"""Time each of central's GET routes and exports at 1 and at 10 times the data.

Usage: python -m coherer_bench.benchmarks.route_scaling [POSTGRESQL_URL]

Three histories are made: a small one, one that is 10 times as long, and one with 10 times the nodes
and targets. They go into temporary SQLite files, or into temporary schemas of the given database.
Each route is asked for ten minutes, for one node, and for all time. A `!` marks a time that grew
over twice as much as the answer did. A Parquet file counts by its unpacked size.
"""

import asyncio
import contextlib
import io
import itertools
import secrets
import sys
import tempfile
import time
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import fastapi.routing
import httpx
import pyarrow.parquet as pq
import sqlalchemy as sa
from starlette.types import Receive, Scope, Send

from coherer_central import maintenance
from coherer_central.alerts.evaluator import Evaluator
from coherer_central.fleet.access import issue_token, token_hash_of
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage.database import Database
from coherer_central.web import ignored
from coherer_central.web.app import make_app
from coherer_central.web.views import routine_protocols
from coherer_core.buckets import BUCKET_NS, SECOND_NS
from coherer_core.records import kinds as records
from coherer_core.records.gaps import Gap
from coherer_core.uplink.exchange import VERSION, Ack, DecoderStart, StatusSnapshot, Upload
from coherer_core.uplink.status import Status
from coherer_node.protocols.registry import DEFAULT

NOW_NS = 1_800_000_455 * SECOND_NS  # in the middle of a minute, and of an hour
TARGETS_OF_A_NODE = 4  # half of which its neighbour hears too
PASS_EVERY_S, PASS_S = 1200, 300  # a satellite's passes over each node
NOTICEABLE_S = 0.02  # a smaller growth of a time is noise
REPEATS = 2  # of which the quicker counts, since the first also compiles statements and templates
# A value for each parameter of a path, unless its type lists the values.
SAMPLES = {"name": "node0", "target": "000002", "batch": "1"}
OTHER_SAMPLE = "orbiter0"  # for a parameter of a protocol's own route, which names its target
# Pages and the API name a range differently. Each route is given the parameters that it takes.
TEN_MINUTES = {"from_ns": NOW_NS - 600 * SECOND_NS, "last": 600}
QUERIES: list[dict[str, Any]] = [
    TEN_MINUTES, TEN_MINUTES | {"node": "node0"}, {"from_ns": 0, "last": 10**8}, {"q": "000002"},
    {"to": "all"},
]  # fmt: skip


class Size(NamedTuple):
    nodes: int
    minutes: int


class Timing(NamedTuple):
    seconds: float
    answer_bytes: int
    status: int


SMALL = Size(nodes=10, minutes=30)


def _bucket_records(node: int, at_ns: int) -> Iterator[records.AnyRecord]:
    """Yield a node's records of every kind for one bucket."""
    span: dict[str, Any] = {"from_ns": at_ns, "to_ns": at_ns + BUCKET_NS}
    at_s, first = at_ns // SECOND_NS, node * TARGETS_OF_A_NODE // 2
    heard = [f"{first + n:06x}" for n in range(TARGETS_OF_A_NODE)]
    point = records.Point(at_s * 1000, 47 + at_s % 10_000 / 10_000, 8.0, 30_000)
    if node % 2 == 0 and at_s % 600 < 200:
        gap = Gap(from_ns=at_ns, to_ns=at_ns, count=90, estimated_messages_lost=30, policy="snr")
        yield records.GapRecord.of(gap)
    yield records.Report(**span, seconds=5, listening_s=5, produced=80, decoded=80, messages=80)
    yield records.Targets(**span, protocol=DEFAULT, tallies=dict.fromkeys(heard, (20, 0)))
    yield records.Positions(**span, protocol=DEFAULT, tracks={name: [point] for name in heard})
    yield records.Event(**span, protocol=DEFAULT, target=heard[0], text="squawk 7000")
    for protocol in routine_protocols() if at_s % PASS_EVERY_S >= PASS_EVERY_S - PASS_S else ():
        name = f"orbiter{node // 2}"
        reception = records.Reception(name, 12.0, 0.0, 437e6, False)
        packets = [(at_ns, f"{node // 2:04x}{at_s:08x}")]
        yield records.RawMessages(
            **span, protocol=protocol, messages=packets, receptions=[reception]
        )
        yield records.Targets(**span, protocol=protocol, tallies={name: (1, 0)})


def send_status(
    database: Database,
    token: str,
    status: Status,
    now_ns: int,
    results: dict[str, str] | None = None,
) -> Ack:
    """Store an upload that holds only a node's status, and the results of its commands."""
    start = token_hash_of(token)[:16]
    number = now_ns // SECOND_NS
    snapshot = StatusSnapshot(start, number, status, results or {}, decoder_id=start)
    upload = Upload[records.AnyRecord](
        VERSION, snapshot, [], writer=start, decoder_history=[DecoderStart(id=start)]
    )
    (ack,) = store(database, [Arrival(token_hash_of(token), upload)], Retention(), now_ns)
    assert ack
    return ack


def settle(database: Database, began_ns: int, now_ns: int) -> None:
    """Do the chores that a running central would have done by now."""
    Evaluator(database, 60, False, began_ns).evaluate(now_ns)
    while maintenance.prune(database, Retention(), now_ns):
        pass
    if not database.is_sqlite:  # as its autovacuum would have
        with database.writing() as db:
            db.exec_driver_sql("ANALYZE")


def fill(database: Database, size: Size) -> None:
    """Give an empty database a fleet and its history up to NOW_NS, as uploads would."""
    began_ns, retention = NOW_NS - size.minutes * 60 * SECOND_NS, Retention()
    for node in range(size.nodes):
        token = issue_token(database, f"node{node}", True, began_ns)
        send_status(database, token, Status(), NOW_NS)
        rows = Rows(retention, NOW_NS)
        for at_ns in range(began_ns, NOW_NS, BUCKET_NS):
            for record in _bucket_records(node, at_ns):
                rows.add(node + 1, record)
        with database.writing() as db:
            rows.write(db)
    settle(database, began_ns, NOW_NS)


class Caller:
    """Calls central's application within this process, as an operator and with a stopped clock."""

    def __init__(self, database: Database, now_ns: int = NOW_NS) -> None:
        self._token = issue_token(database, "caller", False, now_ns)
        self._app = make_app(database, Retention(), lambda: now_ns)
        self._scope: Scope = {}

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope  # in which the application leaves itself
        await self._app(scope, receive, send)

    def ask(self, url: str, method: str = "GET", **options: Any) -> httpx.Response:
        async def asking() -> httpx.Response:
            async with httpx.AsyncClient(
                transport=httpx.ASGITransport(self._serve),
                base_url="http://central",
                headers={"Authorization": f"Bearer {self._token}"},
            ) as client:
                return await client.request(method, url, **options)

        return asyncio.run(asking())

    def paths(self) -> Iterator[str]:
        """Yield a path for each GET route, and for each table and format that a route takes."""
        self.ask("/healthz")
        every = getattr(
            fastapi.routing, "iter_route_contexts", iter
        )  # a newer FastAPI nests routes
        for route in every(self._scope["app"].routes):
            if "GET" in route.methods:
                hints = typing.get_type_hints(route.endpoint)
                names = list(route.param_convertors)
                values = [
                    typing.get_args(hints.get(name)) or [SAMPLES.get(name, OTHER_SAMPLE)]
                    for name in names
                ]
                for each in itertools.product(*values):
                    yield route.path_format.format(**dict(zip(names, each, strict=True)))

    def urls(self) -> Iterator[str]:
        """Yield each path with each of QUERIES, less the parameters that the route warns of."""
        for path in self.paths():
            taken = []
            for query in QUERIES:
                warned = self.ask(path, params=query).headers.get(ignored.HEADER, "")
                taken.append(
                    {key: value for key, value in query.items() if repr(key) not in warned}
                )
            yield from dict.fromkeys([str(httpx.URL(path, params=q)) for q in taken if q] or [path])

    def timed(self, url: str) -> Timing:
        def once() -> Timing:
            began_s = time.perf_counter()
            answer = self.ask(url)
            if answer.is_server_error:
                sys.exit(f"{url} answered {answer.status_code}: {answer.text[:200]}")
            seconds, body = time.perf_counter() - began_s, answer.content
            is_parquet = "parquet" in answer.headers.get("content-type", "")
            size = pq.read_table(io.BytesIO(body)).nbytes if is_parquet else len(body)
            return Timing(seconds, size, answer.status_code)

        first = once()
        return min([first, *(once() for _ in range(REPEATS - 1) if first.seconds < 1)])


@contextlib.contextmanager
def _empty_database(url: str | None) -> Iterator[Database]:
    with contextlib.ExitStack() as stack:
        location: str | Path = Path(
            stack.enter_context(tempfile.TemporaryDirectory()), "central.db"
        )
        if url:
            schema = f"scaling_{secrets.token_hex(4)}"
            server = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
            db = stack.enter_context(server.connect())
            db.exec_driver_sql(f"CREATE SCHEMA {schema}")
            stack.callback(db.exec_driver_sql, f"DROP SCHEMA {schema} CASCADE")
            within = server.url.update_query_dict({"options": f"-csearch_path={schema}"})
            location = within.render_as_string(hide_password=False)
        database = Database(location)
        stack.callback(database.engine.dispose)
        yield database


def _column(timing: Timing, small: Timing) -> str:
    allowed_s = 2 * small.seconds * max(timing.answer_bytes / max(small.answer_bytes, 1), 1)
    mark = "!" if timing.seconds > allowed_s + NOTICEABLE_S else " "
    return f"{1000 * timing.seconds:7.0f} ms{mark}{timing.answer_bytes / 1000:8.1f} kB"


def main(url: str | None = None, *, small: Size = SMALL) -> None:
    sizes = (
        small,
        small._replace(minutes=10 * small.minutes),
        small._replace(nodes=10 * small.nodes),
    )
    timings: dict[str, list[Timing]] = {}
    for size in sizes:
        with _empty_database(url) as database:
            fill(database, size)
            caller = Caller(database)
            for n in range(size.minutes // 3):
                change = {"max_frames": 1000 + n}
                caller.ask("/api/v1/commands?all=true", "POST", json=change).raise_for_status()
            for each in list(timings or caller.urls()):
                timings.setdefault(each, []).append(caller.timed(each))
    print(*(f"{f'{size.nodes} nodes, {size.minutes} min':>22}" for size in sizes))
    for each, row in timings.items():
        shown = each.replace(f"from_ns={TEN_MINUTES['from_ns']}", "from_ns=(10 min ago)")
        refusals = {f"(refused with {timing.status})" for timing in row if timing.status >= 400}
        print(*(_column(timing, row[0]) for timing in row), shown, *refusals)


if __name__ == "__main__":
    main(*sys.argv[1:2])
