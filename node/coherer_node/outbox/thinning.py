"""Thin old tracks. One pass drops at most half of the points, down to a spacing set by age."""

import itertools
from collections.abc import Sequence

from coherer_core.records.kinds import Point, Positions

HOUR_S = 3600
# Pairs of an age and the spacing to which points of that age may be thinned. A wider spacing lets
# the outbox hold a longer outage, at the cost of detail.
SPACINGS_S = ((72 * HOUR_S, 120), (24 * HOUR_S, 30), (6 * HOUR_S, 5))
YOUNGEST_S = SPACINGS_S[-1][0]


def spacing_s(age_s: float) -> int:
    """Return the spacing to which points of this age may be thinned, or 0 if they all stay."""
    return next((spacing for from_s, spacing in SPACINGS_S if age_s >= from_s), 0)


def droppable(track: Sequence[Point], spacing_ms: int) -> set[int]:
    """Return the indices of the points to drop from a track that is in time order.

    A point is dropped only if its neighbours are within the spacing of each other. So the ends of a
    track, and of each stretch between silences, stay, and repeated passes converge.
    """
    dropped: set[int] = set()
    for n in range(1, len(track) - 1):
        if n - 1 not in dropped and track[n + 1].at_ms - track[n - 1].at_ms <= spacing_ms:
            dropped.add(n)
    return dropped


def thin(records: Sequence[Positions], spacing: int) -> int:
    """Thin the tracks in `records` once, in place, and return the count of points dropped."""
    count = 0
    for target in set(itertools.chain.from_iterable(record.tracks for record in records)):
        holders = [record.tracks for record in records if target in record.tracks]
        track = sorted(
            (point for tracks in holders for point in tracks[target]), key=lambda p: p.at_ms
        )
        dropped_ids = {id(track[n]) for n in droppable(track, 1000 * spacing)}
        count += len(dropped_ids)
        for tracks in holders if dropped_ids else ():
            tracks[target] = [point for point in tracks[target] if id(point) not in dropped_ids]
            if not tracks[target]:
                del tracks[target]
    return count
