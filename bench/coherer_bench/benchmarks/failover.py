"""`python -m coherer_bench.benchmarks.failover URL`: two servers on one empty PostgreSQL database.

Simulated nodes report as fast as the servers take them, and one server is killed on the way. A
node whose upload fails sends it to the other. Some nodes never report, and so raise an alert.
"""

import asyncio
import contextlib
import http.server
import re
import statistics
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click
import httpx
import msgspec

from coherer_bench.benchmarks.fleet_load import CONNECTIONS, reporting, uploads_of
from coherer_bench.benchmarks.peers import COHERER
from coherer_central.fleet import access, roster
from coherer_central.storage.database import Database
from coherer_core.records.kinds import GapRecord, Report

SILENT_NODES = 20
PAGES = "/", "/alerts", "/commands", "/drops", "/nodes/node5"
SETTLE_S = 300  # for the alerts of the silent nodes


@contextlib.contextmanager
def _webhook(changes: list[dict[str, Any]]) -> Iterator[str]:
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            changes.extend(msgspec.json.decode(body)["alerts"])
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextlib.contextmanager
def _server(url: str, webhook: str) -> Iterator[tuple["subprocess.Popen[bytes]", int]]:
    command = [*COHERER, "central", "serve", "--db", url, "--port", "0", "--webhook", webhook]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr
            yield server, int(server.stderr.readline().rpartition(b":")[2])
        finally:
            server.kill()


async def _send(
    ports: list[int], requests: list[bytes], victim: "subprocess.Popen[bytes] | None"
) -> int:
    """The victim dies halfway. Returns how many uploads had to be sent again."""
    waiting, again = enumerate(requests), 0

    async def connection(turn: int) -> None:
        nonlocal again
        stream = None
        for number, request in waiting:
            if victim and number == len(requests) // 2:
                victim.kill()
            while True:
                try:
                    stream = stream or await asyncio.open_connection("127.0.0.1", ports[turn % 2])
                    stream[1].write(request)
                    head = await stream[0].readuntil(b"\r\n\r\n")
                    await stream[0].readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
                    if head.startswith(b"HTTP/1.1 200"):
                        break
                except ConnectionRefusedError:
                    stream, turn = None, turn + 1
                    continue
                except (OSError, asyncio.IncompleteReadError):
                    stream, turn = None, turn + 1
                again += 1

    await asyncio.gather(*map(connection, range(CONNECTIONS)))
    return again


def _page_ms(client: httpx.Client, path: str) -> float:
    return 1000 * statistics.median(
        client.get(path).raise_for_status().elapsed.total_seconds() for _ in range(3)
    )


@click.command()
@click.argument("url")
@click.option("--nodes", type=click.IntRange(6), default=10_000, show_default=True)
@click.option("--rounds", type=click.IntRange(2, 100), default=3, show_default=True)
def main(url: str, nodes: int, rounds: int) -> None:
    database, changes = Database(url), list[dict[str, Any]]()
    operator = access.issue(database, "bench", for_node=False)
    with database.writing() as db:
        tokens = roster.enrol(db, [[f"node{n}"] for n in range(nodes)], time.time_ns())
    requests = uploads_of(list(tokens.values()), reporting, 0, rounds)
    sent = [record for node in range(nodes) for record in reporting(node, 0)] * rounds
    true = {
        "messages": sum(each.messages for each in sent if isinstance(each, Report)),
        "dropped": sum(each.gap.count for each in sent if isinstance(each, GapRecord)),
    }
    with _webhook(changes) as hook, _server(url, hook) as first, _server(url, hook) as second:
        ports, began_s, again = [first[1], second[1]], time.perf_counter(), 0
        for n in range(rounds):
            if n == rounds // 2:
                with database.writing() as db:
                    roster.enrol(db, [[f"silent{k}"] for k in range(SILENT_NODES)], 0)
            victim = first[0] if n == rounds // 2 else None
            again += asyncio.run(_send(ports, requests[n * nodes :][:nodes], victim))
        rate = len(requests) / (time.perf_counter() - began_s)
        click.echo(f"{rate:,.0f} uploads a second from {nodes:,} nodes; {again} were sent again")
        headers, address = {"Authorization": f"Bearer {operator}"}, f"http://127.0.0.1:{ports[1]}"
        with httpx.Client(base_url=address, headers=headers, timeout=60) as client:
            total = client.get("/api/v1/drops").json()["total"]
            for path in PAGES:
                click.echo(f"{path}: {_page_ms(client, path):.0f} ms")
        deadline_s = time.monotonic() + SETTLE_S
        while sum(each["node"].startswith("silent") for each in changes) < SILENT_NODES:
            if time.monotonic() > deadline_s:
                raise click.ClickException("some silent nodes' alerts were never sent")
            time.sleep(0.5)
    counts = Counter(
        (each["node"], each["kind"], each["state"], each["since_ns"]) for each in changes
    )
    twice = counts.total() - len(counts)
    click.echo(f"{len(counts):,} changes of alerts were sent, and {twice} of them again")
    if twice or true != (ours := {name: total[name] for name in true}):
        raise click.ClickException(f"an alert came twice, or the totals are not {true}")
    click.echo(f"the totals are exact: {ours}")


if __name__ == "__main__":
    main()
