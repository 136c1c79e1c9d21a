"""A stream's statistics, in the form of readsb's stats.json."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_core.uplink.status import Status

STEP_S = 10.0  # by which the periods move on, as in readsb
PERIODS_S = {"last1min": 60, "last5min": 300, "last15min": 900}
MAX_CORRECTED = 2  # the last entry of `accepted` also has the messages with more bits corrected
STRONG_POWER = 10**-0.3  # -3 dBFS
MODE_AC_BYTES = 2
# readsb gives a message's mean power, and a Mode S pulse is on for half of each bit.
MODE_S_DUTY_CYCLE = 0.5


class Mark(NamedTuple):
    """The sums since the start, and the peaks since the mark before."""

    at_s: float
    sums: Mapping[str, float]
    peak_power: float = 0.0
    range_m: float = 0.0


def _decibels(name: str, power: float, count: float = 1) -> dict[str, float]:
    return {name: round(10 * math.log10(power / count), 1)} if power > 0 and count else {}


class Statistics:
    """`now_s` is on any steady clock. A figure that is not known is left out."""

    def __init__(self, now_s: float, has_place: bool, duty_cycle: float = 1.0) -> None:
        self._has_place, self._duty_cycle = has_place, duty_cycle
        self._sums: dict[str, float] = defaultdict(int)
        self._marks = deque([Mark(now_s, {})], maxlen=round(max(PERIODS_S.values()) / STEP_S) + 1)
        self._whole, self._peak_power = self._marks[0], 0.0
        self._noise_dbfs: list[float] = []  # the readings of this step
        self._status: Status | None = None
        self._counts: Mapping[str, Any] = {}

    def hear(self, messages: Array, remote: bool) -> None:
        origin, sums = "remote" if remote else "local", self._sums
        if not (long := messages["length"] > MODE_AC_BYTES).all():
            sums[f"{origin} modeac"] += len(messages) - int(long.sum())
            messages = messages[long]
        corrected = np.bincount(np.minimum(messages["corrected"], MAX_CORRECTED))
        for bits, count in enumerate(corrected.tolist()):
            sums[f"{origin} {bits}"] += count
        if not remote and len(messages):
            powers = self._duty_cycle * np.square(messages["level"], dtype=np.float64)
            sums["signal"] += float(powers.sum())
            sums["strong"] += int(np.count_nonzero(powers > STRONG_POWER))
            self._peak_power = max(self._peak_power, float(powers.max()))

    def note(self, status: Status) -> None:
        before, self._status, sums = (self._status or status).totals, status, self._sums
        sums["lost"] += status.totals.estimated_messages_lost - before.estimated_messages_lost
        sums["blind"] += status.totals.blind_seconds - before.blind_seconds
        if (radio := status.health.radio) and not radio.trouble:
            self._noise_dbfs.append(radio.noise_dbfs)

    def due(self, now_s: float) -> bool:
        return now_s - self._marks[-1].at_s >= STEP_S

    def mark(
        self, now_s: float, counts: Mapping[str, Any], range_m: float, cpu_s: Mapping[str, float]
    ) -> None:
        """End a step. `counts` is the map's, and it and `cpu_s` are totals since the start."""
        self._counts, whole = counts, self._whole
        if self._noise_dbfs:  # a burst only ever raises a reading, so take the lower quartile
            self._sums["noise"] += 10 ** (sorted(self._noise_dbfs)[len(self._noise_dbfs) // 4] / 10)
            self._sums["noise readings"] += 1
            self._noise_dbfs = []
        totals = {name: count for name, count in counts.items() if isinstance(count, int)}
        sums = {**self._sums, **totals, **cpu_s}
        self._marks.append(Mark(now_s, sums, self._peak_power, range_m))
        self._whole = whole._replace(
            peak_power=max(whole.peak_power, self._peak_power), range_m=max(whole.range_m, range_m)
        )
        self._peak_power = 0.0

    def content(self, now_s: float, wall_s: float) -> dict[str, Any]:
        """Each period ends at the last mark."""
        marks, offset_s, counts = list(self._marks), wall_s - now_s, self._counts
        content: dict[str, Any] = {"now": round(marks[-1].at_s + offset_s, 1)}
        if self._status and (radio := self._status.health.radio) and radio.gain_db is not None:
            content["gain_db"] = radio.gain_db
        if counts:
            content["aircraft_with_pos"] = counts["with_position"]
            content["aircraft_without_pos"] = counts["without_position"]
            content["aircraft_count_by_type"] = counts["by_type"]
        for name, length_s in PERIODS_S.items():
            errors_s = [abs(marks[-1].at_s - mark.at_s - length_s) for mark in marks]
            first, *within = marks[errors_s.index(min(errors_s)) :]
            start = first._replace(
                peak_power=max((mark.peak_power for mark in within), default=0),
                range_m=max((mark.range_m for mark in within), default=0),
            )
            content[name] = self._period(start, offset_s)
        return content | {"total": self._period(self._whole, offset_s)}

    def _period(self, start: Mark, offset_s: float) -> dict[str, Any]:
        """`start` has the peaks of the whole period."""
        end = self._marks[-1]

        def gain(name: str) -> Any:
            return end.sums.get(name, 0) - start.sums.get(name, 0)

        local, remote = (
            {
                "accepted": [gain(f"{origin} {bits}") for bits in range(MAX_CORRECTED + 1)],
                "modeac": gain(f"{origin} modeac"),
            }
            for origin in ("local", "remote")
        )
        messages = sum(local["accepted"]) + sum(remote["accepted"])
        local |= {
            "strong_signals": gain("strong"),
            **_decibels("signal", gain("signal"), sum(local["accepted"])),
            **_decibels("peak_signal", start.peak_power),
            **_decibels("noise", gain("noise"), gain("noise readings")),
            "estimated_messages_lost": round(gain("lost")),
            "blind_seconds": round(gain("blind"), 3),
        }
        period = {
            "start": round(start.at_s + offset_s, 1),
            "end": round(end.at_s + offset_s, 1),
            "local": local,
            "remote": remote,
            "messages": messages,
            "messages_valid": messages,
            "position_count_total": gain("airborne_positions") + gain("surface_positions"),
            # graphs1090 needs both keys. They do not tell global decoding from local here, and
            # when both are 0 it takes `position_count_total`.
            "cpr": {"global_ok": 0, "local_ok": 0},
            "tracks": {"all": gain("tracks"), "single_message": gain("single_message_tracks")},
            "cpu": {name: round(1000 * gain(name)) for name in ("demod", "background")},
        }
        if not self._counts and len(self._marks) > 1:  # these are of aircraft
            del period["position_count_total"], period["cpr"], period["tracks"]
        return period | ({"max_distance": round(start.range_m)} if self._has_place else {})
