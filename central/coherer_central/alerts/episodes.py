"""Find where a trouble starts and ends in a node's history. No I/O, and no clock.

A trouble starts once it has gone on for `sustained_s`, lulls included, and ends after as long a
calm. A calm must be seen: time for which the node has not reported ends nothing.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coherer_central.history.account import NOISE, Cell
from coherer_core.buckets import SECOND_NS
from coherer_core.records.reasons import OVERRUN

MEMORY = 10  # times `sustained_s`: how far back a trouble may have started
LEAST_CALM_S = 15
RELEASE = 0.5  # of the share that starts a trouble, to which it must fall for that to end
SLACK_S = 0.1  # that steering a clock may take from a window


class Reading(NamedTuple):
    """One cell, as one kind of trouble sees it."""

    seconds: float  # for which it can tell
    blind_s: float = 0.0  # whose messages are not in `lost`
    lost: float = 0.0
    heard: float = 0.0
    spill_bytes: float = 0.0
    undecided: float = 0.0
    estimated_s: float = 0.0  # blind time whose messages are in `lost`

    def plus(self, other: "Reading") -> "Reading":
        return Reading(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def share(self) -> float:
        """Of all that was sent, which was not heard."""
        seen = 1 - min(self.blind_s / self.seconds, 1) if self.seconds else 1.0
        return 1 - seen * (self.heard / (self.lost + self.heard) if self.lost else 1.0)


def loss(cell: Cell) -> Reading:
    """Blind time counts once: by its estimate, or else by its length.

    An estimate of 0 is not used, since a node that is always blind has no rate to estimate from.
    """
    blind_s = cell.lost("blind_seconds", "blind", OVERRUN, "driver")
    has_estimate = cell.lost("estimated_messages_lost", "blind", OVERRUN) > 0
    estimated_s = cell.lost("estimated_blind_s", "blind", OVERRUN) * has_estimate
    return Reading(
        cell.figures["listening_s"] + blind_s, round(blind_s - estimated_s, 9), cell.messages_lost,
        cell.figures["messages"], undecided=cell.undecided, estimated_s=estimated_s,
    )  # fmt: skip


def deafness(cell: Cell) -> Reading:
    blind_s = cell.lost("blind_seconds", "blind", "radio")
    return Reading(cell.figures["listening_s"] + blind_s, blind_s)


def spill(cell: Cell) -> Reading:
    return Reading(cell.figures["seconds"], spill_bytes=cell.figures["spill_bytes"])


READINGS: dict[str, Callable[[Cell], Reading]] = {
    "loss": loss,
    "deafness": deafness,
    "spill": spill,
}


class Change(NamedTuple):
    firing: bool
    at_ns: int  # when the trouble started, or ended
    known_ns: int  # the end of the cell that showed it


@dataclass(frozen=True)
class Rule:
    sustained_s: float
    share: float  # of messages, above which losing them is a trouble

    @property
    def calm_s(self) -> float:
        return max(self.sustained_s, LEAST_CALM_S)

    @property
    def memory_ns(self) -> int:
        return int(MEMORY * self.calm_s * SECOND_NS)

    def _losing(self, window: Sequence[Reading]) -> int | None:
        """The earliest bad cell from which the loss has lasted, and is too large as a whole."""
        if window[-1].share <= self.share:
            return None
        found, whole = None, Reading(0)
        for n in reversed(range(len(window))):
            whole = whole.plus(window[n])
            lasted = whole.seconds >= self.sustained_s - SLACK_S
            real = whole.lost >= 1 or whole.blind_s
            if lasted and real and min(whole.share, window[n].share) > self.share:
                found = n
        return found

    def _growing(self, window: Sequence[Reading]) -> int | None:
        """The first cell since the spill was empty, if it has set new highs for long enough."""
        first = max((n + 1 for n, r in enumerate(window) if not r.spill_bytes), default=0)
        highest, rising_s = 0.0, 0.0
        for reading in window[first:]:
            rising_s += reading.seconds * (reading.spill_bytes > highest)
            highest = max(highest, reading.spill_bytes)
        return first if rising_s and rising_s >= self.sustained_s - SLACK_S else None

    def _calm(self, window: Sequence[Reading]) -> int | None:
        """The first cell of a calm that lasts to the window's end."""
        whole = Reading(0)
        for n in reversed(range(len(window))):
            whole = whole.plus(window[n])
            if whole.spill_bytes or whole.undecided:
                return None
            if whole.seconds - whole.blind_s >= self.calm_s - SLACK_S:
                slight = whole.share <= RELEASE * self.share or (
                    whole.lost < NOISE and not whole.blind_s
                )
                bad_start = window[n].share > self.share and (
                    window[n].lost >= NOISE or window[n].blind_s or window[n].estimated_s
                )
                return n if slight and not bad_start else None
        return None

    def last_trouble(self, kind: str, cells: Sequence[Cell]) -> int:
        """The end of the last cell that shows it, or 0."""
        readings = ((cell.span.to_ns, READINGS[kind](cell)) for cell in cells)
        return max((end for end, r in readings if r.share > self.share or r.spill_bytes), default=0)

    def changes(
        self, kind: str, cells: Sequence[Cell], firing: bool, after_ns: int, news_ns: int
    ) -> Iterator[Change]:
        """Evaluate the cells from `news_ns` on. Those that end by `after_ns` are settled."""
        pairs = [(cell.span, READINGS[kind](cell)) for cell in cells]
        spans = [span for span, reading in pairs if reading.seconds]
        readings = [reading for _, reading in pairs if reading.seconds]
        starting = self._growing if kind == "spill" else self._losing
        for last, span in enumerate(spans):
            oldest_ns = max(after_ns, span.to_ns - self.memory_ns)
            first = bisect.bisect_right(spans, oldest_ns, key=lambda s: s.to_ns)
            if span.to_ns <= news_ns or first > last:
                continue
            found = (self._calm if firing else starting)(readings[first : last + 1])
            if found is not None:
                firing, at_ns = not firing, spans[first + found].from_ns
                after_ns = span.to_ns if firing else at_ns
                yield Change(firing, at_ns, span.to_ns)
