"""Read the 5 s buckets in which each node heard a target or dropped its frames."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import sqlalchemy as sa

from coherer_central.history.selection import Selection
from coherer_central.history.targets import tally_runs
from coherer_central.storage.tables import tallies
from coherer_central.storage.tiers import MINUTE_S
from coherer_core.buckets import BUCKET_NS, BUCKET_S, floor

Array = npt.NDArray[Any]

# One node's evidence of the target in one bucket. A minute's counts are shared evenly among the
# buckets that its masks name.
HEARING = np.dtype(
    [
        ("start_ns", "i8"),
        ("node", "i8"),
        ("is_heard", "?"),
        ("is_dropped", "?"),
        ("messages", "f8"),
        ("identifiable", "f8"),
        ("dropped", "f8"),
        ("messages_lost", "f8"),
    ]
)
_COUNTS = "messages", "identifiable", "dropped", "messages_lost"
_TALLY = np.dtype(
    [(name, "i8") for name in ("start_ns", "node", "heard_mask", "dropped_mask")]
    + [(name, "f8") for name in _COUNTS]
)


def _shared_out(counts: Array, named: Array) -> Array:
    """Share each row's count among its named buckets, in whole numbers that add up."""
    so_far = counts[:, None] * named.cumsum(axis=1) // np.maximum(named.sum(axis=1), 1)[:, None]
    return np.diff(so_far, axis=1, prepend=0)


def _in_buckets(rows: Array, tier_s: int) -> Array:
    """Turn tallies of one tier into hearings."""
    offsets = np.arange(tier_s // BUCKET_S)
    heard, dropped = (
        (rows[count] > 0)[:, None]
        & ((rows[mask][:, None] >> offsets & 1 == 1) | (tier_s != MINUTE_S))
        for count, mask in (("messages", "heard_mask"), ("dropped", "dropped_mask"))
    )
    found = np.zeros(heard.shape, HEARING)
    found["start_ns"] = rows["start_ns"][:, None] + offsets * BUCKET_NS
    found["node"], found["is_heard"], found["is_dropped"] = rows["node"][:, None], heard, dropped
    for count, named in (("messages", heard), ("identifiable", heard), ("dropped", dropped)):
        found[count] = _shared_out(rows[count], named)
    # A target with a channel of its own can lose messages with no frame known to be its own.
    weights = np.where(rows["dropped"][:, None] > 0, found["dropped"], 1.0)
    totals = np.maximum(weights.sum(axis=1), 1)[:, None]
    found["messages_lost"] = rows["messages_lost"][:, None] * weights / totals
    return found[heard | dropped | (found["messages_lost"] > 0)]


def noticed_ns(hearings: Array) -> Array:
    """Return the starts of the hearings in which the target was heard, or its frames dropped."""
    return hearings["start_ns"][hearings["is_heard"] | hearings["is_dropped"]]


def read(
    db: sa.Connection,
    target: str,
    periods: Sequence[Selection],
    coarsest_s: int,
    points: Iterable[dict[str, Any]],
) -> Array:
    """Return a target's hearings in time order, from tallies no coarser than `coarsest_s`.

    A position among `points` shows that the target was heard, even if its tally is late or lost.
    """
    placed = [(floor(p["at_ns"]), p["node"], True, False, 0, 0, 0, 0) for p in points]
    parts = [np.array(placed, HEARING)]
    query = sa.select(*tallies.c[_TALLY.names or ()]).where(tallies.c.target == target)
    for period in periods:
        for run in tally_runs(period, min(coarsest_s, MINUTE_S)):
            rows = db.execute(query.where(*period.bucket_filters(tallies, run))).all()
            parts.append(_in_buckets(np.array(list(map(tuple, rows)), _TALLY), run.tier_s))
    hearings = np.concatenate(parts)
    return hearings[np.argsort(hearings["start_ns"], kind="stable")]
