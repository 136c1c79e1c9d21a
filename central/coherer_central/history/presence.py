"""Read the spells of a selection as arrays, and join them by target or by target and node."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from coherer_central.history.selection import Selection
from coherer_central.storage import tables
from coherer_central.storage.database import in_parts
from coherer_central.storage.spells import HOUR, SPELL, Array, Kind, joined
from coherer_central.storage.tiers import HOUR_S
from coherer_core.buckets import BUCKET_NS, Span, floor

# The empty buckets between two groups on the axis. No rule looks as far from a spell.
APART = 2 * HOUR


def buckets(span: Span) -> tuple[int, int]:
    """Return the numbers of the first bucket that a span touches, and of the one past its last."""
    from_ns, to_ns = span.whole_buckets()
    return from_ns // BUCKET_NS, to_ns // BUCKET_NS


class Spells(NamedTuple):
    """Spells of one kind, as columns. `targets` and `nodes` index the lists of their `Presence`."""

    targets: Array
    nodes: Array
    firsts: Array  # in buckets since the Unix epoch
    ends: Array

    def where(self, wanted: Array) -> "Spells":
        return Spells(*(column[wanted] for column in self))

    def overlapping(self, span: Span) -> "Spells":
        first, end = buckets(span)
        return self.where((self.firsts < end) & (self.ends > first))


class Axis(NamedTuple):
    """Lays the spells of many groups along one line, so that one array operation treats them all.

    A group is a target, or with `node_count` a target at one node.
    """

    origin: int
    stride: int
    node_count: int = 0

    def joined(self, spells: Spells) -> tuple[Array, Array]:
        """Return the starts and the ends, along the line, of each group's union of spells."""
        groups = spells.targets
        groups = groups * self.node_count + spells.nodes if self.node_count else groups
        offsets = groups * self.stride - self.origin
        return joined(offsets + spells.firsts, offsets + spells.ends)

    def apart(self, firsts: Array, ends: Array) -> tuple[Array, Array, Array]:
        """Return the groups of some stretches of the line, and their first and end buckets."""
        groups = firsts // self.stride
        offsets = groups * self.stride - self.origin
        return groups, firsts - offsets, ends - offsets


@dataclass
class Presence:
    """The spells of some whole hours."""

    targets: list[tuple[str, str]]  # each with its protocol
    nodes: list[int]
    of: dict[Kind, Spells]
    axis: Axis  # by target

    @property
    def axis_by_node(self) -> Axis:
        return self.axis._replace(node_count=max(len(self.nodes), 1))

    def row(self, target: int) -> dict[str, Any]:
        return dict(zip(("target", "protocol"), self.targets[target], strict=True))


def node_names(db: sa.Connection, ids: Iterable[int]) -> dict[int, str]:
    query, names = sa.select(*tables.nodes.c["id", "name"]), dict[int, str]()
    for part in in_parts(ids):
        names.update(db.execute(query.where(tables.nodes.c.id.in_(part))).all())
    return names


def read(
    db: sa.Connection,
    chosen: Selection,
    span: Span,
    kinds: Collection[Kind] = tuple(Kind),
    among: Collection[str] | None = None,
) -> Presence:
    """Return the spells of the hours that a span touches, of all targets or those in `among`."""
    table = tables.spells
    query = sa.select(*table.c["start_ns", "node", "protocol", "targets", "spells"])
    query = query.where(table.c.start_ns >= floor(span.from_ns, HOUR_S), *chosen.filters(table))
    if among is not None and len(among) == 1:
        query = query.where(table.c.targets.contains(min(among), autoescape=True))
    rows = db.execute(query.where(table.c.start_ns < span.to_ns)).all()

    counter = itertools.count()
    numbers = defaultdict[str, dict[str, int]](lambda: defaultdict(counter.__next__))
    nodes = {node: n for n, node in enumerate(sorted({row[1] for row in rows}))}
    lines: list[int] = []  # the number of the target on each line of each row
    facts = np.empty((4, len(rows)), np.int64)
    for n, (start_ns, node, protocol, names, data) in enumerate(rows):
        facts[:, n] = len(data) // SPELL.itemsize, len(lines), nodes[node], start_ns // BUCKET_NS
        lines += map(numbers[protocol].__getitem__, names.split("\n"))
    targets = [("", "")] * next(counter)
    for protocol, own in numbers.items():
        for name, number in own.items():
            targets[number] = name, protocol

    counts, first_lines, node_of, hours = facts
    stored = np.frombuffer(b"".join(row[4] for row in rows), SPELL)
    row_of, target_of = np.repeat(np.arange(len(rows)), counts), np.array(lines, np.int64)
    is_wanted = None if among is None else np.array([name in among for name, _ in targets], bool)
    found = {}
    for kind in kinds:
        at = np.flatnonzero(stored["kind"] == kind)
        own_targets = target_of[first_lines[row_of[at]] + stored["target"][at]]
        if is_wanted is not None:
            at, own_targets = at[is_wanted[own_targets]], own_targets[is_wanted[own_targets]]
        own_rows = row_of[at]
        firsts, ends = (hours[own_rows] + stored[edge][at] for edge in ("first", "end"))
        found[kind] = Spells(own_targets, node_of[own_rows], firsts, ends)
    origin, last = (int(hours.min()), int(hours.max())) if rows else (0, 0)
    return Presence(targets, list(nodes), found, Axis(origin, last + HOUR - origin + APART))
