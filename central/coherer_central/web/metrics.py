"""The metrics of central and of its nodes, in Prometheus's text format.

The text is written here, because prometheus_client takes seconds for a large fleet's samples.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from fastapi import APIRouter, Depends, Response

from coherer_central.alerts import log
from coherer_central.fleet import overview
from coherer_central.fleet.node_state import PRESENT_PROCESS
from coherer_central.fleet.overview import Brief
from coherer_central.storage import disk
from coherer_central.storage.tables import nodes, starts
from coherer_central.web import guards, ignored
from coherer_central.web.guards import Db, Now
from coherer_core.uplink.condition import Condition

router = APIRouter(dependencies=[Depends(guards.operator)], route_class=ignored.WarningRoute)

COUNTERS = {  # fields of a ledger's totals
    "messages": "Messages decoded",
    "estimated_messages_lost": "Estimated messages lost to overload",
    "estimated_messages_forgone": "Estimated messages that the effort auto gave up",
    "blind_seconds": "Time whose samples were never searched",
}
TERMS = ("produced", "decoded", "rejected", "dropped", "unknown", "pending")

Samples = Iterable[tuple[str, float]]  # each with its labels, in their braces

_STATUSES = sa.select(nodes.c.id, starts.c.status, starts.c.clock_error_s).join(
    starts, PRESENT_PROCESS
)


class _Totals(msgspec.Struct, gc=False):
    """The fields of a ledger's totals that have a metric."""

    produced: int = 0
    decoded: int = 0
    rejected: int = 0
    dropped: dict[str, int] = {}
    unknown: int = 0
    pending: int = 0
    messages: int = 0
    estimated_messages_lost: float = 0.0
    estimated_messages_forgone: float = 0.0
    blind_seconds: float = 0.0


class _Status(msgspec.Struct, gc=False):
    """The part of a stored status that has metrics. It is read 15 times as fast as the whole."""

    totals: _Totals = msgspec.field(default_factory=_Totals)


_read_status = msgspec.json.Decoder(_Status).decode


def _family(name: str, meaning: str, samples: Samples, kind: str = "gauge") -> str:
    name = f"coherer_{name}"
    lines = "".join([f"{name}{labels} {float(value)}\n" for labels, value in samples])
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n{lines}"


def _node_label(name: str) -> str:
    escaped = name.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
    return f'node="{escaped}"'


def _node_families(everyone: list[Brief], statuses: Sequence[Any], now_ns: int) -> Iterator[str]:
    """Yield the metrics that have a sample for each node. `statuses` are rows of `_STATUSES`."""
    of_node = {node.id: f"{{{_node_label(node.name)}}}" for node in everyone}
    reported = {node: stored for node, stored, _ in statuses if stored and node in of_node}
    ledgers = [(of_node[node], _read_status(stored).totals) for node, stored in reported.items()]
    yield _family(
        "node_muted",
        "1 while the node is muted.",
        ((of_node[node.id], node.is_muted) for node in everyone),
    )
    yield _family(
        "node_unseen_seconds",
        "The time since the node's last upload.",
        ((of_node[n.id], max(now_ns - n.heard_ns, 0) / 1e9) for n in everyone if n.id in reported),
    )
    yield _family(
        "node_clock_error_seconds",
        "How far the node's clock is ahead of central's.",
        ((of_node[node], s) for node, _, s in statuses if s is not None and node in of_node),
    )
    yield _family(
        "node_frames",
        "The frames in each term of the node's present ledger.",
        (
            (
                f'{labels[:-1]},term="{term}"}}',
                sum(totals.dropped.values()) if term == "dropped" else getattr(totals, term),
            )
            for labels, totals in ledgers
            for term in TERMS
        ),
    )
    for name, meaning in COUNTERS.items():
        samples = ((labels, getattr(totals, name)) for labels, totals in ledgers)
        meaning = f"{meaning}, in the node's present ledger."
        yield _family(f"node_{name}_total", meaning, samples, "counter")


@router.get("/metrics", response_class=Response)
def metrics(database: Db, now_ns: Now) -> Response:
    """Return the metrics in Prometheus's text format."""
    with database.reading() as db:
        statuses, everyone = db.execute(_STATUSES).all(), overview.everyone(db, now_ns)
        firing, undelivered = log.count_firing(db), log.undelivered(db)
    used, counts = disk.usage(database), Counter([node.condition for node in everyone])
    families = [
        _family(f"central_{name}", meaning, [("", value)])
        for name, meaning, value in (
            ("undelivered_changes", "Alert changes that wait for the webhook.", undelivered),
            ("database_bytes", "The database's size.", used.database_bytes),
            ("free_bytes", "The room left for an SQLite database to grow.", used.free_bytes),
            ("disk_low", "1 if the database's disk is nearly full.", bool(used.warning)),
            ("alerts", "Alerts that are firing.", firing),
        )
        if value is not None
    ]
    by_condition = ((f'{{condition="{each.value}"}}', counts[each]) for each in Condition)
    families.append(_family("central_nodes", "Nodes in each condition.", by_condition))
    text = "".join([*families, *_node_families(everyone, statuses, now_ns)])
    return Response(text, media_type="text/plain; version=0.0.4")
