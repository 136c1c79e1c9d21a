"""Compare the nodes: how far each heard in every direction, and what only that node heard."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from coherer_central.fleet.node_state import PRESENT_PROCESS, reports_for_itself
from coherer_central.geodesy import METRES_PER_NM
from coherer_central.history import presence
from coherer_central.history.account import total
from coherer_central.history.scans import unindexed
from coherer_central.history.selection import Selection
from coherer_central.history.targets import identify
from coherer_central.storage import tiers
from coherer_central.storage.database import in_parts
from coherer_central.storage.spells import BREAK_S, Array, Kind
from coherer_central.storage.tables import SECTORS, nodes, reach, starts, tallies
from coherer_core.buckets import BUCKET_S
from coherer_core.uplink.status import Setup

Row = dict[str, Any]

MAX_ONLY_HERE = 20  # the targets that are listed for a node
MAX_IDLE_NODES = 200  # that are listed although they heard no target


class _Status(msgspec.Struct):
    """The part of a status that holds the node's place."""

    setup: Setup = msgspec.field(default_factory=Setup)


_read_status = msgspec.json.Decoder(_Status).decode


def _hearings(db: sa.Connection, chosen: Selection) -> tuple[list[tuple[str, str]], Array, Array]:
    """Return a list of targets, and each pair of an index into it and a node that heard it."""
    if chosen.span.seconds < BREAK_S:  # so short a range may lie in a pause within a spell
        own = chosen.bucket_filters(tallies, tiers.Run(BUCKET_S, *chosen.span))
        query = sa.select(*tallies.c["target", "protocol", "node"]).distinct()
        rows = db.execute(query.where(*own, tallies.c.messages > 0)).all()
        numbers: dict[tuple[str, str], int] = {}
        pairs = [(numbers.setdefault(row[:2], len(numbers)), row[2]) for row in rows]
        targets, hearers = np.array(pairs, np.int64).reshape(-1, 2).T
        return list(numbers), targets, hearers
    found = presence.read(db, chosen, chosen.span, [Kind.HEARD])
    heard, count = found.of[Kind.HEARD].overlapping(chosen.span), found.axis_by_node.node_count
    keys = np.sort(heard.targets * count + heard.nodes)
    targets, hearers = np.divmod(keys[np.diff(keys, prepend=-1) > 0], count)
    return found.targets, targets, np.array(found.nodes, np.int64)[hearers]


def _reach(db: sa.Connection, chosen: Selection) -> dict[int, Any]:
    """Return each node's messages, followed by its farthest position in each sector in metres."""
    runs = tiers.runs(chosen.span, chosen.now_ns)
    columns = unindexed(reach.c.node).label("node"), *reach.c["messages", *SECTORS]
    parts = (sa.select(*columns).where(*chosen.bucket_filters(reach, run)) for run in runs)
    rows = sa.union_all(*parts).subquery()
    farthest = (sa.func.max(rows.c[name]) for name in SECTORS)
    query = sa.select(rows.c.node, total(db, rows.c.messages), *farthest).group_by(rows.c.node)
    return {row[0]: row[1:] for row in db.execute(query).all()}


def _stations(db: sa.Connection, chosen: Selection, hearers: list[int]) -> dict[int, Any]:
    """Return the rows of the nodes that heard targets, and of some chosen ones that heard none."""
    query = sa.select(*nodes.c["id", "name", "parent"], starts.c.status)
    query = query.outerjoin(starts, PRESENT_PROCESS)
    idle = query.where(nodes.c.retired_ns.is_(None), reports_for_itself(), nodes.c.start != "")
    idle = idle.where(chosen.has_node(nodes.c.id)) if chosen.nodes else idle
    queries = [query.where(nodes.c.id.in_(part)) for part in in_parts(hearers)]
    queries.append(idle.order_by(nodes.c.id).limit(MAX_IDLE_NODES))
    return {row.id: row for each in queries for row in db.execute(each).all()}


def compare(db: sa.Connection, chosen: Selection) -> Row:
    """Return each chosen node's coverage, the node with the most targets first.

    `only_here` is judged against every node, on any mission. A node's streams are not its rivals.
    """
    listed, targets, hearers = everyone = _hearings(db, replace(chosen, nodes=(), mission=None))
    stations = _stations(db, chosen, np.unique(hearers).tolist())
    machine_of = np.zeros(max(stations, default=0) + 1, np.int64)
    machine_of[list(stations)] = [row.parent or row.id for row in stations.values()]
    some_machine = np.zeros(len(listed), np.int64)
    some_machine[targets] = machine_of[hearers]
    is_shared = np.bincount(targets, machine_of[hearers] != some_machine[targets], len(listed)) > 0
    if chosen.mission is not None:
        listed, targets, hearers = _hearings(db, chosen)
        shared = {everyone[0][n] for n in np.flatnonzero(is_shared).tolist()}
        is_shared = np.array([target in shared for target in listed], bool)
    elif chosen.nodes:
        is_chosen = np.isin(hearers, chosen.nodes)
        targets, hearers = targets[is_chosen], hearers[is_chosen]

    counts = np.bincount(hearers, minlength=len(machine_of))
    alone: dict[int, list[tuple[str, str]]] = {node: [] for node in stations}
    is_alone = ~is_shared[targets]
    for target, node in zip(targets[is_alone].tolist(), hearers[is_alone].tolist(), strict=True):
        alone.setdefault(node, []).append(listed[target])
    reaches, wanted, rows = _reach(db, chosen), set(chosen.nodes), list[Row]()
    for node, station in stations.items():
        setup = _read_status(station.status or "{}").setup
        is_other_protocol = chosen.protocol not in (None, "", setup.protocol)
        if (wanted and node not in wanted) or (is_other_protocol and not counts[node]):
            continue
        messages, *metres = reaches.get(node, [0] * (1 + len(SECTORS)))
        ranges_nm = [round(each / METRES_PER_NM, 2) if each else None for each in metres]
        first = sorted(alone[node])[:MAX_ONLY_HERE]
        rows.append(
            {
                "node": station.name,
                "lat": setup.lat,
                "lon": setup.lon,
                "targets": int(counts[node]),
                "only_here": len(alone[node]),
                "messages": int(messages),
                "range_nm": max((each for each in ranges_nm if each is not None), default=None),
                "range_by_bearing_nm": ranges_nm if setup.lat is not None or any(metres) else [],
                "only_here_targets": [{"target": name, "protocol": own} for name, own in first],
            }
        )
    identify(db, [target for row in rows for target in row["only_here_targets"]])
    rows.sort(key=lambda row: (-row["targets"], row["node"]))
    return chosen.described() | {
        "targets": int(np.count_nonzero(np.bincount(targets))),
        "nodes": rows,
    }
