"""Track decoder processes, keep a log of alerts, and file losses under the time they span."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from coherer_central.history.gaps import stored
from coherer_central.ingest.rows import clamp_gap, gap_row, loss_rows
from coherer_central.storage import tiers
from coherer_central.storage.upserts import upsert
from coherer_core.buckets import SECOND_NS, Span, floor
from coherer_core.records.gaps import MAX_COUNT, Gap

revision = "0002"
down_revision = "0001"

BIG, TEXT, REAL, FLAG = sa.BigInteger(), sa.Text(), sa.Double[float](), sa.Boolean()
BANDS = tuple(f"snr_{band}" for band in range(8))
LOSS_SUMS = ("count", "estimated_messages_lost", "blind_seconds", *BANDS)
HOUR_NS = 3600 * SECOND_NS
PAGE_ROWS = 2000


def _columns(kind: Any, names: str, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(n, kind, nullable=nullable, autoincrement=False) for n in names.split()]


def _serial() -> sa.Column[int]:
    return sa.Column("id", BIG.with_variant(sa.Integer(), "sqlite"), primary_key=True)


def _add_column(table: str, name: str, kind: Any, value: int) -> None:
    op.add_column(table, sa.Column(name, kind, nullable=False, server_default=str(value)))


def _table(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=op.get_bind())


def _rows(table: sa.Table) -> list[Any]:
    return list(op.get_bind().execute(table.select()).mappings())


def _starts(now_ns: int) -> None:
    op.alter_column("nodes", "life", new_column_name="start")
    _add_column("nodes", "added_ns", BIG, 0)
    op.execute(_table("nodes").update().values(added_ns=now_ns))
    starts = op.create_table(
        "starts",
        *_columns(BIG, "node number shared held cursor seen_ns contact_ns"),
        *_columns(TEXT, "start life parent base totals status trouble"),
        *_columns(BIG, "ended forked_ns skipped newest_ns skewed_ns", nullable=True),
        *_columns(FLAG, "is_copy borrowed"),
        *_columns(REAL, "clock_error_s", nullable=True),
        sa.PrimaryKeyConstraint("node", "start"),
    )
    op.create_index("starts_by_id", "starts", ["start"])
    for life in _rows(_table("lives")):
        status = msgspec.json.decode(life["status"])
        row = {
            **life, "start": life["life"], "parent": "", "base": "{}", "shared": 0,
            "totals": msgspec.json.encode(status["totals"]).decode(), "held": life["cursor"],
            "contact_ns": life["seen_ns"], "newest_ns": status["at_ns"], "is_copy": False,
            "borrowed": False,
        }  # fmt: skip
        op.get_bind().execute(starts.insert(), row)
    op.drop_table("lives")


def _alerts() -> None:
    db, old = op.get_bind(), _rows(_table("alerts"))
    names = {node["id"]: node["name"] for node in _rows(_table("nodes"))}
    op.drop_table("alerts")
    alerts = op.create_table(
        "alerts",
        _serial(),
        *_columns(BIG, "node since_ns raised_ns known_ns"),
        *_columns(TEXT, "kind text"),
        *_columns(BIG, "ended_ns messages dropped", nullable=True),
        *_columns(REAL, "estimated_messages_lost blind_seconds", nullable=True),
    )
    op.create_index("alerts_by_end", "alerts", ["ended_ns"])
    op.create_index("alerts_by_node", "alerts", ["node", "since_ns"])
    changes = op.create_table("alert_changes", _serial(), *_columns(TEXT, "change"))
    for name, more, key in (
        ("notices", [*_columns(TEXT, "kind text"), *_columns(BIG, "at_ns")], ["kind"]),
        ("unjudged", _columns(BIG, "from_ns to_ns troubled changes"), []),
    ):
        op.create_table(name, *_columns(BIG, "node"), *more, sa.PrimaryKeyConstraint("node", *key))
    for alert in sorted(old, key=lambda alert: alert["since_ns"]):
        at_ns, state = alert["since_ns"], "firing" if alert["firing"] else "resolved"
        row = {name: alert[name] for name in ("node", "kind", "text", "since_ns")}
        times = {
            "raised_ns": at_ns,
            "known_ns": at_ns,
            "ended_ns": None if alert["firing"] else at_ns,
        }
        db.execute(
            alerts.insert(), row | times | {"text": alert["text"] or "Only its end is known."}
        )
        if not alert["told"]:
            change = msgspec.json.encode(row | {"node": names[alert["node"]], "state": state})
            db.execute(changes.insert(), {"change": change.decode()})


def _reports(now_ns: int) -> None:
    _add_column("reports", "listening_s", REAL, 0)
    _add_column("reports", "approximate", BIG, 1)
    op.execute(
        "UPDATE reports SET listening_s = seconds - blind_seconds WHERE seconds > blind_seconds"
    )
    for name in ("dropped", "estimated_messages_lost", "blind_seconds"):  # `losses` has them
        op.drop_column("reports", name)
    # Make each tier reach back to an edge of the next coarser tier, and as far ahead as any.
    reports = _table("reports")
    for fine_s, coarse_s in ((60, 3600), (5, 60)):
        first_ns, start = tiers.horizon(fine_s, now_ns), reports.c.start_ns
        at_edge = (start >= first_ns) & (start < first_ns + coarse_s * SECOND_NS)
        lacking = at_edge | (start >= floor(now_ns, coarse_s) + HOUR_NS)
        op.execute(reports.delete().where(reports.c.tier_s == fine_s, lacking))
        columns = [sa.literal(fine_s) if c.name == "tier_s" else c for c in reports.c]
        coarse = sa.select(*columns).where(reports.c.tier_s == coarse_s, lacking)
        op.execute(reports.insert().from_select(list(reports.c), coarse))


def _tallies(now_ns: int) -> None:
    db = op.get_bind()
    op.drop_index("tallies_by_age", "tallies")
    op.execute("CREATE TABLE old_tallies AS SELECT * FROM tallies")
    op.drop_table("tallies")
    tallies = op.create_table(
        "tallies",
        *_columns(TEXT, "target mission"),
        *_columns(BIG, "tier_s start_ns node messages dropped approximate"),
        sa.PrimaryKeyConstraint("target", "tier_s", "start_ns", "node", "mission"),
        sqlite_with_rowid=False,
    )
    op.create_index("tallies_by_age", "tallies", ["tier_s", "start_ns"])
    insert = f"INSERT INTO tallies ({', '.join(c.name for c in tallies.c)}) SELECT target, mission"
    op.execute(f"{insert}, 60, start_ns, node, messages, dropped, 1 FROM old_tallies")
    for n in range(12):
        shares = ", ".join(f"{c} * {n + 1} / 12 - {c} * {n} / 12" for c in ("messages", "dropped"))
        recent = f"FROM old_tallies WHERE start_ns >= {tiers.horizon(5, now_ns)}"
        db.execute(
            sa.text(f"{insert}, 5, start_ns + {5 * n * SECOND_NS}, node, {shares}, 1 {recent}")
        )
    op.drop_table("old_tallies")


def _gap_pages(gaps: sa.Table, node: int) -> Iterator[list[Any]]:
    query, after = gaps.select().where(gaps.c.node == node).order_by(gaps.c.id).limit(PAGE_ROWS), -1
    while rows := list(op.get_bind().execute(query.where(gaps.c.id > after)).mappings()):
        yield rows
        after = rows[-1]["id"]


def _by_the_hour(gaps: sa.Table, losses: sa.Table, node: int, now_ns: int) -> list[Gap]:
    """Split the gap records that version 1 merged by the day, using its hourly `losses`."""

    def hour(at_ns: int) -> int:
        folded = at_ns < now_ns - tiers.KEPT_S[3600] * SECOND_NS
        return floor(at_ns, tiers.FOLDED_S if folded else 3600)

    left: dict[tuple[Any, ...], Any] = defaultdict(Counter)
    hours = losses.select().where(losses.c.node == node, losses.c.tier_s == 3600)
    for row in op.get_bind().execute(hours).mappings():
        key = hour(row["start_ns"]), row["mission"], row["kind"], row["policy"], row["class"]
        left[key].update({name: row[name] for name in LOSS_SUMS})
    days: dict[tuple[str, ...], list[Gap]] = defaultdict(list)
    for row in (row for page in _gap_pages(gaps, node) for row in page):
        gap = stored(row)
        cause = gap.mission, gap.kind, gap.policy, gap.frame_class
        if row["merged"]:
            days[cause].append(gap)
        else:
            own = gap.count, gap.estimated_messages_lost, gap.blind_seconds, *gap.by_snr
            middle_ns = (gap.from_ns + gap.to_ns) // 2
            left[hour(middle_ns), *cause].subtract(dict(zip(LOSS_SUMS, own, strict=False)))
    found = []
    for place, amounts in sorted(left.items()):
        start_ns, alike = place[0], days[place[1:]]
        if alike and (amounts["count"] > 0 or amounts["blind_seconds"] > 1e-6):
            span = Span(start_ns, start_ns + HOUR_NS)
            day = min(alike, key=lambda g: max(g.from_ns - start_ns, start_ns - g.to_ns))
            from_ns, to_ns = day.span.overlap(span) or span
            found.append(
                msgspec.structs.replace(
                    day, from_ns=from_ns, to_ns=to_ns - 1, approximate=True,
                    count=min(int(amounts["count"]), MAX_COUNT),
                    estimated_messages_lost=max(amounts["estimated_messages_lost"], 0.0),
                    blind_seconds=max(amounts["blind_seconds"], 0.0),
                    by_snr=[int(amounts[band]) for band in BANDS[: len(day.by_snr)]],
                )
            )  # fmt: skip
    return found


def _losses(now_ns: int) -> None:
    """File each gap record under all the buckets that it spans, and not its midpoint alone."""
    _add_column("losses", "approximate", BIG, 0)
    _add_column("gaps", "merged_s", BIG, 0)
    db, gaps, losses = op.get_bind(), _table("gaps"), _table("losses")
    for node in (row["id"] for row in _rows(_table("nodes"))):
        hourly = _by_the_hour(gaps, losses, node, now_ns)
        db.execute(gaps.delete().where(gaps.c.node == node, gaps.c.merged))
        db.execute(losses.delete().where(losses.c.node == node))
        if hourly:
            db.execute(gaps.insert(), [gap_row(node, g, 3600) | {"merged": True} for g in hourly])
        for page in _gap_pages(gaps, node):
            rows = []
            for row in page:
                if (gap := clamp_gap(stored(row), now_ns)) != stored(row):
                    mended = gap_row(node, gap, row["merged_s"])
                    db.execute(gaps.update().where(gaps.c.id == row["id"]), mended)
                rows += loss_rows(node, gap, now_ns, holes_from_ns=now_ns)
            upsert(db, losses, rows, add=LOSS_SUMS, peak=("resolution_s", "approximate"))
    op.drop_index("gaps_by_age", "gaps")
    op.drop_column("gaps", "merged")
    op.create_index("gaps_by_age", "gaps", ["merged_s", "from_ns"])


def _protocols() -> None:
    """Give each target its protocol. Version 1 had two, and only an MMSI is over 8 characters."""
    protocol = "CASE WHEN length(target) > 8 THEN 'ais' ELSE 'modes' END"
    for table in ("positions", "tallies", "events"):
        op.add_column(table, sa.Column("protocol", TEXT, nullable=False, server_default="modes"))
        op.execute(f"UPDATE {table} SET protocol = 'ais' WHERE {protocol} = 'ais'")
    op.execute("CREATE TABLE old_names AS SELECT * FROM names")
    op.drop_table("names")
    op.create_table(
        "names",
        *_columns(TEXT, "target protocol name"),
        *_columns(BIG, "seen_ns"),
        sa.PrimaryKeyConstraint("target", "protocol"),
    )
    op.execute(f"INSERT INTO names SELECT target, {protocol}, name, seen_ns FROM old_names")
    op.drop_table("old_names")


def upgrade() -> None:
    now_ns = time.time_ns()
    _starts(now_ns)
    _alerts()
    _reports(now_ns)
    _tallies(now_ns)
    _losses(now_ns)
    _protocols()
