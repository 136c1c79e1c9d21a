"""The rule of automatic gain. No I/O, and the time is passed in.

Readings are summed up by periods. The gain changes when every one of several periods in a row has
asked for it, and then goes straight to the step that should put the noise floor on its target.

Three things keep it from hunting. A step is taken only if it brings the noise clearly nearer the
target. The gain rises only while strong signals have room for it. And each rise that has to be
undone makes the next one wait longer.
"""

import math
from collections import deque
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from coherer_core.uplink.status import Radio

# More noise hides the quantisation of 8 bits, which is at -50 dBFS. Less leaves room for signals.
TARGET_DBFS = -30.0
LOW_DBFS, HIGH_DBFS = -34.0, -25.0  # between these, the noise is left alone
MIN_DBFS, MAX_DBFS = -40.0, -15.0  # beyond these, many messages are lost
CLIPPING_FLOOR_DBFS = -37.0  # strong signals never push the noise below this
MIN_IMPROVEMENT_DB = 2.0
NOISE_QUANTILE = 0.25  # of a period's readings, since a long burst fills a whole one
MAX_CLIPPED_SHARE = 0.005  # seven times that of a busy sky
CLIPPING_STEP_DB = 4.0
HEADROOM_DB = 6.0  # that a reading's `loud_share` speaks for

SETTLE_S = 1.5  # after a change, for which samples at the old gain may still come
PERIOD_S, FIRST_PERIOD_S = 10.0, 3.0
FIRST_PERIODS = 15  # which are short, so that a usable gain is found soon
# Periods in a row before a change. A loud aircraft passes in fewer than LOWER.
URGENT, LOWER, RAISE, FIRST_CLIPPING = 3, 12, 30, 3
UNDONE_S = 4 * 3600.0  # a fall this soon after a rise undoes it
CAUTION, MAX_CAUTION = 4, 64  # the factor on the wait for a rise, for each one undone


class Period(NamedTuple):
    noise_dbfs: float
    clipped_share: float
    loud_share: float


class Choice(NamedTuple):
    gain_db: float
    reason: str


def nearest(steps_db: Sequence[float], gain_db: float) -> float:
    return min(steps_db, key=lambda step_db: abs(step_db - gain_db))


def _summed_up(readings: Sequence[Radio] | Sequence[Period]) -> Period:
    noises = sorted(reading.noise_dbfs for reading in readings)
    return Period(
        noises[int(NOISE_QUANTILE * len(noises))],
        fmean(reading.clipped_share for reading in readings),
        fmean(reading.loud_share for reading in readings),
    )


def _towards_target(
    noise_dbfs: float, gain_db: float, steps_db: Sequence[float], most_db: float = math.inf
) -> float:
    ideal_db = gain_db + TARGET_DBFS - noise_dbfs
    step_db = nearest(steps_db, min(ideal_db, gain_db + most_db))
    better = abs(gain_db - ideal_db) - abs(step_db - ideal_db) >= MIN_IMPROVEMENT_DB
    return step_db if better or step_db in (steps_db[0], steps_db[-1]) else gain_db


class GainRule:
    def __init__(self) -> None:
        self._readings: list[Radio] = []
        self._periods: deque[Period] = deque(maxlen=RAISE * MAX_CAUTION)  # at the present gain
        self._began_s = self._settled_s = self._raised_s = -math.inf
        self._count, self._caution = 0, 1

    def interrupt(self, now_s: float) -> None:
        """Forget the readings, as the radio has been away or its gain has changed."""
        self._readings, self._settled_s = [], now_s + SETTLE_S
        self._periods.clear()

    def update(
        self, reading: Radio, gain_db: float, steps_db: Sequence[float], now_s: float
    ) -> Choice | None:
        """Take about a reading a second. `steps_db` are the radio's gains, in rising order."""
        if now_s < self._settled_s:
            return None
        if not self._readings:
            self._began_s = now_s
        self._readings.append(reading)
        # A reading stands for the second after it.
        if now_s + 1 - self._began_s < (FIRST_PERIOD_S if self._starting else PERIOD_S):
            return None
        self._periods.append(_summed_up(self._readings))
        self._readings = []
        choice = self._fall(gain_db, steps_db) or self._rise(gain_db, steps_db)
        self._count += 1
        if choice:
            self._note(choice.gain_db > gain_db, now_s)
        return choice

    @property
    def _starting(self) -> bool:
        return self._count < FIRST_PERIODS

    def _last(self, count: int, at_first: int = 1) -> list[Period]:
        """The latest periods, or none if there are too few."""
        count = at_first if self._starting else count
        return list(self._periods)[-count:] if len(self._periods) >= count else []

    def _fall(self, gain_db: float, steps_db: Sequence[float]) -> Choice | None:
        for count, limit_dbfs in ((URGENT, MAX_DBFS), (LOWER, HIGH_DBFS)):
            periods = self._last(count)
            if periods and (noise_dbfs := min(p.noise_dbfs for p in periods)) > limit_dbfs:
                step_db = _towards_target(noise_dbfs, gain_db, steps_db)
                if step_db < gain_db:
                    return Choice(step_db, f"the noise was high, at {noise_dbfs:.1f} dBFS")
        periods = self._last(LOWER, FIRST_CLIPPING)
        if periods and min(p.clipped_share for p in periods) > MAX_CLIPPED_SHARE:
            whole = _summed_up(periods)
            least_db = gain_db + CLIPPING_FLOOR_DBFS - whole.noise_dbfs
            if lower_db := [step_db for step_db in steps_db if least_db <= step_db < gain_db]:
                reason = f"{whole.clipped_share:.1%} of samples were clipped"
                return Choice(nearest(lower_db, gain_db - CLIPPING_STEP_DB), reason)
        return None

    def _rise(self, gain_db: float, steps_db: Sequence[float]) -> Choice | None:
        for count, limit_dbfs in ((URGENT, MIN_DBFS), (RAISE, LOW_DBFS)):
            periods = self._last(count * self._caution, self._caution)
            if not periods or (noise_dbfs := max(p.noise_dbfs for p in periods)) >= limit_dbfs:
                continue
            crowded = _summed_up(periods).loud_share > MAX_CLIPPED_SHARE
            if noise_dbfs < MIN_DBFS:
                most_db = CLIPPING_FLOOR_DBFS - noise_dbfs if crowded else math.inf
            else:
                most_db = 0.0 if crowded else HEADROOM_DB
            if (step_db := _towards_target(noise_dbfs, gain_db, steps_db, most_db)) > gain_db:
                return Choice(step_db, f"the noise was low, at {noise_dbfs:.1f} dBFS")
        return None

    def _note(self, rose: bool, now_s: float) -> None:
        if not rose and self._raised_s > -math.inf:
            undone = now_s - self._raised_s < UNDONE_S
            self._caution = min(self._caution * CAUTION, MAX_CAUTION) if undone else 1
        self._raised_s = now_s if rose else -math.inf
        self.interrupt(now_s)
