"""Divide history into tiers of buckets in three sizes.

Every record is added to each tier, so the tiers hold the same totals for as long as each is kept.
A fourth tier sums the hours by the day, only so that a long range reads fewer rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

from coherer_core.buckets import BUCKET_NS, BUCKET_S, SECOND_NS, Span, ceiling, floor

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
HOUR_NS, DAY_NS = HOUR_S * SECOND_NS, DAY_S * SECOND_NS
# Each tier's bucket size, and how long the tier is kept. Hours that are older still are folded into
# buckets of FOLDED_S, which are kept for good.
KEPT_S = {5: 6 * HOUR_S, MINUTE_S: 3 * DAY_S, HOUR_S: 400 * DAY_S}
FOLDED_S = 30 * DAY_S
COARSER_S = dict(zip(KEPT_S, [*list(KEPT_S)[1:], FOLDED_S], strict=True))
SIZES_S = (*KEPT_S, DAY_S)  # The days are folded together with the hours.
ALL_TIME = Span(-(2**63), 2**63)


class Run(NamedTuple):
    """A range of consecutive buckets in one tier."""

    tier_s: int
    from_ns: int
    to_ns: int


def horizon(tier_s: int, now_ns: int) -> int:
    """Return the time from which a tier is kept. It is an edge of the next coarser tier."""
    return floor(now_ns - KEPT_S[tier_s] * SECOND_NS, COARSER_S[tier_s])


def finest_at(at_ns: int, now_ns: int) -> int:
    """Return the size in seconds of the smallest bucket in which a time is still kept."""
    return next((size for size in KEPT_S if at_ns >= horizon(size, now_ns)), FOLDED_S)


def snap(span: Span, now_ns: int) -> Span:
    """Widen a range to the nearest edges of the buckets that are still kept."""
    from_ns, to_ns = span
    return Span(
        floor(from_ns, finest_at(from_ns, now_ns)), ceiling(to_ns, finest_at(to_ns, now_ns))
    )


def _fewest(from_ns: int, to_ns: int, sizes: list[int]) -> list[Run]:
    """Cover a range with the fewest buckets of the given sizes, which go from large to small."""
    if from_ns >= to_ns:
        return []
    first, last = ceiling(from_ns, sizes[0]), floor(to_ns, sizes[0])
    if first >= last:
        return _fewest(from_ns, to_ns, sizes[1:])
    middle = Run(sizes[0], first, last)
    return [*_fewest(from_ns, first, sizes[1:]), middle, *_fewest(last, to_ns, sizes[1:])]


def runs(snapped: Span, now_ns: int, coarsest_s: int = HOUR_S) -> list[Run]:
    """Cover a range with the fewest buckets, none over `coarsest_s` unless no finer is kept."""
    found, (from_ns, to_ns) = list[Run](), snapped
    for tier_s in (size for size in KEPT_S if size >= min(coarsest_s, HOUR_S)):
        first_ns = from_ns if tier_s == HOUR_S else max(from_ns, horizon(tier_s, now_ns))
        sizes = [size for size in reversed(SIZES_S) if size <= max(tier_s, coarsest_s)]
        found, to_ns = _fewest(first_ns, to_ns, sizes) + found, min(to_ns, first_ns)
    return found


def minute_mask(part: Span) -> int:
    """Return a bit for each 5 s bucket that a part of one minute touches, the first one lowest."""
    minute_ns = floor(part.from_ns, MINUTE_S)
    first, end = ((edge_ns - minute_ns) // BUCKET_NS for edge_ns in part.whole_buckets())
    return (1 << end) - (1 << first)


def parts(span: Span, now_ns: int, holes_from_ns: int) -> Iterator[tuple[int, int, Span]]:
    """Yield each bucket that a span touches: its tier, its start, and the span's part in it.

    A span within one 5 s bucket goes into that tier from `holes_from_ns` on, which is before the
    tier's horizon. Only targets' timelines read those older buckets, since they may be incomplete.
    """
    if holes_from_ns <= span.from_ns < horizon(BUCKET_S, now_ns) and span.fits_one_bucket():
        yield BUCKET_S, floor(span.from_ns), span
    for tier_s in KEPT_S:
        if kept := span.overlap(Span(horizon(tier_s, now_ns), ALL_TIME.to_ns)):
            yield from ((tier_s, floor(part.from_ns, tier_s), part) for part in kept.cut(tier_s))
    if old := span.overlap(Span(ALL_TIME.from_ns, horizon(HOUR_S, now_ns))):
        yield from ((HOUR_S, floor(part.from_ns, FOLDED_S), part) for part in old.cut(FOLDED_S))
