"""Measure how many uploads central takes a second, and how fast it serves its pages.

Usage: python -m coherer_bench.benchmarks.fleet_load DATABASE_URL

The benchmark starts a central on the database, which must be empty. The pages are timed over 30
days of history from 100 nodes.
"""

import asyncio
import contextlib
import gzip
import itertools
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import httpx
import msgspec
import sqlalchemy as sa

from coherer_bench.inspection import COHERER
from coherer_central.fleet.access import issue_token
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.storage import tables, tiers
from coherer_central.storage.database import Database
from coherer_core.buckets import BUCKET_NS, floor
from coherer_core.records import kinds as records
from coherer_core.records.gaps import Gap
from coherer_core.uplink.exchange import PATH, VERSION, DecoderStart, StatusSnapshot, Upload
from coherer_core.uplink.status import Status
from coherer_node.protocols.registry import DEFAULT

HTTP_OK = b"HTTP/1.1 200"
CONNECTIONS = 100  # uploads in flight at once
FLEET_NODES = 5000  # nodes that send only reports
HISTORY_NODES = 100  # nodes that have a history, and send positions too
HISTORY_S = 30 * tiers.DAY_S
TARGETS = 50  # tracks in each upload with positions
LOSSY_NODE_SPACING = 5  # Every fifth node drops frames all the time.
RECORD_NUMBERS_PER_UPLOAD = 10  # This is more than any upload uses, so numbers never repeat.
TRACKED_TARGET = "abcdef"  # the target whose page is timed

# A function that returns a node's records for a bucket, given the node's number and the start.
RecordMaker = Callable[[int, int], list[records.AnyRecord]]


def report_records(node: int, at_ns: int, seconds: int = 5) -> list[records.AnyRecord]:
    """Return a busy node's report for one bucket, and a gap record if the node is a lossy one."""
    span = {"from_ns": at_ns, "to_ns": at_ns + seconds * 10**9}
    counts = {"produced": 3000 * seconds, "decoded": 1400 * seconds, "messages": 1400 * seconds}
    report = msgspec.convert(
        span | counts | {"seconds": seconds, "listening_s": seconds}, records.Report
    )
    if node % LOSSY_NODE_SPACING:
        return [report]
    gap = {"count": 900, "policy": "snr", "class": "other", "by_snr": [0, 800, 100]}
    gap |= span | {"to_ns": span["to_ns"] - 1}
    return [records.GapRecord.of(msgspec.convert(gap, Gap)), report]


