"""Sum the history of a selection. Pages, the API, exports and alerts all take their sums here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.history.scans import unindexed
from coherer_central.history.selection import Selection
from coherer_central.storage import tiers
from coherer_central.storage.rollups import OVER_NODES
from coherer_central.storage.tables import FRACTIONAL, LOSS_SUMS, REPORT_SUMS, losses, reports
from coherer_core.buckets import BUCKET_S, SECOND_NS, Span, ceiling
from coherer_core.records.interval import loss_interval
from coherer_core.records.kinds import PEAKS
from coherer_core.records.reasons import EFFORT

NEGLIGIBLE_MESSAGES = 0.5  # an estimate of fewer messages than this rounds to none
ZEROS = {name: 0.0 if name in FRACTIONAL else 0 for name in (*REPORT_SUMS, *PEAKS)}


class Cause(NamedTuple):
    """The kind, the reason and the class that a group of gap records share."""

    kind: str
    policy: str
    frame_class: str


def estimate(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the messages that some causes lost together, and that figure's 95% interval."""
    lost = measured = variance = 0.0
    for sums in parts:
        lost += sums["estimated_messages_lost"]
        measured += sums["measured_loss"]
        variance += sums["loss_variance"]
    limits = (
        loss_interval(lost, variance, max(round(lost - measured, 3), 0))
        if lost or variance
        else (0, 0)
    )
    return {"estimated_messages_lost": lost, "estimated_messages_lost_interval": list(limits)}


@dataclass(slots=True)
class Cell:
    """The sum of some buckets. Losses come from gap records alone, so that they have one source."""

    span: Span
    node: int = 0  # 0 if the cell is a sum over nodes
    mission: str = ""
    figures: dict[str, Any] = field(default_factory=ZEROS.copy)  # REPORT_SUMS and PEAKS
    losses: dict[Cause, dict[str, Any]] = field(default_factory=dict)  # LOSS_SUMS, resolution_s
    approximate: bool = False
    is_calm: bool = False  # It stands for any node that listened throughout, and has no counts.

    def lost(self, amount: str, kind: str, *policies: str) -> Any:
        """Sum one amount over the losses of a kind, for the given reasons or for all of them."""
        if not self.losses:
            return 0
        return sum(
            sums[amount]
            for cause, sums in self.losses.items()
            if cause.kind == kind and (not policies or cause.policy in policies)
        )

    @property
    def dropped(self) -> int:
        return self.lost("count", "frames")

    @property
    def messages_lost(self) -> float:
        """Return all messages lost to overload: dropped, throttled, not searched for, overrun."""
        return sum(sums["estimated_messages_lost"] for sums in self.losses.values())

    @property
    def messages_missed(self) -> float:
        """Return the part of `messages_lost` for which no frame was dropped."""
        unsearched = self.lost("estimated_messages_lost", "frames", EFFORT)
        return float(unsearched + self.lost("estimated_messages_lost", "blind"))

    @property
    def blind_s(self) -> float:
        return self.lost("blind_seconds", "blind")

    @property
    def lacks_tallies(self) -> bool:
        """Return whether the node's outbox lost some of its tallies of targets."""
        return any(
            cause.kind == "outbox" and cause.policy != "merged" and "targets" in cause.frame_class
            for cause in self.losses
        )

    @property
    def undecided(self) -> int:
        """Return the count of frames whose fate is not reported, or 0 if the cell is inexact."""
        own = self.figures
        decided = own["decoded"] + own["rejected"] + own["unknown"] + self.dropped
        return 0 if self.approximate else max(own["produced"] - decided, 0)

    def sums(self) -> dict[str, Any]:
        """Return the cell's totals under the API's keys."""
        return {name: self.figures[name] for name in REPORT_SUMS} | {
            "dropped": self.dropped,
            **estimate(self.losses.values()),
            "blind_seconds": float(self.blind_s),
            "undecided": self.undecided,
        }


def total(db: sa.Connection, column: sa.ColumnElement[Any]) -> sa.ColumnElement[float]:
    """Sum a column as a float, which is exact up to 2^53 and cannot overflow beyond."""
    if db.dialect.name == "sqlite":
        return sa.func.total(column)  # this saves a cast for each row
    return sa.func.sum(sa.cast(column, sa.Double))


def stepped(column: sa.ColumnElement[int], step_s: int) -> sa.ColumnElement[int]:
    """Return a time column, rounded down to a multiple of `step_s`."""
    return column - column % sa.literal_column(str(step_s * SECOND_NS))


def rows_of_all_nodes(table: sa.Table, chosen: Selection, names: Iterable[str]) -> sa.Subquery:
    """Return some columns, with `node`, of the fewest rows that sum to a selection.

    If the range reaches the present, the buckets that it ends in hold nothing past its end. So they
    stand for their many smaller buckets, except for the nodes whose clocks are ahead.
    """

    def runs(span: Span) -> list[tiers.Run]:
        return tiers.runs(span, chosen.now_ns, tiers.DAY_S)

    def rows(query: sa.Select[Any], runs: Iterable[tiers.Run]) -> list[sa.Select[Any]]:
        return [query.where(*chosen.bucket_filters(table, run)) for run in runs]

    (from_ns, to_ns), node = chosen.span, table.c.node
    query = sa.select(unindexed(node).label("node"), *(table.c[name] for name in names))
    exact, midnight_ns = runs(chosen.span), ceiling(to_ns, tiers.DAY_S)
    if not chosen.now_ns <= to_ns < midnight_ns:
        return sa.union_all(*rows(query, exact)).subquery()
    longer, beyond = runs(Span(from_ns, midnight_ns)), runs(Span(to_ns, midnight_ns))
    ahead = sa.select(sa.union_all(*rows(sa.select(node), beyond)).cte())
    return sa.union_all(
        *rows(query, [run for run in exact if run in longer]),
        *rows(query.where(node.not_in(ahead)), [run for run in longer if run not in exact]),
        *rows(query.where(node.in_(ahead)), [run for run in exact if run not in longer]),
    ).subquery()


