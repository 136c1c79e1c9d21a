"""Measure whether central keeps up with a large fleet in real time, and how fast its pages are.

Usage: python -m coherer_bench.benchmarks.fleet_load DATABASE_URL

The benchmark starts a central with its default settings on the database, which must be empty. Each
simulated node records a report every 5 s, and uploads at the pace that central asks for. Every
fifth node loses messages all the time, and some also send positions and tallies. An operator opens
a page every second, and old reports expire as fast as new ones come. At the end, each node's rows
in the database are compared with its records.
"""

import asyncio
import gc
import itertools
import statistics
import time
from collections import Counter, defaultdict
from typing import Any

import click
import httpx
import psutil
import sqlalchemy as sa

from coherer_bench.benchmarks import fleet_nodes, fleet_server
from coherer_bench.benchmarks.fleet_nodes import Node, Traffic
from coherer_central import maintenance
from coherer_central.fleet import access, roster
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.server import PRUNE_PAUSE_S, allow_many_connections
from coherer_central.storage import tables, tiers, upserts
from coherer_central.storage.database import Database
from coherer_core.buckets import BUCKET_NS, BUCKET_S, SECOND_NS, Span, ceiling, floor
from coherer_core.uplink.condition import UPLOAD_EVERY_S

JOINING_PER_S = 350  # the rate at which nodes are switched on, each with a backlog since the start
WARM_UP_SHARE = 1 / 3  # of the run, after which it is measured
PAGE_EVERY_S = 1.0
PAGE_LIMIT_MS = 300
LATE_S = 5  # beyond the pace, after which a record shows that central has fallen behind
ALERTED_S = 180  # the run after which every lossy node must have its alert
PAGES = (
    "/", "/alerts", "/commands", "/drops", "/nodes/node0", "/targets",
    f"/targets/{fleet_nodes.target_name(fleet_nodes.TARGETS - 1)}",
)  # fmt: skip
API = (
    "/api/v1/drops?worst=100", "/api/v1/nodes/node0/series", "/api/v1/alerts", "/api/v1/nodes",
    "/metrics",
)  # fmt: skip


def _expired_before_ns(now_ns: int) -> int:
    """Return the capture time before which central deletes its 5 s reports and losses."""
    return Retention().holes_from_ns(now_ns - maintenance.MARGIN_S * SECOND_NS)


def _add_expiring_history(database: Database, seconds: int) -> None:
    """Add the 5 s rows that expire during the run, as they do at a central that has run long."""
    first_ns = ceiling(_expired_before_ns(time.time_ns()))
    rows = Rows(Retention(), first_ns)
    with database.writing() as db:
        for number, node in enumerate(db.scalars(sa.select(tables.nodes.c.id).order_by("id"))):
            for record in fleet_nodes.report_records(number, first_ns):
                rows.add(node, record)
        for table in (tables.reports, tables.losses):
            upserts.insert(db, table, [r for r in rows.by_table[table] if r["tier_s"] == BUCKET_S])
            for later_ns in range(BUCKET_NS, seconds * SECOND_NS, BUCKET_NS):
                shifted = [c + later_ns if c.name == "start_ns" else c for c in table.c]
                first = table.c.tier_s == BUCKET_S, table.c.start_ns == first_ns
                db.execute(
                    table.insert().from_select(list(table.c), sa.select(*shifted).where(*first))
                )


def _check_chores(database: Database, client: httpx.Client, count: int, span: Span) -> list[str]:
    """Print the state of the alerts and of the old rows, and return the targets missed."""
    listed = client.get("/api/v1/alerts").raise_for_status().json()["alerts"]
    firing, lossy = Counter(a["kind"] for a in listed), sum(map(fleet_nodes.is_lossy, range(count)))
    click.echo(f"alerts firing: {dict(firing)}, with {lossy:,} nodes losing messages")
    old = sa.select(sa.func.min(tables.reports.c.start_ns)).where(
        tables.reports.c.tier_s == BUCKET_S
    )
    with database.reading() as db:
        overdue_s = max(_expired_before_ns(time.time_ns()) - db.scalar(old), 0) / SECOND_NS
    click.echo(f"the oldest report expired {overdue_s:.0f} s ago")
    is_late = span.seconds >= ALERTED_S and firing["loss"] < lossy
    return [
        *["alerts are late"] * is_late,
        *["some alerts are false"] * (firing.total() > min(firing["loss"], lossy)),
        *["old rows pile up"] * (overdue_s > 2 * PRUNE_PAUSE_S),
    ]


