"""Thin old tracks, gently: by half at most in a pass, and never past their age's spacing."""

import itertools
from collections.abc import Sequence

from coherer_core.records.kinds import Point, Positions

HOUR_S = 3600
SPACINGS_S = ((72 * HOUR_S, 120), (24 * HOUR_S, 30), (6 * HOUR_S, 5))  # from this age, this spacing
YOUNGEST_S = SPACINGS_S[-1][0]


def spacing_s(age_s: float) -> int:
    return next((spacing for from_s, spacing in SPACINGS_S if age_s >= from_s), 0)


def droppable(track: Sequence[Point], spacing_ms: int) -> set[int]:
    """The indices to drop from a track in time order.

    A point goes only if its neighbours are within the spacing of each other. So the ends of a
    track, and of each stretch between silences, stay, and repeated passes come to rest.
    """
    dropped: set[int] = set()
    for n in range(1, len(track) - 1):
        if n - 1 not in dropped and track[n + 1].at_ms - track[n - 1].at_ms <= spacing_ms:
            dropped.add(n)
    return dropped


def thin(records: Sequence[Positions], spacing: int) -> int:
    """Make one pass over the tracks that run through `records`. Returns the points dropped."""
    count = 0
    for target in set(itertools.chain.from_iterable(record.tracks for record in records)):
        holders = [record.tracks for record in records if target in record.tracks]
        track = sorted(
            (point for tracks in holders for point in tracks[target]), key=lambda p: p.at_ms
        )
        gone = {id(track[n]) for n in droppable(track, 1000 * spacing)}
        count += len(gone)
        for tracks in holders if gone else ():
            tracks[target] = [point for point in tracks[target] if id(point) not in gone]
            if not tracks[target]:
                del tracks[target]
    return count
