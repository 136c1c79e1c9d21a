"""Faults that lose a record. A gap record must replace each, and the others must arrive."""

import contextlib
import sqlite3
from collections import Counter
from functools import partial

from coherer_core.records.gaps import Gap
from coherer_core.records.kinds import AnyRecord, GapRecord, Report
from coherer_node.outbox.rows import read_record
from tests.harness.faults.kinds.fault import Fault, Phases, Resource
from tests.harness.faults.kinds.processes import ALL
from tests.harness.faults.node import Node
from tests.harness.faults.sqlite_pages import zero_page


def _share(record: AnyRecord) -> Counter[str]:
    """Return a record's share of the drop report, which takes dropped frames from gap records."""
    if isinstance(record, Report):
        names = "produced", "decoded", "rejected", "unknown", "messages"
        return Counter({name: getattr(record, name) for name in names})
    if isinstance(record, GapRecord) and record.gap.kind == "frames":
        return Counter(dropped=record.gap.count)
    return Counter()


def _gaps_at_central(node: Node, policy: str) -> list[Gap]:
    return [gap for gap in node.central.gaps(node.central_name, "outbox") if gap.policy == policy]


def _refuse(status: int, node: Node, size: float) -> Phases:
    proxy, earlier = node.proxy, set(node.proxy.seen)
    proxy.refuse_with = status
    yield 1
    yield 0
    node.until("a report to refuse", lambda: not proxy.refuse_with)
    (report,) = (p.record for k, p in [*proxy.seen.items()] if p.refused_with and k not in earlier)
    node.history.lost += _share(report)
    node.until(
        "a gap record for the refused report",
        lambda: any(gap.from_ns == report.from_ns for gap in _gaps_at_central(node, "refused")),
    )


def _waiting(node: Node) -> dict[int, bytes]:
    """Return the outbox's rows that central has not acknowledged."""
    address = f"{(node.state / 'ledger.db').as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(address, uri=True)) as db:
        query = "SELECT seq, record FROM outbox WHERE seq > ? AND part != 'raw'"
        return dict(db.execute(query, (node.proxy.cursor,)))


def _unsent_reports(node: Node) -> list[bytes]:
    sent = [seen.record for seen in [*node.proxy.seen.values()]]
    rows = ((row, read_record(row)) for row in _waiting(node).values())
    return [row for row, record in rows if isinstance(record, Report) and record not in sent]


def _damage_page(node: Node, size: float) -> Phases:
    """While the node is off, zero the page that holds the last undelivered report."""
    node.uplink.cut = True
    node.until("a report that waits", lambda: _unsent_reports(node))
    node.machine.kill()
    node.crash(*ALL)
    rows = _waiting(node)
    zero_page(node.state / "ledger.db", "outbox", _unsent_reports(node)[-1])
    node.uplink.cut = False
    node.start()
    yield 0
    yield 0
    node.until("the records after the damage", lambda: node.proxy.cursor >= max(rows))
    stored = [p.record for p in [*node.proxy.seen.values()] if p.stored_at]
    lost = [seq for seq, row in rows.items() if read_record(row) not in stored]
    for seq in lost:
        node.history.lost += _share(read_record(rows[seq]))
    node.until(
        f"a gap record for the damaged records {lost}",
        lambda: (
            (gaps := _gaps_at_central(node, "damaged"))
            and all(any(gap.first_seq <= seq <= gap.last_seq for gap in gaps) for seq in lost)
        ),
    )


FAULTS = {
    **{
        f"a record is refused with {status}": Fault(partial(_refuse, status), Resource.HISTORY)
        for status in (400, 413)
    },
    "a damaged outbox page": Fault(
        _damage_page, Resource.PROCESSES | Resource.DISK | Resource.UPLINK | Resource.HISTORY, True
    ),
}
