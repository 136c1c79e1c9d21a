"""The starts of each node's decoder, which form a tree where a state folder has been copied.

    life ── start ── start ─┬─ start ── start      the original
                            └─ start               a copy: it shares all that came before

A start's work is its ledger less its `base`, so the work of all starts adds up to each thing once.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.formatting import clock, counted
from coherer_central.ingest.rows import Rows
from coherer_central.storage.database import upsert
from coherer_central.storage.tables import starts
from coherer_core.records.kinds import Report
from coherer_core.records.totals import Totals
from coherer_core.uplink.exchange import Start

Row = dict[str, Any]

_CHANGING = tuple(column.name for column in starts.c if not column.primary_key)
_NODES: sa.BindParameter[list[int]] = sa.bindparam("nodes", expanding=True)
_IDS: sa.BindParameter[list[str]] = sa.bindparam("ids", expanding=True)
_NAMED = sa.select(starts).where(starts.c.node.in_(_NODES), starts.c.start.in_(_IDS))


def text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _totals(stored: str) -> Totals:
    return msgspec.json.decode(stored, type=Totals)


class Starts:
    """The rows that one transaction reads and changes. Their nodes must be locked."""

    def __init__(self, db: sa.Connection, rows: Rows) -> None:
        self._db, self._rows = db, rows
        self._known: dict[tuple[int, str], Row] = {}
        self._changed: set[tuple[int, str]] = set()

    def load(self, nodes: Iterable[int], ids: Iterable[str]) -> None:
        self._remember(self._db.execute(_NAMED, {"nodes": list(nodes), "ids": list(set(ids))}))

    def _remember(self, found: sa.Result[Any]) -> list[Row]:
        return [self._known.setdefault((r["node"], r["start"]), dict(r)) for r in found.mappings()]

    def get(self, node: int, start: str) -> Row | None:
        return self._known.get((node, start))

    def change(self, row: Row, **values: Any) -> Row:
        key = row["node"], row["start"]
        self._changed.add(key)
        self._known[key] = row
        row |= values
        return row

    def write(self) -> None:
        rows = [self._known[key] for key in sorted(self._changed)]
        upsert(self._db, starts, rows, replace=_CHANGING)
        self._changed.clear()

    def _query(self, *where: sa.ColumnElement[bool]) -> list[Row]:
        self.write()
        query = sa.select(starts).where(*where).order_by(starts.c.number.desc()).limit(1)
        return self._remember(self._db.execute(query))

    def new(self, node: int, life: str, start: Start, number: int) -> Row:
        row: Row = dict.fromkeys(_CHANGING) | {"node": node, "start": start.id, "life": life}
        row |= dict.fromkeys(("parent", "status", "trouble"), "")
        row |= dict.fromkeys(("seen_ns", "contact_ns", "shared"), 0)
        row |= dict.fromkeys(("cursor", "held"), start.after)
        row |= {"number": number, "base": text(start.found), "totals": text(start.found)}
        return self.change(row, is_copy=False, borrowed=False)

    def advance(self, row: Row, number: int, totals: Totals) -> None:
        """Note a commit of a start. One beyond where another took over shows that to be a copy."""
        if number <= row["number"]:
            return
        if row["ended"] is not None and number > row["ended"] and not row["borrowed"]:
            heir = starts.c.parent == row["start"], starts.c.is_copy == sa.false()
            for child in self._query(starts.c.node == row["node"], *heir):
                self._fork(child)
        self.change(row, number=number, totals=text(totals), ended=None)

    def _share(self, row: Row) -> int:
        """Frames that were pending at a copy are decided on both sides, so both produced them."""
        shared = _totals(row["base"]).pending
        self.change(row, shared=shared)
        at_ns = row["forked_ns"]
        self._rows.add(row["node"], Report(from_ns=at_ns, to_ns=at_ns, produced=shared))
        return shared

    def _fork(self, row: Row) -> None:
        shared = self._share(self.change(row, is_copy=True))
        twice = f" The {counted(shared, 'frame')} pending then count for each." * bool(shared)
        self._rows.notice(
            row["node"],
            "clone",
            f"Its state folder, as it was at {clock(row['forked_ns'])} UTC, was copied or "
            f"restored. The new work of each copy is counted once.{twice}",
        )

    def _borrowed(self, node: int, start: Start) -> Row | None:
        """A start that reported under another name stays that node's."""
        for other in self._query(starts.c.start == start.id, starts.c.node != node):
            mine = self.new(node, other["life"], start, other["number"])
            kept = {name: other[name] for name in ("held", "ended", "newest_ns")}
            return self.change(mine, borrowed=True, **kept)
        return None

    def _first(self, node: int, life: str, start: Start) -> Row:
        """A lineage that has been cut short carries on from the latest that we know of its life."""
        row = self.new(node, life, start, start.number)
        same = starts.c.node == node, starts.c.life == life, starts.c.start != start.id
        self.change(row, base=text(Totals()))
        for last in self._query(*same, starts.c.number <= start.number):
            self.change(last, ended=last["number"])
            self.change(row, base=last["totals"], parent=last["start"])
        return row

    def _child(self, parent: Row, start: Start) -> Row:
        self.advance(parent, start.number, start.found)
        row = self.new(parent["node"], parent["life"], start, start.number)
        self.change(row, parent=parent["start"], totals=text(start.settled), forked_ns=start.at_ns)
        if parent["number"] == start.number and parent["ended"] is None:
            self.change(parent, ended=start.number)
        else:  # what it settled is the original's to tell
            self.change(row, base=row["totals"], skipped=start.after + start.settling)
            if not parent["borrowed"]:
                self._fork(row)
        if parent["borrowed"]:
            self._share(row)
        return row

    def register(self, node: int, life: str, lineage: Sequence[Start]) -> Row:
        """Add the starts that are new. Returns the last, with its cursor where we lack records."""
        self.load([node], (start.id for start in lineage))
        chain: list[Row] = []
        for start in lineage:
            row = self.get(node, start.id)
            if row is None and start is not lineage[-1] and all(r["borrowed"] for r in chain):
                row = self._borrowed(node, start)
            if row is None:
                row = self._child(chain[-1], start) if chain else self._first(node, life, start)
            chain.append(row)
        # Whoever sent a record of one of these starts had sent all that came before it.
        cursor, newest_ns = lineage[0].after, None
        ends = [*(start.after for start in lineage[1:]), chain[-1]["held"]]
        for row, start, end in zip(chain, lineage, ends, strict=True):
            if row["held"] > start.after:
                cursor, newest_ns = min(row["held"], end), row["newest_ns"]
        if cursor >= chain[-1]["cursor"] or not chain[-1]["seen_ns"]:
            self.change(chain[-1], cursor=cursor, newest_ns=newest_ns)
        return chain[-1]


def is_sound(lineage: Sequence[Start], present: str) -> bool:
    ordered = all(
        a.after <= b.after and a.number <= b.number for a, b in itertools.pairwise(lineage)
    )
    return ordered and lineage[-1].id == present and len({s.id for s in lineage}) == len(lineage)
