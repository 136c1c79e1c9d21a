"""Build a target's track from its positions, and explain each gap between two positions."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

from coherer_central.history.account import Cell
from coherer_central.history.habits import USUAL_INTERVALS, Rhythm, Step
from coherer_central.history.timeline import State, Timeline
from coherer_core.buckets import SECOND_NS, Span

Row = dict[str, Any]

MAX_POINTS = 2000  # A longer track is thinned, apart from the ends of its gaps.
MAX_GAP_ENDS = 2000  # The latest ends of gaps are kept, up to this many.
LEAST_SPACING_S = 10  # A gap is longer than USUAL_INTERVALS times this, or the position spacing.
# The word that a point's `since_last` gives for each state. Of the states in a gap, the first that
# is listed here is used.
SINCE_LAST = {
    State.LOST: "lost",
    State.BLIND: "lost",
    State.POSSIBLY_LOST: "possibly lost",
    State.UNCOVERED: "uncovered",
    State.SILENT: "silent",
    State.HEARD: "heard",
}


def _thinning_s(cell: Cell) -> float:
    """Return the resolution to which a node's outbox thinned a cell's positions, or 0."""
    losses = cell.losses.items()
    return max((s["resolution_s"] for cause, s in losses if cause.policy == "thinned"), default=0)


def _thinned_s(steps: Sequence[Step], node: int, at_ns: int) -> float:
    """Return that resolution for a node at a time, or 0 if the time is in none of `steps`."""
    n = bisect.bisect(steps, at_ns, key=lambda step: step.span.from_ns)
    cell = steps[n - 1].cells.get(node) if n and at_ns < steps[n - 1].span.to_ns else None
    return _thinning_s(cell) if cell else 0


def build(
    points: Sequence[Row],
    steps: Sequence[Step],
    timeline: Timeline,
    rhythm: Rhythm,
    spacing_s: float,
) -> tuple[list[Row], list[Row]]:
    """Return the points to show, and the gaps in position that are not the target's usual pauses.

    Each point's `since_last` says why there is a gap before it, or is "" if there is none.
    """
    firsts: dict[int, Row] = {}  # one point for each slot, from any node
    for point in points:
        firsts.setdefault(point["start_ns"], point)
    shown = "at_ns", "node", "lat", "lon", "altitude_ft"
    track: list[Row] = [
        {name: p[name] for name in shown} | {"since_last": ""} for p in firsts.values()
    ]
    break_s, gaps, ends = USUAL_INTERVALS * max(spacing_s, LEAST_SPACING_S), [], list[int]()
    steps = [s for s in steps if any(c.losses and _thinning_s(c) for c in s.cells.values())]
    for n, (before, point) in enumerate(itertools.pairwise(track)):
        from_ns, to_ns = before["at_ns"], point["at_ns"]
        apart_s = (to_ns - from_ns) / SECOND_NS
        thinned_s = _thinned_s(steps, before["node"], (from_ns + to_ns) // 2)
        if thinned_s and apart_s <= thinned_s + break_s:
            point["since_last"] = "thinned"
        elif apart_s > break_s:
            seconds = timeline.seconds_by_state(Span(from_ns, to_ns)) or {State.UNCOVERED: apart_s}
            word = next(word for state, word in SINCE_LAST.items() if state in seconds)
            point["since_last"] = word
            if apart_s > rhythm.usual_pause_s or word == "lost":
                gaps.append({"from_ns": from_ns, "to_ns": to_ns, "state": word, "seconds": seconds})
                ends += n, n + 1
    stride, kept = len(track) // MAX_POINTS + 1, {*ends[-MAX_GAP_ENDS:], len(track) - 1}
    return [point for n, point in enumerate(track) if n % stride == 0 or n in kept], gaps
