"""`python -m coherer_bench.fleet_load URL`: load a central of our own, on an empty database.

It measures reports a second, positions a second, and each page over 30 days of 100 nodes.
"""

import asyncio
import gzip
import itertools
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import httpx
import msgspec
import sqlalchemy as sa

from coherer_bench.benchmarks.peers import COHERER
from coherer_central.fleet.access import issue
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.storage import tables, tiers
from coherer_central.storage.database import Database
from coherer_core.buckets import BUCKET_NS, floor
from coherer_core.records import kinds as records
from coherer_core.records.gaps import Gap
from coherer_core.uplink.exchange import PATH, VERSION, Start, StatusSnapshot, Upload
from coherer_core.uplink.status import Status

CONNECTIONS = 100
FLEET, HISTORY_NODES, TARGETS = 5000, 100, 50
LOSING_EVERY = 5  # of the nodes, one in so many drops frames all the time

Window = Callable[[int, int], list[records.AnyRecord]]  # a node's records for the window at a time


def reporting(node: int, at_ns: int, seconds: int = 5) -> list[records.AnyRecord]:
    span = {"from_ns": at_ns, "to_ns": at_ns + seconds * 10**9}
    counts = {"produced": 3000 * seconds, "decoded": 1400 * seconds, "messages": 1400 * seconds}
    found: list[records.AnyRecord] = [
        msgspec.convert(
            span | counts | {"seconds": seconds, "listening_s": seconds}, records.Report
        )
    ]
    if node % LOSING_EVERY == 0:
        lost = {"count": 900, "policy": "snr", "class": "other", "by_snr": [0, 800, 100]}
        lost |= span | {"to_ns": span["to_ns"] - 1}
        found.insert(0, records.GapRecord.of(msgspec.convert(lost, Gap)))
    return found


def _with_positions(node: int, at_ns: int) -> list[records.AnyRecord]:
    track = [
        records.Point(at_ns // 10**6 + 500 * n, 47.0 + n / 1e3, 8.0, 30_000) for n in range(10)
    ]
    tracks = {f"{10 * node + target:06x}": track for target in range(TARGETS)}
    return [
        *reporting(node, at_ns),
        records.Positions(from_ns=at_ns, to_ns=at_ns + BUCKET_NS, tracks=tracks),
    ]


def uploads_of(
    tokens: list[str], window: Window, first: int, rounds: int, introducing: bool = True
) -> list[bytes]:
    requests, start_ns = [], floor(time.time_ns()) - rounds * BUCKET_NS
    for turn, (node, token) in itertools.product(range(rounds), enumerate(tokens)):
        numbered = list(
            enumerate(window(node, start_ns + turn * BUCKET_NS), 10 * (first + turn) + 1)
        )
        start = f"start{node}"
        upload = Upload(
            VERSION, StatusSnapshot(start, first + turn + 1, Status(), start=start), numbered,
            writer=start, lineage=[Start(id=start)] * (turn == 0 and introducing),
        )  # fmt: skip
        body = gzip.compress(msgspec.json.encode(upload))
        head = f"POST {PATH} HTTP/1.1\r\nHost: central\r\nAuthorization: Bearer {token}\r\n"
        requests.append(
            f"{head}Content-Encoding: gzip\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        )
    return requests


def _per_second(port: int, requests: list[bytes]) -> float:
    """The client is bare, since it shares the processor with the server."""
    waiting = iter(requests)

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in waiting:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head)
            if not (length and head.startswith(b"HTTP/1.1 200")):
                sys.exit(f"central answered {head!r}")
            await reader.readexactly(int(length[1]))
        writer.close()

    async def all_connections() -> None:
        await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))

    started = time.perf_counter()
    asyncio.run(all_connections())
    return len(requests) / (time.perf_counter() - started)


def _fill_history(database: Database) -> None:
    """Write the buckets that 30 days of reports leave in each tier, and a week of one target."""
    now_ns = floor(time.time_ns(), 5)
    with database.writing() as db:
        for tier_s, kept_s in tiers.KEPT_S.items():
            rows = Rows(Retention(), now_ns)
            for node in range(1, HISTORY_NODES + 1):
                for record in reporting(node, floor(now_ns, tier_s), tier_s):
                    rows.add(node, record)
            for table in (tables.reports, tables.losses):
                newest = [row for row in rows.by_table[table] if row["tier_s"] == tier_s]
                db.execute(table.insert(), newest)
                count, done = min(kept_s, 30 * tiers.DAY_S) // tier_s, 1
                while done < count:  # copy what there is, further back
                    back = [
                        c - done * tier_s * 10**9 if c.name == "start_ns" else c for c in table.c
                    ]
                    needed = (
                        table.c.start_ns > floor(now_ns, tier_s) - (count - done) * tier_s * 10**9
                    )
                    db.execute(
                        table.insert().from_select(
                            list(table.c), sa.select(*back).where(table.c.tier_s == tier_s, needed)
                        )
                    )
                    done *= 2
        rows = Rows(Retention(), now_ns)
        flights = [
            now_ns // 10**6 - day * 86_400_000 - 10_000 * n for day in range(7) for n in range(720)
        ]
        for node in range(1, 11):
            track = [records.Point(at_ms, 47 + at_ms % 10**7 / 10**7, 8.0) for at_ms in flights]
            rows.add(
                node, records.Positions(from_ns=now_ns, to_ns=now_ns, tracks={"abcdef": track})
            )
        rows.write(db)
    with database.writing() as db:
        db.exec_driver_sql("ANALYZE")


def main(url: str) -> None:
    database = Database(url)
    with database.reading() as db:
        if db.scalar(sa.select(sa.func.count()).select_from(tables.nodes)):
            sys.exit("the database must be empty")
    operator = issue(database, "bench", for_node=False)
    tokens = [issue(database, f"node{n}", for_node=True) for n in range(HISTORY_NODES)]
    _fill_history(database)
    with subprocess.Popen(
        [*COHERER, "central", "serve", "--db", url, "--port", "0"], stderr=subprocess.PIPE
    ) as server:
        try:
            assert server.stderr
            port = int(server.stderr.readline().rpartition(b":")[2])
            rate = _per_second(port, uploads_of(tokens, _with_positions, 0, 12))
            print(
                f"uploads with {TARGETS} tracks: {rate:.0f} a second, as from {5 * rate:,.0f} nodes"
            )
            with httpx.Client(
                base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {operator}"}
            ) as client:
                paths = ("/drops", "/nodes/node4", "/targets/abcdef")
                for path in (
                    "/",
                    "/targets",
                    *(f"{p}?last={s}" for p in paths for s in (3600, 86_400, 30 * 86_400)),
                ):
                    times = [
                        client.get(path).raise_for_status().elapsed.total_seconds()
                        for _ in range(5)
                    ]
                    print(f"{path}: {1000 * statistics.median(times):.0f} ms")
            tokens += [
                issue(database, f"node{n}", for_node=True) for n in range(HISTORY_NODES, FLEET)
            ]
            _per_second(port, uploads_of(tokens, reporting, 20, 1))  # first contact
            rate = _per_second(port, uploads_of(tokens, reporting, 21, 3, introducing=False))
            print(f"reports from {FLEET:,} nodes: {rate:,.0f} a second")
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
