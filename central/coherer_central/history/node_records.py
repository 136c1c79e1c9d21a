"""Read the cells of some nodes for each step of a target's timeline.

Nearly every bucket of a node is calm: the node listened throughout, and lost nothing. A timeline
needs none of such a bucket's counts, so all the calm nodes of a step share one cell.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from coherer_central.history.account import ZEROS, Cell, account
from coherer_central.history.selection import Selection
from coherer_central.history.timeline import LISTENING_SLACK_S
from coherer_central.storage import tiers
from coherer_central.storage.tables import losses, reports
from coherer_core.buckets import SECOND_NS, Span

FEW_CELLS = 400  # Fewer are read whole, since finding the calm ones takes two more queries.


class NodeRecords:
    """The nodes' cells by their start, apart for the chosen mission and for the other missions."""

    def __init__(self, chosen: Selection, step_s: int) -> None:
        self._mission, self._step_s = chosen.mission, step_s
        self._chosen = replace(chosen, mission=None)
        self.own: dict[int, dict[int, Cell]] = defaultdict(dict)
        self.elsewhere: dict[int, set[int]] = defaultdict(set)

    def _put(self, cell: Cell, node: int, mission: str) -> None:
        if self._mission in (None, mission):
            self.own[cell.span.from_ns][node] = cell
        elif cell.figures["seconds"]:
            self.elsewhere[cell.span.from_ns].add(node)

    def _read_whole(
        self, db: sa.Connection, chosen: Selection, buckets_ns: Sequence[int] | None = None
    ) -> None:
        by = ["node"] if self._mission is None else ["node", "mission"]
        for cell in account(db, chosen, by, self._step_s, buckets_ns):
            self._put(cell, cell.node, cell.mission)

    def _read_calm(
        self, db: sa.Connection, run: tiers.Run, buckets_ns: Sequence[int] | None = None
    ) -> None:
        """Read a run of whole steps, or only those of them that start at `buckets_ns`."""

        def keys(table: sa.Table, *more: sa.ColumnElement[Any]) -> Sequence[Any]:
            query = sa.select(*table.c["start_ns", "node"], *more)
            query = query.where(table.c.start_ns.in_(buckets_ns)) if buckets_ns else query
            return db.execute(query.where(*self._chosen.bucket_filters(table, run))).all()

        own, step_s = reports.c, self._step_s
        is_calm = sa.and_(
            own.listening_s.between(step_s - LISTENING_SLACK_S, step_s + LISTENING_SLACK_S),
            own.produced <= own.decoded + own.rejected,
            own.unknown == 0, own.approximate == 0, own.seconds > 0,
        )  # fmt: skip
        troubled, calm = {(start_ns, node) for start_ns, node in keys(losses)}, {}
        for start_ns, node, mission in keys(reports, sa.case((is_calm, own.mission))):
            if mission is None or (start_ns, node) in calm:  # A second mission has a row too.
                troubled.add((start_ns, node))
            calm[start_ns, node] = mission
        figures, cells = ZEROS | {"seconds": step_s, "listening_s": step_s}, dict[int, Cell]()
        for (start_ns, node), mission in calm.items():
            if start_ns not in cells:
                span = Span(start_ns, start_ns + step_s * SECOND_NS)
                cells[start_ns] = Cell(span, figures=figures, is_calm=True)
            if (start_ns, node) not in troubled:
                self._put(cells[start_ns], node, mission)
        if troubled:
            times_ns, nodes = (sorted(set(column)) for column in zip(*troubled, strict=True))
            self._read_whole(db, replace(self._chosen, nodes=nodes), times_ns)

    def read_buckets(self, db: sa.Connection, buckets_ns: Sequence[int]) -> None:
        """Read the steps that start at some times, which are in order."""
        if len(buckets_ns) * len(self._chosen.nodes) < FEW_CELLS:
            self._read_whole(db, self._chosen, buckets_ns)
        else:
            run = tiers.Run(self._step_s, buckets_ns[0], buckets_ns[-1] + 1)
            self._read_calm(db, run, buckets_ns)

    def read_span(self, db: sa.Connection, span: Span) -> None:
        chosen = replace(self._chosen, asked=span)
        if span.seconds / self._step_s * len(chosen.nodes) < FEW_CELLS:
            self._read_whole(db, chosen)
            return
        runs = tiers.runs(span, chosen.now_ns, self._step_s)
        # The smaller buckets at each end of the span make one step.
        for is_whole, group in itertools.groupby(runs, lambda run: run.tier_s == self._step_s):
            own = list(group)
            part = Span(own[0].from_ns, own[-1].to_ns)
            if is_whole:
                self._read_calm(db, tiers.Run(self._step_s, *part))
            else:
                self._read_whole(db, replace(chosen, asked=part))
