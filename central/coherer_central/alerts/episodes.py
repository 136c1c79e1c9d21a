"""Find where a trouble starts and ends in a node's history, with no I/O and no clock.

A trouble starts once it has gone on for `sustained_s`, lulls included, and ends after a calm of the
same length. The calm must be reported: time for which the node has sent no records ends nothing.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coherer_central.history.account import NEGLIGIBLE_MESSAGES, Cell
from coherer_core.buckets import SECOND_NS
from coherer_core.records.reasons import OVERRUN

# How far back a trouble may have started, in multiples of the calm. A longer look back joins waves
# of loss that are further apart, and reads more history in each round.
LOOK_BACK_CALMS = 10
LEAST_CALM_S = 15  # three buckets, so that one good bucket does not end an alert
# Hysteresis: a loss ends only when its share falls to this fraction of the share that starts one.
RELEASE = 0.5
SLACK_S = 0.1  # by which a window may be short, since a node's clock is steered


class Reading(NamedTuple):
    """The figures of one cell that matter to one kind of trouble."""

    seconds: float  # the time that the cell gives evidence for
    blind_s: float = 0.0  # blind time whose messages are not in `lost`
    lost: float = 0.0  # messages
    heard: float = 0.0  # messages
    spill_bytes: float = 0.0
    undecided: float = 0.0  # frames
    estimated_s: float = 0.0  # blind time whose messages are in `lost`

    def plus(self, other: "Reading") -> "Reading":
        return Reading(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def share(self) -> float:
        """Return the share of all messages sent that were not heard."""
        seen = 1 - min(self.blind_s / self.seconds, 1) if self.seconds else 1.0
        return 1 - seen * (self.heard / (self.lost + self.heard) if self.lost else 1.0)


def loss(cell: Cell) -> Reading:
    """Read a cell's loss. Blind time counts once: by its estimate, or else by its length.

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
    """Read the time in a cell for which the radio gave no samples."""
    blind_s = cell.lost("blind_seconds", "blind", "radio")
    return Reading(cell.figures["listening_s"] + blind_s, blind_s)


def spill(cell: Cell) -> Reading:
    """Read the peak size of the spill in a cell."""
    return Reading(cell.figures["seconds"], spill_bytes=cell.figures["spill_bytes"])


READINGS: dict[str, Callable[[Cell], Reading]] = {
    "loss": loss,
    "deafness": deafness,
    "spill": spill,
}


class Transition(NamedTuple):
    """The start or the end of a trouble."""

    firing: bool
    at_ns: int  # when the trouble started, or ended
    known_ns: int  # the end of the cell that showed the transition


@dataclass(frozen=True)
class Rule:
    """The thresholds by which one node's troubles start and end."""

    sustained_s: float
    share: float  # the share of messages lost above which the loss is a trouble

    @property
    def calm_s(self) -> float:
        return max(self.sustained_s, LEAST_CALM_S)

    @property
    def memory_ns(self) -> int:
        return int(LOOK_BACK_CALMS * self.calm_s * SECOND_NS)

    def _loss_start(self, window: Sequence[Reading]) -> int | None:
        """Return the first bad cell from which the loss is both sustained and too large."""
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

    def _growth_start(self, window: Sequence[Reading]) -> int | None:
        """Return the first cell since the spill was empty, if it has grown for long enough."""
        first = max((n + 1 for n, r in enumerate(window) if not r.spill_bytes), default=0)
        highest, rising_s = 0.0, 0.0
        for reading in window[first:]:
            rising_s += reading.seconds * (reading.spill_bytes > highest)
            highest = max(highest, reading.spill_bytes)
        return first if rising_s and rising_s >= self.sustained_s - SLACK_S else None

    def _calm_start(self, window: Sequence[Reading]) -> int | None:
        """Return the first cell of a calm that lasts to the window's end, or None."""
        whole = Reading(0)
        for n in reversed(range(len(window))):
            whole = whole.plus(window[n])
            if whole.spill_bytes or whole.undecided:
                return None
            if whole.seconds - whole.blind_s >= self.calm_s - SLACK_S:
                slight = whole.share <= RELEASE * self.share or (
                    whole.lost < NEGLIGIBLE_MESSAGES and not whole.blind_s
                )
                bad_start = window[n].share > self.share and (
                    window[n].lost >= NEGLIGIBLE_MESSAGES
                    or window[n].blind_s
                    or window[n].estimated_s
                )
                return n if slight and not bad_start else None
        return None

    def last_trouble(self, kind: str, cells: Sequence[Cell]) -> int:
        """Return the end of the last cell that shows the trouble, or 0 if none does."""
        readings = ((cell.span.to_ns, READINGS[kind](cell)) for cell in cells)
        return max((end for end, r in readings if r.share > self.share or r.spill_bytes), default=0)

    def transitions(
        self, kind: str, cells: Sequence[Cell], firing: bool, after_ns: int, changed_ns: int
    ) -> Iterator[Transition]:
        """Yield the starts and ends of a trouble that the cells from `changed_ns` on show.

        Cells that end by `after_ns` belong to an earlier alert, and are ignored.
        """
        pairs = [(cell.span, READINGS[kind](cell)) for cell in cells]
        spans = [span for span, reading in pairs if reading.seconds]
        readings = [reading for _, reading in pairs if reading.seconds]
        find_start = self._growth_start if kind == "spill" else self._loss_start
        for last, span in enumerate(spans):
            oldest_ns = max(after_ns, span.to_ns - self.memory_ns)
            first = bisect.bisect_right(spans, oldest_ns, key=lambda s: s.to_ns)
            if span.to_ns <= changed_ns or first > last:
                continue
            found = (self._calm_start if firing else find_start)(readings[first : last + 1])
            if found is not None:
                firing, at_ns = not firing, spans[first + found].from_ns
                after_ns = span.to_ns if firing else at_ns
                yield Transition(firing, at_ns, span.to_ns)