async def _sleep_until(at_ns: float) -> None:
    await asyncio.sleep((at_ns - time.time_ns()) / SECOND_NS)


async def _time_pages(client: httpx.Client, end_ns: int) -> dict[str, list[float]]:
    """Open the pages in turn until `end_ns`, and each at least once. Return their times in ms."""
    times_ms, paths = defaultdict[str, list[float]](list), (*PAGES, *API)
    for path in itertools.cycle(paths):
        next_ns = time.time_ns() + PAGE_EVERY_S * SECOND_NS
        times_ms[path].append(await asyncio.to_thread(fleet_server.page_ms, client, path, 1))
        await _sleep_until(min(next_ns, end_ns))
        if time.time_ns() >= end_ns and len(times_ms) == len(paths):
            break
    return times_ms


def _cpu_s(processes: dict[str, psutil.Process]) -> dict[str, float]:
    used_s = {name: fleet_server.cpu_s(process) for name, process in processes.items()}
    return used_s | {"the simulated nodes": time.process_time()}


async def _run(
    nodes: list[Node], client: httpx.Client, span: Span, processes: dict[str, psutil.Process]
) -> list[str]:
    """Run the fleet for a span, print the figures, and return the targets that were missed."""
    traffic, port = Traffic(), client.base_url.port or 0

    async def switch_on(node: Node) -> None:
        await asyncio.sleep(node.number / JOINING_PER_S)
        await fleet_nodes.run_in_real_time(node, port, span.to_ns, traffic)

    running = asyncio.gather(*map(switch_on, nodes))
    await _sleep_until(span.from_ns + WARM_UP_SHARE * span.seconds * SECOND_NS)
    began_s, cpu_before_s = time.monotonic(), _cpu_s(processes)
    traffic.uploads = traffic.reports = 0
    traffic.longest_delay_s, traffic.answer_times_s = 0.0, []
    timing = asyncio.create_task(_time_pages(client, span.to_ns))
    await _sleep_until(span.to_ns)
    seconds, reports = time.monotonic() - began_s, max(traffic.reports, 1)
    click.echo(
        f"{len(nodes):,} nodes recorded {len(nodes) / BUCKET_S:,.0f} reports a second. Central "
        f"stored {traffic.reports / seconds:,.0f} a second, in {traffic.uploads / seconds:,.0f} "
        f"uploads, over the last {seconds:.0f} s."
    )
    for name, after_s in _cpu_s(processes).items():
        used_s = after_s - cpu_before_s[name]
        each_ms = 1000 * used_s / reports
        click.echo(f"CPU of {name}: {used_s / seconds:.2f} cores, {each_ms:.3f} ms a report")
    pace_s = traffic.pace_s or UPLOAD_EVERY_S
    waiting = sum(span.to_ns - node.delivered_ns for node in nodes) // BUCKET_NS
    click.echo(f"backlog at the end: {waiting / len(nodes):.1f} reports a node")
    times_ms = await timing
    await running
    answers_ms = sorted(1000 * seconds for seconds in traffic.answer_times_s)
    click.echo(
        f"uploads: every {pace_s:g} s, answered in {statistics.median(answers_ms):.0f} ms, and in "
        f"at most {answers_ms[-1]:.0f} ms; {traffic.failures} failed; no record waited over "
        f"{traffic.longest_delay_s:.1f} s"
    )
    for path, own in times_ms.items():
        click.echo(f"{path}: {statistics.median(own):.0f} ms, and at most {max(own):.0f} ms")
    missed = [f"{p} is slow" for p in PAGES if statistics.median(times_ms[p]) > PAGE_LIMIT_MS]
    return missed + ["central fell behind"] * (traffic.longest_delay_s > pace_s + LATE_S)


def _stored(
    db: sa.Connection, table: sa.Table, amount: Any, tier_s: int | None, from_ns: int
) -> dict[str, int]:
    """Return a sum over each node's rows in a tier from a time on, by the node's name."""
    query = sa.select(tables.nodes.c.name, amount).select_from(table).group_by(tables.nodes.c.name)
    query = query.join(tables.nodes, tables.nodes.c.id == table.c.node)
    if tier_s:
        query = query.where(table.c.tier_s == tier_s, table.c.start_ns >= floor(from_ns, tier_s))
    return dict(db.execute(query).all())


