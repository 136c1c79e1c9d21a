"""Find where a trouble starts and ends in a node's history, with no I/O and no clock.

A trouble starts once it has gone on for `sustained_s`, lulls included, and ends after a calm of the
same length. The calm must be reported: time for which the node has sent no records ends nothing.

Frames that wait in the spill are not lost, but the spill may yet drop them, and it drops the oldest
first. So while frames wait, only the buckets after the last news of a loss count as calm.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coherer_central.alerts.figures import Figures
from coherer_central.history.account import NEGLIGIBLE_MESSAGES
from coherer_core.buckets import SECOND_NS

# How far back a trouble may have started, in multiples of the calm. A longer look back joins waves
# of loss that are further apart, and reads more history in each round.
LOOK_BACK_CALMS = 10
LEAST_CALM_S = 15  # three buckets, so that one good bucket does not end an alert
# Hysteresis: a loss ends only when its share falls to this fraction of the share that starts one.
RELEASE = 0.5
SLACK_S = 0.1  # by which a window may be short, since a node's clock is steered


class Reading(NamedTuple):
    """The figures of one bucket that matter to one kind of trouble."""

    seconds: float  # the time that the bucket gives evidence for
    blind_s: float = 0.0  # blind time whose messages are not in `lost`
    lost: float = 0.0  # messages
    heard: float = 0.0  # messages
    spill_bytes: float = 0.0
    has_waiting_frames: bool = False
    estimated_s: float = 0.0  # blind time whose messages are in `lost`
    idle_s: float = 0.0  # further time in which the trouble could not occur, and so was calm

    @property
    def share(self) -> float:
        return _share(self.seconds, self.blind_s, self.lost, self.heard)


def _share(seconds: float, blind_s: float, lost: float, heard: float) -> float:
    """Return the share of all messages sent that were not heard."""
    seen = 1 - min(blind_s / seconds, 1) if blind_s and seconds else 1.0
    return 1 - seen * (heard / (lost + heard) if lost else 1.0)


def loss(sums: Figures) -> Reading:
    """Read a bucket's loss. Blind time counts once: by its estimate, or else by its length.

    An estimate of 0 is not used, since a node that is always blind has no rate to estimate from.
    """
    blind_s, estimated_s = sums.discarded_s, sums.overrun_estimated_s * (sums.overrun_lost > 0)
    return Reading(
        sums.listening_s + blind_s, blind_s and round(blind_s - estimated_s, 9), sums.lost,
        sums.messages, 0.0, sums.open_frames > 0 and not sums.approximate, estimated_s,
        sums.radio_s,
    )  # fmt: skip


def deafness(sums: Figures) -> Reading:
    """Read the time in a bucket for which the radio gave no samples."""
    return Reading(sums.listening_s + sums.radio_s, sums.radio_s)


def spill(sums: Figures) -> Reading:
    """Read the peak size of the spill in a bucket."""
    return Reading(sums.seconds, spill_bytes=sums.spill_bytes)


READINGS: dict[str, Callable[[Figures], Reading]] = {
    "loss": loss,
    "deafness": deafness,
    "spill": spill,
}


class Transition(NamedTuple):
    """The start or the end of a trouble."""

    firing: bool
    at_ns: int  # when the trouble started, or ended
    known_ns: int  # the end of the bucket that showed the transition


@dataclass(frozen=True)
class Rule:
    """The thresholds by which one node's troubles start and end."""

    sustained_s: float
    share: float  # the share of messages lost above which the loss is a trouble

    @property
    def calm_s(self) -> float:
        return max(self.sustained_s, LEAST_CALM_S)

    @property
    def calm_ns(self) -> int:
        return int(self.calm_s * SECOND_NS)

    @property
    def memory_ns(self) -> int:
        return int(LOOK_BACK_CALMS * self.calm_s * SECOND_NS)

    def _loss_start(self, window: Sequence[Reading]) -> int | None:
        """Return the first bad bucket from which the loss is both sustained and too large."""
        if window[-1].share <= self.share:
            return None
        found, seconds, blind_s, lost, heard = None, 0.0, 0.0, 0.0, 0.0
        for n in reversed(range(len(window))):
            own = window[n]
            seconds, blind_s = seconds + own.seconds, blind_s + own.blind_s
            lost, heard = lost + own.lost, heard + own.heard
            if (
                seconds >= self.sustained_s - SLACK_S
                and (own.lost or own.blind_s)
                and (lost >= 1 or blind_s)
                and min(_share(seconds, blind_s, lost, heard), own.share) > self.share
            ):
                found = n
        return found

    def _growth_start(self, window: Sequence[Reading]) -> int | None:
        """Return the first bucket since the spill was empty, if it has grown for long enough."""
        first = max((n + 1 for n, r in enumerate(window) if not r.spill_bytes), default=0)
        highest, rising_s = 0.0, 0.0
        for reading in window[first:]:
            rising_s += reading.seconds * (reading.spill_bytes > highest)
            highest = max(highest, reading.spill_bytes)
        return first if rising_s and rising_s >= self.sustained_s - SLACK_S else None

    def _calm_start(self, window: Sequence[Reading], unsure: int, has_backlog: bool) -> int | None:
        """Return the first bucket of a calm that lasts to the window's end, or None.

        The first `unsure` buckets came before the last news of a loss.
        """
        seconds = blind_s = lost = heard = idle_s = 0.0
        for n in reversed(range(len(window))):
            own = window[n]
            if own.spill_bytes or (n < unsure and (has_backlog or own.has_waiting_frames)):
                return None
            seconds, blind_s = seconds + own.seconds, blind_s + own.blind_s
            lost, heard, idle_s = lost + own.lost, heard + own.heard, idle_s + own.idle_s
            if seconds - blind_s + idle_s >= self.calm_s - SLACK_S:
                slight = _share(seconds, blind_s, lost, heard) <= RELEASE * self.share or (
                    lost < NEGLIGIBLE_MESSAGES and not blind_s
                )
                bad_start = own.share > self.share and (
                    own.lost >= NEGLIGIBLE_MESSAGES or own.blind_s or own.estimated_s
                )
                return n if slight and not bad_start else None
        return None

    def last_trouble(self, kind: str, buckets: Sequence[Figures]) -> int:
        """Return the end of the last bucket that shows the trouble, or 0 if none does."""
        for bucket in reversed(buckets):
            reading = READINGS[kind](bucket)
            if reading.spill_bytes or reading.share > self.share:
                return bucket.to_ns
        return 0

    def transitions(
        self, kind: str, buckets: Sequence[Figures], firing: bool, after_ns: int, changed_ns: int,
        grew_ns: int, has_backlog: bool,
    ) -> Iterator[Transition]:  # fmt: skip
        """Yield the starts and ends of a trouble that the buckets from `changed_ns` on show.

        Buckets that end by `after_ns` belong to an earlier alert, and are ignored. `grew_ns` is
        when the node last reported a further loss, whichever bucket that loss lay in.
        `has_backlog` is whether frames wait in the node's spill at present.
        """
        pairs = [(bucket, READINGS[kind](bucket)) for bucket in buckets if bucket.to_ns > after_ns]
        pairs = [
            (bucket, reading) for bucket, reading in pairs if reading.seconds or reading.idle_s
        ]
        ends, readings = [bucket.to_ns for bucket, _ in pairs], [reading for _, reading in pairs]
        find_start = self._growth_start if kind == "spill" else self._loss_start
        unsure, memory_ns = bisect.bisect_right(ends, grew_ns), self.memory_ns
        for last in range(bisect.bisect_right(ends, changed_ns), len(ends)):
            first = bisect.bisect_right(ends, max(after_ns, ends[last] - memory_ns))
            if not (window := readings[first : last + 1]):
                continue
            if firing:
                found = self._calm_start(window, unsure - first, has_backlog and kind == "loss")
            else:
                found = find_start(window)
            if found is not None:
                firing, at_ns = not firing, pairs[first + found][0].from_ns
                after_ns = ends[last] if firing else at_ns
                yield Transition(firing, at_ns, ends[last])
