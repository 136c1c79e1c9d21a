"""Tell the holes in targets' tracks from their usual pauses and their absences.

A visit runs from a target's first position to its last, with no pause over LONGEST_HOLE_S. A pause
within a visit is a hole unless it is usual, as a moored ship's is. A usual pause meets these rules:

- The reports on its two sides are at most LONGEST_USUAL_S apart.
- Of the NEIGHBOURS pauses on each side, at least LEAST_ALIKE are no shorter than its length divided
  by USUAL_INTERVALS. Such a pause counts only if it too is within LONGEST_USUAL_S, and only lone
  reports lie between the two.
- No frame known to be the target's was dropped in it.
- Its middle lies in no stretch over TALKATIVE_S in which the target was heard without a break.

Times are buckets along an `Axis`. This module does no I/O.
"""

import numpy as np

from coherer_central.history.habits import LONGEST_USUAL_S, USUAL_INTERVALS
from coherer_central.storage.spells import SLOT, Array
from coherer_core.buckets import BUCKET_S

Stretches = tuple[Array, Array]  # starts and ends, in order

# A target that has no position for longer than this has left. A longer time would count more
# stops on the ground as holes, and a shorter one would hide more of a node's outages.
LONGEST_HOLE_S = 1800
LONE_REPORT_S = 30  # A spell up to this long is one report, or two, of a target that sends seldom.
TALKATIVE_S = 60  # A target that is heard for longer with no break is not one that sends seldom.
NEIGHBOURS, LEAST_ALIKE = 2, 2  # the pauses on each side that are compared, and how many must agree


def _is_like_its_neighbours(firsts: Array, ends: Array) -> Array:
    """Return for each pause whether the target's reports were about as far apart around it."""
    intervals = firsts[1:] - ends[:-1] + SLOT
    intervals[intervals > LONGEST_USUAL_S // BUCKET_S] = 0
    count, least = len(intervals), np.ceil(intervals / USUAL_INTERVALS)
    around = np.pad(intervals, NEIGHBOURS)
    is_lone = np.pad(ends - firsts <= LONE_REPORT_S // BUCKET_S, NEIGHBOURS)
    alike = np.zeros(count, np.int8)
    for side in (-1, 1):
        is_reached = np.ones(count, bool)
        for distance in range(1, NEIGHBOURS + 1):
            pause = NEIGHBOURS + side * distance
            spell = pause + (side < 0)  # the one that lies between
            is_reached &= is_lone[spell : spell + count] & (around[pause : pause + count] > 0)
            alike += is_reached & (around[pause : pause + count] >= least)
    return (intervals > 0) & (alike >= LEAST_ALIKE)


def _overlap(stretches: Stretches, firsts: Array, ends: Array) -> Array:
    """Return for each span whether any of the stretches overlaps it."""
    following = np.searchsorted(stretches[1], firsts, "right")
    return np.append(stretches[0], np.iinfo(np.int64).max)[following] < ends


def visits_and_holes(
    placed: Stretches, heard: Stretches, dropped: Stretches
) -> tuple[Stretches, Stretches]:
    """Return each visit, from its first position to its last, and the holes within the visits."""
    firsts, ends = placed
    starts, stops = ends[:-1], firsts[1:]  # of the pauses
    is_away = stops - starts > LONGEST_HOLE_S // BUCKET_S
    visits = np.append(firsts[:1], stops[is_away]), np.append(starts[is_away], ends[-1:])
    is_long = heard[1] - heard[0] > TALKATIVE_S // BUCKET_S
    middles = (starts + stops) // 2
    is_usual = (
        _is_like_its_neighbours(firsts, ends)
        & ~_overlap((heard[0][is_long], heard[1][is_long]), middles, middles + 1)
        & ~_overlap(dropped, starts, stops)
    )
    is_hole = ~(is_away | is_usual)
    return visits, (starts[is_hole], stops[is_hole])
