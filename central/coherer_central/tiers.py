"""History is kept in buckets of three sizes. Each tier holds the same totals while it lasts."""

from typing import NamedTuple

SECOND_NS = 10**9
DAY_S = 86_400
HOUR_S = 3600
# A tier's bucket size, and how long it is kept. Older hours are folded into FOLDED_S for good.
KEPT_S = {5: 6 * HOUR_S, 60: 3 * DAY_S, HOUR_S: 400 * DAY_S}
FOLDED_S = 30 * DAY_S


class Span(NamedTuple):
    tier_s: int
    from_ns: int
    to_ns: int


def floor(at_ns: int, size_s: int) -> int:
    return at_ns - at_ns % (size_s * SECOND_NS)


def ceiling(at_ns: int, size_s: int) -> int:
    return -floor(-at_ns, size_s)


def finest_at(at_ns: int, now_ns: int) -> int:
    """The smallest bucket in which that time is still kept."""
    kept = (
        size for size, kept_s in KEPT_S.items() if abs(now_ns - at_ns) < (kept_s - size) * SECOND_NS
    )
    return next(kept, HOUR_S if at_ns > now_ns else FOLDED_S)


def spans(from_ns: int, to_ns: int, now_ns: int) -> list[Span]:
    """Cover a range with the fewest buckets. Its ends move out to those that are still kept."""
    from_ns, to_ns = (
        floor(from_ns, finest_at(from_ns, now_ns)),
        ceiling(to_ns, finest_at(to_ns, now_ns)),
    )

    def cover(start: int, end: int, sizes: list[int]) -> list[Span]:
        if start >= end:
            return []
        first, last = ceiling(start, sizes[0]), floor(end, sizes[0])
        if first >= last:
            return cover(start, end, sizes[1:])
        return [
            *cover(start, first, sizes[1:]),
            Span(sizes[0], first, last),
            *cover(last, end, sizes[1:]),
        ]

    return cover(from_ns, to_ns, sorted(KEPT_S, reverse=True))
