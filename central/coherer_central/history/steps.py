"""Cut a range into the steps of a target's timeline, each with the nodes' records of that time.

A long range has steps of a minute or an hour. Those are cut again at the edges of the target's
holes, and into 5 s steps where a node's records of a hole show trouble. So a hole is the same on
any range.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from coherer_central.history import hearings as target_hearings
from coherer_central.history.account import Cell
from coherer_central.history.habits import REACH_NS, Rhythm, Step, Tally
from coherer_central.history.hearings import Array, noticed_ns
from coherer_central.history.node_records import NodeRecords
from coherer_central.history.selection import Selection
from coherer_central.history.timeline import LISTENING_SLACK_S, Timeline, is_untroubled
from coherer_central.storage import tiers
from coherer_central.storage.tables import nodes, reports
from coherer_core.buckets import BUCKET_NS, BUCKET_S, SECOND_NS, Span

# These limits trade a timeline's detail against the time that it takes to build. Past the last two,
# the oldest holes are judged in whole steps.
MAX_STEPS = 5100  # a little over 7 hours of 5 s steps
MAX_CELLS = 20_000  # a timeline's steps times its nodes
MAX_CUTS = 5000  # at the edges of holes, and again at the edges of dropped frames
MAX_FINE_CELLS = 12_000  # the 5 s steps that are cut from longer steps, times their nodes


def step_length_s(chosen: Selection, node_count: int) -> int:
    """Return the shortest step that is still kept for the whole range, and is not too many."""
    span, most = chosen.span, min(MAX_STEPS, MAX_CELLS / node_count)
    least_s = max(tiers.finest_at(span.from_ns, chosen.now_ns), span.seconds / most)
    return next((size for size in tiers.KEPT_S if size >= least_s), tiers.HOUR_S)


def _edges_of_runs(starts_ns: Array, longest_pause_s: float) -> Array:
    """Return the edges of runs of buckets. A run ends at a longer time between two starts."""
    breaks = np.flatnonzero(np.diff(starts_ns) > max(longest_pause_s * SECOND_NS, BUCKET_NS))
    edges = starts_ns[:1], starts_ns[breaks] + BUCKET_NS, starts_ns[breaks + 1]
    return np.sort(np.concatenate([*edges, starts_ns[-1:] + BUCKET_NS]))[-MAX_CUTS:]


def _cut_at_holes(grid_ns: Sequence[int], hearings: Array, rhythm: Rhythm) -> list[Span]:
    """Cut the grid at the edges of each hole, and of each run of dropped frames within a hole."""
    heard_ns, dropped_ns = (
        np.unique(hearings["start_ns"][hearings[name]]) for name in ("is_heard", "is_dropped")
    )
    edges_ns = np.union1d(grid_ns, _edges_of_runs(heard_ns, rhythm.usual_pause_s))
    step_of_heard, step_of_dropped = (
        np.searchsorted(edges_ns, at_ns, "right") for at_ns in (heard_ns, dropped_ns)
    )
    dropped_in_holes_ns = dropped_ns[~np.isin(step_of_dropped, step_of_heard)]
    edges_ns = np.union1d(edges_ns, _edges_of_runs(dropped_in_holes_ns, 0))
    return [Span(*pair) for pair in itertools.pairwise(edges_ns.tolist())]


def _with_tallies(spans: Sequence[Span], hearings: Array) -> list[Step]:
    """Return a step for each span, with the sums of each node's hearings in it."""
    steps, starts_ns = [Step(span) for span in spans], [span.from_ns for span in spans]
    node_ids, node_of = np.unique(hearings["node"], return_inverse=True)
    step_of = np.searchsorted(starts_ns, hearings["start_ns"], "right") - 1
    keys, key_of = np.unique(step_of * len(node_ids) + node_of, return_inverse=True)
    sums = (np.bincount(key_of, hearings[name], len(keys)).tolist() for name in Tally._fields)
    for key, *amounts in zip(keys.tolist(), *sums, strict=True):
        step, node = divmod(key, len(node_ids))
        steps[step].tallies[int(node_ids[node])] = Tally(*amounts)
    return steps


def _overlaps(cell: Cell) -> bool:
    """Return whether a cell has some time twice, as from a clone, which may hide time with none."""
    return bool(cell.figures["listening_s"] > cell.span.seconds + LISTENING_SLACK_S)


def _buckets_to_refine(steps: Sequence[Step], hearings: Array) -> list[int]:
    """Return the 5 s buckets to read, of the holes' steps in which a node had trouble.

    The buckets near a hearing come first, and then the rest of the steps that were cut.
    """
    times_ns = noticed_ns(hearings).tolist()
    near, rest = [], []
    for step in reversed(steps):
        if step.is_heard or all(map(is_untroubled, step.cells.values())):
            continue
        cells, (from_ns, to_ns) = step.cells.values(), step.span
        cost = max(sum(cell.figures["seconds"] / cell.span.seconds for cell in cells), 1)
        before, after = (bisect.bisect_left(times_ns, at_ns) for at_ns in step.span)
        if after:
            near.append((from_ns, min(to_ns, times_ns[after - 1] + REACH_NS), cost))
        if before < len(times_ns):
            near.append((max(from_ns, times_ns[before] - REACH_NS), to_ns, cost))
        if any(cell.span != step.span or _overlaps(cell) for cell in cells):
            rest.append((from_ns, to_ns, cost))
    found, room = set[int](), float(MAX_FINE_CELLS)
    for from_ns, to_ns, cost in near + rest:
        new = set(range(from_ns, to_ns, BUCKET_NS)) - found
        if (room := room - cost * len(new)) < 0:
            break
        found |= new
    return sorted(found)


