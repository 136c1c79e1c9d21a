"""Keep the spells in which each node placed a target, heard it, or dropped its frames.

A spell is a run of 5 s buckets. One row holds the spells of all targets of a node in an hour, so a
day of a fleet is a few thousand rows. Adding a spell twice, or in another order, changes nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import sqlalchemy as sa

from coherer_central.storage.tables import spells
from coherer_central.storage.tiers import HOUR_S
from coherer_core.buckets import BUCKET_NS, BUCKET_S

Array = npt.NDArray[Any]

# A position stands for the whole slot that it lies in. This is the default position spacing.
SLOT_S = 10
# Two spells that are less than this far apart are one, which allows for one empty slot.
BREAK_S = 20
SLOT, BREAK, HOUR = (seconds // BUCKET_S for seconds in (SLOT_S, BREAK_S, HOUR_S))  # in buckets
# A row with this many spells is full. Each upload writes its node's open row again, so a larger
# number costs uploads more, and a smaller one repeats the targets' ids in more rows.
FULL_ROW = 1500
# The stored form. `target` is a line of the row's `targets`. Times are buckets within the hour.
SPELL = np.dtype([("target", "<u4"), ("kind", "u1"), ("first", "<u2"), ("end", "<u2")])


class Kind(IntEnum):
    PLACED = 0  # the node had the target's position
    HEARD = 1
    DROPPED = 2


class Owner(NamedTuple):
    """The node, the mission and the protocol to which some spells belong."""

    node: int
    mission: str
    protocol: str


def joined(firsts: Array, ends: Array) -> tuple[Array, Array]:
    """Return the union of some runs of buckets, in order, with pauses under BREAK closed."""
    firsts, ends = np.sort(firsts), np.sort(ends)
    breaks = firsts[1:] - ends[:-1] >= BREAK
    return np.append(firsts[:1], firsts[1:][breaks]), np.append(ends[:-1][breaks], ends[-1:])


def _packed(new: Sequence[tuple[str, int, int, int]], old: Any) -> dict[str, Any]:
    """Return the columns of a row that has some new spells, and those of `old` if that is given."""
    names = old.targets.split("\n") if old else []
    lines = {name: line for line, name in enumerate(names)}
    numbered = [(lines.setdefault(n, len(lines)), kind, first, end) for n, kind, first, end in new]
    added = np.array(numbered, SPELL)
    both = np.concatenate([np.frombuffer(old.spells, SPELL), added]) if old else added
    # Each target and kind gets a stretch of one axis, so that one union serves them all.
    origins = (both["target"].astype(np.int64) * len(Kind) + both["kind"]) * 2 * HOUR
    firsts, ends = joined(origins + both["first"], origins + both["end"])
    kept = np.empty(len(firsts), SPELL)
    kept["target"], kept["kind"] = np.divmod(firsts // (2 * HOUR), len(Kind))
    kept["first"], kept["end"] = firsts % (2 * HOUR), ends % (2 * HOUR)
    return {"targets": "\n".join(lines), "spells": kept.tobytes(), "is_full": len(kept) >= FULL_ROW}


_OPEN_ROWS = sa.select(spells).where(
    spells.c.start_ns == sa.bindparam("start_ns"),
    spells.c.node.in_(sa.bindparam("nodes", expanding=True)),
    ~spells.c.is_full,
)
_REPLACED = spells.delete().where(spells.c.id.in_(sa.bindparam("ids", expanding=True)))
# These bound what a transaction reads: it looks for open rows only in its latest hours, and among
# only so many for each node. If it finds none, it starts a new row.
HOURS_JOINED, MOST_OPEN_ROWS = 3, 16


class NewSpells:
    """Collects the spells of one transaction, which must hold the locks of their nodes."""

    def __init__(self) -> None:
        self._by_hour: dict[int, dict[Owner, list[tuple[str, int, int, int]]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def add(self, owner: Owner, target: str, kind: Kind, first: int, end: int) -> None:
        """Add a run of buckets within one hour. Buckets are numbered from the Unix epoch."""
        hour, within = divmod(first, HOUR)
        self._by_hour[hour][owner].append((target, kind, within, within + end - first))

    def add_positions(self, owner: Owner, target: str, buckets: Iterable[int]) -> None:
        """Add the buckets of a target's positions, each of which also shows that it was heard."""
        for run_first, run_end in _runs(buckets):
            self.add(owner, target, Kind.HEARD, run_first, run_end)
            self.add(
                owner, target, Kind.PLACED, run_first - run_first % SLOT, run_end + -run_end % SLOT
            )

    def write(self, db: sa.Connection) -> None:
        rows, replaced = [], []
        for age, hour in enumerate(sorted(self._by_hour, reverse=True)):
            by_owner, start_ns = self._by_hour[hour], hour * HOUR * BUCKET_NS
            which = {"start_ns": start_ns, "nodes": list({owner.node for owner in by_owner})}
            query = _OPEN_ROWS.limit(MOST_OPEN_ROWS * len(by_owner))
            stored = db.execute(query, which).all() if age < HOURS_JOINED else []
            open_rows = {Owner(row.node, row.mission, row.protocol): row for row in stored}
            for owner, new in by_owner.items():
                if old := open_rows.get(owner):
                    replaced.append(old.id)
                rows.append({"start_ns": start_ns} | owner._asdict() | _packed(new, old))
        if replaced:
            db.execute(_REPLACED, {"ids": replaced})
        if rows:
            db.execute(spells.insert(), rows)


def _runs(buckets: Iterable[int]) -> list[list[int]]:
    """Return the first and the end of each run of nearby buckets within one hour."""
    runs: list[list[int]] = []
    for bucket in sorted(buckets):
        if runs and bucket - runs[-1][1] < BREAK and bucket // HOUR == runs[-1][0] // HOUR:
            runs[-1][1] = bucket + 1
        else:
            runs.append([bucket, bucket + 1])
    return runs
