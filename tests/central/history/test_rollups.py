"""Sums over nodes, days and hours give the totals of the records themselves, for any range."""

import random
from collections import Counter

import pytest

from coherer_central import maintenance
from coherer_central.fleet.access import issue_token
from coherer_central.history import drops, gaps, scans, target_list
from coherer_central.history.selection import Selection
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.storage import tables
from coherer_central.storage.database import Database
from coherer_core.buckets import Span
from coherer_core.records.kinds import Targets
from tests.support.servers import SECOND, gap, report

NOW_NS, DAY_S = 1_800_000_455 * SECOND, 86_400
KEPT = Retention(position_days=3650)


def database_with(db_url, records):
    """Return a database that holds some pairs of a node's number and a record."""
    database, rows = Database(db_url), Rows(KEPT, NOW_NS)
    for node in sorted({node for node, _ in records}):
        issue_token(database, f"node{node}", True, NOW_NS)
    for node, record in records:
        rows.add(node, record)
    with database.writing() as db:
        rows.write(db)
    return database


def some_age_s(chance):
    """Return an age of seconds to years. Some are negative, as from a clock that is ahead."""
    return 5 * int(chance.choice((1, 1, 1, -0.001)) * 10 ** chance.uniform(0, 7.1))


@pytest.mark.long
@pytest.mark.parametrize("later_days", [0, 450])
def test_every_way_to_sum_a_range_gives_the_total_of_its_records(db_url, later_days, monkeypatch):
    monkeypatch.setattr(drops, "MAX_SUMMED_NODES", 2)
    monkeypatch.setattr(maintenance, "ROWS_AT_ONCE", 50)
    chance, facts, records = random.Random(later_days), [], []
    for n in range(300):
        node, age_s, mission = n % 4 + 1, some_age_s(chance), chance.choice(("", "m"))
        heard = report(age_s, NOW_NS, messages=n, mission=mission)
        span = {"from_ns": heard.from_ns, "to_ns": heard.to_ns, "mission": mission}
        lost = gap(age_s, NOW_NS, mission, count=n, estimated_messages_lost=n)
        tally = Targets(**span, protocol="modes", tallies={f"t{n % 7}": (n + 1, 0)})
        records += [(node, heard), (node, lost), (node, tally)]
        facts.append((heard.from_ns, f"node{node}", mission, f"t{n % 7}", n))
    database, now_ns = database_with(db_url, records), NOW_NS + later_days * DAY_S * SECOND
    while maintenance.prune(database, KEPT, now_ns):
        pass
    for turn in range(16):
        from_ns, to_ns = sorted(NOW_NS - some_age_s(chance) * SECOND for _ in "ab")
        asked = Span(min(from_ns, NOW_NS) - SECOND, now_ns if turn % 2 else to_ns)
        chosen = Selection(asked, now_ns, mission=chance.choice((None, "m")))
        by_node, by_target = Counter(), Counter()
        for at_ns, node, mission, target, n in facts:
            if chosen.span.from_ns <= at_ns < chosen.span.to_ns and chosen.mission in (
                None,
                mission,
            ):
                by_node[node] += n
                by_target[target] += n + 1
        with database.reading() as db:
            every, worst = drops.drop_report(db, chosen), drops.drop_report(db, chosen, slice(2))
            listed = target_list.in_range(db, chosen)
        for key in ("messages", "dropped"):
            assert Counter({row["node"]: row[key] for row in every["nodes"]}) == by_node
            assert every["total"][key] == worst["total"][key] == by_node.total()
        assert worst["node_count"] == len(every["nodes"])
        assert [row["dropped"] for row in worst["nodes"]] == [
            row["dropped"] for row in every["nodes"][:2]
        ]
        assert {row["target"]: row["messages"] for row in listed} == by_target
        found = scans.numbered_rows(database, tables.gaps, gaps.scans(chosen))
        parts = [part for rows in found for _, part in gaps.clipped(rows, chosen)]
        assert sum(part["count"] for part in parts) == by_node.total()


@pytest.mark.parametrize("nodes", [(), (1,)])
def test_a_long_gap_is_found_once_by_a_range_anywhere_within_it(db_url, nodes):
    records = [(node, gap(9000, NOW_NS, span_s=8000, count=8000)) for node in (1, 2)]
    database = database_with(db_url, records)
    for ago_s, found in ((9100, 0), (9000, 1), (8995, 1), (8990, 1), (5000, 1), (900, 0)):
        from_ns = NOW_NS - ago_s * SECOND
        chosen = Selection(Span(from_ns, from_ns + 5 * SECOND), NOW_NS, nodes)
        with database.reading() as db:
            assert len(gaps.page(db, chosen, "frames", 0, 10)) == found * (2 - len(nodes))
        pages = scans.numbered_rows(database, tables.gaps, gaps.scans(chosen))
        assert sum(map(len, pages)) == found * (2 - len(nodes))
