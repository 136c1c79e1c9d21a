"""Predict a satellite's passes and Doppler shift at a station, by SGP4 from skyfield."""

import functools
import logging
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from skyfield.api import EarthSatellite, load, wgs84

from coherer_dsp.satellite.downlink import Elements

log = logging.getLogger(__name__)

LIGHT_KM_PER_S = 299_792.458
DAY_S = 86_400
STALE_DAYS = 7.0  # After this long, drag may have moved a low pass by tens of seconds.
# One call of skyfield costs a millisecond, so sightings are interpolated in a table.
STEP_S, TABLE_S = 2, 120
RISES, PEAKS, SETS = range(3)  # skyfield's events

_timescale = functools.cache(load.timescale)  # It reads skyfield's own files, not the network.


class Sighting(NamedTuple):
    """A satellite as a station sees it. Each field is NaN once the orbit has decayed."""

    elevation_deg: float
    azimuth_deg: float
    doppler_share: float  # the Doppler shift, as a share of the frequency


class Pass(NamedTuple):
    """The times of a pass, in Unix seconds."""

    rise_s: float
    peak_s: float
    set_s: float


def _time(unix_s: Any) -> Any:
    # Unix time has no leap seconds, but skyfield would count them in a long run of seconds.
    days, seconds = divmod(unix_s, DAY_S)
    return _timescale().utc(1970, 1, 1 + days, 0, 0, seconds)


class Orbit:
    def __init__(self, elements: Elements, place: tuple[float, float]) -> None:
        self._name, self._warned, self._arguments = elements.name, False, (elements, place)
        self._satellite = EarthSatellite(elements.first, elements.second, ts=_timescale())
        self._station = wgs84.latlon(*place)
        self._table = functools.lru_cache(2)(self._tabulate)
        self.epoch_s: float = self._satellite.epoch.utc_datetime().timestamp()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the orbit as its elements, since SGP4's own model cannot be pickled."""
        return Orbit, self._arguments, {"_warned": self._warned}

    def warn_if_stale(self, at_s: float) -> None:
        if not self._warned and (days := abs(at_s - self.epoch_s) / DAY_S) > STALE_DAYS:
            self._warned = True
            log.warning(
                "the orbital elements of %s are stale, being %.0f days from %s; "
                "give --tle a file from nearer that date",
                self._name, days, datetime.fromtimestamp(at_s, UTC).date(),
            )  # fmt: skip

    def _tabulate(self, first_s: float) -> tuple[Any, ...]:
        times_s = first_s + np.arange(0, TABLE_S + STEP_S, STEP_S)
        seen = (self._satellite - self._station).at(_time(times_s))
        elevation, azimuth, *_, speed = seen.frame_latlon_and_rates(self._station)
        azimuths = np.unwrap(azimuth.degrees, period=360)
        return times_s, elevation.degrees, azimuths, -speed.km_per_s / LIGHT_KM_PER_S

    def at(self, unix_s: float) -> Sighting:
        times_s, *columns = self._table(math.floor(unix_s / TABLE_S) * float(TABLE_S))
        elevation, azimuth, doppler_share = (
            float(np.interp(unix_s, times_s, each)) for each in columns
        )
        return Sighting(elevation, azimuth % 360, doppler_share)

    def passes(self, from_s: float, to_s: float) -> Iterator[Pass]:
        """Yield the passes that overlap a range of time, and rise and set within a day of it."""
        bounds = _time(from_s - DAY_S), _time(to_s + DAY_S)
        rise_s, peaks_s = None, list[float]()
        for time, event in zip(*self._satellite.find_events(self._station, *bounds), strict=True):
            at_s = time.utc_datetime().timestamp()
            if event == RISES:
                rise_s, peaks_s = at_s, []
            elif event == PEAKS:
                peaks_s.append(at_s)
            elif rise_s is not None and peaks_s and rise_s < to_s and at_s > from_s:
                yield Pass(rise_s, max(peaks_s, key=lambda s: self.at(s).elevation_deg), at_s)
