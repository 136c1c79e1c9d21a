"""Check that two centrals on one PostgreSQL database lose and repeat nothing when one is killed.

Usage: python -m coherer_bench.benchmarks.failover DATABASE_URL

The database must be empty. Simulated nodes upload as fast as the servers answer, and one server is
killed halfway. A node whose upload fails sends it to the other server. Some nodes never report, and
each of them must raise exactly one alert.
"""

import asyncio
import contextlib
import http.server
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click
import httpx
import msgspec

from coherer_bench.benchmarks.fleet_nodes import Node
from coherer_bench.benchmarks.fleet_server import Connection, exchange, page_ms, run_central
from coherer_central.fleet import access, roster
from coherer_central.storage.database import Database
from coherer_core.buckets import BUCKET_NS, floor

CONNECTIONS = 100  # uploads in flight at once
SILENT_NODES = 20
PAGES = "/", "/alerts", "/commands", "/drops", "/nodes/node5"
ALERT_TIMEOUT_S = 300  # the longest wait for the silent nodes' alerts


@contextlib.contextmanager
def _webhook(changes: list[dict[str, Any]]) -> Iterator[str]:
    """Serve a webhook that appends the alerts it receives to `changes`, and yield its URL."""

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


async def _send(
    ports: list[int], nodes: list[Node], with_history: bool, victim: "subprocess.Popen[str] | None"
) -> int:
    """Have each node upload, kill `victim` halfway, and return how many had to send again."""
    unsent, resent = iter(nodes), 0

    async def send_some(server: int) -> None:
        nonlocal resent
        connection: Connection | None = None
        for node in unsent:
            if victim and node.number == len(nodes) // 2:
                victim.kill()
            while True:
                try:
                    port = ports[server % len(ports)]
                    connection = connection or await asyncio.open_connection("127.0.0.1", port)
                    if ack := await exchange(connection, node.request(with_history)):
                        node.acknowledge(ack.cursor)
                        break
                except ConnectionRefusedError:  # The upload was not sent, so it is not resent.
                    connection, server = None, server + 1
                    continue
                except (OSError, asyncio.IncompleteReadError):
                    connection, server = None, server + 1
                resent += 1

    await asyncio.gather(*map(send_some, range(CONNECTIONS)))
    return resent


@click.command()
@click.argument("url")
@click.option(
    "--nodes", type=click.IntRange(6), default=10_000, show_default=True, help="Nodes that report."
)
@click.option(
    "--rounds", type=click.IntRange(2, 100), default=3, show_default=True, help="Uploads per node."
)
def main(url: str, nodes: int, rounds: int) -> None:
    """Run two centrals on the empty PostgreSQL database at URL, and kill one under load."""
    database, changes = Database(url), list[dict[str, Any]]()
    operator = access.issue_token(database, "bench", for_node=False)
    with database.writing() as db:
        tokens = roster.enrol(db, [[f"node{n}"] for n in range(nodes)], time.time_ns())
    began_ns = floor(time.time_ns()) - rounds * BUCKET_NS
    fleet = [Node(n, token, began_ns, obeys_pace=False) for n, token in enumerate(tokens.values())]
    with (
        _webhook(changes) as webhook,
        run_central(url, "--webhook", webhook) as (victim, victim_port),
        run_central(url, "--webhook", webhook) as (_, survivor_port),
    ):
        ports = [victim_port, survivor_port]
        resent, began_s = asyncio.run(_send(ports, fleet, True, None)), time.perf_counter()
        for n in range(rounds):
            if is_middle := n == rounds // 2:
                with database.writing() as db:
                    roster.enrol(db, [[f"silent{k}"] for k in range(SILENT_NODES)], 0)
            for node in fleet:
                node.record_until(began_ns + (n + 1) * BUCKET_NS)
            resent += asyncio.run(_send(ports, fleet, False, victim if is_middle else None))
        rate = nodes * rounds / (time.perf_counter() - began_s)
        click.echo(f"{rate:,.0f} uploads a second from {nodes:,} nodes; {resent} were sent again")
        address = f"http://127.0.0.1:{survivor_port}"
        headers = {"Authorization": f"Bearer {operator}"}
        with httpx.Client(base_url=address, headers=headers, timeout=60) as client:
            total = client.get("/api/v1/drops").json()["total"]
            for path in PAGES:
                click.echo(f"{path}: {page_ms(client, path, repeats=3):.0f} ms")
        deadline_s = time.monotonic() + ALERT_TIMEOUT_S
        while sum(each["node"].startswith("silent") for each in changes) < SILENT_NODES:
            if time.monotonic() > deadline_s:
                raise click.ClickException("some silent nodes' alerts were never sent")
            time.sleep(0.5)
    counts = Counter(
        (each["node"], each["kind"], each["state"], each["since_ns"]) for each in changes
    )
    repeated = counts.total() - len(counts)
    click.echo(f"{len(counts):,} alert changes were sent, and {repeated} were sent twice")
    if repeated:
        raise click.ClickException("an alert was sent twice")
    expected = {name: sum(n.recorded[name] for n in fleet) for name in ("messages", "dropped")}
    if (stored := {name: total[name] for name in expected}) != expected:
        raise click.ClickException(f"central's totals are {stored}, but the nodes sent {expected}")
    click.echo(f"the totals are exact: {stored}")


if __name__ == "__main__":
    main()
