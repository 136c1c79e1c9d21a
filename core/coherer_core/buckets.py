"""Capture time is cut into buckets of 5 s, aligned to the Unix epoch.

A record that lies in one bucket is exact. One that spans an edge is shared out by time, in such a
way that the parts of any two neighbouring spans add up to the part of both.
"""

from collections.abc import Iterator
from typing import NamedTuple

SECOND_NS = 10**9
BUCKET_S = 5
BUCKET_NS = BUCKET_S * SECOND_NS
LONGEST_CUT_S = 600  # a longer stretch stays one record, which central shares out


def floor(at_ns: int, size_s: int = BUCKET_S) -> int:
    return at_ns - at_ns % (size_s * SECOND_NS)


def ceiling(at_ns: int, size_s: int = BUCKET_S) -> int:
    return -floor(-at_ns, size_s)


class Span(NamedTuple):
    """`to_ns` itself is outside it."""

    from_ns: int
    to_ns: int

    @property
    def seconds(self) -> float:
        return (self.to_ns - self.from_ns) / SECOND_NS

    def widened(self, size_s: int = BUCKET_S) -> "Span":
        return Span(floor(self.from_ns, size_s), ceiling(self.to_ns, size_s))

    def fits(self, size_s: int = BUCKET_S) -> bool:
        """Whether it lies in one bucket of that size."""
        return self.to_ns <= floor(self.from_ns, size_s) + size_s * SECOND_NS

    def overlap(self, other: "Span") -> "Span | None":
        both = Span(max(self.from_ns, other.from_ns), min(self.to_ns, other.to_ns))
        return both if both.from_ns < both.to_ns else None

    def cut(self, size_s: int = BUCKET_S) -> Iterator["Span"]:
        """Its part of each bucket."""
        size_ns = size_s * SECOND_NS
        for start_ns in range(floor(self.from_ns, size_s), self.to_ns, size_ns):
            yield Span(max(start_ns, self.from_ns), min(start_ns + size_ns, self.to_ns))

    def pieces(self) -> Iterator["Span"]:
        """What a node makes a record of."""
        return self.cut() if self.seconds <= LONGEST_CUT_S else iter([self])

    def share(self, count: int, part: "Span") -> int:
        """How many of `count` things, spread evenly over this span, lie in a part of it."""
        length_ns = self.to_ns - self.from_ns
        before, through = (count * (at_ns - self.from_ns) // length_ns for at_ns in part)
        return through - before
