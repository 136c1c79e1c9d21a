"""Keep the records that another copy of a state folder may yet replace, to take them back then.

There are two kinds. A process's *recovery* records account for the previous process as if it had
crashed, and are wrong if that process went on in the original folder. *Borrowed* records were
written under another node's name, and belong to that node if it sends them too.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.ingest.rows import Rows
from coherer_central.storage.tables import provisional
from coherer_central.storage.upserts import upsert
from coherer_core.records.kinds import AnyRecord, GapRecord, Report, Targets

Summed = Report | GapRecord | Targets  # Other records do no harm if two copies send them.

_BORROWED = sa.select(provisional).where(
    provisional.c.start.in_(sa.bindparam("ids", expanding=True)), provisional.c.borrowed
)


class ProvisionalRecords:
    """The provisional records that one transaction adds and takes back."""

    def __init__(self, db: sa.Connection, rows: Rows, now_ns: int) -> None:
        self._db, self._rows, self._now_ns = db, rows, now_ns
        self._new: list[dict[str, Any]] = []

    def keep(self, writer: Mapping[str, Any], seq: int, record: AnyRecord) -> None:
        """Keep a record that has been counted, if it is provisional. `writer` is of `starts`."""
        is_recovery = seq <= (writer["recovery_end"] or 0)
        if (is_recovery or writer["borrowed"]) and isinstance(record, Summed):
            row = {name: writer[name] for name in ("start", "node", "borrowed")}
            text = msgspec.json.encode(record).decode()
            self._new.append(row | {"seq": seq, "at_ns": self._now_ns, "record": text})

    def _write(self) -> None:
        upsert(self._db, provisional, self._new)
        self._new = []

    def _take_back(self, node: int, start: str, last_seq: int) -> None:
        chosen = provisional.c.start == start, provisional.c.node == node
        gone = provisional.delete().where(*chosen, provisional.c.seq <= last_seq)
        for text in self._db.scalars(gone.returning(provisional.c.record)).all():
            self._rows.take_back(node, msgspec.json.decode(text, type=Summed))

    def take_back_recovery(self, row: Mapping[str, Any]) -> None:
        """Take back the recovery records of a process that has turned out to run in a copy."""
        self._write()
        self._take_back(row["node"], row["start"], row["recovery_end"])

    def finish(self, held: Mapping[str, int]) -> None:
        """Write the new records, and take back the borrowed ones that their own node has sent.

        `held` has the last record that central now has from that node, by the writer's id.
        """
        self._write()
        found = self._db.execute(_BORROWED, {"ids": list(held)}).all() if held else []
        for node, start in {(row.node, row.start) for row in found if row.seq <= held[row.start]}:
            self._take_back(node, start, held[start])
