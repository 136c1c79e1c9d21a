"""A stream's messages, losses and blind time over the last hour, taken from its statuses."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from coherer_core.records.totals import Totals
from coherer_core.uplink.condition import NO_SAMPLES_S
from coherer_core.uplink.status import GainChange, Status
from coherer_node.outbox.changes import EffortChanges, commanded_settings

BIN_S = 10
BINS = 360  # one hour
MAX_MARKS = 100


@dataclass(slots=True)
class Bin:
    covered_s: float = 0.0  # the time for which the node was either listening or blind
    blind_s: float = 0.0
    messages: float = 0.0
    lost: float = 0.0  # the estimated messages lost


class History:
    """Counts in bins of `BIN_S` seconds, for the page's chart.

    Times are on a monotonic clock, so setting the wall clock has no effect. One thread adds
    statuses, and any other thread may read.
    """

    def __init__(self, totals: Totals, now_s: float, speed: float = 1.0) -> None:
        """Start an empty history.

        `speed` is a replay's speed. A replay reports its blind time in the recording's seconds.
        """
        self._bins, self._speed = deque([Bin()], maxlen=BINS + 1), speed
        self._last_status_s, self._bin_ends_s = now_s, now_s + BIN_S
        self._counted = totals.messages, totals.estimated_messages_lost, totals.blind_seconds
        self._presumed_s = 0.0  # blind time that is shown, but not yet reported by the DSP stage
        self._marks = deque[tuple[float, str, str]](maxlen=MAX_MARKS)  # a time, a kind and a text
        self._efforts, self._settings = EffortChanges(), dict[str, str]()
        self._gain_change: GainChange | None = None

    def _mark_changes(self, status: Status, now_s: float) -> None:
        if text := self._efforts.update(status.setup, now_s):
            self._marks.append((now_s, "effort", text))
        for name, value in (settings := commanded_settings(status)).items():
            if self._settings.get(name, value) != value:
                self._marks.append((now_s, "command", f"A command set {name} to {value}"))
        self._settings, radio = settings, status.health.radio
        if radio and radio.gain_change and radio.gain_change != self._gain_change:
            self._gain_change = change = radio.gain_change
            at_s = now_s - (status.at_ns - change.at_ns) / 1e9
            self._marks.append((at_s, "gain", f"The {change.text}"))

    def add_status(self, status: Status, now_s: float) -> None:
        """Add the counts by which the status has risen since the previous status."""
        self._mark_changes(status, now_s)
        totals, health = status.totals, status.health
        counted = totals.messages, totals.estimated_messages_lost, totals.blind_seconds
        messages, lost, blind_s = (a - b for a, b in zip(counted, self._counted, strict=True))
        self._counted, elapsed_s = counted, now_s - self._last_status_s
        if health.radio or messages or lost:
            self._add_counts(now_s, messages, lost)
        else:  # No DSP stage has reported yet.
            self._add_counts(now_s, 0, 0, covered=False)
        blind_s /= self._speed
        confirmed_s = min(blind_s, self._presumed_s)
        silent_s = health.no_samples_s if health.no_samples_s > NO_SAMPLES_S else 0.0
        if elapsed_s > NO_SAMPLES_S:  # This process was paused, so the silence may be its own.
            silent_s = 0.0
        self._add_blind_time(blind_s - confirmed_s + max(silent_s - self._presumed_s, 0))
        self._presumed_s = silent_s or self._presumed_s - confirmed_s

    def _add_counts(self, now_s: float, messages: float, lost: float, covered: bool = True) -> None:
        """Share the counts among the bins since the last status, in proportion to their time."""
        while True:
            until_s, last = min(now_s, self._bin_ends_s), self._bins[-1]
            share = (
                1.0
                if until_s == now_s
                else (until_s - self._last_status_s) / (now_s - self._last_status_s)
            )
            last.covered_s += (until_s - self._last_status_s) * covered
            last.messages, messages = last.messages + messages * share, messages * (1 - share)
            last.lost, lost = last.lost + lost * share, lost * (1 - share)
            self._last_status_s = until_s
            if until_s == now_s:
                return
            self._bins.append(Bin())
            self._bin_ends_s += BIN_S

    def _add_blind_time(self, seconds: float) -> None:
        """Add blind time to the bins, newest first, since it is reported after it has passed."""
        for past in reversed(self._bins):
            if seconds <= 0:
                return
            taken_s = min(seconds, past.covered_s - past.blind_s)
            past.blind_s, seconds = past.blind_s + taken_s, seconds - taken_s

    def content(self, now_s: float) -> dict[str, Any]:
        """Return history.json, oldest bin first. The bins begin at the decoder's start."""
        bins = list(self._bins)
        return {
            "bin_s": BIN_S,
            "last_began_s_ago": round(now_s - self._bin_ends_s + BIN_S, 2),
            "marks": [
                {"s_ago": round(now_s - at_s, 2), "kind": kind, "text": text}
                for at_s, kind, text in list(self._marks)
            ],
            **{name: [round(getattr(each, name), 2) for each in bins] for name in Bin.__slots__},
        }
