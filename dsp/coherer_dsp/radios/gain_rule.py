"""The rule of automatic gain control. It does no I/O, and takes the time as an argument.

Readings of the levels are summarised over periods. The gain changes only when several periods in a
row all call for a change, and then goes straight to the step that should put the noise floor on
its target.

Three rules keep the gain from hunting. A step must bring the noise clearly nearer the target. The
gain rises only while strong signals have room for the rise. And each rise that has to be undone
makes the next rise wait longer.
"""

import math
from collections import deque
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from coherer_core.uplink.status import Radio

# A higher noise floor hides an 8-bit converter's quantisation noise, which lies at -50 dBFS.
# A lower floor leaves more room for strong signals.
TARGET_DBFS = -30.0
LOW_DBFS, HIGH_DBFS = -34.0, -25.0  # a noise floor between these is left alone
MIN_DBFS, MAX_DBFS = -40.0, -15.0  # a noise floor beyond these loses many messages
CLIPPING_FLOOR_DBFS = -37.0  # clipping never lowers the gain so far that the noise is under this
MIN_IMPROVEMENT_DB = 2.0  # with a smaller one, the gain could hunt between two steps
NOISE_QUANTILE = 0.25  # a low quantile of the readings, since a long burst can fill a whole reading
MAX_CLIPPED_SHARE = 0.005  # seven times the share that clips under a busy sky
CLIPPING_STEP_DB = 4.0  # a larger step ends clipping sooner, and may give up more sensitivity
HEADROOM_DB = 6.0  # a reading's `loud_share` would clip after a rise of this much

SETTLE_S = 1.5  # samples at the old gain may still arrive for this long after a change
PERIOD_S, FIRST_PERIOD_S = 10.0, 3.0
FIRST_PERIODS = 15  # the first periods are short, so that a usable gain is found soon
# How many periods in a row must call for each kind of change.
URGENT_PERIODS = 3  # the noise is beyond MIN_DBFS or MAX_DBFS
LOWER_PERIODS = 12  # longer than a loud aircraft takes to pass
RAISE_PERIODS = 30  # longer still, since a rise may cause clipping
FIRST_CLIPPING_PERIODS = 3  # for clipping during the first periods
UNDONE_S = 4 * 3600.0  # a fall this soon after a rise counts as undoing that rise
RAISE_BACKOFF, MAX_RAISE_BACKOFF = 4, 64  # each undone rise multiplies the wait for the next rise


class Period(NamedTuple):
    """A summary of the readings in one period."""

    noise_dbfs: float
    clipped_share: float
    loud_share: float


class Choice(NamedTuple):
    """A new gain, with the reason that the operator is given."""

    gain_db: float
    reason: str


def nearest(steps_db: Sequence[float], gain_db: float) -> float:
    """Return the radio's gain step that is nearest to `gain_db`."""
    return min(steps_db, key=lambda step_db: abs(step_db - gain_db))


def _summarise(readings: Sequence[Radio] | Sequence[Period]) -> Period:
    noises = sorted(reading.noise_dbfs for reading in readings)
    return Period(
        noises[int(NOISE_QUANTILE * len(noises))],
        fmean(reading.clipped_share for reading in readings),
        fmean(reading.loud_share for reading in readings),
    )


def _towards_target(
    noise_dbfs: float, gain_db: float, steps_db: Sequence[float], max_rise_db: float = math.inf
) -> float:
    """Return the step that puts the noise nearest its target, or `gain_db` if that is no better."""
    ideal_db = gain_db + TARGET_DBFS - noise_dbfs
    step_db = nearest(steps_db, min(ideal_db, gain_db + max_rise_db))
    better = abs(gain_db - ideal_db) - abs(step_db - ideal_db) >= MIN_IMPROVEMENT_DB
    return step_db if better or step_db in (steps_db[0], steps_db[-1]) else gain_db


