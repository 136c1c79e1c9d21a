"""A stream's statistics over several periods, which the map writes as stats.json.

The file has readsb's form. Each period has these keys, and the tracker adds its own.

    local.accepted, remote.accepted   the messages with 0, 1, and 2 or more bits corrected
    local.signal, local.peak_signal   the messages' mean and greatest power, in dBFS
    local.strong_signals              the count of messages over -3 dBFS
    local.noise                       the noise floor between bursts, in dBFS
    local.estimated_messages_lost     the ledger's estimate, which readsb lacks
    local.blind_seconds               the ledger's blind time, which readsb lacks
    cpu.background, cpu.demod         milliseconds for the feeds and the map, and for all the rest
    max_distance                      the greatest range, in metres
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_core.uplink.status import Status
from coherer_node.protocols.declaration import Map
from coherer_node.protocols.tracker import Tracker

# The file's readers, such as graphs1090, expect these four values.
STEP_S = 10.0  # the step by which the periods move on
PERIODS_S = {"last1min": 60, "last5min": 300, "last15min": 900}
MAX_CORRECTED = 2  # The last entry of `accepted` also has the messages with more bits corrected.
STRONG_POWER = 10**-0.3  # -3 dBFS


class Mark(NamedTuple):
    """The end of a step: the sums since the start, and the peaks since the previous mark."""

    at_s: float
    sums: Mapping[str, float]
    counts: Mapping[str, Any]  # from the tracker
    peak_power: float = 0.0
    range_m: float = 0.0


def _decibels(name: str, power: float, count: float = 1) -> dict[str, float]:
    """Return `{name: mean power in dB}`, or an empty dict if there is no power to report."""
    return {name: round(10 * math.log10(power / count), 1)} if power > 0 and count else {}


def _rises(start: Mark, end: Mark) -> Counter[str]:
    """Return how much each of the tracker's integer counts rose between two marks."""
    integers = (name for name, count in end.counts.items() if isinstance(count, int))
    return Counter({name: end.counts[name] - start.counts.get(name, 0) for name in integers})


class Statistics:
    """Counts of messages, levels and losses. A figure that is not known is left out.

    `now_s` is on a steady clock, and `wall_s` is Unix time.
    """

    def __init__(self, declared: Map, tracker: Tracker, now_s: float) -> None:
        self._declared, self._tracker = declared, tracker
        self._sums: dict[str, float] = defaultdict(int)
        # The first mark, with the peaks since the start.
        self._origin = Mark(now_s, {}, tracker.counts(now_s))
        self._marks = deque([self._origin], maxlen=round(max(PERIODS_S.values()) / STEP_S) + 1)
        self._peak_power = 0.0
        self._noise_dbfs: list[float] = []  # the readings of this step
        self._status: Status | None = None

    def add_messages(self, messages: Array, remote: bool) -> None:
        origin, sums = "remote" if remote else "local", self._sums
        if not (counted := messages["length"] >= self._declared.min_counted_bytes).all():
            messages = messages[counted]
        corrected = np.bincount(np.minimum(messages["corrected"], MAX_CORRECTED))
        for bits, count in enumerate(corrected.tolist()):
            sums[f"{origin} {bits}"] += count
        if not remote and len(messages):
            powers = np.square(messages["level"], dtype=np.float64)
            sums["signal"] += float(powers.sum())
            sums["strong"] += int(np.count_nonzero(powers > STRONG_POWER))
            self._peak_power = max(self._peak_power, float(powers.max()))

    def add_status(self, status: Status) -> None:
        before, self._status, sums = (self._status or status).totals, status, self._sums
        sums["lost"] += status.totals.estimated_messages_lost - before.estimated_messages_lost
        sums["blind"] += status.totals.blind_seconds - before.blind_seconds
        if (radio := status.health.radio) and not radio.trouble:
            self._noise_dbfs.append(radio.noise_dbfs)

    def due(self, now_s: float) -> bool:
        return now_s - self._marks[-1].at_s >= STEP_S

    def mark(self, now_s: float, cpu_s: Mapping[str, float]) -> None:
        """End a step. `cpu_s` has the CPU times since the start."""
        if self._noise_dbfs:  # A burst can only raise a reading, so take the lower quartile.
            self._sums["noise"] += 10 ** (sorted(self._noise_dbfs)[len(self._noise_dbfs) // 4] / 10)
            self._sums["noise readings"] += 1
            self._noise_dbfs = []
        counts, range_m = self._tracker.counts(now_s), self._tracker.take_range_m()
        self._marks.append(Mark(now_s, {**self._sums, **cpu_s}, counts, self._peak_power, range_m))
        self._origin = self._origin._replace(
            peak_power=max(self._origin.peak_power, self._peak_power),
            range_m=max(self._origin.range_m, range_m),
        )
        self._peak_power = 0.0

    def content(self, now_s: float, wall_s: float) -> dict[str, Any]:
        """Return the content of stats.json. Each period ends at the last mark."""
        end, offset_s = self._marks[-1], wall_s - now_s
        content: dict[str, Any] = {"now": round(end.at_s + offset_s, 1)}
        if self._status and (radio := self._status.health.radio) and radio.gain_db is not None:
            content["gain_db"] = radio.gain_db
        starts = {name: self._period_start(length_s) for name, length_s in PERIODS_S.items()}
        starts["total"] = self._origin
        content |= {name: self._period(start, offset_s) for name, start in starts.items()}
        rises = {name: _rises(start, end) for name, start in starts.items()}
        self._tracker.extend_statistics(content, end.counts, rises)
        return content

    def _period_start(self, length_s: float) -> Mark:
        """Return the mark nearest to the start of a period, with the peaks of the whole period."""
        marks = list(self._marks)
        errors_s = [abs(marks[-1].at_s - mark.at_s - length_s) for mark in marks]
        first, *within = marks[errors_s.index(min(errors_s)) :]
        return first._replace(
            peak_power=max((mark.peak_power for mark in within), default=0),
            range_m=max((mark.range_m for mark in within), default=0),
        )

    def _period(self, start: Mark, offset_s: float) -> dict[str, Any]:
        end = self._marks[-1]

        def rise(name: str) -> Any:
            return end.sums.get(name, 0) - start.sums.get(name, 0)

        local, remote = (
            [rise(f"{origin} {bits}") for bits in range(MAX_CORRECTED + 1)]
            for origin in ("local", "remote")
        )
        messages = sum(local) + sum(remote)
        period = {
            "start": round(start.at_s + offset_s, 1),
            "end": round(end.at_s + offset_s, 1),
            "local": {
                "accepted": local,
                "strong_signals": rise("strong"),
                **_decibels("signal", rise("signal"), sum(local)),
                **_decibels("peak_signal", start.peak_power),
                **_decibels("noise", rise("noise"), rise("noise readings")),
                "estimated_messages_lost": round(rise("lost")),
                "blind_seconds": round(rise("blind"), 3),
            },
            "remote": {"accepted": remote},
            "messages": messages,
            "messages_valid": messages,
            "cpu": {name: round(1000 * rise(name)) for name in ("demod", "background")},
        }
        return period | ({"max_distance": round(start.range_m)} if self._tracker.receiver else {})