def _rows(
    db: sa.Connection,
    table: sa.Table,
    chosen: Selection,
    step_s: int | None,
    by: Sequence[str],
    sums: Sequence[str],
    peaks: Sequence[str],
    buckets_ns: Sequence[int] | None,
) -> Iterator[tuple[Span, Sequence[Any], bool, dict[str, Any]]]:
    """Yield a table's grouped sums: the span, the key, whether approximate, and the amounts."""
    names, whole = (*sums, *peaks), chosen.span
    table = table if chosen.nodes or "node" in by else OVER_NODES[table]
    source: sa.FromClause = table
    if "node" in by and not (chosen.nodes or step_s or buckets_ns):
        others = [name for name in by if name != "node"]
        source = rows_of_all_nodes(table, chosen, [*others, "approximate", *names])
    keys: list[sa.ColumnElement[Any]] = [
        unindexed(source.c.node) if name == "node" and not chosen.nodes else source.c[name]
        for name in by
    ]
    keys += [stepped(source.c.start_ns, step_s)] if step_s else []
    query = sa.select(
        *keys,
        sa.func.max(source.c.approximate),
        *(total(db, source.c[name]) for name in sums),
        *(sa.func.max(source.c[name]) for name in peaks),
    ).group_by(*keys)
    kinds = [float if name in FRACTIONAL else int for name in names]
    coarsest_s = max(size for size in tiers.SIZES_S if (step_s or size) % size == 0)
    runs = tiers.runs(whole, chosen.now_ns, coarsest_s)
    if buckets_ns:
        tier_s = step_s or BUCKET_S
        whole = Span(min(buckets_ns), max(buckets_ns) + tier_s * SECOND_NS)
        runs, query = [tiers.Run(tier_s, *whole)], query.where(table.c.start_ns.in_(buckets_ns))
    queries = [(run.tier_s, query.where(*chosen.bucket_filters(table, run))) for run in runs]
    for tier_s, each in queries if source is table else [(0, query)]:
        length_ns = max(step_s or 0, tier_s) * SECOND_NS
        for row in db.execute(each).all():
            approximate, *values = row[len(keys) :]
            span = whole
            if step_s:
                start_ns = row[len(by)]
                span = Span(max(start_ns, whole.from_ns), min(start_ns + length_ns, whole.to_ns))
            if approximate is not None:  # a sum over no rows is one row, with a null here
                amounts = {n: kind(v) for n, kind, v in zip(names, kinds, values, strict=True)}
                yield span, row[: len(by)], bool(approximate), amounts


def _add(into: dict[str, Any], amounts: dict[str, Any]) -> None:
    """Add amounts in place. A gauge keeps its peak instead."""
    for name, amount in amounts.items():
        if amount:  # most are 0
            into[name] = max(into[name], amount) if name in PEAKS else into[name] + amount


def account(
    db: sa.Connection,
    chosen: Selection,
    by: Sequence[str] = (),
    step_s: int | None = None,
    buckets_ns: Sequence[int] | None = None,
) -> list[Cell]:
    """Return a cell for each step of time, and each "node" or "mission" that `by` names.

    The cells are in order, and empty ones are left out. A step lasts `step_s`, or longer where only
    coarser buckets are kept. With no `step_s`, each cell covers the whole selection. With
    `buckets_ns`, only the buckets of `step_s` that start at those times are read, at any age.
    """
    cells: dict[tuple[Any, ...], Cell] = {}

    def cell_of(span: Span, key: Sequence[Any]) -> Cell:
        if (place := (span, *key)) not in cells:
            cells[place] = Cell(span, **dict(zip(by, key, strict=True)))
        return cells[place]

    for span, key, approximate, amounts in _rows(
        db, reports, chosen, step_s, by, REPORT_SUMS, PEAKS, buckets_ns
    ):
        cell = cell_of(span, key)
        cell.approximate |= approximate
        _add(cell.figures, amounts)
    causes = *by, "kind", "policy", "class"
    for span, key, approximate, amounts in _rows(
        db, losses, chosen, step_s, causes, LOSS_SUMS, ["resolution_s"], buckets_ns
    ):
        cell, cause = cell_of(span, key[:-3]), Cause(*key[-3:])
        cell.approximate |= approximate and cause.kind != "outbox"
        _add(cell.losses.setdefault(cause, dict.fromkeys(amounts, 0)), amounts)
    return [cells[place] for place in sorted(cells)]


def summed(cells: Sequence[Cell], span: Span) -> Cell:
    """Return the sum of some cells, as one cell that covers `span`."""
    whole = Cell(span, approximate=any(cell.approximate for cell in cells))
    for cell in cells:
        _add(whole.figures, cell.figures)
        for cause, amounts in cell.losses.items():
            _add(whole.losses.setdefault(cause, dict.fromkeys(amounts, 0)), amounts)
    return whole
