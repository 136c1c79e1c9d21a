"""Track each node's decoder processes, which form a tree if a state folder has been copied.

    ledger ── process ── process ─┬─ process ── process    the original
                                  └─ process               a copy, which shares all before it

A process's own work is its totals less its `base`, so the sum over all processes counts each frame
once. The table `starts` has a row for each process.

Two copies may merge their shared backlog in different ways, so only one of them sends the records
of each process. That one is the process's `carrier`. A copy that reports before its original is
counted provisionally, as `provisional.py` says.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.formatting import clock, counted
from coherer_central.ingest.provisional import ProvisionalRecords
from coherer_central.ingest.rows import Rows
from coherer_central.storage.tables import nodes, starts
from coherer_central.storage.upserts import upsert
from coherer_core.records.kinds import Report
from coherer_core.records.totals import Totals
from coherer_core.uplink.exchange import DecoderStart

Row = dict[str, Any]

_CHANGING = tuple(column.name for column in starts.c if not column.primary_key)
_NODES: sa.BindParameter[list[int]] = sa.bindparam("nodes", expanding=True)
_IDS: sa.BindParameter[list[str]] = sa.bindparam("ids", expanding=True)
_NAMED = sa.select(starts).where(starts.c.node == sa.bindparam("node"), starts.c.start.in_(_IDS))
_PRESENT = (
    sa.select(starts)
    .join(nodes, (nodes.c.id == starts.c.node) & (nodes.c.start == starts.c.start))
    .where(nodes.c.id.in_(_NODES))
)
_WITH_ANY = sa.select(starts.c.node).where(starts.c.node.in_(_NODES)).distinct()
_TAKEN = sa.select(starts.c.start).where(starts.c.start.in_(_IDS)).distinct()


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _totals(stored: str) -> Totals:
    return msgspec.json.decode(stored, type=Totals)


class DecoderProcesses:
    """The rows of `starts` that one transaction reads and changes. Their nodes must be locked."""

    def __init__(
        self, db: sa.Connection, rows: Rows, provisional: ProvisionalRecords, node_ids: set[int],
        named: set[str],
    ) -> None:  # fmt: skip
        """Read each node's present process. `named` has the ids in the uploads' histories."""
        self._db, self._rows, self._provisional = db, rows, provisional
        self.newly_held: dict[str, int] = {}  # by decoder id, except for borrowed processes
        self._known: dict[tuple[int, str], Row] = {}
        self._changed: set[tuple[int, str]] = set()
        found = self._remember(db.execute(_PRESENT, {"nodes": list(node_ids)}))
        self.present = {row["node"]: row for row in found}
        # These two spare a new node the queries that could find nothing: the nodes that have no
        # process, and the named ids that some node has.
        self._newcomers = node_ids - self.present.keys()
        if self._newcomers:
            self._newcomers -= set(db.scalars(_WITH_ANY, {"nodes": list(self._newcomers)}))
        self._taken = set(db.scalars(_TAKEN, {"ids": list(named)})) if named else set()

    def load(self, node: int, ids: Iterable[str]) -> None:
        """Read a node's rows with these decoder ids, so that `get` finds them."""
        missing = {each for each in ids if (node, each) not in self._known}
        if missing and node not in self._newcomers:
            self._remember(self._db.execute(_NAMED, {"node": node, "ids": list(missing)}))

    def _remember(self, found: sa.Result[Any]) -> list[Row]:
        names = list(found.keys())
        rows = [dict(zip(names, row, strict=True)) for row in found.all()]
        return [self._known.setdefault((row["node"], row["start"]), row) for row in rows]

    def get(self, node: int, decoder_id: str) -> Row | None:
        return self._known.get((node, decoder_id))

    def change(self, row: Row, **values: Any) -> Row:
        """Set some of a row's values, and remember to write the row."""
        key = row["node"], row["start"]
        self._changed.add(key)
        self._known[key] = row
        row |= values
        return row

    def write(self) -> None:
        rows = [self._known[key] for key in self._changed]
        upsert(self._db, starts, rows, replace=_CHANGING)
        self._changed.clear()

    def _latest_where(self, *where: sa.ColumnElement[bool]) -> list[Row]:
        """Return the matching row with the highest commit number, as a list of one or none."""
        self.write()
        query = sa.select(starts).where(*where).order_by(starts.c.number.desc()).limit(1)
        return self._remember(self._db.execute(query))

    def new(self, node: int, ledger_id: str, start: DecoderStart, number: int) -> Row:
        """Add the row for a process that has done no work of its own yet."""
        row: Row = dict.fromkeys(_CHANGING) | {"node": node, "start": start.id, "life": ledger_id}
        row |= dict.fromkeys(("parent", "status", "trouble"), "")
        row |= dict.fromkeys(("seen_ns", "contact_ns", "shared"), 0)
        row |= dict.fromkeys(("cursor", "held", "after_seq"), start.after_seq)
        row |= {
            "number": number,
            "base": to_json(start.totals_found),
            "totals": to_json(start.totals_found),
        }
        self._taken.add(start.id)
        return self.change(row, is_copy=False, borrowed=False)

    def advance(self, row: Row, number: int, totals: Totals) -> None:
        """Record a process's commit, unless a later one is known.

        A commit numbered past the point where another process resumed shows that the other process
        runs in a copy of the state folder.
        """
        if number <= row["number"]:
            return
        if row["ended"] is not None and number > row["ended"] and not row["borrowed"]:
            successor = starts.c.parent == row["start"], starts.c.is_copy == sa.false()
            for child in self._latest_where(starts.c.node == row["node"], *successor):
                self._take_back_recovery(child)
                self._mark_as_copy(child)
        self.change(row, number=number, totals=to_json(totals), ended=None)

    def carrier_of(self, writer: Row) -> Row | None:
        """Return the process that is sending a writer's records, unless that one has ended."""
        self.load(writer["node"], filter(None, [writer["carrier"]]))
        carrier = self.get(writer["node"], writer["carrier"])
        return carrier if carrier and carrier["ended"] is None else None

    def counted_to(self, writer: Row) -> int:
        """Return the number up to which a writer's records are counted, or must not be."""
        numbers = [writer["held"], writer["skipped"] or 0]
        if writer["borrowed"]:
            held = sa.select(starts.c.held).where(starts.c.start == writer["start"])
            numbers += [*self._db.scalars(held), self.newly_held.get(writer["start"], 0)]
        return int(max(numbers))

    def _hold_to(self, writer: Row, seq: int, carrier: str | None) -> None:
        self.change(writer, held=max(writer["held"], seq), carrier=carrier)
        if not writer["borrowed"]:
            self.newly_held[writer["start"]] = writer["held"]

    def hold(self, sender: Row, writer: Row, seq: int) -> None:
        """Note that central has a writer's records up to `seq`."""
        if writer["held"] == writer["after_seq"]:
            self._complete_earlier(sender, writer)
        self._hold_to(writer, seq, sender["start"])

    def _complete_earlier(self, sender: Row, writer: Row) -> None:
        """Note that a sender has sent all that was written before `writer`, if it was the carrier.

        A merged record has the number of its first part, so the last numbers may never come.
        """
        ends, child = [], writer
        while child["parent"] and child["after_seq"] is not None:
            self.load(child["node"], [child["parent"]])
            if (parent := self.get(child["node"], child["parent"])) is None:
                break
            ends.append((parent, child["after_seq"]))
            if parent["held"] != parent["after_seq"]:
                if self.carrier_of(parent) not in (None, sender):
                    return
                break
            child = parent
        for row, end in ends:
            self._hold_to(row, end, None)

    def _count_shared_frames(self, row: Row) -> int:
        """Count the frames that were pending at a copy as produced by the copy too.

        Both sides decide those frames, so the ledger balances only if both have produced them.
        """
        shared = _totals(row["base"]).pending
        self.change(row, shared=shared)
        at_ns = row["forked_ns"]
        self._rows.add(row["node"], Report(from_ns=at_ns, to_ns=at_ns, produced=shared))
        return shared

    def _take_back_recovery(self, row: Row) -> None:
        """Leave out a copy's account of what its parent left open. The original gives that."""
        if row["recovery_end"] is not None:
            self.change(row, base=row["recovered"] or row["base"], skipped=row["recovery_end"])
            self._provisional.take_back_recovery(row)

    def _mark_as_copy(self, row: Row) -> None:
        """Mark a process as running in a copied state folder, and notify the operator."""
        shared = self._count_shared_frames(self.change(row, is_copy=True))
        twice = f" The {counted(shared, 'frame')} pending then count for each." * bool(shared)
        self._rows.notice(
            row["node"],
            "clone",
            f"The node's state folder, as it was at {clock(row['forked_ns'])} UTC, was copied or "
            f"restored. The new work of each copy is counted once.{twice}",
        )

    def _borrow(self, node: int, start: DecoderStart) -> Row | None:
        """Add a row for a process that reported as another node, or return None if it did not.

        The work of that process stays with the other node.
        """
        if start.id not in self._taken:
            return None
        for other in self._latest_where(starts.c.start == start.id, starts.c.node != node):
            borrowed_row = self.new(node, other["life"], start, other["number"])
            kept = {name: other[name] for name in ("held", "ended", "newest_ns")}
            return self.change(borrowed_row, borrowed=True, **kept)
        return None

    def _add_root(self, node: int, ledger_id: str, start: DecoderStart) -> Row:
        """Add the first process of a history.

        If the node has forgotten earlier processes, this one follows the latest that central knows
        of the same ledger.
        """
        row = self.new(node, ledger_id, start, start.number)
        self.change(row, base=to_json(Totals()))
        if node in self._newcomers:
            return row
        same = starts.c.node == node, starts.c.life == ledger_id, starts.c.start != start.id
        for last in self._latest_where(*same, starts.c.number <= start.number):
            self.change(last, ended=last["number"])
            self.change(row, base=last["totals"], parent=last["start"])
        return row

    def _add_child(self, parent: Row, start: DecoderStart) -> Row:
        """Add a process that resumed from `parent`. It is a copy if `parent` went on from there."""
        self.advance(parent, start.number, start.totals_found)
        row = self.new(parent["node"], parent["life"], start, start.number)
        self.change(
            row,
            parent=parent["start"],
            totals=to_json(start.totals_recovered),
            forked_ns=start.at_ns,
        )
        recovery_end = start.after_seq + start.recovery_records
        if parent["number"] == start.number and parent["ended"] is None:
            self.change(parent, ended=start.number)
            recovered = row["totals"] if row["totals"] != row["base"] else None
            self.change(row, recovered=recovered, recovery_end=recovery_end)
        else:  # the original accounts for what the parent left open, so the copy must not
            self.change(row, base=row["totals"], skipped=recovery_end)
            if not parent["borrowed"]:
                self._mark_as_copy(row)
        if parent["borrowed"]:
            self._count_shared_frames(row)
        return row

    def register(self, node: int, ledger_id: str, history: Sequence[DecoderStart]) -> Row:
        """Add the processes of a decoder history that are new, and return the last one's row.

        That row's cursor is set to the point from which central lacks records.
        """
        self.load(node, (start.id for start in history))
        chain: list[Row] = []
        for start in history:
            row = self.get(node, start.id)
            if row is None and start is not history[-1] and all(r["borrowed"] for r in chain):
                row = self._borrow(node, start)
            if row is None:
                row = (
                    self._add_child(chain[-1], start)
                    if chain
                    else self._add_root(node, ledger_id, start)
                )
            chain.append(row)
        self._newcomers.discard(node)
        # Records are sent in order, so central has all the records before any that it holds.
        cursor, newest_ns = history[0].after_seq, None
        ends = [*(start.after_seq for start in history[1:]), chain[-1]["held"]]
        for row, start, end in zip(chain, history, ends, strict=True):
            if row["held"] > start.after_seq:
                cursor, newest_ns = min(row["held"], end), row["newest_ns"]
        if cursor >= chain[-1]["cursor"] or not chain[-1]["seen_ns"]:
            self.change(chain[-1], cursor=cursor, newest_ns=newest_ns)
        return chain[-1]


def is_valid_history(history: Sequence[DecoderStart], decoder_id: str) -> bool:
    """Return whether a decoder history is in order, has no repeat, and ends with `decoder_id`."""
    ordered = all(
        a.after_seq <= b.after_seq and a.number <= b.number for a, b in itertools.pairwise(history)
    )
    return ordered and history[-1].id == decoder_id and len({s.id for s in history}) == len(history)