def _report_and_positions(node: int, at_ns: int) -> list[records.AnyRecord]:
    """Return a node's report with TARGETS tracks, most of which its neighbours also send."""
    track = [
        records.Point(at_ns // 10**6 + 500 * n, 47.0 + n / 1e3, 8.0, 30_000) for n in range(10)
    ]
    tracks = {f"{10 * node + target:06x}": track for target in range(TARGETS)}
    return [
        *report_records(node, at_ns),
        records.Positions(from_ns=at_ns, to_ns=at_ns + BUCKET_NS, protocol=DEFAULT, tracks=tracks),
    ]


def upload_requests(
    tokens: list[str], make_records: RecordMaker, first_round: int, rounds: int,
    with_history: bool = True,
) -> list[bytes]:  # fmt: skip
    """Return raw HTTP requests, in which each token's node uploads once in each round.

    `first_round` must be past the rounds that central has already had from these nodes. With
    `with_history`, each node's first upload also announces its process, as a new node's does.
    """
    requests, start_ns = [], floor(time.time_ns()) - rounds * BUCKET_NS
    for turn, (node, token) in itertools.product(range(rounds), enumerate(tokens)):
        first_number = RECORD_NUMBERS_PER_UPLOAD * (first_round + turn) + 1
        numbered = list(enumerate(make_records(node, start_ns + turn * BUCKET_NS), first_number))
        start = f"start{node}"
        snapshot = StatusSnapshot(start, first_round + turn + 1, Status(), decoder_id=start)
        history = [DecoderStart(id=start)] if turn == 0 and with_history else []
        upload = Upload(VERSION, snapshot, numbered, writer=start, decoder_history=history)
        body = gzip.compress(msgspec.json.encode(upload))
        head = f"POST {PATH} HTTP/1.1\r\nHost: central\r\nAuthorization: Bearer {token}\r\n"
        requests.append(
            f"{head}Content-Encoding: gzip\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        )
    return requests


@contextlib.contextmanager
def run_central(url: str, *flags: str) -> Iterator[tuple["subprocess.Popen[bytes]", int]]:
    """Run a central on the database, and yield its process and its port on loopback."""
    command = [*COHERER, "central", "serve", "--db", url, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr
            yield server, int(server.stderr.readline().rpartition(b":")[2])
        finally:
            server.terminate()


async def exchange(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: bytes
) -> bytes:
    """Send a raw HTTP request, read the whole response, and return the response's head.

    An HTTP library would take too much of the CPU, which the client shares with the server.
    """
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    if length := re.search(rb"content-length: (\d+)", head):
        await reader.readexactly(int(length[1]))
    return head


def page_ms(client: httpx.Client, path: str, repeats: int) -> float:
    """Return the median time that central takes to serve a page."""
    return 1000 * statistics.median(
        client.get(path).raise_for_status().elapsed.total_seconds() for _ in range(repeats)
    )


def _uploads_per_s(port: int, requests: list[bytes]) -> float:
    unsent = iter(requests)

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in unsent:
            if not (head := await exchange(reader, writer, request)).startswith(HTTP_OK):
                sys.exit(f"central answered {head!r}")
        writer.close()

    async def all_connections() -> None:
        await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))

    began_s = time.perf_counter()
    asyncio.run(all_connections())
    return len(requests) / (time.perf_counter() - began_s)


def _copy_backwards(
    db: sa.Connection, table: sa.Table, tier_s: int, newest_ns: int, buckets: int
) -> None:
    """Extend a tier from its newest bucket to `buckets` buckets, by doubling it into the past."""
    tier_ns, filled = tier_s * 10**9, 1
    while filled < buckets:
        shifted = [c - filled * tier_ns if c.name == "start_ns" else c for c in table.c]
        needed = table.c.start_ns > newest_ns - (buckets - filled) * tier_ns
        copies = sa.select(*shifted).where(table.c.tier_s == tier_s, needed)
        db.execute(table.insert().from_select(list(table.c), copies))
        filled *= 2


def _fill_history(database: Database) -> None:
    """Write the buckets that 30 days of reports leave in each tier, and a week of one target."""
    now_ns = floor(time.time_ns(), 5)
    with database.writing() as db:
        for tier_s, kept_s in tiers.KEPT_S.items():
            rows, newest_ns = Rows(Retention(), now_ns), floor(now_ns, tier_s)
            for node in range(1, HISTORY_NODES + 1):
                for record in report_records(node, newest_ns, tier_s):
                    rows.add(node, record)
            for table in (tables.reports, tables.losses):
                newest = [row for row in rows.by_table[table] if row["tier_s"] == tier_s]
                db.execute(table.insert(), newest)
                _copy_backwards(db, table, tier_s, newest_ns, min(kept_s, HISTORY_S) // tier_s)
        # Ten nodes hear the target every 10 s, for two hours on each of seven days.
        rows = Rows(Retention(), now_ns)
        times_ms = [
            now_ns // 10**6 - day * 86_400_000 - 10_000 * n for day in range(7) for n in range(720)
        ]
        track = [records.Point(at_ms, 47 + at_ms % 10**7 / 10**7, 8.0) for at_ms in times_ms]
        positions = records.Positions(
            from_ns=now_ns, to_ns=now_ns, protocol=DEFAULT, tracks={TRACKED_TARGET: track}
        )
        for node in range(1, 11):
            rows.add(node, positions)
        rows.write(db)
    with database.writing() as db:
        db.exec_driver_sql("ANALYZE")


def _print_page_times(port: int, operator_token: str) -> None:
    ranged = [
        f"{path}?last={range_s}"
        for path in ("/drops", "/nodes/node4", f"/targets/{TRACKED_TARGET}")
        for range_s in (3600, tiers.DAY_S, HISTORY_S)
    ]
    headers = {"Authorization": f"Bearer {operator_token}"}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers) as client:
        for path in ("/", "/targets", *ranged):
            print(f"{path}: {page_ms(client, path, repeats=5):.0f} ms")


def main(url: str) -> None:
    database = Database(url)
    with database.reading() as db:
        if db.scalar(sa.select(sa.func.count()).select_from(tables.nodes)):
            sys.exit("the database must be empty")
    operator_token = issue_token(database, "bench", for_node=False)
    tokens = [issue_token(database, f"node{n}", for_node=True) for n in range(HISTORY_NODES)]
    _fill_history(database)
    with run_central(url) as (_, port):
        requests = upload_requests(tokens, _report_and_positions, first_round=0, rounds=12)
        rate = _uploads_per_s(port, requests)
        nodes = rate * BUCKET_NS / 1e9  # Each node uploads once in each bucket.
        print(f"uploads with {TARGETS} tracks: {rate:.0f} a second, as from {nodes:,.0f} nodes")
        _print_page_times(port, operator_token)
        tokens += [
            issue_token(database, f"node{n}", for_node=True)
            for n in range(HISTORY_NODES, FLEET_NODES)
        ]
        # A node's first upload costs central more than its later ones, and is not timed.
        _uploads_per_s(port, upload_requests(tokens, report_records, first_round=20, rounds=1))
        requests = upload_requests(
            tokens, report_records, first_round=21, rounds=3, with_history=False
        )
        print(f"reports from {FLEET_NODES:,} nodes: {_uploads_per_s(port, requests):,.0f} a second")


if __name__ == "__main__":
    main(*sys.argv[1:])
