"""Capture time is cut into buckets of 5 s, aligned to the Unix epoch.

A record that lies in one bucket is exact. A record that crosses an edge is shared out in proportion
to time, and rounded so that the shares of two adjacent spans add up to the share of their union.
"""

from collections.abc import Iterator
from typing import NamedTuple

SECOND_NS = 10**9
BUCKET_S = 5
BUCKET_NS = BUCKET_S * SECOND_NS
# A longer span stays one record, which central shares out. That bounds the records of an outage.
LONGEST_CUT_S = 600


def floor(at_ns: int, size_s: int = BUCKET_S) -> int:
    """Round a time down to the edge of a bucket."""
    return at_ns - at_ns % (size_s * SECOND_NS)


def ceiling(at_ns: int, size_s: int = BUCKET_S) -> int:
    """Round a time up to the edge of a bucket."""
    return -floor(-at_ns, size_s)


class Span(NamedTuple):
    """A half-open interval of time, which includes `from_ns` and excludes `to_ns`."""

    from_ns: int
    to_ns: int

    @property
    def seconds(self) -> float:
        return (self.to_ns - self.from_ns) / SECOND_NS

    def whole_buckets(self, size_s: int = BUCKET_S) -> "Span":
        """Return the smallest span of whole buckets that contains this span."""
        return Span(floor(self.from_ns, size_s), ceiling(self.to_ns, size_s))

    def fits_one_bucket(self, size_s: int = BUCKET_S) -> bool:
        """Return whether the span lies within one bucket of that size."""
        return self.to_ns <= floor(self.from_ns, size_s) + size_s * SECOND_NS

    def overlap(self, other: "Span") -> "Span | None":
        both = Span(max(self.from_ns, other.from_ns), min(self.to_ns, other.to_ns))
        return both if both.from_ns < both.to_ns else None

    def cut(self, size_s: int = BUCKET_S) -> Iterator["Span"]:
        """Yield the span's part of each bucket that it touches."""
        size_ns = size_s * SECOND_NS
        for start_ns in range(floor(self.from_ns, size_s), self.to_ns, size_ns):
            yield Span(max(start_ns, self.from_ns), min(start_ns + size_ns, self.to_ns))

    def pieces(self) -> Iterator["Span"]:
        """Return the spans that a node records: one for each bucket, unless there are too many."""
        return self.cut() if self.seconds <= LONGEST_CUT_S else iter([self])

    def share(self, count: int, part: "Span") -> int:
        """Return how many of `count` items, spread evenly over this span, lie within `part`."""
        length_ns = self.to_ns - self.from_ns
        before, through = (count * (at_ns - self.from_ns) // length_ns for at_ns in part)
        return through - before