class GainRule:
    """Chooses a radio's gain from readings of its noise floor and clipping."""

    def __init__(self) -> None:
        self._readings: list[Radio] = []
        # The periods since the gain last changed.
        self._periods: deque[Period] = deque(maxlen=RAISE_PERIODS * MAX_RAISE_BACKOFF)
        self._began_s = self._settled_s = self._raised_s = -math.inf
        self._period_count, self._backoff = 0, 1

    def interrupt(self, now_s: float) -> None:
        """Forget the readings, because the radio has been absent or its gain has changed."""
        self._readings, self._settled_s = [], now_s + SETTLE_S
        self._periods.clear()

    def update(
        self, reading: Radio, gain_db: float, steps_db: Sequence[float], now_s: float
    ) -> Choice | None:
        """Add a reading, and return a new gain if a change is due.

        Readings should come about once a second. `steps_db` are the radio's gains, in rising order.
        """
        if now_s < self._settled_s:
            return None
        if not self._readings:
            self._began_s = now_s
        self._readings.append(reading)
        # A reading stands for the second after it.
        if now_s + 1 - self._began_s < (FIRST_PERIOD_S if self._starting else PERIOD_S):
            return None
        self._periods.append(_summarise(self._readings))
        self._readings = []
        choice = self._lower_gain(gain_db, steps_db) or self._higher_gain(gain_db, steps_db)
        self._period_count += 1
        if choice:
            self._record_change(choice.gain_db > gain_db, now_s)
        return choice

    @property
    def _starting(self) -> bool:
        return self._period_count < FIRST_PERIODS

    def _latest_periods(self, count: int, first_count: int = 1) -> list[Period]:
        """Return the latest `count` periods, or an empty list if there are too few.

        During the first periods, `first_count` takes the place of `count`.
        """
        count = first_count if self._starting else count
        return list(self._periods)[-count:] if len(self._periods) >= count else []

    def _lower_gain(self, gain_db: float, steps_db: Sequence[float]) -> Choice | None:
        """Return a lower gain, if the noise has been too high or signals have been clipped."""
        for count, limit_dbfs in ((URGENT_PERIODS, MAX_DBFS), (LOWER_PERIODS, HIGH_DBFS)):
            periods = self._latest_periods(count)
            if periods and (noise_dbfs := min(p.noise_dbfs for p in periods)) > limit_dbfs:
                step_db = _towards_target(noise_dbfs, gain_db, steps_db)
                if step_db < gain_db:
                    return Choice(step_db, f"the noise was high, at {noise_dbfs:.1f} dBFS")
        periods = self._latest_periods(LOWER_PERIODS, FIRST_CLIPPING_PERIODS)
        if periods and min(p.clipped_share for p in periods) > MAX_CLIPPED_SHARE:
            summary = _summarise(periods)
            min_gain_db = gain_db + CLIPPING_FLOOR_DBFS - summary.noise_dbfs
            if lower_db := [step_db for step_db in steps_db if min_gain_db <= step_db < gain_db]:
                reason = f"{summary.clipped_share:.1%} of samples were clipped"
                return Choice(nearest(lower_db, gain_db - CLIPPING_STEP_DB), reason)
        return None

    def _higher_gain(self, gain_db: float, steps_db: Sequence[float]) -> Choice | None:
        """Return a higher gain, if the noise has been too low and strong signals leave room."""
        for count, limit_dbfs in ((URGENT_PERIODS, MIN_DBFS), (RAISE_PERIODS, LOW_DBFS)):
            periods = self._latest_periods(count * self._backoff, self._backoff)
            if not periods or (noise_dbfs := max(p.noise_dbfs for p in periods)) >= limit_dbfs:
                continue
            would_clip = _summarise(periods).loud_share > MAX_CLIPPED_SHARE
            if noise_dbfs < MIN_DBFS:
                max_rise_db = CLIPPING_FLOOR_DBFS - noise_dbfs if would_clip else math.inf
            else:
                max_rise_db = 0.0 if would_clip else HEADROOM_DB
            if (step_db := _towards_target(noise_dbfs, gain_db, steps_db, max_rise_db)) > gain_db:
                return Choice(step_db, f"the noise was low, at {noise_dbfs:.1f} dBFS")
        return None

    def _record_change(self, rose: bool, now_s: float) -> None:
        """Restart the periods after a change, and back off if the change undoes a recent rise."""
        if not rose and self._raised_s > -math.inf:
            undone = now_s - self._raised_s < UNDONE_S
            self._backoff = min(self._backoff * RAISE_BACKOFF, MAX_RAISE_BACKOFF) if undone else 1
        self._raised_s = now_s if rose else -math.inf
        self.interrupt(now_s)
