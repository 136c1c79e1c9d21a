"""Account for each station's part in a pass: all of its time, and the packets that it lost."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from coherer_central.fleet import roster
from coherer_central.formatting import MISHAPS
from coherer_central.history.account import Cell, account, summed
from coherer_central.history.scans import KEYS_AT_ONCE
from coherer_central.history.selection import Selection
from coherer_central.satellite import losses, tallied
from coherer_central.satellite.tallied import PROTOCOL, Tally
from coherer_central.storage import tiers
from coherer_central.storage.tables import nodes, reports, starts
from coherer_core.buckets import SECOND_NS, Span
from coherer_core.uplink.status import Status

SLACK_S = 0.1  # the time that a station's records may lack, since its clock is steered
DELIVERED_S = 30  # A node that stops with no older record in its outbox sends them as it stops.

_read_status = msgspec.json.Decoder(Status).decode


class _Receiver(NamedTuple):
    """The latest state of a node that receives satellites."""

    enrolled: Span
    has_stopped: bool  # whether it said that it stopped, and sent all its records


def _by_node(tallies: Iterable[Tally]) -> dict[int, list[Tally]]:
    found = defaultdict(list)
    for tally in tallies:
        found[tally.node].append(tally)
    return found


class Stations:
    """The stations of a selection."""

    def __init__(self, db: sa.Connection, chosen: Selection) -> None:
        self.chosen, self.names = chosen, roster.names_by_id(db)
        self.clock_errors_ns: dict[str, int] = {}
        self._receivers: dict[int, _Receiver] = {}
        self._ids: dict[str, int] = {}
        self._reported_to_ns: dict[int, int] = {}
        query = sa.select(*nodes.c["id", "added_ns", "retired_ns"], starts.c.status)
        query = query.add_columns(starts.c.clock_error_s).order_by(nodes.c.name)
        query = query.join(
            starts, (starts.c.node == nodes.c.id) & (starts.c.start == nodes.c.start)
        )
        query = query.where(nodes.c.id.in_(chosen.nodes) if chosen.nodes else sa.true())
        rows = db.execute(query.where(starts.c.status.contains(f'"{PROTOCOL}"'))).all()
        for node, added_ns, retired_ns, stored, error_s in map(tuple, rows):
            if (status := _read_status(stored)).setup.protocol == PROTOCOL:
                self._receivers[node] = _Receiver(
                    Span(added_ns, retired_ns or tiers.ALL_TIME.to_ns),
                    status.stopped and status.outbox.oldest_s < DELIVERED_S,
                )
                # A replay's times need not be those of its clock.
                if error_s is not None and not status.setup.replay:
                    self.clock_errors_ns[self.name(db, node)] = round(error_s * SECOND_NS)

    def name(self, db: sa.Connection, node: int) -> str:
        """Return a node's name, even if the node was added after the stations were read."""
        if node not in self.names:
            self.names = roster.names_by_id(db)
        return self.names[node]

    def ids_of(self, names: Iterable[str]) -> set[int]:
        if len(self._ids) != len(self.names):
            self._ids = {name: node for node, name in self.names.items()}
        return {self._ids[name] for name in names}

    def receiving(self, db: sa.Connection, span: Span) -> list[int]:
        """Return the nodes that receive satellites, and that belonged to the fleet in a span."""
        later = [n for n, each in self._receivers.items() if each.enrolled.from_ns >= span.to_ns]
        # A node's records can be older than its enrolment, if it ran with no central at first.
        during = replace(self.chosen, asked=span, nodes=later[:KEYS_AT_ONCE], mission=None)
        recorded = {cell.node for cell in account(db, during, ["node"])} if later else set()
        return [
            node
            for node, each in self._receivers.items()
            if each.enrolled.overlap(span) or node in recorded
        ]

    def _last_report_ns(self, db: sa.Connection, node: int) -> int:
        """Return a time up to which a node's records have come."""
        if node not in self._reported_to_ns:
            query = sa.select(reports.c.start_ns, reports.c.seconds).where(reports.c.node == node)
            query = query.where(reports.c.seconds > 0).order_by(reports.c.start_ns.desc()).limit(1)
            rows = (db.execute(query.where(reports.c.tier_s == s)).first() for s in tiers.KEPT_S)
            start_ns, seconds = next(filter(None, rows), (0, 0))
            self._reported_to_ns[node] = start_ns + round(seconds * SECOND_NS)
        return self._reported_to_ns[node]

    def _times(self, db: sa.Connection, node: int, own: Cell, every: Cell) -> dict[str, float]:
        """Divide a span among a station's states, given its cells of one mission and of all."""
        span, listening_s = own.span, own.figures["listening_s"]
        covered_s = every.figures["listening_s"] + every.blind_s
        absent_s, unreported_s = span.seconds - covered_s, 0.0
        if absent_s <= SLACK_S:
            absent_s = 0.0
        elif any(cause.kind == "outbox" and cause.policy in MISHAPS for cause in every.losses):
            unreported_s = absent_s
        elif not (node in self._receivers and self._receivers[node].has_stopped):
            after = Span(self._last_report_ns(db, node), span.to_ns)
            unreported_s = min(max(after.seconds, 0.0), absent_s)
        return {
            "listening_s": listening_s,
            "blind_seconds": float(own.blind_s),
            "off_seconds": absent_s - unreported_s,
            "unreported_seconds": unreported_s,
            "other_mission_seconds": max(covered_s - listening_s - own.blind_s, 0.0),
        }

    def rows(
        self, db: sa.Connection, span: Span, ids: Collection[int], names: Collection[str],
        own: Iterable[Tally],
    ) -> dict[int, dict[str, Any]]:  # fmt: skip
        """Return some stations' time and losses in a span, for the satellite with some names.

        `own` holds the tallies of that satellite. The span must lie on the edges of kept buckets.
        """
        during, cells = replace(self.chosen, asked=span, nodes=list(ids)), defaultdict(list)
        for cell in account(db, replace(during, mission=None), ["node", "mission"]):
            cells[cell.node].append(cell)
        losing = [node for node, each in cells.items() if any(c.messages_lost for c in each)]
        every = tallied.sums(db, replace(during, nodes=losing), span, None) if losing else []
        own_by_node, every_by_node, found = _by_node(own), _by_node(every), {}
        for node in ids:
            cell = summed([c for c in cells[node] if during.mission in (None, c.mission)], span)
            times, tallies = (
                self._times(db, node, cell, summed(cells[node], span)),
                own_by_node[node],
            )
            is_reported = times["unreported_seconds"] <= SLACK_S
            found[node] = {
                "listed": bool(tallies),
                "frames_dropped_at_least": int(sum(tally.dropped for tally in tallies)),
                "messages_lost": float(sum(tally.lost for tally in tallies)),
                **losses.estimate(cell, names, tallies, every_by_node[node], is_reported),
                "node_messages_missed": cell.messages_missed,
                "node_frames_undecided": cell.undecided + cell.figures["unknown"],
                **times,
            }
        return found