def _check_stored(database: Database, client: httpx.Client, nodes: list[Node], span: Span) -> None:
    """Raise ClickException unless every node's rows in every tier add up to its records."""
    reports, losses, tallies = tables.reports, tables.losses, tables.tallies
    checks: list[tuple[str, sa.Table, Any, int | None]] = [
        ("reports", reports, sa.func.count(), BUCKET_S),
        ("gaps", tables.gaps, sa.func.count(), None),
        ("positions", tables.positions, sa.func.count(), None),
        *(("messages", reports, sa.func.sum(reports.c.messages), s) for s in tiers.KEPT_S),
        *(("dropped", losses, sa.func.sum(losses.c["count"]), s) for s in tiers.KEPT_S),
        *(("tallied", tallies, sa.func.sum(tallies.c.messages), s) for s in (BUCKET_S, 60)),
    ]
    slots = len(list(span.cut(Retention().position_spacing_s)))
    sent = {
        f"node{node.number}": node.recorded
        + Counter(positions=slots * fleet_nodes.TARGETS * node.is_tracking)
        for node in nodes
    }
    with database.reading() as db:
        for what, table, amount, tier_s in checks:
            stored = _stored(db, table, amount, tier_s, span.from_ns)
            for name, own in sent.items():
                if (found := stored.get(name, 0)) != own[what]:
                    raise click.ClickException(
                        f"{name} sent {own[what]} {what}; {found} are stored"
                    )
    whole = sum(sent.values(), Counter[str]())
    total = client.get("/api/v1/drops", params=span._asdict()).raise_for_status().json()["total"]
    if any(total[what] != whole[what] for what in ("messages", "dropped")):
        raise click.ClickException(f"the nodes sent {dict(whole)}, but central's total is {total}")
    click.echo(f"every record is stored: {', '.join(f'{n:,} {what}' for what, n in whole.items())}")


@click.command()
@click.argument("url")
@click.option(
    "--nodes", "count", type=click.IntRange(1), default=10_000, show_default=True,
    help="Nodes that report.",
)  # fmt: skip
@click.option(
    "--tracking", type=click.IntRange(1), default=100, show_default=True,
    help=f"Of those, the nodes that send positions and tallies of {fleet_nodes.TARGETS} targets.",
)  # fmt: skip
@click.option(
    "--seconds", type=click.IntRange(BUCKET_S, 600), default=180, show_default=True,
    help="The time for which the nodes record. The first third is not measured.",
)  # fmt: skip
@click.option("--ignore-pace", is_flag=True, help="Upload every 5 s, whatever central asks.")
def main(url: str, count: int, tracking: int, seconds: int, ignore_pace: bool) -> None:
    """Run a central on the empty database at URL, and a simulated fleet against it."""
    database = Database(url)
    with database.writing() as db:
        if db.scalar(sa.select(sa.func.count()).select_from(tables.nodes)):
            raise click.ClickException("the database must be empty")
        tokens = roster.enrol(db, [[f"node{n}"] for n in range(count)], time.time_ns())
    headers = {"Authorization": f"Bearer {access.issue_token(database, 'bench', for_node=False)}"}
    _add_expiring_history(database, seconds)
    allow_many_connections()
    gc.disable()  # a collection would pause every simulated node at once
    try:
        with (
            fleet_server.run_central(url) as (server, port),
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=None
            ) as client,
        ):
            began_ns = floor(time.time_ns())
            span = Span(began_ns, ceiling(began_ns + seconds * SECOND_NS))
            nodes = [
                Node(n, token, began_ns, n < tracking, not ignore_pace)
                for n, token in enumerate(tokens.values())
            ]
            processes = {"central": psutil.Process(server.pid)}
            if postgresql := fleet_server.postgresql_process(database):
                processes["PostgreSQL"] = postgresql
            missed = asyncio.run(_run(nodes, client, span, processes))
            missed += _check_chores(database, client, count, span)
            _check_stored(database, client, nodes, span)
    finally:
        gc.enable()
    click.echo("; ".join(missed) or f"central kept up, with pages under {PAGE_LIMIT_MS} ms")


if __name__ == "__main__":
    main()