def _oldest_buckets_ns(db: sa.Connection, node_ids: Sequence[int]) -> dict[int, int | None]:
    """Return the start of each node's oldest 5 s report. An earlier release kept them less long."""
    oldest = sa.select(sa.func.min(reports.c.start_ns))
    oldest = oldest.where(reports.c.node == nodes.c.id, reports.c.tier_s == BUCKET_S)
    query = sa.select(nodes.c.id, oldest.scalar_subquery()).where(nodes.c.id.in_(node_ids))
    return dict(db.execute(query).all())


def _refined(
    step: Step, fine: dict[int, Cell], oldest_ns: dict[int, int | None]
) -> Iterator[tuple[int, Cell]]:
    """Yield each node's cell for a 5 s step, or its longer cell if its 5 s records are partial."""
    for node, cell in step.cells.items():
        is_kept = (oldest_ns[node] or step.span.to_ns) <= step.span.from_ns
        is_merged = any(cause.policy == "merged" for cause in cell.losses)
        if is_merged or not (is_kept and cell.figures["listening_s"]):
            yield node, cell
        elif node in fine or cell.approximate:
            yield node, fine.get(node, cell)


def _read(
    db: sa.Connection, periods: Sequence[Selection], step_s: int, hearings: Array, rhythm: Rhythm
) -> list[Step]:
    """Return the steps of some consecutive periods, which must name their nodes."""
    chosen = periods[0]
    grid_ns = [part.from_ns for period in periods for part in period.span.cut(step_s)]
    grid_ns.append(periods[-1].span.to_ns)
    coarse = NodeRecords(chosen, step_s)
    for period in periods:
        coarse.read_span(db, period.span)

    def steps_of(spans: Sequence[Span]) -> list[Step]:
        steps = _with_tallies(spans, hearings)
        for step in steps:
            start_ns = grid_ns[bisect.bisect(grid_ns, step.span.from_ns) - 1]
            step.cells, step.elsewhere = coarse.own[start_ns], coarse.elsewhere[start_ns]
        return steps

    steps = steps_of(_cut_at_holes(grid_ns, hearings, rhythm))
    if step_s == BUCKET_S or not (buckets_ns := _buckets_to_refine(steps, hearings)):
        return steps
    fine, refined = NodeRecords(chosen, BUCKET_S), {*buckets_ns}
    fine.read_buckets(db, buckets_ns)
    edges_ns = {*(at_ns for step in steps for at_ns in step.span), *refined}
    edges_ns |= {at_ns + BUCKET_NS for at_ns in refined}
    steps = steps_of([Span(*pair) for pair in itertools.pairwise(sorted(edges_ns))])
    oldest_ns = _oldest_buckets_ns(db, chosen.nodes)
    for step in steps:
        if (start_ns := step.span.from_ns) in refined:
            step.cells = dict(_refined(step, fine.own[start_ns], oldest_ns))
            step.elsewhere = fine.elsewhere[start_ns]
    return steps


class Judgement(NamedTuple):
    """A target's timeline, with the steps and the rhythm from which it was judged."""

    timeline: Timeline
    steps: list[Step]  # those within the range
    rhythm: Rhythm
    step_s: int


def judge(
    db: sa.Connection, target: str, chosen: Selection, kept: Span,
    points: Sequence[dict[str, Any]] = (), cuts_every_pause: bool = False,
) -> Judgement:  # fmt: skip
    """Judge a selection, which must name its nodes and lie within `kept`.

    The time on each side of the range is read too, since it shows the target's habits. With
    `cuts_every_pause`, the steps are long, and none that is heard includes a usual pause.
    """
    span, step_s = chosen.span, step_length_s(chosen, len(chosen.nodes))
    step_s = max(step_s, tiers.MINUTE_S) if cuts_every_pause else step_s
    # The sides are read in the same steps, so they cannot reach back past their tier's horizon.
    kept = kept._replace(from_ns=max(kept.from_ns, tiers.horizon(step_s, chosen.now_ns)))
    sides = Span(span.from_ns - REACH_NS, span.from_ns), Span(span.to_ns, span.to_ns + REACH_NS)
    parts = sides[0].overlap(kept), span, sides[1].overlap(kept)
    periods = [replace(chosen, asked=part) for part in parts if part]
    if span == span.whole_buckets(step_s):  # No step is cut, so one query serves for all three.
        periods = [replace(chosen, asked=Span(periods[0].span.from_ns, periods[-1].span.to_ns))]
    placed = (point for point in points if span.from_ns <= point["at_ns"] < span.to_ns)
    heard = target_hearings.read(db, target, periods, step_s, placed)
    rhythm = Rhythm.of(noticed_ns(heard))
    found = _read(db, periods, step_s, heard, Rhythm() if cuts_every_pause else rhythm)
    within = [step for step in found if span.overlap(step.span)]
    return Judgement(Timeline(found, set(chosen.nodes), rhythm), within, rhythm, step_s)
