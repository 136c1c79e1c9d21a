"""An independent account of what happened at each node. It uses none of the product's code."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

SECOND = 10**9
BUCKET = 5 * SECOND

# A term of the account, or a target's address with one. Times are in ns. A target's
# "dropped" frames were identifiable, and its "traceless" frames were dropped and were not.
Term = str | tuple[str, str]
Counts = Counter[Term]


class Fix(NamedTuple):
    """One position that a node decoded."""

    at_ns: int
    node: str
    mission: str
    target: str
    lat: float
    lon: float


class Truth:
    """Counts for each bucket, node and mission. Times are by the node's own clock."""

    def __init__(self) -> None:
        self.fixes: list[Fix] = []
        self.places: dict[str, tuple[float, float] | None] = {}  # by node
        self._starts: list[int] = []
        self._buckets: dict[int, dict[tuple[str, str], Counts]] = {}

    def _counts(self, node: str, mission: str, at_ns: int) -> Counts:
        start_ns = at_ns // BUCKET * BUCKET
        if start_ns not in self._buckets:
            bisect.insort(self._starts, start_ns)
            self._buckets[start_ns] = defaultdict(Counter)
        return self._buckets[start_ns][node, mission]

    def frame(
        self, node: str, mission: str, at_ns: int, target: str, fate: str, identifiable: bool = True
    ) -> None:
        """Count a frame's fate. A "produced" frame counts as dropped until it gets another fate.

        `target` is "" for noise.
        """
        counts, dropped = self._counts(node, mission, at_ns), 1 if fate == "produced" else -1
        counts["dropped"] += dropped
        counts["rejected" if fate == "decoded" and not target else fate] += 1
        if target:
            counts["estimated_messages_lost"] += dropped
            counts["messages_dropped"] += dropped
            counts["identifiable_dropped"] += dropped * identifiable
            counts[target, "dropped" if identifiable else "traceless"] += dropped
            counts[target, "unknown"] += fate == "unknown"
            counts["messages"] += fate == "decoded"
            counts[target, "messages"] += fate == "decoded"

    def count(self, node: str, at_ns: int, term: Term) -> None:
        self._counts(node, "", at_ns)[term] += 1

    def time(
        self, node: str, mission: str, from_ns: int, to_ns: int, state: str, lost: float = 0
    ) -> None:
        """Count a span as "listening" or "blind", and spread `lost` messages evenly over it."""
        length_ns = to_ns - from_ns
        while from_ns < to_ns:
            end_ns = min((from_ns // BUCKET + 1) * BUCKET, to_ns)
            counts = self._counts(node, mission, from_ns)
            counts[state] += end_ns - from_ns
            counts.update({"estimated_messages_lost": lost * (end_ns - from_ns) / length_ns})
            from_ns = end_ns

    def buckets(
        self, from_ns: int, to_ns: int, nodes: Collection[str], mission: str | None = None
    ) -> Iterator[tuple[int, str, Counts]]:
        first, end = (bisect.bisect_left(self._starts, at_ns) for at_ns in (from_ns, to_ns))
        for start_ns in self._starts[first:end]:
            for (node, label), counts in self._buckets[start_ns].items():
                if node in nodes and mission in (None, label):
                    yield start_ns, node, counts

    def total(
        self, from_ns: int, to_ns: int, nodes: Collection[str], mission: str | None = None
    ) -> Counts:
        whole: Counts = Counter()
        for _, _, counts in self.buckets(from_ns, to_ns, nodes, mission):
            whole.update(counts)
        return whole

    def extent(self, from_ns: int, to_ns: int, node: str, term: str) -> tuple[int, int]:
        """Return the start of the first bucket, and the end of the last, that hold the term."""
        found = [at for at, _, counts in self.buckets(from_ns, to_ns, [node]) if counts[term]]
        return found[0], found[-1] + BUCKET
