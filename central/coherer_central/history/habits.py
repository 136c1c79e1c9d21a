"""Measure how often a target sends, and what share of its frames a node would notice.

A node notices a frame if it decodes the frame, or drops it with its target known. This module does
no I/O.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from coherer_central.history.account import NEGLIGIBLE_MESSAGES, Cell
from coherer_core.buckets import BUCKET_S, SECOND_NS, Span

# A pause is usual up to this multiple of the median time between hearings, which allows for one
# missed report. A higher value lists fewer holes.
USUAL_INTERVALS = 2.5
LEAST_INTERVALS = 4  # the fewest intervals from which that median is taken
LONGEST_USUAL_S = 420  # the slowest AIS stations report every 6 minutes
REACH_NS = LONGEST_USUAL_S * SECOND_NS
LEAST_MESSAGES = 3  # the fewest messages from which a target's rate is taken
# A habit is measured over this many hearings on each side. More give a surer figure, but follow a
# target that fades less closely.
NEAREST_STEPS = 12
LEAST_KEPT_SHARE = 0.02  # of a node's messages, which bounds the weight of one message that it kept
# A node is assumed to have kept this many unidentifiable messages more than it did, so that a
# target that was noticed only a few times proves little. More leave more holes as possibly lost.
ASSUMED_UNIDENTIFIABLE = 2


class Tally(NamedTuple):
    """One node's counts for a target in one step."""

    is_heard: float = 0  # the number of buckets in which the node heard the target
    messages: float = 0
    identifiable: float = 0  # the messages that would have been noticed under any overload
    dropped: float = 0  # frames known to be the target's
    messages_lost: float = 0  # in those frames, or on a channel that is the target's own
    is_dropped: float = 0


@dataclass(slots=True)
class Step:
    """The nodes' records about one target in one step of time."""

    span: Span
    tallies: dict[int, Tally] = field(default_factory=dict)  # by node
    cells: dict[int, Cell] = field(default_factory=dict)  # each may be longer than the step
    elsewhere: set[int] = field(default_factory=set)  # the nodes that were on another mission

    @property
    def is_heard(self) -> bool:
        return any(tally.is_heard for tally in self.tallies.values())


class Rhythm(NamedTuple):
    """The median time between a target's hearings, and the longest pause that is usual for it."""

    interval_s: float = BUCKET_S
    usual_pause_s: float = 0.0  # 0 if the target was heard too seldom to tell

    @classmethod
    def of(cls, noticed_ns: Sequence[int] | np.ndarray) -> "Rhythm":
        intervals_s = np.diff(np.unique(noticed_ns)) / SECOND_NS
        if len(intervals_s) < LEAST_INTERVALS:
            return cls()
        median_s = min(float(np.median(intervals_s)), LONGEST_USUAL_S)
        return cls(median_s, min(USUAL_INTERVALS * median_s, LONGEST_USUAL_S))


class Habit(NamedTuple):
    """How one node received a target around some time."""

    messages_per_s: float = 0.0  # that the node would hear if it lost nothing
    identifiable_share: float = 0.0  # of those


class _Evidence:
    """A node's habit around each of some steps in which it noticed the target."""

    def __init__(self, starts_ns: list[int], amounts: Sequence[Sequence[float]]) -> None:
        self._starts_ns, n = starts_ns, np.arange(len(starts_ns) + 1)
        running = np.cumsum(np.array([(0.0,) * 5, *amounts]), axis=0)
        near = running[np.minimum(n + NEAREST_STEPS, n[-1])]
        near -= running[np.maximum(n - NEAREST_STEPS, 0)]
        self._sums: list[list[float]] = near.tolist()

    def around(self, at_ns: int) -> Habit | None:
        """Return the habit near a time, or None if there are too few messages to tell."""
        sums = self._sums[bisect.bisect(self._starts_ns, at_ns)]
        seconds, kept_s, messages, identifiable, unidentifiable = sums
        if messages < LEAST_MESSAGES:
            return None
        unidentifiable += ASSUMED_UNIDENTIFIABLE * seconds / kept_s
        return Habit(messages / seconds, identifiable / (identifiable + unidentifiable))


class Habits:
    """One node's habits of receiving a target, over the steps of a timeline."""

    def __init__(self, steps: Sequence[Step], node: int, rhythm: Rhythm) -> None:
        self._from_ns, self._to_ns, amounts, is_calm = list[int](), list[int](), [], []
        for step in steps:
            if not ((tally := step.tallies.get(node)) and (tally.messages or tally.dropped)):
                continue
            cell = step.cells.get(node)
            lost, heard = 0.0, 0
            if cell and cell.losses:
                lost, heard = cell.messages_lost, cell.figures["messages"]
            # An overloaded node loses unidentifiable frames with no trace. So each one that it
            # kept stands for several, in proportion to the node's whole loss.
            kept_share = max(heard / (heard + lost), LEAST_KEPT_SHARE) if lost else 1.0
            seconds = max(step.span.seconds, rhythm.interval_s)
            amounts.append(
                (
                    seconds,
                    seconds * kept_share,
                    tally.messages + tally.messages_lost,
                    tally.identifiable + tally.messages_lost,
                    max(tally.messages - tally.identifiable, 0) / kept_share,
                )
            )
            is_calm.append(lost < NEGLIGIBLE_MESSAGES)
            self._from_ns.append(step.span.from_ns)
            self._to_ns.append(step.span.to_ns)
        self._every = _Evidence(self._from_ns, amounts)
        self._calm = _Evidence([*compress(self._from_ns, is_calm)], [*compress(amounts, is_calm)])

    def seconds_near_hearings(self, span: Span) -> float:
        """Return the seconds of a span that lie within LONGEST_USUAL_S of a hearing.

        Further from a hearing, the target may be out of range, or much weaker than it was.
        """
        n, near_ns = bisect.bisect(self._from_ns, span.from_ns), 0
        if n:
            near_ns += max(self._to_ns[n - 1] + REACH_NS - span.from_ns, 0)
        if n < len(self._from_ns):
            near_ns += max(span.to_ns + REACH_NS - self._from_ns[n], 0)
        return min(near_ns / SECOND_NS, span.seconds)

    def at(self, at_ns: int) -> Habit:
        """Return the habit near a time. It takes the worse of the calm steps and of all steps."""
        every, calm = self._every.around(at_ns), self._calm.around(at_ns)
        if not (every and calm):
            return every or calm or Habit()
        return Habit(
            max(every.messages_per_s, calm.messages_per_s),
            min(every.identifiable_share, calm.identifiable_share),
        )
